//! `observed(column)` and `stored_row(column)` become columns of the scan that `column` comes from.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::Code;

use super::origin::source;
use super::{FreshNames, project, replace_expressions, with_inputs};
use crate::functions::Builtin;
use crate::tables::{Stored, StoredColumn, provider};
use crate::to_datafusion;

pub fn expose(plan: LogicalPlan, names: &FreshNames) -> Result<Transformed<LogicalPlan>> {
    replace_expressions(plan, |expression, inputs| {
        let call = |builtin: Builtin| Some((builtin, builtin.arguments(expression)?));
        let Some((builtin, arguments)) = call(Builtin::Observed).or(call(Builtin::StoredRow)) else { return Ok(None) };
        for input in inputs {
            if let [Expr::Column(column)] = arguments
                && let Some((widened, hidden)) = widen(input, column, builtin, names)?
            {
                *input = widened;
                return Ok(Some(hidden.into()));
            }
        }
        let error = Code::INVALID_COLUMN_REFERENCE.error(format!(
            "{} needs a column of a table in its own FROM",
            FreshNames::hide_endings(&expression.to_string())
        ));
        Err(to_datafusion(error.with_hint("Call it where the table is read, before any grouping.")))
    })
}

/// The plan with one more column, which goes with `column` all the way from its scan.
fn widen(
    plan: &LogicalPlan,
    column: &Column,
    builtin: Builtin,
    names: &FreshNames,
) -> Result<Option<(LogicalPlan, Column)>> {
    if let LogicalPlan::TableScan(scan) = plan {
        let hidden =
            provider::<Stored>(scan).zip(plan.schema().maybe_index_of_column(column)).and_then(|(stored, at)| {
                // A certain column is all evidence.
                stored
                    .position(if builtin == Builtin::StoredRow {
                        StoredColumn::RowNumber
                    } else {
                        StoredColumn::Observed(at)
                    })
                    .or(Some(at))
            });
        return Ok(hidden.map(|at| (plan.clone(), plan.schema().qualified_field(at).into())));
    }
    let passes_rows = !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_));
    let Some((index, below)) = source(plan, column).filter(|_| passes_rows) else { return Ok(None) };
    let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    let Some((input, hidden)) = widen(&inputs[index], &below, builtin, names)? else { return Ok(None) };
    if let LogicalPlan::Projection(projection) = plan {
        let name = names.next(&hidden.name);
        let outputs = projection.expr.iter().cloned().chain([Expr::from(hidden).alias(&name)]);
        return Ok(Some((project(input, outputs)?, Column::new_unqualified(name))));
    }
    inputs[index] = input;
    let hidden = match plan {
        LogicalPlan::SubqueryAlias(alias) => Column::new(Some(alias.alias.clone()), hidden.name),
        _ => hidden,
    };
    Ok(Some((with_inputs(plan.clone(), inputs)?, hidden)))
}
