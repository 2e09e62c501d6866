//! Calls of DataFusion's functions: those that mean what PostgreSQL's do, and those whose names it does not have.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, binary_expr, ident};
use marginalia_base::Result;
use marginalia_values::TEXT;
use marginalia_values::numeric::WIDE;

use crate::forms::undefined;
use crate::{Typed, from_datafusion, sizes};

/// The call that `make` builds, with the type that DataFusion gives it.
pub fn typed(name: &str, arguments: Vec<Typed>, make: &dyn Fn(Vec<Expr>) -> Expr) -> Result<Typed> {
    let arguments = arguments.into_iter().map(Typed::settled).collect::<Result<Vec<_>>>()?;
    let arguments = sizes::bounded(name, arguments)?;
    let given: Vec<DataType> = arguments.iter().map(|argument| argument.data_type.clone()).collect();
    let fields = given.iter().enumerate().map(|(at, data_type)| Field::new(at.to_string(), data_type.clone(), true));
    let input = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>())).map_err(from_datafusion)?;
    let stand_in =
        |(at, it): (usize, &Typed)| if it.literal().is_some() { it.expr.clone() } else { ident(at.to_string()) };
    let returns = make(arguments.iter().enumerate().map(stand_in).collect()).get_type(&input);
    let returns = returns.map_err(|_| undefined(name, &given))?;
    Ok(Typed::new(make(arguments.into_iter().map(|argument| argument.expr).collect()), returns))
}

pub fn call(function: &Arc<ScalarUDF>, arguments: Vec<Typed>) -> Result<Typed> {
    typed(function.name(), arguments, &|arguments| function.call(arguments))
}

/// DataFusion's functions expect its own literals and quotients: `bigint`s, floats and plain strings.
pub fn literal(argument: Typed) -> Result<Typed> {
    match argument.literal().map(|_| &argument.data_type) {
        Some(DataType::Null) if let Some(text) = argument.text() => Ok(Typed::constant(text)),
        Some(DataType::Int32) => argument.cast(&DataType::Int64),
        Some(data_type) if data_type.is_decimal() => argument.cast(&DataType::Float64),
        None if argument.data_type == WIDE => argument.cast(&DataType::Float64),
        _ => Ok(argument),
    }
}

/// A call that a user wrote.
pub fn scalar(function: &Arc<ScalarUDF>, arguments: Vec<Typed>) -> Result<Typed> {
    // Ours means the same, and can be stopped.
    if function.name() == "levenshtein" {
        return crate::call("levenshtein", arguments);
    }
    // These have only rough forms for decimals.
    let takes_floats = ["log", "log10", "log2", "power", "sqrt", "exp"].contains(&function.name());
    let convert = |argument: Typed| {
        if takes_floats && argument.data_type.is_decimal() {
            argument.cast(&DataType::Float64)
        } else {
            literal(argument)
        }
    };
    call(function, arguments.into_iter().map(convert).collect::<Result<_>>()?)
}

/// `OPERATOR(datafusion.~)` and its kin, whose patterns have the syntax of Rust's `regex`.
pub fn matches(symbol: &str, text: Typed, pattern: Typed) -> Result<Typed> {
    let operators = [Operator::RegexMatch, Operator::RegexIMatch, Operator::RegexNotMatch, Operator::RegexNotIMatch];
    let operator = operators.into_iter().find(|operator| operator.to_string() == symbol);
    let operator = operator.ok_or_else(|| undefined(symbol, &[text.working_type(), pattern.working_type()]))?;
    Ok(Typed::boolean(binary_expr(text.cast(&TEXT)?.expr, operator, pattern.cast(&TEXT)?.expr)))
}
