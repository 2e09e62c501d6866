//! Settling each cast of a numeric to text, and the digits of each quotient, root and power. For both, [`Scales`] must
//! know where its columns come from. A column whose scale varies gets another beside it, of that scale.

use std::cell::{Cell, RefCell};
use std::mem::{replace, take};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Union, Window, ident, when};
use marginalia_functions::scales::Scales;

use super::{project, replace_expressions, with_inputs};
use crate::size::parts;
use crate::tables::{Computation, Computed, provider};
use crate::to_datafusion;

/// For one cast or quotient.
const MOST_STEPS: usize = 100_000;
/// The scale of a quotient repeats its operands, so each one within another would double the whole.
const MOST_PARTS: usize = 200;

pub fn settle(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_open = |part: &Expr| Ok(Scales::is_unsettled(part) || Scales::is_inexact(part));
    if !plan.expressions().iter().any(|it| it.exists(is_open).unwrap_or(true)) {
        return Ok(Transformed::no(plan));
    }
    replace_expressions(plan, |part, inputs| {
        let steps = &Cell::new(MOST_STEPS);
        if Scales::is_unsettled(part) {
            return extending(inputs, steps, |scales| scales.settle(part)).map_err(to_datafusion);
        }
        if !Scales::is_inexact(part) || parts(part) > MOST_PARTS {
            return Ok(None);
        }
        Ok(extending(inputs, steps, |scales| scales.with_scale(part)))
    })
}

fn over<T>(
    inputs: &[&LogicalPlan],
    steps: &Cell<usize>,
    of_column: &dyn Fn(&Column) -> Option<Expr>,
    ask: impl FnOnce(&Scales) -> T,
) -> T {
    let is_uniform_column = &|column: &Column| is_uniform_input(inputs, column, steps);
    ask(&Scales { schema: &merge_schema(inputs), is_uniform_column, of_column, steps })
}

/// The same, and the inputs gain the columns of scales that the answer reads.
fn extending<T>(inputs: &mut [LogicalPlan], steps: &Cell<usize>, ask: impl FnOnce(&Scales) -> T) -> T {
    let (before, inputs) = (inputs.to_vec(), RefCell::new(inputs));
    let of_column = |column: &Column| add_scale(&mut inputs.borrow_mut(), column, steps);
    over(&before.iter().collect::<Vec<_>>(), steps, &of_column, ask)
}

/// Gives the input that has a column another, of its scale.
fn add_scale(inputs: &mut [LogicalPlan], column: &Column, steps: &Cell<usize>) -> Option<Expr> {
    let input = inputs.iter_mut().find(|input| input.schema().has_column(column))?;
    let name = format!("scale of {}", column.flat_name());
    // Making it anew for each use would double the plan at each subquery.
    if !input.schema().has_column_with_unqualified_name(&name) {
        *input = with_scale(input, input.schema().maybe_index_of_column(column)?, &name, steps)?;
    }
    Some(ident(name))
}

/// The plan with one more column, of this name, which has the scale of the one at a position.
fn with_scale(plan: &LogicalPlan, at: usize, name: &str, steps: &Cell<usize>) -> Option<LogicalPlan> {
    steps.set(steps.get().checked_sub(plan.schema().fields().len())?);
    let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    let mut scale_of = |value: &Expr| {
        let scale = extending(&mut inputs, steps, |scales| scales.of(value))?.expr;
        (!scale.is_volatile()).then_some(scale)
    };
    // A sum has the largest scale of what it adds. Of equal values, it is not known which is the extreme or
    // the distinct one, so those must have one scale.
    let mut of_aggregate = |call: &Expr| {
        let mut call = call.clone().unalias();
        let (function, is_distinct, arguments) = match &mut call {
            Expr::AggregateFunction(AggregateFunction { func, params }) => {
                (replace(func, max_udaf()).name().to_owned(), take(&mut params.distinct), &mut params.args)
            }
            Expr::WindowFunction(window) => {
                (replace(&mut window.fun, max_udaf().into()).name().to_owned(), false, &mut window.params.args)
            }
            _ => return None,
        };
        let value = arguments.first().filter(|_| ["sum", "min", "max"].contains(&&*function))?;
        let scale = scale_of(value).filter(|scale| (function == "sum" && !is_distinct) || !scale.any_column_refs())?;
        arguments[0] = when(value.clone().is_not_null(), scale).end().ok()?;
        (!call.is_volatile()).then(|| call.alias(name))
    };
    let outputs = plan.schema().columns().into_iter().map(Expr::from);
    let extended = match plan {
        LogicalPlan::Projection(projection) => {
            let scale = scale_of(&projection.expr[at])?.alias(name);
            project(inputs.remove(0), projection.expr.iter().cloned().chain([scale]))
        }
        LogicalPlan::Aggregate(Aggregate { group_expr: keys, aggr_expr: calls, .. }) => {
            let calls = [calls.clone(), vec![of_aggregate(calls.get(at.checked_sub(keys.len())?)?)?]].concat();
            Aggregate::try_new(inputs.remove(0).into(), keys.clone(), calls).map(LogicalPlan::Aggregate)
        }
        LogicalPlan::Window(window) if let Some(call) = at.checked_sub(window.input.schema().fields().len()) => {
            let calls = [window.window_expr.clone(), vec![of_aggregate(&window.window_expr[call])?]].concat();
            Window::try_new(calls, inputs.remove(0).into()).map(LogicalPlan::Window)
        }
        LogicalPlan::Values(rows) => {
            let rows = rows.values.iter().map(|row| Some([row.clone(), vec![scale_of(&row[at])?]].concat()));
            let rows = LogicalPlanBuilder::values(rows.collect::<Option<_>>()?).ok()?;
            let scale = Expr::from(rows.schema().columns().pop()?).alias(name);
            project(rows.plan().clone(), outputs.chain([scale]))
        }
        LogicalPlan::Union(_) => {
            let arms = inputs.iter().map(|arm| {
                let own = arm.schema().columns().into_iter().map(Expr::from);
                project(with_scale(arm, at, name, steps)?, own.chain([ident(name)])).ok().map(Into::into)
            });
            Union::try_new_with_loose_types(arms.collect::<Option<_>>()?).map(LogicalPlan::Union)
        }
        LogicalPlan::SubqueryAlias(alias) => {
            with_inputs(plan.clone(), vec![with_scale(&alias.input, at, name, steps)?])
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_) => {
            let scale = scale_of(&Column::from(plan.schema().qualified_field(at)).into())?.alias(name);
            project(with_inputs(plan.clone(), inputs).ok()?, outputs.chain([scale]))
        }
        _ => return None,
    };
    extended.ok()
}

fn is_uniform_input(inputs: &[&LogicalPlan], column: &Column, steps: &Cell<usize>) -> bool {
    let source = inputs.iter().find_map(|input| Some((input, input.schema().maybe_index_of_column(column)?)));
    source.is_some_and(|(input, at)| is_uniform(input, at, steps))
}

/// Of a column of a fixed numeric type.
fn is_uniform(plan: &LogicalPlan, at: usize, steps: &Cell<usize>) -> bool {
    let computes = |value: &Expr| over(&plan.inputs(), steps, &|_| None, |scales| scales.is_uniform(value));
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
        _ => is_uniform_input(&plan.inputs(), &plan.schema().qualified_field(at).into(), steps),
    }
}
