//! The *blocks* of a cluster column: the sets of rows that its `ALONG` connects. No cluster reaches beyond one.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::compute::{cast, sort_to_indices};
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Volatility, create_udf};
use itertools::Itertools;
use marginalia_base::{Code, DisjointSets, Result};
use marginalia_planner::tables::Stored;
use marginalia_planner::{Parameters, Planner};
use marginalia_schema::{Catalog, Table};
use marginalia_values::show_value;
use rayon::slice::ParallelSliceMut;

use crate::grounder::Grounder;
use crate::planned::blamed;
use crate::plans::factor_query;
use crate::region::Region;

/// Any of more rows than this may share a cluster only along given pairs.
pub const MAX_UNLINKED_ROWS: usize = 20_000;

#[derive(Default)]
pub struct Blocks {
    /// Each block's rows, by ascending key.
    pub rows: Vec<Vec<u32>>,
    /// For each block, its pairs of positions. `None` without `ALONG`.
    pub links: Option<Vec<Vec<[u32; 2]>>>,
    /// Pairs of rows that are known to be together.
    pub evidence: Vec<[u32; 2]>,
    /// For each row, its block and its position there.
    places: Vec<(u32, u32)>,
}

impl Blocks {
    /// Those of a region, which holds each whole or not at all.
    pub fn new(grounder: &Grounder, table: &Arc<Table>, column: usize, region: &Region) -> Result<Blocks> {
        if region.rows(&table.name).is_some_and(|rows| rows.is_empty()) {
            return Ok(Blocks::default());
        }
        let planner = Planner::new(grounder.executor, grounder.catalog, Parameters::Values(&[]));
        let name = Catalog::along_name(&table.name, &table.columns[column].name);
        let along = grounder.catalog.along(&table.name, &table.columns[column].name).map(|along| {
            let restriction = region.restriction(&name).expect("a region with members has their links");
            let pairs = factor_query(&planner, along).and_then(|plan| pairs(restriction.narrow(plan)?, grounder));
            pairs.map_err(|error| blamed(&name, error))
        });
        let live = Stored::new(table.clone()).within(region.rows(&table.name)).select(&[])?.rows().collect_vec();
        // Until it has a block, a row's place is its position among these.
        let (mut along, mut places) = (along.transpose()?, vec![(0, 0); table.row_slots() as usize]);
        (1..).zip(&live).for_each(|(at, &row)| places[row as usize].1 = at);
        let mut sets = DisjointSets::new(live.len() + 1);
        along.iter_mut().for_each(|pairs| pairs.retain(|pair| pair.iter().all(|&row| places[row as usize].1 > 0)));
        along.iter().flatten().for_each(|&[a, b]| sets.join(places[a as usize].1, places[b as usize].1));

        let by_key = sort_to_indices(&table.gather(table.primary_key[0], &live)?, None, None)?;
        let (mut rows, mut numbers) = (Vec::new(), vec![None; live.len() + 1]);
        for row in by_key.values().iter().map(|&at| live[at as usize]) {
            let root = if along.is_some() { sets.root(places[row as usize].1) as usize } else { 0 };
            let block = *numbers[root].get_or_insert_with(|| {
                rows.push(Vec::new());
                rows.len() - 1
            });
            places[row as usize] = (block as u32, rows[block].len() as u32);
            rows[block].push(row);
        }
        let links = along.map(|pairs| {
            let mut links = vec![Vec::new(); rows.len()];
            for [a, b] in pairs.into_iter().map(|pair| pair.map(|row| places[row as usize])) {
                links[a.0 as usize].push([a.1.min(b.1), a.1.max(b.1)]);
            }
            links.into_iter().map(|links| links.into_iter().sorted_unstable().dedup().collect()).collect()
        });
        Ok(Blocks { rows, links, evidence: evidence(table, column, &live)?, places })
    }

    /// A row's block, and its position there.
    pub fn place(&self, row: u32) -> (u32, u32) {
        self.places[row as usize]
    }

    /// The rows that may name this one's cluster: those of its block with no larger key.
    pub fn names(&self, row: u32) -> &[u32] {
        let (block, position) = self.place(row);
        &self.rows[block as usize][..=position as usize]
    }

    /// From an expression of a row's number, one of its block's.
    pub fn of(self: &Arc<Self>, row: Expr) -> Expr {
        let blocks = self.clone();
        let look_up = Arc::new(move |rows: &[ColumnarValue]| {
            let numbers: UInt32Array =
                rows[0].to_array(1)?.as_primitive::<UInt32Type>().unary(|row| blocks.place(row).0);
            Ok(ColumnarValue::Array(Arc::new(numbers)))
        });
        create_udf("block", vec![DataType::UInt32], DataType::UInt32, Volatility::Immutable, look_up).call(vec![row])
    }
}

pub fn has_evidence(table: &Table, column: usize) -> bool {
    table.segments().iter().any(|segment| segment.chunks()[column].null_count() < segment.len())
}

/// The pairs that the evidence of some live rows puts together. Fails if a cell names a key that no row has.
pub(crate) fn evidence(table: &Table, column: usize, rows: &[u32]) -> Result<Vec<[u32; 2]>> {
    if !has_evidence(table, column) {
        return Ok(Vec::new());
    }
    let (key, named) = (table.primary_key[0], table.gather(column, rows)?);
    let others = table.rows_with(&cast(&named, &table.columns[key].data_type)?)?;
    let mut pairs = Vec::new();
    for (at, (&row, other)) in rows.iter().zip(others).enumerate().filter(|(at, _)| named.is_valid(*at)) {
        let Some(other) = other else {
            let (own, other) = (show_value(&table.gather(key, &[row])?, 0), show_value(&named, at));
            let error = Code::FOREIGN_KEY_VIOLATION
                .error(format!("row {own} of \"{}\" is said to be with row {other}, which does not exist", table.name));
            return Err(error.with_hint("A cluster column's evidence is the key of another row. NULL withdraws it."));
        };
        pairs.extend((other != row).then_some([row, other]));
    }
    Ok(pairs)
}

/// In order, and without a row's pair with itself.
fn pairs(plan: LogicalPlan, grounder: &Grounder) -> Result<Vec<[u32; 2]>> {
    let mut pairs = Vec::new();
    for batch in grounder.run(plan)? {
        let batch = batch?;
        let [a, b] = [0, 1].map(|column| batch.column(column).as_primitive::<UInt32Type>().values());
        pairs.extend(std::iter::zip(a, b).filter(|(a, b)| a != b).map(|(&a, &b)| [a, b]));
        grounder.within_limit(pairs.len())?;
    }
    pairs.par_sort_unstable();
    Ok(pairs)
}

/// Sampling or training a cluster column that has too many rows for having no `ALONG`.
pub fn refuse_unlinked(catalog: &Catalog, table: &Table, column: usize) -> Result<()> {
    let name = &table.columns[column].name;
    if table.columns[column].is_cluster()
        && catalog.along(&table.name, name).is_none()
        && table.row_count() > MAX_UNLINKED_ROWS
    {
        let message =
            format!("cluster column \"{name}\" has more than the limit of {MAX_UNLINKED_ROWS} rows without ALONG");
        let hint =
            "Give candidate pairs with ALTER TABLE ... ALTER ... CLUSTER ALONG (query), or use a model of duplicates.";
        return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint(hint));
    }
    Ok(())
}
