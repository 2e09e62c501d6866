//! From a name to its meaning: an operator, a function whose form depends on its arguments, or one of the library's.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, TimestampMicrosecondArray, make_comparator};
use datafusion::arrow::compute::{SortOptions, interleave};
use datafusion::arrow::datatypes::DataType;
use datafusion::functions::{core, datetime, math, unicode};
use datafusion::logical_expr::expr::Like;
use datafusion::logical_expr::{Case, Expr, Operator, ScalarUDF};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_values::numeric::WIDE;
use marginalia_values::{TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UTC, item_type, keys, type_name};

use crate::arithmetic::{Operation, negate};
use crate::comparison::{self, compare};
use crate::library::{self, fields, patterns, text};
use crate::overload::{RowFunction, by_rows, invalid, shown};
use crate::value::Value;
use crate::{Typed, foreign, kernel, scales, unify};

type Form = fn(&str, Vec<Typed>) -> Result<Typed>;

/// Each with the least and the most arguments that it takes.
const FORMS: &[(&[&str], usize, usize, Form)] = &[
    (&["coalesce"], 1, usize::MAX, |_, values| coalesce(values)),
    (&["nullif"], 2, 2, |_, values| nullif(values)),
    (&["greatest", "least"], 1, usize::MAX, extreme),
    (&["num_nulls", "num_nonnulls"], 1, usize::MAX, count_nulls),
    (&["concat", "concat_ws", "format"], 1, usize::MAX, of_shown),
    (&["array_cat", "array_append", "array_prepend"], 2, 2, concatenate),
    (&["~~", "!~~", "~~*", "!~~*"], 2, 2, like),
    (&["extract", "date_part"], 2, 2, extract),
    (&["age"], 1, 1, |name, values| overloaded(name, [vec![now(&DataType::Date32)?], values].concat())),
    (&["date"], 1, 1, |_, mut values| values.remove(0).cast(&DataType::Date32)),
    (&["pg_typeof"], 1, 1, |_, values| Typed::quoted(base_name(&values[0].data_type).as_str()).cast(&TEXT)),
    (&["random"], 0, 0, |_, _| foreign::call(&math::random(), Vec::new())),
    (&["clock_timestamp"], 0, 0, |name, _| Ok(kernel::volatile(name, TIMESTAMPTZ.clone(), clock))),
    (&["now", "current_timestamp", "transaction_timestamp", "statement_timestamp"], 0, 0, |_, _| now(&TIMESTAMPTZ)),
    (&["localtimestamp"], 0, 0, |_, _| now(&TIMESTAMP)),
    (&["current_timestamp", "localtimestamp"], 1, 1, rounded_now),
    (&["quote_literal", "quote_nullable"], 1, 1, quote),
    (&["trim_scale"], 1, 1, |name, mut values| Ok(scales::marked(name, values.remove(0).coerce(&WIDE)?, &WIDE))),
    (&["scale"], 1, 1, |_, mut values| scale(values.remove(0))),
    (&["localtime", "current_time"], 0, 0, |_, _| now(&TIME)),
    (&["current_date"], 0, 0, |_, _| now(&DataType::Date32)),
];

/// Of texts alone. DataFusion's mean the same, and work on whole arrays.
fn of_texts(name: &str, arity: usize) -> Option<Arc<ScalarUDF>> {
    Some(match (name, arity) {
        ("length" | "char_length" | "character_length", 1) => unicode::character_length(),
        ("reverse", 1) => unicode::reverse(),
        _ => return None,
    })
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let forms = FORMS.iter().flat_map(|form| form.0).copied();
    let others = ["char_length", "character_length", "reverse", "mod"];
    forms.chain(others).chain(library::overloads().flat_map(|overload| overload.names).copied())
}

/// The functions whose arguments decide their value.
pub fn immutable() -> impl Iterator<Item = &'static str> {
    let reads_clock = |name: &&str| FORMS.iter().any(|form| form.0.contains(name) && form.1 == 0) || *name == "age";
    names().filter(move |name| !reads_clock(name))
}

