//! The two uses of a cluster column that make a conjunctive factor. Each becomes a variable with a small domain, and
//! goes by the column's name from there on. Any other use is left to a residue.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, Operator, lit, placeholder};

use super::query::{Aspect, Conjunctive, Reading};
use crate::cells::Cells;
use crate::column::ColumnId;

impl Conjunctive {
    fn cluster(&self, column: &Column) -> Option<ColumnId> {
        let stored = self.leaves[self.leaf_of(column)].stored.as_ref()?;
        let at = stored.table.position(&column.name).ok().filter(|&at| stored.is_cluster(at))?;
        Some(ColumnId::new(&stored.table, at))
    }

    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.conditions.iter().chain(&self.outputs)
    }

    /// `count(*) ... GROUP BY entity` over one table. `groups` are the aggregate's, over that table's columns.
    pub(super) fn sizes(mut self, aggregate: &Aggregate, groups: Vec<Expr>, cells: &Cells) -> Option<Conjunctive> {
        let counts_rows = |call: &Expr| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => {
                call.func.name() == "count"
                    && call.params.args == [lit(1i64)]
                    && !call.params.distinct
                    && call.params.filter.is_none()
            }
            _ => false,
        };
        let (column, id) =
            groups.iter().filter_map(Expr::try_as_col).find_map(|it| Some((it.clone(), self.cluster(it)?)))?;
        let (stored, size) = (self.leaves[0].stored.as_ref()?, Expr::from(column.clone()));
        let is_certain = |it: &Column| stored.table.position(&it.name).ok().is_none_or(|at| !stored.is_uncertain(at));
        let others: Vec<Expr> = groups.iter().filter(|group| **group != size).cloned().collect();
        let is_plain =
            self.leaves.len() == 1 && self.readings.is_empty() && aggregate.aggr_expr.iter().all(counts_rows);
        if !is_plain || !others.iter().chain(&self.conditions).flat_map(Expr::column_refs).all(is_certain) {
            return None;
        }
        // The cluster's name is not known. If anything reads it, that shows in `read_clusters`.
        let groups = groups.into_iter().map(|group| if group == size { placeholder("name") } else { group });
        self.outputs = groups.chain(aggregate.aggr_expr.iter().map(|_| size.clone())).collect();
        self.readings.push(Reading { column, blocks: cells.blocks(id)?.clone(), aspect: Aspect::Size(others) });
        Some(self)
    }

    /// Turns comparisons of a cluster column into a reading. `None` if it is used in some other way, or in several.
    pub(super) fn read_clusters(mut self, cells: &Cells) -> Option<Conjunctive> {
        let is_name = |part: &Expr| Ok(matches!(part, Expr::Placeholder(_)));
        if self.expressions().any(|expression| expression.exists(is_name).unwrap_or(true)) {
            return None;
        }
        let read = self.expressions().flat_map(Expr::column_refs).chain(self.readings.iter().map(|it| &it.column));
        let mut read: Vec<(Column, ColumnId)> = read.filter_map(|it| Some((it.clone(), self.cluster(it)?))).collect();
        read.sort();
        read.dedup();
        let (a, b, id) = match (&read[..], self.readings.len()) {
            ([], 0) | ([_], 1) => return Some(self),
            ([(a, id), (b, same)], 0) if id == same => (a.clone(), b.clone(), *id),
            _ => return None,
        };
        let (sides, mut is_misused) = ([&a, &b].map(|it| Expr::from(it.clone())), false);
        let mut compare = |part: Expr| {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &part
                && left != right
                && [left, right].iter().all(|side| sides.contains(side))
                && let Operator::Eq | Operator::IsNotDistinctFrom | Operator::NotEq | Operator::IsDistinctFrom = op
            {
                let is_equality = matches!(op, Operator::Eq | Operator::IsNotDistinctFrom);
                let together = if is_equality { sides[0].clone() } else { !sides[0].clone() };
                return Ok(Transformed::new(together, true, TreeNodeRecursion::Jump));
            }
            is_misused |= sides.contains(&part);
            Ok(Transformed::no(part))
        };
        for expression in self.conditions.iter_mut().chain(&mut self.outputs) {
            *expression = expression.clone().transform_down(&mut compare).data().ok()?;
        }
        self.readings.push(Reading { column: a, blocks: cells.blocks(id)?.clone(), aspect: Aspect::With(b) });
        (!is_misused).then_some(self)
    }
}
