//! Aggregates with PostgreSQL's types, built from DataFusion's so that no sum can wrap around.
//!
//! The usual ones need only `count`, `sum`, `min` and `max`, which also run on all worlds at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use datafusion::functions_aggregate as library;
use datafusion::logical_expr::AggregateUDF;
use marginalia_base::{Code, Result};
use marginalia_values::numeric::{self, MOST_DIGITS, Numeric, WIDE, WIDE_SCALE};
use marginalia_values::{INTERVAL, TEXT};

use crate::comparison::{canonical, from_ordinal, key, ordinal};
use crate::forms::undefined;
use crate::overload::present;
use crate::{Typed, call, case, kernel, scales};

/// A sum of 10¹⁰ numbers of so many digits still fits 38.
const LIMB_DIGITS: u8 = MOST_DIGITS - 10;

/// The call as it was written, with its `FILTER`, `ORDER BY` or `OVER`.
pub trait Rows {
    fn is_distinct(&self) -> bool;

    /// One of DataFusion's aggregates of those rows.
    fn apply(&mut self, function: Arc<AggregateUDF>, arguments: Vec<Typed>) -> Result<Typed>;
}

const NAMES: [&str; 20] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "every",
    "bool_and",
    "bool_or",
    "string_agg",
    "array_agg",
    "variance",
    "var_samp",
    "var_pop",
    "stddev",
    "stddev_samp",
    "stddev_pop",
    "percentile_cont",
    "percentile_disc",
    "mode",
    "regr_r2",
];

pub fn is_defined(name: &str) -> bool {
    NAMES.contains(&name)
}

/// The value of `WITHIN GROUP (ORDER BY value)` is the last argument.
pub fn aggregate(name: &str, arguments: Vec<Typed>, rows: &mut dyn Rows) -> Result<Typed> {
    let given: Vec<DataType> = arguments.iter().map(Typed::working_type).collect();
    let value = || arguments[0].clone().settled().and_then(|value| value.clone().cast(&value.working_type()));
    let is_summable = |data_type: &DataType| data_type.is_numeric() || *data_type == INTERVAL;
    match (name, &given[..]) {
        ("count", []) => rows.apply(library::count::count_udaf(), vec![Typed::constant(1i64)]),
        ("count", [_]) => count(arguments[0].clone(), rows),
        ("sum", [given]) if is_summable(given) => sum(value()?, rows),
        ("avg", [Float32 | Float64]) => of_floats(library::average::avg_udaf(), value()?, rows),
        ("avg", [given]) if is_summable(given) => {
            let (total, count) = (sum(value()?, rows)?, count(value()?, rows)?);
            call("/", vec![if total.data_type.is_integer() { total.coerce(&WIDE)? } else { total }, count])
        }
        ("min" | "max", [List(_)]) => Err(undefined(name, &given).with_hint("Sort by the array, with LIMIT 1.")),
        ("min" | "max", [given]) => {
            let function = if name == "min" { library::min_max::min_udaf() } else { library::min_max::max_udaf() };
            match *given {
                INTERVAL => Ok(from_ordinal(rows.apply(function, vec![ordinal(value()?)?])?.expr, &INTERVAL)),
                _ => rows.apply(function, vec![key(value()?)?]),
            }
        }
        // These are min and max, which unlike DataFusion's own can slide over a window.
        ("every" | "bool_and", [Boolean | Null]) => aggregate("min", vec![arguments[0].clone().cast(&Boolean)?], rows),
        ("bool_or", [Boolean | Null]) => aggregate("max", vec![arguments[0].clone().cast(&Boolean)?], rows),
        ("array_agg", [given]) if !given.is_nested() => {
            rows.apply(library::array_agg::array_agg_udaf(), vec![value()?])
        }
        ("string_agg", [Utf8View | Null, Utf8View | Null]) => {
            let separator = arguments[1].clone().cast(&TEXT)?;
            if rows.is_distinct() {
                let texts = rows.apply(library::array_agg::array_agg_udaf(), vec![value()?.cast(&TEXT)?])?;
                let has_text = call(">", vec![count(value()?, rows)?, Typed::constant(0)])?.expr;
                let separator = call("coalesce", vec![separator, Typed::quoted("")])?;
                return case(vec![(has_text, call("array_to_string", vec![texts, separator])?)], Typed::null());
            }
            if separator.literal().is_none() {
                return Err(Code::FEATURE_NOT_SUPPORTED.error("the separator of string_agg must be a constant"));
            }
            rows.apply(library::string_agg::string_agg_udaf(), vec![value()?.cast(&TEXT)?, separator])?.cast(&TEXT)
        }
        ("percentile_cont" | "percentile_disc" | "mode", [.., sorted])
            if given.len() == 1 + usize::from(name != "mode") =>
        {
            let mut arguments = arguments.clone();
            let value = arguments.pop().expect("it has one");
            let value = if name == "percentile_cont" && sorted.is_numeric() { value.cast(&Float64)? } else { value };
            arguments.push(rows.apply(library::array_agg::array_agg_udaf(), vec![value])?);
            call(&format!("{name} of"), arguments)
        }
        (_, [given]) if given.is_numeric() && (name.starts_with("var") || name.starts_with("stddev")) => {
            variance(value()?, name.ends_with("pop"), name.starts_with("stddev"), rows)
        }
        ("regr_r2", [_, _]) if given.iter().all(|it| it.is_numeric() || it.is_null()) => {
            determination(&arguments, rows)
        }
        ("sum" | "avg", [Boolean]) => {
            Err(undefined(name, &given).with_hint(format!("Write {name}((condition)::integer).")))
        }
        _ => Err(undefined(name, &given)),
    }
}

