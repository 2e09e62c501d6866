//! The types that a table stores, and PostgreSQL's assignment casts between them.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewArray, new_null_array};
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float64Type, IntervalUnit, TimeUnit};
use arrow::util::display::array_value_to_string;
use marginalia_base::{Code, Error, Result};

/// The zone of every `timestamptz`.
pub const UTC: &str = "+00:00";
/// `numeric` without a scale. Its user did not ask for rounding, so it refuses a value of which rounding would leave
/// fewer than six good digits.
pub const PLAIN_NUMERIC: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 10);

/// The type in which a table stores values of this type.
pub fn storable_type(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Decimal128(..) => data_type.clone(),
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8View,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| UTC.into())),
        Interval(_) | Duration(_) => Interval(IntervalUnit::MonthDayNano),
        Dictionary(_, values) => storable_type(values)?,
        _ => return Err(Code::FEATURE_NOT_SUPPORTED.error(format!("a table cannot store values of type {data_type}"))),
    })
}

/// As PostgreSQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    let name = match storable_type(data_type) {
        Ok(DataType::Boolean) => "boolean",
        Ok(DataType::Int16) => "smallint",
        Ok(DataType::Int32) => "integer",
        Ok(DataType::Int64) => "bigint",
        Ok(DataType::Float32) => "real",
        Ok(DataType::Float64) => "double precision",
        Ok(DataType::Decimal128(precision, scale)) => return format!("numeric({precision},{scale})"),
        Ok(DataType::Utf8View) => "text",
        Ok(DataType::Binary) => "bytea",
        Ok(DataType::Date32) => "date",
        Ok(DataType::Time64(_)) => "time without time zone",
        Ok(DataType::Timestamp(_, None)) => "timestamp without time zone",
        Ok(DataType::Timestamp(..)) => "timestamp with time zone",
        Ok(DataType::Interval(_)) => "interval",
        _ => return data_type.to_string(),
    };
    name.to_owned()
}

/// One value as a message shows it: text in quotes, and cut short if it is long.
pub fn show_value(array: &dyn Array, row: usize) -> String {
    const MAX_CHARACTERS: usize = 80;
    if array.is_null(row) {
        return "NULL".to_owned();
    }
    let mut text = array_value_to_string(array, row).unwrap_or_default();
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(end.., "...");
    }
    if array.data_type().is_string() { format!("'{}'", text.replace('\'', "''")) } else { text }
}

/// Converts values for a column of a storable type. A value that does not fit is an error, never a NULL.
pub fn assign(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    let converted = match (from, to) {
        _ if from == to => return Ok(values.clone()),
        (DataType::Null, _) => return Ok(new_null_array(to, values.len())),
        (DataType::Dictionary(_, plain), _) => return assign(&cast(values, plain)?, to),
        _ if !is_assignable(from, to) => {
            let message = format!("a value of type {} cannot be stored as {}", type_name(from), type_name(to));
            return Err(Code::DATATYPE_MISMATCH.error(message).with_hint("Rewrite or cast the expression."));
        }
        _ if from.is_string() && !to.is_string() => parse(cast(values, &DataType::Utf8View)?.as_string_view(), to)?,
        _ if from.is_floating() && to.is_integer() => {
            let wide = cast(values, &DataType::Float64)?;
            cast(&wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even), to)?
        }
        _ if from.is_decimal() && to.is_integer() => {
            cast(&cast(values, &DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0))?, to)?
        }
        _ => cast(values, to)?,
    };
    match first_lost(values, &converted)? {
        None => Ok(converted),
        Some(row) => Err(does_not_fit(values, row, to)),
    }
}

fn is_assignable(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let Ok(family) = storable_type(from) else { return false };
    let related = match (&family, to) {
        (Binary, Utf8View) => false,
        (Utf8View, _) | (_, Utf8View) => true,
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) | (Timestamp(..), Time64(_)) => true,
        _ => family == *to || (family.is_numeric() && to.is_numeric()),
    };
    related && can_cast_types(from, to)
}

/// The date of a moment is the one that is written. Arrow would first convert it to UTC, perhaps to the day before.
fn without_offset(moment: &str) -> &str {
    let is_offset = |&sign: &usize| moment[..sign].contains(':') && Tz::from_str(&moment[sign..]).is_ok();
    moment.rfind(['+', '-']).filter(is_offset).map_or(moment, |sign| moment[..sign].trim_end())
}

