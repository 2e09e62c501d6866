//! The rows that a write bears on, found by following joins from row to row. They stand in for slices where a factor has
//! no slice key, and for a cluster column.
//!
//! Each term of such a factor *links* its uncertain rows. For a cluster column it is the `ALONG` that links rows, since a
//! term that reads only that column is constant unless its rows are in one block. So the region needs the rows of each
//! link and term that came or went, and then all that links connect to those. That covers their former components too,
//! since both ends of each lost link are among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::{RowSet, stored_scans};
use marginalia_schema::{Catalog, Table};

use crate::blocks::evidence;
use crate::cells::Cells;
use crate::column::ColumnId;
use crate::conjunctive::{Aspect, Conjunctive, MOST_FOLLOWED_ROWS, Split, flatten, flatten_certain};
use crate::factors::Factors;
use crate::planned::PlannedFactor;
use crate::region::{CertainRows, Part, Region, Restriction};

/// Past this many steps along links, it is quicker to ground everything.
const MOST_STEPS: usize = 32;

/// The rows that a write changed, by table.
pub type Changed<'a> = BTreeMap<&'a String, Arc<RowSet>>;

/// One factor, or one cluster column's `ALONG` and factors.
pub struct Links<'a> {
    catalog: &'a Catalog,
    cluster_column: Option<(&'a Table, usize)>,
    links: Vec<Branch>,
    /// Those that link nothing.
    terms: Vec<Branch>,
    /// The rows whose links have been followed, by table.
    followed: BTreeMap<String, Arc<RowSet>>,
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

impl<'a> Links<'a> {
    /// `None` if the factor does not flatten to joins and filters, or reads a cluster column.
    pub fn of_factor(all: &Factors<'a>, factor: &PlannedFactor) -> Result<Option<Self>> {
        let link = |query: Conjunctive| {
            let members = query.leaves.iter().positions(|leaf| leaf.is_uncertain).collect();
            let factor = factor.name.clone();
            query.readings.is_empty().then_some(Branch { factor, query, members, is_within_blocks: false })
        };
        let cells = Cells::new(&all.grounder, &Region::nothing())?;
        let queries = flatten(&factor.plan, &Restriction::none(), &cells)?;
        let links = queries.and_then(|all| all.into_iter().map(link).collect());
        let (catalog, followed) = (all.grounder.catalog, BTreeMap::new());
        Ok(links.map(|links| Links { catalog, cluster_column: None, links, terms: Vec::new(), followed }))
    }

    /// `None` if the column has no `ALONG`, or one of the factors that read it reads another too, or is a residue.
    pub fn of_clusters(
        all: &Factors<'a>,
        (table, column): (&'a Table, usize),
        factors: &[&PlannedFactor],
    ) -> Result<Option<Self>> {
        let grounder = &all.grounder;
        let name = Catalog::along_name(&table.name, &table.columns[column].name);
        let Some(along) = all.alongs.iter().find(|along| along.name == name) else { return Ok(None) };
        let (cells, all_rows) = (Cells::new(grounder, &Region::nothing())?, Restriction::none());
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
        let (catalog, followed) = (grounder.catalog, BTreeMap::new());
        let branches = links.zip(terms.into_iter().collect());
        Ok(branches.map(|(links, terms)| Links {
            catalog,
            cluster_column: Some((table, column)),
            links,
            terms,
            followed,
        }))
    }

    /// Adds the rows of each link, term and piece of evidence that came or went. False if they cannot be told.
    pub fn touch(&self, changed: &Changed, older: &Catalog, part: &mut Part) -> Result<bool> {
        for branch in self.links.iter().chain(&self.terms) {
            for (at, leaf) in branch.query.leaves.iter().enumerate() {
                let scans = stored_scans(&leaf.plan);
                let Some(rows) = scans.iter().find_map(|(_, stored)| changed.get(&stored.table.name)) else { continue };
                if branch.is_within_blocks && branch.members.contains(&at) {
                    continue;
                }
                for version in [older, self.catalog] {
                    if leaf.stored.is_none()
                        || rows.len() > MOST_FOLLOWED_ROWS
                        || !branch.grow(version, at, rows.clone(), part)?
                    {
                        return Ok(false);
                    }
                }
            }
        }
        if let Some((table, column)) = self.cluster_column
            && let Some(rows) = changed.get(&table.name)
        {
            let live = rows.rows().filter(|&row| table.is_live(row)).collect_vec();
            part.grow(&table.name, &evidence(table, column, &live)?.into_iter().flatten().collect());
        }
        Ok(true)
    }

    /// Grows the region until no link leaves it. False if it becomes too large.
    pub fn close(&mut self, part: &mut Part) -> Result<bool> {
        for _ in 0..MOST_STEPS {
            let (rows, mut is_closed) = (part.rows.clone(), true);
            for (branch, &end) in self.links.iter().flat_map(|it| it.members.iter().map(move |end| (it, end))) {
                let Some(rows) = rows.get(branch.table(end)) else { continue };
                let followed = self.followed.get(branch.table(end));
                let front = followed.map_or_else(|| rows.clone(), |followed| rows.difference(followed).into());
                if front.is_empty() {
                    continue;
                }
                if rows.len() > MOST_FOLLOWED_ROWS || !branch.grow(self.catalog, end, front, part)? {
                    return Ok(false);
                }
                is_closed = false;
            }
            if is_closed {
                return Ok(true);
            }
            self.followed = rows;
        }
        Ok(false)
    }

    /// Tells the factors, and any `ALONG`, which of their certain rows matter in the region.
    pub fn restrict(&self, part: &mut Part) -> Result<()> {
        for branch @ Branch { factor, query, members, .. } in self.links.iter().chain(&self.terms) {
            let rows = |&member: &usize| Some((member, part.rows.get(branch.table(member))?.clone()));
            let Some(starts) = members.iter().map(rows).collect::<Option<Vec<_>>>() else { continue };
            let certain: &mut Vec<CertainRows> = part.factors.entry(factor.clone()).or_default();
            for (at, (leaf, reached)) in query.leaves.iter().zip(query.reach(self.catalog, &starts)?).enumerate() {
                let tables = stored_scans(&leaf.plan).into_iter().map(|(_, stored)| stored.table.name.clone());
                certain.extend(tables.map(|table| (table, at, reached.clone())));
            }
        }
        Ok(())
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

    fn table(&self, member: usize) -> &String {
        &self.query.leaves[member].stored.as_ref().expect("members are stored").table.name
    }

    /// Adds the members that meet these rows of a leaf. False if equalities do not lead to them.
    fn grow(&self, catalog: &Catalog, leaf: usize, rows: Arc<RowSet>, part: &mut Part) -> Result<bool> {
        let reach = self.query.reach(catalog, &[(leaf, rows)])?;
        let reached = self.members.iter().filter_map(|&member| Some((member, reach[member].as_ref()?))).collect_vec();
        reached.iter().for_each(|&(member, rows)| part.grow(self.table(member), rows));
        Ok(reached.len() >= if self.is_within_blocks { 1 } else { self.members.len() })
    }
}