pub fn is_defined(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Whether [`call`] gives an array whose items are to be rows.
pub fn returns_set(name: &str) -> bool {
    ["unnest", "generate_series", "generate_subscripts", "regexp_matches", "regexp_split_to_table", "string_to_table"]
        .contains(&name)
}

/// A function, or an operator by its symbol.
pub fn call(name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
    let given: Vec<DataType> = arguments.iter().map(Typed::working_type).collect();
    let all = |test: fn(&DataType) -> bool| given.iter().all(|data_type| data_type.is_null() || test(data_type));
    let are_numbers = all(DataType::is_numeric) && given.iter().any(DataType::is_numeric);
    match (name, &given[..]) {
        (_, [_, _]) if let Some(operator) = comparison::operator(name) => {
            compare(arguments.remove(0), operator, arguments.remove(0))
        }
        (_, [_, _]) if are_numbers && let Some(operation) = Operation::named(name) => operation.call(arguments),
        ("+" | "-" | "*" | "/" | "%", [DataType::Null, DataType::Null] | [DataType::Null]) => {
            Err(undefined(name, &given).with_hint("Give an operand a type, as in $1::integer."))
        }
        ("-", [_]) if are_numbers => negate(arguments.remove(0)),
        ("+", [_]) if are_numbers => Ok(arguments.remove(0)),
        ("||", [_, _]) if given.iter().any(|given| item_type(given).is_some()) => concatenate(name, arguments),
        ("||", [_, _]) if !given.contains(&DataType::Binary) && given.iter().any(|it| it.is_null() || *it == TEXT) => {
            let (left, right) = (arguments.remove(0).cast(&TEXT)?, arguments.remove(0).cast(&TEXT)?);
            Ok(Typed::new(datafusion::logical_expr::binary_expr(left.expr, Operator::StringConcat, right.expr), TEXT))
        }
        _ if all(DataType::is_string)
            && let Some(function) = of_texts(name, given.len()) =>
        {
            let result = foreign::call(&function, arguments.into_iter().map(|it| it.cast(&TEXT)).try_collect()?)?;
            result.clone().cast(&result.working_type())
        }
        _ => match FORMS
            .iter()
            .find(|(names, least, most, _)| names.contains(&name) && (*least..=*most).contains(&given.len()))
        {
            Some((.., form)) => form(name, arguments),
            None => overloaded(name, arguments),
        },
    }
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_lowercase())
}

fn overloaded(name: &str, arguments: Vec<Typed>) -> Result<Typed> {
    let given: Vec<DataType> = arguments.iter().map(Typed::working_type).collect();
    let cheapest = |given: &[DataType]| {
        let named = library::overloads().filter(|overload| overload.names.contains(&name));
        named.filter_map(|overload| Some((overload.cost(given)?, overload))).min_by_key(|(cost, _)| *cost)
    };
    // An operator's unknown operand is first taken to be of the other's type.
    let alike = match &given[..] {
        [DataType::Null, known] | [known, DataType::Null] if is_operator(name) => {
            cheapest(&[known.clone(), known.clone()])
        }
        _ => None,
    };
    let chosen = alike.filter(|(cost, _)| *cost == 0).or_else(|| cheapest(&given));
    chosen.ok_or_else(|| undefined(name, &given))?.1.call(arguments)
}

fn base_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "unknown".to_owned(),
        _ if data_type.is_decimal() => "numeric".to_owned(),
        _ => type_name(data_type),
    }
}

pub(crate) fn undefined(name: &str, given: &[DataType]) -> Error {
    let mut types = given.iter().map(base_name);
    let message = match given.len() {
        _ if name.contains(' ') && !is_operator(name) => {
            format!("a subscript or an argument has the wrong type, among {}", types.join(", "))
        }
        1 if is_operator(name) => format!("operator does not exist: {name} {}", types.join("")),
        _ if is_operator(name) => format!("operator does not exist: {}", types.join(&format!(" {name} "))),
        _ => format!("function {name}({}) does not exist", types.join(", ")),
    };
    Code::UNDEFINED_FUNCTION.error(message).with_hint("Check the number of arguments, or cast them, as in x::integer.")
}

