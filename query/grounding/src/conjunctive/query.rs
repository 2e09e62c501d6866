//! A conjunctive query: one list of tables, one of conditions and one of outputs.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_planner::tables::Stored;

use crate::blocks::Blocks;

#[derive(Clone, Default)]
pub struct Conjunctive {
    pub leaves: Vec<Leaf>,
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Expr>,
    /// What it reads of cluster columns. At most one is left once it is whole.
    pub readings: Vec<Reading>,
}

impl Conjunctive {
    pub fn leaf_of(&self, column: &Column) -> usize {
        let is_its = |leaf: &Leaf| column.relation.as_ref().is_some_and(|relation| relation.table() == leaf.name);
        self.leaves.iter().position(is_its).expect("every column is a leaf's")
    }

    pub fn leaves_of(&self, expression: &Expr) -> BTreeSet<usize> {
        expression.column_refs().into_iter().map(|column| self.leaf_of(column)).collect()
    }
}

/// A stored table, or any plan of certain columns. Its name qualifies its columns.
#[derive(Clone)]
pub struct Leaf {
    pub name: String,
    pub plan: LogicalPlan,
    pub stored: Option<Arc<Stored>>,
    pub is_uncertain: bool,
}

/// What a query reads of a cluster column.
#[derive(Clone)]
pub struct Reading {
    pub column: Column,
    pub blocks: Arc<Blocks>,
    pub aspect: Aspect,
}

#[derive(Clone, PartialEq)]
pub enum Aspect {
    /// Whether the row is with that of this column's leaf.
    With(Column),
    /// How many rows of its cluster agree with it on these expressions.
    Size(Vec<Expr>),
}

impl Reading {
    pub fn domain(&self) -> ArrayRef {
        let largest = self.blocks.rows.iter().map(Vec::len).max().unwrap_or(1);
        match self.aspect {
            Aspect::With(_) => Arc::new(BooleanArray::from(vec![false, true])),
            Aspect::Size(_) => Arc::new(Int64Array::from_iter_values(1..=largest as i64)),
        }
    }
}

/// The expression with some of its columns replaced.
pub fn substitute(expression: &Expr, replacement: impl Fn(&Column) -> Option<Column>) -> Expr {
    let replace = |part: Expr| {
        Ok(part
            .try_as_col()
            .and_then(&replacement)
            .map_or(Transformed::no(part), |column| Transformed::yes(column.into())))
    };
    expression.clone().transform_up(replace).data().expect("the rewriter does not fail")
}
