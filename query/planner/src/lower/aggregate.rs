//! The usual aggregates, in terms of count, sum, min and max.

use std::sync::Arc;

use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric::div;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, lit, when};
use itertools::Itertools;
use marginalia_algebra::{Aggregate, Function, Measure, Node, Operator, Output};
use marginalia_base::Result;

use super::{Lowering, shown, types, with_outputs};
use crate::from_datafusion;

impl Lowering<'_> {
    /// `None` if it must run world by world.
    pub(super) fn try_aggregate(&mut self, aggregate: &logical::Aggregate) -> Result<Option<Node>> {
        let (keys, results) = (aggregate.group_expr.len(), types(&aggregate.schema));
        let (mut inputs, mut measures, mut measured) =
            (aggregate.group_expr.clone(), Vec::new(), results[..keys].to_vec());
        let mut outputs: Vec<Output> = (0..keys).map(Output::Column).collect();
        for (call, result) in aggregate.aggr_expr.iter().zip(&results[keys..]) {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return Ok(None) };
            let [argument] = &call.params.args[..] else { return Ok(None) };
            let data_type = argument.get_type(aggregate.input.schema()).map_err(from_datafusion)?;
            let summable = data_type.is_integer() || matches!(data_type, DataType::Float64 | DataType::Decimal128(..));
            let functions: &[Function] = match call.func.name() {
                "count" => &[Function::Count],
                "sum" if summable => &[Function::Sum],
                "avg" if data_type == DataType::Float64 => &[Function::Sum, Function::Count],
                "min" if data_type == *result && !data_type.is_nested() && !data_type.is_null() => &[Function::Min],
                "max" if data_type == *result && !data_type.is_nested() && !data_type.is_null() => &[Function::Max],
                _ => return Ok(None),
            };
            let argument = match &call.params.filter {
                Some(filter) => when(*filter.clone(), argument.clone()).end().map_err(from_datafusion)?,
                None => argument.clone(),
            };
            let distinct = call.params.distinct;
            let column = (functions != [Function::Count] || distinct || argument != lit(1i64)).then(|| {
                inputs.iter().position(|input| *input == argument).unwrap_or_else(|| {
                    inputs.push(argument);
                    inputs.len() - 1
                })
            });
            let first = measured.len();
            measures.extend(functions.iter().map(|&function| Measure { function, column, distinct }));
            measured.extend([result.clone(), DataType::Int64].into_iter().take(functions.len()));
            outputs.push(match functions {
                [_] => Output::Column(first),
                _ => Output::Computed(Arc::new(move |columns, _| {
                    Ok(div(&columns[first], &cast(&columns[first + 1], &DataType::Float64)?)?)
                })),
            });
        }
        let label = shown(format!(
            "Aggregate: {} by ({})",
            aggregate.aggr_expr.iter().join(", "),
            aggregate.group_expr.iter().join(", ")
        ));
        let inputs = vec![self.project(&aggregate.input, &inputs)?];
        let node = Node { operator: Operator::Aggregate(Aggregate { keys, measures }), inputs, types: measured, label };
        Ok(Some(with_outputs(node, outputs, results, "each mean is its sum over its count".into())))
    }
}