/// Each branch is a condition and a result.
pub fn case(branches: Vec<(Expr, Typed)>, otherwise: Typed) -> Result<Typed> {
    let (conditions, results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    let mut results = unify([results, vec![otherwise]].concat(), "CASE")?;
    let otherwise = results.pop().expect("it was just added");
    if conditions.is_empty() || otherwise.is_unknown() {
        return Ok(otherwise);
    }
    let branches =
        conditions.into_iter().zip(results).map(|(condition, result)| (condition.into(), result.expr.into()));
    let last = otherwise.literal().is_none_or(|value| !value.is_null()).then(|| otherwise.expr.into());
    Ok(Typed::new(Expr::Case(Case::new(None, branches.collect(), last)), otherwise.data_type))
}

/// `ARRAY[items]`.
pub fn array(items: Vec<Typed>) -> Result<Typed> {
    let items = unify(items, "ARRAY")?;
    let to = DataType::new_list(items.first().map_or(DataType::Null, |item| item.data_type.clone()), true);
    if items.iter().any(|item| item.data_type.is_nested()) {
        return Err(Code::FEATURE_NOT_SUPPORTED
            .error("an array has one dimension")
            .with_hint("Use a table with a row for each item."));
    }
    Ok(kernel::call("array", items, to.clone(), move |arrays, rows| {
        by_rows(arrays, rows, &to, &|_| true, |items| Ok(items.to_vec().into()))
    }))
}

fn coalesce(values: Vec<Typed>) -> Result<Typed> {
    let values = unify(values, "COALESCE")?;
    let data_type = values[0].data_type.clone();
    if data_type.is_null() {
        return Ok(Typed::null());
    }
    Ok(Typed::new(core::coalesce().call(values.into_iter().map(|value| value.expr).collect()), data_type))
}

fn nullif(values: Vec<Typed>) -> Result<Typed> {
    let is_equal = compare(values[0].clone(), Operator::Eq, values[1].clone())?;
    let is_exact = |value: &Typed| value.data_type.is_integer() || value.data_type.is_decimal();
    let keeps_type = values.iter().all(|value| value.data_type.is_integer())
        || (values[0].data_type.is_decimal() && is_exact(&values[1]));
    let value = if keeps_type || values[0].data_type.is_temporal() {
        values[0].clone()
    } else {
        unify(values, "NULLIF")?.remove(0)
    };
    case(vec![(is_equal.expr, Typed::null())], value)
}

fn extreme(name: &str, values: Vec<Typed>) -> Result<Typed> {
    let values = unify(values, &name.to_uppercase())?;
    match values[0].data_type.clone() {
        DataType::Null => Ok(Typed::null()),
        data_type if keys::has_key(&data_type) => {
            let beyond = if name == "least" { Ordering::Less } else { Ordering::Greater };
            let choose = move |pair: &[ArrayRef], rows| first_extreme(pair, rows, beyond);
            let of_two = |kept, next| kernel::call(name, vec![kept, next], data_type.clone(), choose);
            Ok(values.into_iter().reduce(of_two).expect("it has an argument"))
        }
        data_type => {
            let function = if name == "least" { core::least() } else { core::greatest() };
            Ok(Typed::new(function.call(values.into_iter().map(|value| value.expr).collect()), data_type))
        }
    }
}

/// Equal values may be written differently, as zero and minus zero are. Of those, the first stays.
fn first_extreme(pair: &[ArrayRef], rows: usize, beyond: Ordering) -> Result<ArrayRef> {
    let nulls_last = SortOptions { descending: false, nulls_first: false };
    let compare = make_comparator(&keys::key(&pair[1])?, &keys::key(&pair[0])?, nulls_last)?;
    let choose = |row: usize| {
        let [kept, next] = [0, 1].map(|at| row.min(pair[at].len() - 1));
        let is_replaced = pair[0].is_null(kept) || (pair[1].is_valid(next) && compare(next, kept) == beyond);
        if is_replaced { (1, next) } else { (0, kept) }
    };
    Ok(interleave(&[&pair[0], &pair[1]], &(0..rows).map(choose).collect_vec())?)
}

fn count_nulls(name: &str, values: Vec<Typed>) -> Result<Typed> {
    values.into_iter().try_fold(Typed::constant(0), |count, value| {
        let value = value.settled()?.expr;
        let counts = if name == "num_nulls" { value.is_null() } else { value.is_not_null() };
        call("+", vec![count, Typed::boolean(counts).cast(&DataType::Int32)?])
    })
}

/// The functions of any number of values, each as it is printed.
fn of_shown(name: &str, values: Vec<Typed>) -> Result<Typed> {
    let texts = values.into_iter().map(|value| shown(value, &TEXT)).try_collect()?;
    let (body, first_may_be_null): (RowFunction, _) = match name {
        "concat" => (|texts| Ok(text::join(texts, "", None)?.into()), true),
        "concat_ws" => (|texts| Ok(text::join(&texts[1..], texts[0].text().unwrap_or_default(), None)?.into()), false),
        _ => (|texts| Ok(text::format(texts[0].text().unwrap_or_default(), &texts[1..])?.into()), false),
    };
    Ok(kernel::call(name, texts, TEXT, move |arrays, rows| {
        by_rows(arrays, rows, &TEXT, &|at| at > 0 || first_may_be_null, body)
    }))
}

/// Of two arrays, or an array and an item. A NULL array counts as empty, unless both are.
fn concatenate(name: &str, values: Vec<Typed>) -> Result<Typed> {
    let takes_item = name.ends_with("pend");
    let is_array = |value: &Typed| item_type(&value.data_type).is_some() || (value.is_unknown() && !takes_item);
    let arrays =
        values.into_iter().map(|value| if is_array(&value) { Ok(value) } else { array(vec![value]) }).try_collect()?;
    let arrays = unify(arrays, "array")?;
    let to = arrays[0].data_type.clone();
    fn joined<'a>(arrays: &mut [Value<'a>]) -> Result<Value<'a>> {
        let items =
            arrays.iter().filter_map(|array| if let Value::Array(items) = array { Some(items.clone()) } else { None });
        Ok(items.reduce(|first, second| [first, second].concat()).into())
    }
    Ok(kernel::call("array_cat", arrays, to.clone(), move |arrays, rows| by_rows(arrays, rows, &to, &|_| true, joined)))
}

