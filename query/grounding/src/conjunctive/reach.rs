//! From a few rows of a conjunctive query's tables to the rows of the others that they could join: a reduction by
//! semi-joins, along equalities of plain columns.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::{RowSet, Stored};
use marginalia_schema::Catalog;

use super::query::Conjunctive;

/// To look up the values of more rows than this is slower than to ground everything.
pub const MOST_FOLLOWED_ROWS: usize = 20_000;

/// For each leaf, all of its rows that can be in a result, and maybe others. `None` if no equality leads there from few rows.
pub type Reach = Vec<Option<Arc<RowSet>>>;

/// A leaf, and a certain column of its stored table.
type Place = (usize, usize);

impl Conjunctive {
    /// Of the results in which each of these leaves has one of its given rows, over the tables as a catalog has them.
    pub fn reach(&self, catalog: &Catalog, starts: &[(usize, Arc<RowSet>)]) -> Result<Reach> {
        let stored = |leaf: usize| {
            let name = &self.leaves[leaf].stored.as_ref().expect("only stored leaves are reached").table.name;
            catalog.table(name).map(|table| Stored::new(table.clone()))
        };
        let (mut reach, equalities): (Reach, _) = (vec![None; self.leaves.len()], self.equalities());
        for (leaf, rows) in starts.iter().cloned() {
            reach[leaf] = Some(stored(leaf)?.within(Some(rows)).select(&self.filters(leaf))?.into());
        }
        while reach.iter().flatten().all(|rows| !rows.is_empty()) {
            let has_few = |leaf: usize| reach[leaf].as_ref().is_some_and(|rows| rows.len() <= MOST_FOLLOWED_ROWS);
            let leads_on = |(from, to): &&(Place, Place)| reach[to.0].is_none() && has_few(from.0);
            let Some(&(from, to)) = equalities.iter().find(leads_on) else { return Ok(reach) };
            let values = values(&stored(from.0)?, from.1, reach[from.0].as_ref().expect("it was reached"))?;
            reach[to.0] = Some(stored(to.0)?.having(to.1, &values, &self.filters(to.0))?.into());
        }
        Ok(vec![Some(Arc::default()); self.leaves.len()])
    }

    /// Each in both directions.
    fn equalities(&self) -> Vec<(Place, Place)> {
        let sides = |condition: &Expr| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
            self.place(left.try_as_col()?).zip(self.place(right.try_as_col()?))
        };
        self.conditions.iter().filter_map(sides).flat_map(|(left, right)| [(left, right), (right, left)]).collect()
    }

    /// The conditions on one leaf's certain columns.
    fn filters(&self, leaf: usize) -> Vec<Expr> {
        let is_own = |column: &Column| self.place(column).is_some_and(|place| place.0 == leaf);
        let is_filter = |it: &&Expr| it.any_column_refs() && it.column_refs().into_iter().all(is_own);
        self.conditions.iter().filter(is_filter).cloned().collect()
    }

    fn place(&self, column: &Column) -> Option<Place> {
        let leaf = self.leaf_of(column);
        let stored = self.leaves[leaf].stored.as_ref()?;
        let at = (0..stored.columns.len()).find(|&at| *stored.field(at).name() == column.name)?;
        (!stored.is_uncertain(at)).then_some((leaf, at))
    }
}

/// There is at least one row.
fn values(stored: &Stored, column: usize, rows: &RowSet) -> Result<ArrayRef> {
    let parts = rows.segments().map(|(segment, rows)| stored.read(segment, rows, &[column]));
    let parts: Vec<ArrayRef> = parts.map_ok(|(mut columns, _)| columns.remove(0)).try_collect()?;
    Ok(concat(&parts.iter().map(|part| part as &dyn Array).collect_vec())?)
}
