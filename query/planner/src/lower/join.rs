//! Joins. The operator knows only left-handed kinds, on plain columns.

use std::sync::Arc;

use datafusion::arrow::array::new_null_array;
use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, BinaryExpr, Expr, JoinType, LogicalPlan};
use itertools::Itertools;
use marginalia_algebra::{Expression, Join, JoinKind, Node, Operator, Output};
use marginalia_base::Result;

use super::{Lowering, boolean, reordered, shown, types, with_outputs};
use crate::tables::{self, Stored};
use crate::{compile, from_datafusion};

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &logical::Join) -> Result<Node> {
        let (left, right) = (join.left.schema().fields().len(), join.right.schema().fields().len());
        Ok(match join.join_type {
            JoinType::Inner => self.one_sided(join, JoinKind::Inner, false)?,
            JoinType::Left => self.one_sided(join, JoinKind::Left, false)?,
            JoinType::Right => {
                reordered(self.one_sided(join, JoinKind::Left, true)?, (right..right + left).chain(0..right))
            }
            JoinType::LeftSemi | JoinType::RightSemi => {
                self.one_sided(join, JoinKind::Semi, join.join_type == JoinType::RightSemi)?
            }
            JoinType::LeftAnti | JoinType::RightAnti => {
                self.one_sided(join, JoinKind::Anti, join.join_type == JoinType::RightAnti)?
            }
            JoinType::LeftMark | JoinType::RightMark => {
                self.one_sided(join, JoinKind::Mark, join.join_type == JoinType::RightMark)?
            }
            JoinType::Full => {
                let null = |data_type| Output::Computed(Arc::new(move |_, rows| Ok(new_null_array(&data_type, rows))));
                let outputs =
                    types(join.left.schema()).into_iter().map(null).chain((0..right).map(Output::Column)).collect();
                let (matched, unmatched) =
                    (self.one_sided(join, JoinKind::Left, false)?, self.one_sided(join, JoinKind::Anti, true)?);
                let types = matched.types.clone();
                let unmatched = with_outputs(unmatched, outputs, types.clone(), "NULLs on the left".into());
                Node { operator: Operator::Union, inputs: vec![matched, unmatched], types, label: "Union".into() }
            }
        })
    }

    fn one_sided(&mut self, join: &logical::Join, kind: JoinKind, swapped: bool) -> Result<Node> {
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let mut sides = [(&join.left, left_keys), (&join.right, right_keys)];
        if swapped {
            sides.reverse();
        }
        let [(left, left_keys), (right, right_keys)] = sides;
        let widths = [left, right].map(|side| side.schema().fields().len());
        let ((left_node, left_keys), (right_node, right_keys)) =
            (self.keyed(left, left_keys)?, self.keyed(right, right_keys)?);
        // Computed keys follow each side's own columns, and are no part of the result.
        let own: Vec<usize> = (0..widths[0]).chain((0..widths[1]).map(|at| left_node.types.len() + at)).collect();

        let both = left.schema().join(right.schema()).map_err(from_datafusion)?;
        let condition = join.filter.clone().map(|filter| compile(&boolean(filter, &both)?, &both)).transpose()?;
        let condition = condition.map(|condition| -> Expression {
            let own = own.clone();
            Arc::new(move |columns, rows| {
                condition(&own.iter().map(|&at| columns[at].clone()).collect::<Vec<_>>(), rows)
            })
        });
        let (appended, outputs) = match kind {
            JoinKind::Inner | JoinKind::Left => (right_node.types.clone(), own),
            JoinKind::Semi | JoinKind::Anti => (Vec::new(), (0..widths[0]).collect()),
            JoinKind::Mark => (
                vec![datafusion::arrow::datatypes::DataType::Boolean],
                (0..widths[0]).chain([left_node.types.len()]).collect(),
            ),
        };
        let operator = Operator::Join(Join {
            kind,
            keys: left_keys.into_iter().zip(right_keys).collect(),
            null_equals_null: join.null_equality == NullEquality::NullEqualsNull,
            condition,
            index_left: kind == JoinKind::Inner && estimate(left) < estimate(right),
        });
        let on = join
            .on
            .iter()
            .map(|(left, right)| format!("{left} = {right}"))
            .chain(join.filter.iter().map(Expr::to_string))
            .join(" AND ");
        let types = [left_node.types.clone(), appended].concat();
        Ok(reordered(
            Node { operator, inputs: vec![left_node, right_node], types, label: shown(format!("{kind:?} join: {on}")) },
            outputs,
        ))
    }

    /// The plan with a column for each key, and where those are.
    pub(super) fn keyed(&mut self, plan: &LogicalPlan, keys: Vec<Expr>) -> Result<(Node, Vec<usize>)> {
        let mut columns: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::from).collect();
        let mut place = |key: Expr| {
            key.try_as_col().and_then(|column| plan.schema().maybe_index_of_column(column)).unwrap_or_else(|| {
                columns.push(key);
                columns.len() - 1
            })
        };
        let places = keys.into_iter().map(&mut place).collect();
        Ok((self.project(plan, &columns)?, places))
    }
}

/// A rough count of rows, good enough to index the smaller side of a join.
fn estimate(plan: &LogicalPlan) -> f64 {
    let input = plan.inputs().into_iter().map(estimate).fold(1.0, f64::max);
    let kept = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { op: logical::Operator::Eq, .. }) | Expr::InList(_) => 0.1,
        _ => 0.7,
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            tables::provider::<Stored>(scan).map_or(1000.0, |stored| stored.row_estimate() as f64)
        }
        LogicalPlan::Filter(filter) => {
            input * split_conjunction(&filter.predicate).into_iter().map(kept).product::<f64>()
        }
        LogicalPlan::Aggregate(aggregate) => {
            if aggregate.group_expr.is_empty() {
                1.0
            } else {
                input / 100.0
            }
        }
        _ => input,
    }
}