fn count(value: Typed, rows: &mut dyn Rows) -> Result<Typed> {
    let counted = if rows.is_distinct() || value.is_unknown() { canonical(value)? } else { value };
    rows.apply(library::count::count_udaf(), vec![counted])
}

fn of_floats(function: Arc<AggregateUDF>, value: Typed, rows: &mut dyn Rows) -> Result<Typed> {
    let float = value.cast(&Float64)?;
    rows.apply(function, vec![if rows.is_distinct() { canonical(float)? } else { float }])
}

/// A line fits a constant `y` perfectly, where DataFusion has no answer.
fn determination(y_and_x: &[Typed], rows: &mut dyn Rows) -> Result<Typed> {
    let floats = y_and_x.iter().map(|value| value.clone().cast(&Float64)).collect::<Result<Vec<_>>>()?;
    let mut is_constant = |squares| call("=", vec![rows.apply(squares, floats.clone())?, Typed::constant(0)]);
    let branches = vec![
        (is_constant(library::regr::regr_sxx_udaf())?.expr, Typed::null()),
        (is_constant(library::regr::regr_syy_udaf())?.expr, Typed::constant(1.0)),
    ];
    case(branches, rows.apply(library::regr::regr_r2_udaf(), floats)?)
}

fn sum(value: Typed, rows: &mut dyn Rows) -> Result<Typed> {
    let is_distinct = rows.is_distinct();
    let mut plain = |value: Typed| rows.apply(library::sum::sum_udaf(), vec![value]);
    match value.data_type.clone() {
        Int16 | Int32 => plain(value.cast(&Int64)?),
        Int64 => plain(value.coerce(&WIDE)?),
        float @ (Float32 | Float64) => plain(value.cast(&Float64)?)?.cast(&float),
        Decimal128(..=LIMB_DIGITS, _) => plain(value),
        INTERVAL if is_distinct => Err(Code::FEATURE_NOT_SUPPORTED.error("a sum of intervals cannot be DISTINCT")),
        INTERVAL => {
            let part = |name| sum(call(name, vec![value.clone()])?, rows);
            call(
                "interval of",
                ["interval months", "interval days", "interval micros"].map(part).into_iter().collect::<Result<_>>()?,
            )
        }
        data_type if is_distinct => {
            Ok(scales::marked(scales::RESCALED, plain(value.cast(&WIDE)?)?, &sum_type(&data_type)))
        }
        data_type => {
            let (limbs, scale) = if let Decimal128(_, scale) = data_type { (2, scale) } else { (3, WIDE_SCALE) };
            let sums = (0..limbs).map(|place| plain(limb(value.clone(), place))).collect::<Result<_>>()?;
            let to = sum_type(&data_type);
            Ok(kernel::call("total", sums, to.clone(), move |sums, rows| total(sums, rows, scale, &to)))
        }
    }
}

