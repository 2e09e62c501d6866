//! Tracing a column back to the table that it was read from.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::tables::{Stored, provider};

/// The stored column that a plan's column repeats unchanged.
pub fn origin(plan: &LogicalPlan, column: &Column) -> Option<(Arc<Stored>, usize)> {
    if let LogicalPlan::TableScan(scan) = plan {
        let stored: Arc<Stored> = provider(scan)?;
        let column = stored.projection(scan)[plan.schema().maybe_index_of_column(column)?];
        return Some((stored, column));
    }
    let (input, column) = source(plan, column)?;
    origin(plan.inputs()[input], &column)
}

/// Whether a plan's column repeats a cluster column.
pub fn is_cluster(plan: &LogicalPlan, column: &Column) -> bool {
    origin(plan, column).is_some_and(|(stored, at)| stored.is_cluster(at))
}

/// The input, and the column of it, that one node passes on as `column`.
pub fn source(plan: &LogicalPlan, column: &Column) -> Option<(usize, Column)> {
    let index = plan.schema().maybe_index_of_column(column)?;
    let plain = |expression: &Expr| Some((0, expression.clone().unalias_nested().data.try_as_col()?.clone()));
    match plan {
        LogicalPlan::Projection(projection) => plain(&projection.expr[index]),
        LogicalPlan::Aggregate(aggregate) => plain(aggregate.group_expr.get(index)?),
        LogicalPlan::SubqueryAlias(alias) => Some((0, alias.input.schema().qualified_field(index).into())),
        LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Distinct(_) => {
            Some((plan.inputs().iter().position(|input| input.schema().has_column(column))?, column.clone()))
        }
        _ => None,
    }
}
