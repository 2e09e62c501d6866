//! DataFusion starts each group's `max` at the least finite float, which hides minus infinity, and `min` likewise.
//! This has it compare integers instead.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use marginalia_functions::Typed;
use marginalia_functions::comparison::{from_ordinal, ordinal};

use super::try_replace_in_place;
use crate::to_datafusion;

pub fn mend(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
    let (input, output) = (aggregate.input.schema().clone(), aggregate.schema.clone());
    let replaced = try_replace_in_place(plan, |expression| {
        let Expr::AggregateFunction(call) = expression else { return Ok(None) };
        let ("min" | "max", [value]) = (call.func.name(), &call.params.args[..]) else { return Ok(None) };
        let value = Typed::new(value.clone(), value.get_type(&input)?);
        if !value.data_type.is_floating() {
            return Ok(None);
        }
        let mut call = call.clone();
        call.params.args = vec![ordinal(value).map_err(to_datafusion)?.expr];
        Ok(Some(Expr::AggregateFunction(call)))
    })?;
    if !replaced.transformed {
        return Ok(replaced);
    }
    let plan = replaced.data.recompute_schema()?;
    let mut columns = Vec::new();
    for ((table, field), own) in output.iter().zip(plan.schema().iter()) {
        columns.push(if own.1.data_type() == field.data_type() {
            own.into()
        } else {
            from_ordinal(own.into(), field.data_type())
                .map_err(to_datafusion)?
                .alias_qualified(table.cloned(), field.name())
        });
    }
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?)))
}
