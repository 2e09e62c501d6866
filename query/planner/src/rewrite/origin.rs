//! Tracing a column back to the table that it was read from.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_functions::scales;

use crate::tables::{Computation, Computed, Stored, provider};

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

/// Whether a plan's numeric column has its precision and scale from a table or a cast, and not from its values.
pub fn is_declared(plan: &LogicalPlan, at: usize) -> bool {
    if let Some((input, column)) = source(plan, &plan.schema().qualified_field(at).into()) {
        let input = plan.inputs()[input];
        return input.schema().maybe_index_of_column(&column).is_some_and(|at| is_declared(input, at));
    }
    let is_cast = |value: &Expr| scales::is_declared(&value.clone().unalias_nested().data);
    match plan {
        LogicalPlan::Projection(projection) => is_cast(&projection.expr[at]),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.get(at).is_some_and(is_cast),
        LogicalPlan::Values(rows) => rows.values.iter().all(|row| is_cast(&row[at])),
        LogicalPlan::Union(union) => union.inputs.iter().all(|arm| is_declared(arm, at)),
        LogicalPlan::TableScan(scan) => match provider::<Computed>(scan).as_ref().map(|table| &table.computation) {
            Some(Computation::Once(plan) | Computation::MaterializedView(_, plan)) => is_declared(plan, at),
            Some(Computation::Answer(summation)) => at < summation.keys && is_declared(&summation.plan, at),
            _ => true,
        },
        _ => false,
    }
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
