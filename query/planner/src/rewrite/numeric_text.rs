//! Settling each cast of a numeric to text, for which [`Scales`] must know where its columns come from.

use std::cell::Cell;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_functions::scales::Scales;

use super::try_replace_in_place;
use crate::tables::{Computation, Computed, provider};
use crate::to_datafusion;

/// For one cast.
const MOST_STEPS: usize = 100_000;

pub fn settle(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !plan.expressions().iter().any(|it| it.exists(|part| Ok(Scales::is_unsettled(part))).unwrap_or(true)) {
        return Ok(Transformed::no(plan));
    }
    let node = plan.clone();
    try_replace_in_place(plan, |part| {
        if !Scales::is_unsettled(part) {
            return Ok(None);
        }
        over_inputs(&node, &Cell::new(MOST_STEPS), |scales| scales.settle(part)).map_err(to_datafusion)
    })
}

fn over_inputs<T>(plan: &LogicalPlan, steps: &Cell<usize>, ask: impl FnOnce(&Scales) -> T) -> T {
    let is_uniform_column = &|column: &Column| is_uniform_input(plan, column, steps);
    ask(&Scales { schema: &merge_schema(&plan.inputs()), is_uniform_column, steps })
}

fn is_uniform_input(plan: &LogicalPlan, column: &Column, steps: &Cell<usize>) -> bool {
    let source =
        plan.inputs().into_iter().find_map(|input| Some((input, input.schema().maybe_index_of_column(column)?)));
    source.is_some_and(|(input, at)| is_uniform(input, at, steps))
}

/// Of a column of a fixed numeric type.
fn is_uniform(plan: &LogicalPlan, at: usize, steps: &Cell<usize>) -> bool {
    let computes = |value: &Expr| over_inputs(plan, steps, |scales| scales.is_uniform(value));
    match plan {
        LogicalPlan::Projection(projection) => computes(&projection.expr[at]),
        LogicalPlan::Aggregate(groups) => {
            groups.group_expr.iter().chain(&groups.aggr_expr).nth(at).is_some_and(computes)
        }
        LogicalPlan::Window(window) if let Some(call) = at.checked_sub(window.input.schema().fields().len()) => {
            computes(&window.window_expr[call])
        }
        LogicalPlan::Values(rows) => rows.values.iter().all(|row| computes(&row[at])),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.inputs().into_iter().all(|input| is_uniform(input, at, steps))
        }
        LogicalPlan::TableScan(scan) => match provider::<Computed>(scan).as_ref().map(|table| &table.computation) {
            Some(Computation::Once(plan) | Computation::MaterializedView(_, plan)) => is_uniform(plan, at, steps),
            Some(Computation::Answer(summation)) => {
                // Each statistic has two columns there.
                is_uniform(&summation.plan, at + at.saturating_sub(summation.keys), steps)
            }
            _ => true,
        },
        _ => is_uniform_input(plan, &plan.schema().qualified_field(at).into(), steps),
    }
}
