//! Hash joins on `IS NOT DISTINCT FROM`.
//!
//! A DataFusion join has one rule for NULL in all its keys, and its optimiser moves keys between joins. So the optimiser
//! sees these conditions as calls of an unknown function, and they become keys only after it has finished.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, find_valid_equijoin_key_pair, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator, binary_expr};

use super::replace_in_place;
use crate::functions::Builtin;

pub fn around(plan: LogicalPlan, optimize: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<LogicalPlan> {
    let hide = |plan: LogicalPlan| match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => replace_in_place(plan, |expression| match expression {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right })
                if left.any_column_refs() && right.any_column_refs() =>
            {
                Some(Builtin::Same.call(vec![*left.clone(), *right.clone()]))
            }
            _ => None,
        }),
        _ => Ok(Transformed::no(plan)),
    };
    let hidden = plan.transform_up(hide)?;
    let plan = optimize(hidden.data)?;
    if !hidden.transformed {
        return Ok(plan);
    }
    let reveal = |plan| {
        let plan = if let LogicalPlan::Join(join) = plan { LogicalPlan::Join(with_keys(join)?) } else { plan };
        replace_in_place(plan, |expression| {
            Builtin::Same.arguments(expression).map(|sides| same(sides[0].clone(), sides[1].clone()))
        })
    };
    plan.transform_up(reveal).data()
}

pub fn same(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

fn with_keys(mut join: Join) -> Result<Join> {
    let (mut keys, mut conditions) = (Vec::new(), Vec::new());
    for condition in join.filter.take().into_iter().flat_map(split_conjunction_owned) {
        let key = Builtin::Same
            .arguments(&condition)
            .map(|sides| find_valid_equijoin_key_pair(&sides[0], &sides[1], join.left.schema(), join.right.schema()));
        match key.transpose()?.flatten() {
            Some(key) => keys.push(key),
            None => conditions.push(condition),
        }
    }
    if !keys.is_empty() && join.null_equality == NullEquality::NullEqualsNothing {
        conditions.extend(join.on.iter().map(|(left, _)| left.clone().is_not_null()));
        join.null_equality = NullEquality::NullEqualsNull;
    }
    join.on.extend(keys);
    Ok(Join { filter: conjunction(conditions), ..join })
}
