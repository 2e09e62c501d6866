//! Arithmetic that loses nothing in silence.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Window, cast, lit,
};

use super::replace_in_place;
use crate::functions::Builtin;

/// DataFusion's integers wrap around. In a plan whose types were coerced, this makes an overflow an error.
pub fn check_overflow(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = |plan: LogicalPlan| {
        if !plan
            .expressions()
            .iter()
            .any(|expression| expression.exists(|part| Ok(checked(part).is_some())).unwrap_or(true))
        {
            return Ok(Transformed::no(plan));
        }
        let inputs = merge_schema(&plan.inputs());
        replace_in_place(plan, |expression| {
            let (builtin, left, right) = checked(expression)?;
            let data_type = left.get_type(&inputs).ok().filter(DataType::is_integer)?;
            (right.get_type(&inputs).ok()? == data_type).then(|| builtin.call(vec![left.clone(), right.clone()]))
        })
    };
    plan.transform_up(checked).data()
}

fn checked(expression: &Expr) -> Option<(Builtin, &Expr, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expression else { return None };
    let builtin = match op {
        Operator::Plus => Builtin::Add,
        Operator::Minus => Builtin::Subtract,
        Operator::Multiply => Builtin::Multiply,
        _ => return None,
    };
    Some((builtin, left, right))
}

/// Their sums wrap around too. This adds them up as decimals, and fails if a total is no `BIGINT`.
pub fn check_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Aggregate(Aggregate { input, .. }) | LogicalPlan::Window(Window { input, .. })) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let (input, output) = (input.schema().clone(), plan.schema().clone());
    let widened = replace_in_place(plan, |expression| {
        let mut sum = expression.clone();
        let arguments = match &mut sum {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
            Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
            _ => return None,
        };
        let argument = arguments.pop().filter(|argument| matches!(argument.get_type(&input), Ok(DataType::Int64)))?;
        arguments.push(cast(argument, DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)));
        Some(sum)
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let plan = widened.data.recompute_schema()?;
    let columns = output.iter().zip(plan.schema().iter()).map(|((table, field), wide)| {
        match field.data_type() == wide.1.data_type() {
            true => Expr::from(wide),
            false => Builtin::Total.call(vec![wide.into()]).alias_qualified(table.cloned(), field.name()),
        }
    });
    let columns = columns.collect();
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?)))
}

/// `0.1` is a float, but beside a `NUMERIC` it is the decimal that was written.
#[derive(Debug)]
pub struct ExactLiterals;

impl ExprPlanner for ExactLiterals {
    fn plan_binary_op(&self, mut call: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let exact = |literal: &Expr, other: &Expr| {
            let Expr::Literal(ScalarValue::Float64(Some(value)), _) = literal else { return None };
            other.get_type(schema).ok().filter(DataType::is_decimal)?;
            let text = value.to_string();
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            let precision =
                u8::try_from(whole.len() + fraction.len()).ok().filter(|&digits| digits <= DECIMAL128_MAX_PRECISION)?;
            Some(lit(ScalarValue::Decimal128(
                Some(format!("{whole}{fraction}").parse().ok()?),
                precision,
                fraction.len() as i8,
            )))
        };
        call.left = exact(&call.left, &call.right).unwrap_or(call.left);
        call.right = exact(&call.right, &call.left).unwrap_or(call.right);
        Ok(PlannerResult::Original(call))
    }
}
