//! `+`, `-`, `*`, `/` and `%` of numbers. A result that does not fit its type is an error.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Scalar};
use datafusion::arrow::compute::kernels::numeric as vector;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Decimal128Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use marginalia_base::{Code, Error, Result};
use marginalia_values::keys::one_nan;
use marginalia_values::numeric::{self, MOST_DIGITS, PLAIN, WIDE};
use marginalia_values::{cast, type_name};

use crate::typed::resolve;
use crate::{Typed, kernel, overload, scales};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}
use Operation::*;

impl Operation {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "+" => Add,
            "-" => Subtract,
            "*" => Multiply,
            "/" => Divide,
            "%" | "mod" => Remainder,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        ["add", "subtract", "multiply", "divide", "remainder"][self as usize]
    }

    /// Of two numbers, one of which may be unknown.
    pub fn call(self, operands: Vec<Typed>) -> Result<Typed> {
        let (operands, common) = resolve(operands, "operand")?;
        let all = |to: &DataType| operands.iter().map(|it| it.clone().coerce(to)).collect::<Result<Vec<_>>>();
        if common.is_integer() {
            return Ok(kernel::call(self.name(), all(&common)?, common, move |values, _| self.on_arrays(values)));
        }
        if common.is_floating() {
            // Only two reals give a real. A double holds enough digits that rounding twice changes nothing.
            let is_real = operands.iter().all(|operand| operand.data_type == Float32);
            let wide = kernel::call(self.name(), all(&Float64)?, Float64, move |values, _| self.on_floats(values));
            return wide.cast(if is_real { &Float32 } else { &Float64 });
        }
        let operands = all(&common)?;
        let of_constants = constant_quotient_type(&operands).filter(|_| self == Divide);
        let returns = of_constants.unwrap_or(self.numeric_type(&operands[0].data_type, &operands[1].data_type));
        let to = returns.clone();
        Ok(kernel::call(self.name(), operands, returns, move |values, rows| self.on_numerics(values, rows, &to)))
    }

    fn numeric_type(self, left: &DataType, right: &DataType) -> DataType {
        let Some((first, second)) = numeric::fixed_digits(left).zip(numeric::fixed_digits(right)) else { return WIDE };
        let fixed = match self {
            Add | Subtract => numeric::with_digits(first.0.max(second.0) + 1, first.1.max(second.1)),
            Multiply => numeric::with_digits(first.0 + second.0, first.1 + second.1),
            Remainder => numeric::with_digits(first.0.max(second.0), first.1.max(second.1)),
            Divide => WIDE,
        };
        if fixed != PLAIN && (*left == PLAIN || *right == PLAIN) { WIDE } else { fixed }
    }

    fn on_arrays(self, operands: &[ArrayRef]) -> Result<ArrayRef> {
        let datum = |operand: &ArrayRef| -> Box<dyn Datum> {
            if operand.len() == 1 { Box::new(Scalar::new(operand.clone())) } else { Box::new(operand.clone()) }
        };
        let operation = [vector::add, vector::sub, vector::mul, vector::div, vector::rem][self as usize];
        operation(&*datum(&operands[0]), &*datum(&operands[1])).map_err(|error| match error {
            ArrowError::DivideByZero => division_by_zero(),
            _ => Code::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("{} out of range", type_name(operands[0].data_type()))),
        })
    }

    fn on_floats(self, operands: &[ArrayRef]) -> Result<ArrayRef> {
        let results = self.on_arrays(operands)?;
        let floats = results.as_primitive::<Float64Type>();
        if floats.values().iter().fold(true, |all, result| all & result.is_finite()) {
            return Ok(results);
        }
        for row in (0..floats.len()).filter(|&row| floats.is_valid(row) && !floats.value(row).is_finite()) {
            let [left, right] =
                [0, 1].map(|at| operands[at].as_primitive::<Float64Type>()).map(|it| it.value(row % it.len()));
            if matches!(self, Divide | Remainder) && right == 0.0 && !left.is_nan() {
                return Err(division_by_zero());
            }
            if left.is_finite() && right.is_finite() {
                return Err(overflow());
            }
        }
        Ok(Arc::new(floats.unary::<_, Float64Type>(one_nan)))
    }

    fn on_numerics(self, operands: &[ArrayRef], rows: usize, to: &DataType) -> Result<ArrayRef> {
        if let Decimal128(precision, _) = *to
            && self != Divide
            && let Ok(results) = self.on_arrays(operands)
            && let results = results.as_primitive::<Decimal128Type>()
            && (precision < MOST_DIGITS || results.validate_decimal_precision(precision).is_ok())
        {
            return Ok(Arc::new(results.clone().with_data_type(to.clone())));
        }
        let result = |row: usize| {
            let Some([left, right]) = overload::present(operands, row)
                .then(|| [0, 1].map(|at| numeric::get(&operands[at], row % operands[at].len())))
            else {
                return Ok(None);
            };
            Ok(Some(match self {
                Add => left + right,
                Subtract => left - right,
                Multiply => left * right,
                Divide => numeric::divide(&left, &right)?,
                Remainder => &left - whole_quotient(&left, &right)? * right,
            }))
        };
        numeric::collect((0..rows).map(result), to)
    }
}