fn like(name: &str, mut operands: Vec<Typed>) -> Result<Typed> {
    let given: Vec<DataType> = operands.iter().map(Typed::working_type).collect();
    if given.iter().any(|given| !given.is_null() && *given != TEXT) {
        return Err(undefined("LIKE", &given));
    }
    let (text, pattern) = (operands.remove(0).cast(&TEXT)?, operands.remove(0).cast(&TEXT)?);
    let pattern = call("like_escape", vec![pattern, Typed::quoted("\\")])?;
    let folded = |text: Typed| if name.ends_with('*') { call("lower", vec![text]) } else { Ok(text) };
    let (text, pattern, is_negated) = (folded(text)?, folded(pattern)?, name.starts_with('!'));
    if pattern.expr.any_column_refs() || pattern.expr.contains_outer() {
        return Ok(patterns::like_each(is_negated, text, pattern));
    }
    Ok(Typed::boolean(Expr::Like(Like::new(is_negated, text.expr.into(), pattern.expr.into(), None, false))))
}

fn extract(name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
    let places = arguments[0].text().map_or(Ok(6), |field| fields::Field::named(field).map(fields::Field::places))?;
    if name == "date_part" && arguments[1].data_type == DataType::Date32 {
        arguments[1] = arguments[1].clone().cast(&TIMESTAMP)?;
    }
    let places = if arguments[1].data_type == DataType::Date32 { 0 } else { places };
    let field = overloaded("extract", arguments)?;
    field.cast(&if name == "extract" { DataType::Decimal128(20 + places, places as i8) } else { DataType::Float64 })
}

fn now(to: &DataType) -> Result<Typed> {
    let mut options = datafusion::common::config::ConfigOptions::new();
    options.execution.time_zone = Some(UTC.into());
    foreign::call(&datetime::now(&options), Vec::new())?.cast(to)
}

fn rounded_now(name: &str, places: Vec<Typed>) -> Result<Typed> {
    let places = places[0].integer().filter(|places| (0..=6).contains(places));
    let places = places.ok_or_else(|| invalid(format!("the precision of {name} is a constant from 0 to 6")))?;
    call("rounded moment", vec![call(name, Vec::new())?, Typed::constant(places as i32)])
}

fn quote(name: &str, mut values: Vec<Typed>) -> Result<Typed> {
    let quoted = overloaded("quote_literal", vec![values.remove(0).cast(&TEXT)?])?;
    if name == "quote_nullable" { coalesce(vec![quoted, Typed::quoted("NULL")]) } else { Ok(quoted) }
}

/// The digits after the point in a numeric's text.
fn scale(number: Typed) -> Result<Typed> {
    let fraction = call("split_part", vec![number.coerce(&WIDE)?.cast(&TEXT)?, Typed::quoted("."), Typed::constant(2)]);
    call("length", vec![fraction?])
}

fn clock(rows: usize) -> ArrayRef {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
    Arc::new(TimestampMicrosecondArray::from_value(now, rows).with_timezone(UTC))
}
