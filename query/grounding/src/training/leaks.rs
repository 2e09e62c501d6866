//! A factor that reads the true values would learn to copy them, and be of no use where they are unknown.

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::{Code, Result};
use marginalia_planner::tables::{Stored, provider, stored_scans};

use crate::planned::PlannedFactor;

/// Refuses any factor that reads a column, other than a key, from which the one column of `target` takes its value.
pub fn refuse(target: &LogicalPlan, factors: &[&PlannedFactor]) -> Result<()> {
    let mut sources = Vec::new();
    trace(target, 0, &mut sources);
    for factor in factors {
        for (scan, stored) in stored_scans(&factor.plan) {
            let is_source = |column: &usize| sources.contains(&(stored.table.name.clone(), *column));
            if let Some(column) = stored.projection(&scan).into_iter().find(is_source) {
                let (table, column) = (&stored.table.name, stored.field(column).name());
                let message = format!("factor \"{}\" reads {table}.{column}, which gives the true values", factor.name);
                let hint = "It would learn to copy them. Drop the factor, or store the true values in a column that no factor reads.";
                return Err(Code::INVALID_OBJECT_DEFINITION.error(message).with_hint(hint));
            }
        }
    }
    Ok(())
}

/// Collects the tables and columns whose values flow into a column of the plan.
fn trace(plan: &LogicalPlan, column: usize, sources: &mut Vec<(String, usize)>) {
    let columns = match plan {
        LogicalPlan::TableScan(scan) => {
            let Some(stored) = provider::<Stored>(scan) else { return };
            let column = stored.projection(scan)[column];
            return sources
                .extend((!stored.table.primary_key.contains(&column)).then(|| (stored.table.name.clone(), column)));
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            return plan.inputs().into_iter().for_each(|input| trace(input, column, sources));
        }
        LogicalPlan::Projection(projection) => values(&projection.expr[column]),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.iter().chain(&aggregate.aggr_expr).nth(column).map_or(Vec::new(), values)
        }
        _ => vec![plan.schema().qualified_field(column).into()],
    };
    for input in plan.inputs() {
        for column in columns.iter().filter_map(|column| input.schema().maybe_index_of_column(column)) {
            trace(input, column, sources);
        }
    }
}

/// The columns of an expression, but for the conditions of a `CASE` that only choose among other columns.
fn values(expression: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    let visited = expression.apply(|part| {
        columns.extend(part.try_as_col().cloned());
        let Expr::Case(case) = part else { return Ok(TreeNodeRecursion::Continue) };
        let results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
        let before = columns.len();
        columns.extend(results.flat_map(|result| values(result)));
        Ok(if columns.len() > before { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    });
    visited.expect("the visitor does not fail");
    columns
}
