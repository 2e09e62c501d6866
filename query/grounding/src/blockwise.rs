//! The blocks that a write bears on. They are to a cluster column what slices are to others.
//!
//! A term that reads only one cluster column is constant unless its rows are in one block. So the region needs the rows
//! of each link and term that came or went, and then all that links connect to those. That covers their former blocks
//! too, since both ends of each lost link are among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::{RowSet, stored_scans};
use marginalia_schema::{Catalog, Table};

use crate::blocks::evidence;
use crate::cells::Cells;
use crate::column::ColumnId;
use crate::conjunctive::{Aspect, Conjunctive, Split, flatten, flatten_certain};
use crate::factors::Factors;
use crate::planned::PlannedFactor;
use crate::region::{CertainRows, Part, Region};

/// Past this many steps along links, or this many rows, it is quicker to ground everything.
const MOST_STEPS: usize = 32;
const MOST_ROWS: usize = 20_000;

/// The rows that a write changed, by table.
pub type Changed<'a> = BTreeMap<&'a String, Arc<RowSet>>;

/// One cluster column's `ALONG` and factors.
pub struct Blockwise<'a> {
    catalog: &'a Catalog,
    table: &'a Table,
    column: usize,
    links: Vec<Branch>,
    terms: Vec<Branch>,
    /// The rows whose links have been followed.
    followed: RowSet,
}

/// One of the queries whose union a factor or an `ALONG` is.
struct Branch {
    factor: String,
    query: Conjunctive,
    /// The leaves whose rows it links or compares.
    members: Vec<usize>,
    /// Whether it gives nothing for rows of different blocks.
    is_within_blocks: bool,
}

impl<'a> Blockwise<'a> {
    /// `None` if the column has no `ALONG`, or one of the factors that read it reads another too, or is a residue.
    pub fn new(
        all: &Factors<'a>,
        (table, column): (&'a Table, usize),
        factors: &[&PlannedFactor],
    ) -> Result<Option<Self>> {
        let (grounder, everything) = (&all.grounder, Region::everything());
        let name = Catalog::along_name(&table.name, &table.columns[column].name);
        let Some(along) = all.alongs.iter().find(|along| along.name == name) else { return Ok(None) };
        let (cells, all_rows) = (Cells::new(grounder, &Region::nothing())?, everything.restriction(&name));
        let all_rows = all_rows.expect("everything has every factor");
        let pairs = grounder.executor.optimize(along.plan.clone(), grounder.control)?;
        let link = |query: Conjunctive| {
            let members =
                query.outputs.iter().map(|it| Some(query.leaf_of(it.try_as_col()?))).collect::<Option<Vec<_>>>()?;
            let are_stored = members.iter().all(|&leaf| query.leaves[leaf].stored.is_some());
            are_stored.then(|| Branch { factor: name.clone(), query, members, is_within_blocks: false })
        };
        let links = flatten_certain(&pairs, &all_rows, &cells)?.and_then(|all| all.into_iter().map(link).collect());
        let mut terms = Vec::new();
        for factor in factors {
            let Some(queries) = flatten(&factor.plan, &all_rows, &cells)? else { return Ok(None) };
            terms
                .extend(queries.into_iter().map(|query| Branch::of_terms(factor, query, ColumnId::new(table, column))));
        }
        let (catalog, followed) = (grounder.catalog, RowSet::default());
        let branches = links.zip(terms.into_iter().collect());
        Ok(branches.map(|(links, terms)| Blockwise { catalog, table, column, links, terms, followed }))
    }

    /// Adds the rows of each link, term and piece of evidence that came or went. False if they cannot be told.
    pub fn touch(&self, changed: &Changed, older: &Catalog, part: &mut Part) -> Result<bool> {
        if changed.values().any(|rows| rows.len() > MOST_ROWS) {
            return Ok(false);
        }
        for branch in self.links.iter().chain(&self.terms) {
            for (at, leaf) in branch.query.leaves.iter().enumerate() {
                let scans = stored_scans(&leaf.plan);
                let Some(rows) = scans.iter().find_map(|(_, stored)| changed.get(&stored.table.name)) else { continue };
                if branch.is_within_blocks && branch.members.contains(&at) {
                    continue;
                }
                for version in [older, self.catalog] {
                    if leaf.stored.is_none() || !self.grow(branch, version, at, rows, part)? {
                        return Ok(false);
                    }
                }
            }
        }
        if let Some(rows) = changed.get(&self.table.name) {
            let live = rows.rows().filter(|&row| self.table.is_live(row)).collect_vec();
            part.grow(&self.table.name, &evidence(self.table, self.column, &live)?.into_iter().flatten().collect());
        }
        Ok(true)
    }

    /// Grows the region to whole blocks. False if they are too large.
    pub fn close(&mut self, part: &mut Part) -> Result<bool> {
        for _ in 0..MOST_STEPS {
            let rows = part.rows.get(&self.table.name).cloned().unwrap_or_default();
            let front = Arc::new(rows.difference(&self.followed));
            if front.is_empty() || rows.len() > MOST_ROWS {
                return Ok(front.is_empty());
            }
            self.followed.unite(&front);
            for (branch, &end) in self.links.iter().flat_map(|it| it.members.iter().map(move |end| (it, end))) {
                if !self.grow(branch, self.catalog, end, &front, part)? {
                    return Ok(false);
                }
            }
        }
        Ok(false)
    }

    /// Tells the `ALONG` and the factors which of their certain rows matter in the region.
    pub fn restrict(&self, part: &mut Part) -> Result<()> {
        let Some(rows) = part.rows.get(&self.table.name).cloned() else { return Ok(()) };
        for Branch { factor, query, members, .. } in self.links.iter().chain(&self.terms) {
            let certain: &mut Vec<CertainRows> = part.factors.entry(factor.clone()).or_default();
            for (at, (leaf, reached)) in query.leaves.iter().zip(query.reach(self.catalog, members, &rows)?).enumerate()
            {
                let tables = stored_scans(&leaf.plan).into_iter().map(|(_, stored)| stored.table.name.clone());
                certain.extend(tables.map(|table| (table, at, reached.clone())));
            }
        }
        Ok(())
    }

    /// Adds the members that meet these rows of a leaf. False if equalities do not lead to them.
    fn grow(
        &self,
        branch: &Branch,
        catalog: &Catalog,
        leaf: usize,
        rows: &Arc<RowSet>,
        part: &mut Part,
    ) -> Result<bool> {
        let reach = branch.query.reach(catalog, &[leaf], rows)?;
        let reached = branch.members.iter().filter_map(|&member| reach[member].as_ref()).collect_vec();
        reached.iter().for_each(|rows| part.grow(&self.table.name, rows));
        Ok(reached.len() >= if branch.is_within_blocks { 1 } else { branch.members.len() })
    }
}

impl Branch {
    fn of_terms(factor: &PlannedFactor, query: Conjunctive, column: ColumnId) -> Option<Branch> {
        let variable = Split::new(&query).variables.into_iter().exactly_one().ok().filter(|it| it.id == column)?;
        let members = variable.columns().map(|column| query.leaf_of(column)).collect();
        let is_within_blocks = match variable.reading?.aspect {
            Aspect::With(_) => query.conditions.contains(&variable.column.into()),
            Aspect::Size(_) => true,
        };
        Some(Branch { factor: factor.name.clone(), query, members, is_within_blocks })
    }
}