/// Text that does not parse becomes NULL.
fn parse(text: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
    if *to == DataType::Binary {
        return Ok(Arc::new(text.iter().map(|text| parse_bytes(text?)).collect::<BinaryArray>()));
    }
    let plain = |text| match to {
        DataType::Interval(_) => Cow::Owned(without_clock(text)),
        DataType::Date32 => Cow::Borrowed(without_offset(text)),
        _ if to.is_decimal() => without_exponent(text),
        _ => Cow::Borrowed(text),
    };
    Ok(cast(&text.iter().map(|text| text.map(str::trim).map(plain)).collect::<StringViewArray>(), to)?)
}

/// Arrow reads no exponent in a decimal.
fn without_exponent(text: &str) -> Cow<'_, str> {
    match text.parse::<f64>() {
        Ok(number) if text.contains(['e', 'E']) => number.to_string().into(),
        _ => text.into(),
    }
}

/// PostgreSQL's hexadecimal form, or the bytes of a text that has no escapes.
/// PostgreSQL ends an interval with a clock time, `2 days -01:30:00`, where Arrow reads only amounts with units.
fn without_clock(interval: &str) -> String {
    let spelled = |word: &str| {
        let sign = if word.starts_with('-') { "-" } else { "" };
        match word.trim_start_matches(['-', '+']).split(':').collect::<Vec<_>>()[..] {
            [hours, minutes] => format!("{sign}{hours} hours {sign}{minutes} minutes"),
            [hours, minutes, seconds] => format!("{sign}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds"),
            _ => word.to_string(),
        }
    };
    interval.split_whitespace().map(spelled).collect::<Vec<_>>().join(" ")
}

fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    let Some(digits) = text.strip_prefix("\\x") else {
        return (!text.contains('\\')).then(|| text.as_bytes().to_vec());
    };
    let digit = |digit: Option<&u8>| char::from(*digit?).to_digit(16);
    digits.as_bytes().chunks(2).map(|pair| Some((digit(pair.first())? * 16 + digit(pair.get(1))?) as u8)).collect()
}

/// The first value that the cast made NULL or infinite, or that a plain `numeric` is too coarse for.
fn first_lost(values: &ArrayRef, converted: &ArrayRef) -> Result<Option<usize>> {
    if converted.null_count() > values.null_count() {
        return Ok((0..values.len()).find(|&row| values.is_valid(row) && converted.is_null(row)));
    }
    if *converted.data_type() == PLAIN_NUMERIC && !values.data_type().is_integer() {
        let (before, after) = (cast(values, &DataType::Float64)?, cast(converted, &DataType::Float64)?);
        let is_spoilt =
            |pair| matches!(pair, (Some(before), Some(after)) if f64::abs(after - before) > 1e-6 * f64::abs(before));
        return Ok(before
            .as_primitive::<Float64Type>()
            .iter()
            .zip(after.as_primitive::<Float64Type>())
            .position(is_spoilt));
    }
    if !converted.data_type().is_floating() {
        return Ok(None);
    }
    let was_finite = |row| !show_value(values, row).to_ascii_lowercase().contains("inf");
    let wide = cast(converted, &DataType::Float64)?;
    let mut floats = wide.as_primitive::<Float64Type>().iter().enumerate();
    Ok(floats.position(|(row, float)| float.is_some_and(f64::is_infinite) && was_finite(row)))
}

fn does_not_fit(values: &ArrayRef, row: usize, to: &DataType) -> Error {
    let (value, name) = (show_value(values, row), type_name(to));
    let digits = value.trim_matches(['\'', ' ']);
    let is_number = if to.is_integer() { digits.parse::<i128>().is_ok() } else { digits.parse::<f64>().is_ok() };
    if !values.data_type().is_string() || (to.is_numeric() && is_number) {
        let error = Code::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("{value} is out of range for type {name}"));
        let hint =
            (*to == PLAIN_NUMERIC).then(|| "Declare the column as double precision, or with more places.".into());
        return Error { hint, ..error };
    }
    let code = if to.is_temporal() { Code::INVALID_DATETIME_FORMAT } else { Code::INVALID_TEXT_REPRESENTATION };
    code.error(format!("invalid input syntax for type {name}: {value}"))
}