/// The scale of a quotient depends on the values, so it is fixed if they are.
fn constant_quotient_type(operands: &[Typed]) -> Option<DataType> {
    let number = |operand: &Typed| {
        let value = operand.literal().filter(|value| !value.is_null() && !numeric::is_unscaled(&operand.data_type))?;
        Some(numeric::get(&value.to_array().ok()?, 0))
    };
    numeric::type_of(&numeric::divide(&number(&operands[0])?, &number(&operands[1])?).ok()?)
}

pub fn whole_quotient(dividend: &numeric::Numeric, divisor: &numeric::Numeric) -> Result<numeric::Numeric> {
    if *divisor == numeric::Numeric::default() {
        return Err(division_by_zero());
    }
    Ok(numeric::truncated_quotient(dividend, divisor, 0))
}

pub fn division_by_zero() -> Error {
    Code::DIVISION_BY_ZERO.error("division by zero")
}

pub fn overflow() -> Error {
    Code::NUMERIC_VALUE_OUT_OF_RANGE.error("value out of range: overflow")
}

pub fn negate(number: Typed) -> Result<Typed> {
    let data_type = number.working_type();
    let body = |values: &[ArrayRef], _| match values[0].data_type() {
        float @ (Float32 | Float64) => {
            let negated =
                cast(&values[0], &Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| one_nan(-it));
            cast(&(Arc::new(negated) as ArrayRef), float)
        }
        other => vector::neg(&values[0])
            .map_err(|_| Code::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("{} out of range", type_name(other)))),
    };
    Ok(kernel::call("negate", vec![number.cast(&data_type)?], data_type, body))
}

/// A product, a quotient, a power or a root that is wanted only as a float, computed in floats. That is far
/// quicker than a wide numeric, and agrees with it to 15 digits. Weights and means take this road.
pub fn in_floats(expression: &Expr, input: &DFSchema) -> Option<Expr> {
    let (_, [number]) = kernel::called(expression).filter(|(name, _)| *name == type_name(&Float64))? else {
        return None;
    };
    let (name, operands) = kernel::called(number).filter(|_| number.get_type(input).is_ok_and(|it| it == WIDE))?;
    let (name, operands) = scales::without_scale(name, operands);
    let (_, symbol) =
        [("multiply", "*"), ("divide", "/"), ("power", "^"), ("sqrt", "|/")].into_iter().find(|it| it.0 == name)?;
    let float = |operand: &Expr| {
        let float = Typed::new(operand.clone(), operand.get_type(input).ok()?).cast(&Float64).ok()?.expr;
        Some(Typed::new(in_floats(&float, input).unwrap_or(float), Float64))
    };
    Some(crate::call(symbol, operands.iter().map(float).collect::<Option<_>>()?).ok()?.expr)
}
