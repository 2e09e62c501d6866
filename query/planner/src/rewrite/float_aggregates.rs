//! DataFusion's groups change floats: a key loses the sign of minus zero, `max` starts at the least finite float, which
//! hides minus infinity, and a sum may be a NaN that sorts first. So each float that leaves one passes as its ordinal.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, ident};
use marginalia_functions::Typed;
use marginalia_functions::comparison::{from_ordinal, ordinal};

use crate::to_datafusion;

pub fn mend(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let output = plan.schema().clone();
    let first_own = match &plan {
        LogicalPlan::Aggregate(_) => 0,
        LogicalPlan::Window(window) => window.input.schema().fields().len(),
        _ => output.fields().len(),
    };
    let floats: Vec<usize> =
        (first_own..output.fields().len()).filter(|&at| output.field(at).data_type().is_floating()).collect();
    if floats.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let mut columns: Vec<Expr> = output.columns().into_iter().map(Expr::from).collect();
    let mut ordinals = floats.iter().map(|&at| ordinal_of(&columns[at], &output)).collect::<Result<Vec<_>>>()?;
    let plan = match plan {
        LogicalPlan::Aggregate(aggregate) => with_ordinals(aggregate, floats.iter().copied().zip(&mut ordinals))?,
        window => window,
    };
    for (at, ordinal) in floats.into_iter().zip(ordinals) {
        let (table, field) = output.qualified_field(at);
        columns[at] = from_ordinal(ordinal, field.data_type()).expr.alias_qualified(table.cloned(), field.name());
    }
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?)))
}

fn ordinal_of(float: &Expr, input: &DFSchema) -> Result<Expr> {
    Ok(ordinal(Typed::new(float.clone().unalias_nested().data, float.get_type(input)?)).map_err(to_datafusion)?.expr)
}

/// Has it compute the ordinals of those of its columns that are keys or extremes.
fn with_ordinals<'a>(
    aggregate: Aggregate,
    ordinals: impl Iterator<Item = (usize, &'a mut Expr)>,
) -> Result<LogicalPlan> {
    let Aggregate { input, group_expr: keys, aggr_expr: mut calls, .. } = aggregate;
    for (at, ordinal) in ordinals {
        let name = format!("ordinal {at}");
        if let Some(key) = keys.get(at) {
            calls.push(min(ordinal_of(key, input.schema())?).alias(&name));
        } else if let Expr::AggregateFunction(mut call) = calls[at - keys.len()].clone().unalias_nested().data
            && let ("min" | "max", [value]) = (call.func.name(), &mut call.params.args[..])
        {
            *value = ordinal_of(value, input.schema())?;
            calls[at - keys.len()] = Expr::AggregateFunction(call).alias(&name);
        } else {
            continue;
        }
        *ordinal = ident(name);
    }
    Aggregate::try_new(input, keys, calls).map(LogicalPlan::Aggregate)
}