fn sum_type(addend: &DataType) -> DataType {
    let digits = numeric::fixed_digits(addend);
    digits.map_or(WIDE, |(whole, scale)| numeric::with_digits(whole + MOST_DIGITS - LIMB_DIGITS, scale))
}

/// One digit of a numeric's unscaled value, in base 10²⁸ and with the value's sign.
fn limb(value: Typed, place: u32) -> Typed {
    let to = Decimal128(LIMB_DIGITS, 0);
    kernel::call(format!("limb {place}"), vec![value], to.clone(), move |values, _| {
        let base = 10i128.pow(LIMB_DIGITS.into());
        let limbs: Decimal128Array = match values[0].as_primitive_opt::<Decimal128Type>() {
            Some(narrow) => narrow.unary(|digits| match (place, digits.abs() < base) {
                (0, true) => digits,
                (_, true) => 0,
                _ => digits / base.pow(place) % base,
            }),
            None => {
                let (base, wide) = (i256::from_i128(base), values[0].as_primitive::<Decimal256Type>());
                let unit = base.wrapping_pow(place);
                wide.unary(|digits| (digits / unit % base).as_i128())
            }
        };
        Ok(Arc::new(limbs.with_data_type(to.clone())))
    })
}

fn total(limbs: &[ArrayRef], rows: usize, scale: i8, to: &DataType) -> Result<ArrayRef> {
    let of_row = |row: usize| {
        let worth = |(limb, place): (&ArrayRef, i64)| {
            let digits = limb.as_primitive::<Decimal128Type>().value(row % limb.len());
            Numeric::new(digits.into(), i64::from(scale) - place * i64::from(LIMB_DIGITS))
        };
        Ok(present(limbs, row).then(|| limbs.iter().zip(0..).map(worth).sum()))
    };
    numeric::collect((0..rows).map(of_row), to)
}

/// Of exact numbers it is `(n Σx² - (Σx)²) / (n (n - 1))`, which rounds only once.
fn variance(value: Typed, of_population: bool, takes_root: bool, rows: &mut dyn Rows) -> Result<Typed> {
    if value.data_type.is_floating() {
        let function =
            if of_population { library::variance::var_pop_udaf() } else { library::variance::var_samp_udaf() };
        let variance = of_floats(function, value, rows)?;
        return if takes_root { call("sqrt", vec![variance]) } else { Ok(variance) };
    }
    let times = |left: &Typed, right: &Typed| call("*", vec![left.clone(), right.clone()]);
    let value = value.coerce(&WIDE)?;
    let (count, total) = (count(value.clone(), rows)?.coerce(&WIDE)?, sum(value.clone(), rows)?.cast(&WIDE)?);
    let is_distinct = rows.is_distinct();
    let mut sum_squares = |value: Typed| sum(times(&value, &value)?, rows)?.cast(&WIDE);
    let squares = if is_distinct {
        // Distinct values have distinct squares only on one side of zero.
        let mut side = |operator| {
            let is_on_side = call(operator, vec![value.clone(), Typed::constant(0)])?.expr;
            let squares = sum_squares(case(vec![(is_on_side, value.clone())], Typed::null())?)?;
            call("coalesce", vec![squares, Typed::constant(0)])
        };
        call("+", vec![side(">=")?, side("<")?])?
    } else {
        sum_squares(value)?
    };
    let spread = call("-", vec![times(&count, &squares)?, times(&total, &total)?])?;
    let pairs = times(&count, &call("-", vec![count.clone(), Typed::constant(i32::from(!of_population))])?)?;
    let has_pairs = call(">", vec![pairs.clone(), Typed::constant(0)])?;
    case(
        vec![(has_pairs.expr, call(if takes_root { "root of quotient" } else { "/" }, vec![spread, pairs])?)],
        Typed::null(),
    )
}
