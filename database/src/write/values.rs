//! Turns [`Value`]s into arrays of a column's type. Literals are cast as text, all at once, and need no query.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, NullArray, StringViewBuilder, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::tree::fill;
use marginalia_dialect::{Query, Value, ast, parse_value};
use marginalia_schema::Column;
use marginalia_values::{numeric, type_name};

use crate::execution::Execution;
use crate::select::Select;

/// Planning time grows faster than the number of columns.
const EXPRESSIONS_PER_QUERY: usize = 200;

/// An expression whose value goes to a column. It becomes text within its query, which knows a numeric's scale.
pub fn assigned(value: &ast::Expr, column: &Column) -> ast::Expr {
    if column.data_type.is_string() { fill("CAST($1 AS text)", [value]) } else { value.clone() }
}

/// Queries of one row, whose columns are the expressions among the values, in order.
pub fn queries<'a>(
    values: impl Iterator<Item = (&'a Value, &'a Column)>,
    with: Option<&ast::With>,
) -> Result<Vec<Query>> {
    let expressions = values.filter_map(|(value, column)| Some(assigned(value.expression()?, column))).collect_vec();
    expressions.chunks(EXPRESSIONS_PER_QUERY).map(|chunk| Ok(Select::empty("")?.columns(chunk).query(with))).collect()
}

/// The arrays of a `VALUES` list. `columns[i]` takes the `i`th value of each row; defaults advance its identity.
pub fn evaluate(
    execution: &Execution,
    columns: &mut [Column],
    rows: &[Vec<Value>],
    with: Option<&ast::With>,
) -> Result<Vec<ArrayRef>> {
    let down = |position: usize| rows.iter().map(move |row| &row[position]);
    let mut computed = Vec::new();
    let values = columns.iter().enumerate().flat_map(|(position, column)| down(position).map(move |it| (it, column)));
    for query in queries(values, with)? {
        let result = certain(execution, &query)?;
        computed.extend((0..result.schema.fields().len()).map(|position| result.column(position)));
    }
    let mut computed = computed.into_iter();
    let build = |(position, column)| assemble(execution, column, down(position), &mut computed);
    columns.iter_mut().enumerate().map(build).collect()
}

fn certain(execution: &Execution, query: &Query) -> Result<crate::execution::Finished> {
    super::update::check_certain(execution, query)?;
    execution.query_to_store(query)
}

fn assemble<'a>(
    execution: &Execution,
    column: &mut Column,
    values: impl Iterator<Item = &'a Value>,
    computed: &mut impl Iterator<Item = Result<ArrayRef>>,
) -> Result<ArrayRef> {
    const LITERALS: usize = 0;
    const DEFAULTS: usize = 1;
    execution.control.check()?;
    let (mut literals, mut counts, mut singles) = (StringViewBuilder::new(), [0, 0], Vec::new());
    let mut places = Vec::new();
    for value in values {
        let source = match value {
            Value::Default => DEFAULTS,
            Value::Parameter(index) => {
                singles.push(parameter(execution, *index)?);
                DEFAULTS + singles.len()
            }
            Value::Expression(_) => {
                singles.push(computed.next().expect("one for each expression")?);
                DEFAULTS + singles.len()
            }
            literal => append_literal(&mut literals, literal, column).map(|()| LITERALS)?,
        };
        places.push((source, counts.get_mut(source).map_or(0, |count| std::mem::replace(count, *count + 1))));
    }
    let sources =
        [Arc::new(literals.finish()), defaults(execution, column, counts[DEFAULTS])?].into_iter().chain(singles);
    let mut sources: Vec<ArrayRef> = sources.map(|source| column.convert(&source)).try_collect()?;
    if counts[LITERALS] == places.len() {
        return Ok(sources.swap_remove(LITERALS));
    }
    Ok(interleave(&sources.iter().map(|source| &**source).collect::<Vec<&dyn Array>>(), &places)?)
}

fn parameter(execution: &Execution, index: usize) -> Result<ArrayRef> {
    let missing = || Code::UNDEFINED_PARAMETER.error(format!("there is no parameter ${}", index + 1));
    let parameter = execution.parameters.get(index).ok_or_else(missing)?;
    if parameter.is_null() {
        return Ok(Arc::new(NullArray::new(1)));
    }
    parameter.to_array().map_err(|error| Code::DATA_EXCEPTION.error(error.to_string()))
}

fn append_literal(literals: &mut StringViewBuilder, literal: &Value, column: &Column) -> Result<()> {
    let to = &column.data_type;
    match literal {
        Value::Text(text) => literals.append_value(text),
        Value::Boolean(truth) if *to == DataType::Boolean || to.is_string() => literals.append_value(truth.to_string()),
        // It is a numeric, which has no minus zero.
        Value::Number(digits)
            if (to.is_string()
                || (to.is_integer() && digits.contains(['.', 'e', 'E']))
                || (to.is_floating() && !digits.contains(|digit| ('1'..='9').contains(&digit))))
                && let Some(number) = numeric::parse(digits) =>
        {
            literals.append_value(if to.is_integer() { numeric::round(&number, 0) } else { number }.to_plain_string())
        }
        Value::Number(digits) if to.is_numeric() || to.is_string() => literals.append_value(digits),
        Value::Boolean(_) | Value::Number(_) => {
            let given = if matches!(literal, Value::Number(_)) { "a number" } else { "a boolean" };
            let message = format!("column \"{}\" is of type {} but was given {given}", column.name, type_name(to));
            return Err(Code::DATATYPE_MISMATCH.error(message));
        }
        _ => literals.append_null(),
    }
    Ok(())
}

/// A value for each of `count` rows, evaluated for each anew.
pub fn repeat(execution: &Execution, column: &mut Column, value: &Value, count: usize) -> Result<ArrayRef> {
    match value {
        Value::Default => defaults(execution, column, count),
        Value::Expression(expression) => {
            let rows = Select::empty(&format!("FROM generate_series(1, {count})"))?;
            column.convert(&certain(execution, &rows.columns([&assigned(expression, column)]).query(None))?.column(0)?)
        }
        constant => {
            let one = assemble(execution, column, std::iter::once(constant), &mut std::iter::empty())?;
            Ok(take(&one, &UInt32Array::from_value(0, count), None)?)
        }
    }
}

/// What the column holds in `count` rows that give it no value.
pub fn defaults(execution: &Execution, column: &mut Column, count: usize) -> Result<ArrayRef> {
    match (&mut column.identity, &column.default) {
        (Some(identity), _) => identity.draw(count),
        (None, Some(default)) if count > 0 => repeat(execution, &mut column.clone(), &parse_value(default)?, count),
        (None, _) => Ok(Arc::new(NullArray::new(count))),
    }
}

/// Refuses a value of the statement's own for a column that is `GENERATED ALWAYS`.
pub fn check_not_generated(column: &Column) -> Result<()> {
    if !column.identity.is_some_and(|identity| identity.always) {
        return Ok(());
    }
    let message = format!("column \"{}\" is an identity, GENERATED ALWAYS, and takes only DEFAULT", column.name);
    Err(Code::GENERATED_ALWAYS.error(message).with_hint("INSERT can say OVERRIDING SYSTEM VALUE."))
}
