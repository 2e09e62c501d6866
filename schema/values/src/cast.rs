//! PostgreSQL's casts. A value that does not fit is an error, never a NULL or another value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, PrimitiveArray,
    StringViewArray, StringViewBuilder, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast as convert;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Float32Type, Float64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use marginalia_base::{Code, Error, Result, parse_boolean};

use crate::array_text;
use crate::calendar::{self, DAY};
use crate::interval::Interval as Span;
use crate::keys::{floats, one_nan};
use crate::numeric::{self, MOST_DIGITS};
use crate::text::{printer, show_value};
use crate::timestamp_text::Written;
use crate::types::{TEXT, type_name, working_type};

/// Whether `CAST` exists between two working types.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null | Utf8View, _) | (_, Utf8View) => true,
        (List(from), List(to)) => can_cast(from.data_type(), to.data_type()),
        (Boolean, number) | (number, Boolean) if number.is_integer() || number.is_floating() => true,
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => true,
        (Timestamp(..) | Interval(_), Time64(_)) | (Time64(_), Interval(_)) => true,
        _ => from == to || (from.is_numeric() && to.is_numeric()),
    }
}

/// Converts values for a column of a storable type, which takes fewer types than `CAST` does.
pub fn assign(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = working_type(values.data_type());
    let needs_cast = matches!((&from, to), (Binary, Utf8View))
        || (from == Boolean && to.is_numeric())
        || (from.is_numeric() && *to == Boolean);
    if needs_cast || !can_cast(&from, to) {
        let message = format!("a value of type {} cannot be stored as {}", type_name(&from), type_name(to));
        return Err(Code::DATATYPE_MISMATCH.error(message).with_hint("Rewrite or cast the expression."));
    }
    if *to == TEXT && numeric::is_unscaled(&from) {
        return Err(numeric::unknown_scale());
    }
    let converted = cast(values, to)?;
    if to.is_floating() {
        return Ok(convert(&floats(&converted, one_nan)?, to)?);
    }
    // Its user did not ask for rounding, which must leave six good digits.
    if numeric::is_unscaled(to) && from != *to && !from.is_integer() {
        let (before, after) = (cast(values, &Float64)?, numeric::to_floats(&converted));
        let is_spoilt =
            |pair| matches!(pair, (Some(before), Some(after)) if f64::abs(after - before) > 1e-6 * f64::abs(before));
        if let Some(row) = before.as_primitive::<Float64Type>().iter().zip(&after).position(is_spoilt) {
            return Err(
                out_of_range(values, row, to).with_hint("Declare the column as double precision, or with more places.")
            );
        }
    }
    Ok(converted)
}

/// To a working type for which [`can_cast`] holds.
pub fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    if from == to {
        return Ok(values.clone());
    }
    if *from != working_type(from) && !from.is_integer() {
        return cast(&complete(values, convert(values, &working_type(from))?)?, to);
    }
    let timestamps = || values.as_primitive::<TimestampMicrosecondType>();
    let converted: ArrayRef = match (from, to) {
        (Null, _) => return Ok(new_null_array(to, values.len())),
        (Utf8View, _) => parse(values.as_string_view(), to)?,
        (_, Utf8View) if *from != Boolean && !from.is_integer() => Arc::new(print(values)?),
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, cast(&items, item.data_type())?, nulls)?)
        }
        (Float32 | Float64, _) if to.is_integer() => convert(
            &convert(values, &Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
            to,
        )?,
        (Float32 | Float64, _) if to.is_decimal() => {
            let digits = if *from == Float32 { f32::DIGITS } else { f64::DIGITS } as usize;
            let floats = convert(values, &Float64)?;
            let floats = floats.as_primitive::<Float64Type>().iter();
            numeric::collect(floats.map(|float| Ok(float.and_then(|float| numeric::from_float(float, digits)))), to)?
        }
        (Float64, Float32) => {
            let narrow = |wide: f64| {
                Some(wide as f32).filter(|it| it.is_finite() == wide.is_finite() && (*it == 0.0) == (wide == 0.0))
            };
            Arc::new(values.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrow))
        }
        // By way of a double it would be rounded twice.
        (_, Float32) if from.is_decimal() => parse(&print(values)?, to)?,
        (_, Float64) if from.is_decimal() => Arc::new(numeric::to_floats(values)),
        _ if from.is_decimal() && to.is_integer() => convert(&cast(values, &Decimal128(MOST_DIGITS, 0))?, to)?,
        (Date32, Timestamp(..)) => {
            let midnights =
                values.as_primitive::<Date32Type>().try_unary::<_, TimestampMicrosecondType, _>(calendar::midnight)?;
            Arc::new(midnights.with_data_type(to.clone()))
        }
        (Timestamp(..), Timestamp(..)) => Arc::new(timestamps().clone().with_data_type(to.clone())),
        (Timestamp(..), Date32) => Arc::new(timestamps().unary::<_, Date32Type>(calendar::date_of)),
        (Timestamp(..), Time64(_)) => Arc::new(timestamps().unary::<_, Time64MicrosecondType>(|it| it.rem_euclid(DAY))),
        (Time64(_), Interval(_)) => {
            let since_midnight = |micros| Span { micros, ..Span::default() }.stored();
            Arc::new(
                values
                    .as_primitive::<Time64MicrosecondType>()
                    .try_unary::<_, IntervalMonthDayNanoType, _>(since_midnight)?,
            )
        }
        (Interval(_), Time64(_)) => {
            let time = |interval| Span::from(interval).micros.rem_euclid(DAY);
            Arc::new(values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Time64MicrosecondType>(time))
        }
        _ => convert(values, to)?,
    };
    complete(values, converted)
}

/// Fails at the first value that became NULL.
fn complete(values: &ArrayRef, converted: ArrayRef) -> Result<ArrayRef> {
    if converted.logical_null_count() == values.logical_null_count() {
        return Ok(converted);
    }
    let to = converted.data_type();
    let row = (0..values.len()).find(|&row| values.is_valid(row) && converted.is_null(row)).unwrap_or(0);
    let Some(text) = values.as_string_view_opt().map(|texts| texts.value(row).trim()) else {
        return Err(out_of_range(values, row, to));
    };
    if to.is_numeric() && if to.is_integer() { text.parse::<i128>().is_ok() } else { text.parse::<f64>().is_ok() } {
        return Err(out_of_range(values, row, to));
    }
    let code = if to.is_temporal() { Code::INVALID_DATETIME_FORMAT } else { Code::INVALID_TEXT_REPRESENTATION };
    Err(code.error(format!("invalid input syntax for type {}: {}", type_name(to), show_value(values, row))))
}

fn out_of_range(values: &ArrayRef, row: usize, to: &DataType) -> Error {
    Code::NUMERIC_VALUE_OUT_OF_RANGE.error(format!(
        "{} is out of range for type {}",
        show_value(values, row),
        type_name(to)
    ))
}

fn print(values: &ArrayRef) -> Result<StringViewArray> {
    let (print, mut texts, mut text) =
        (printer(values)?, StringViewBuilder::with_capacity(values.len()), String::new());
    for row in 0..values.len() {
        text.clear();
        texts.append_option(values.is_valid(row).then(|| print(row, &mut text)).map(|()| &text));
    }
    Ok(texts.finish())
}

/// Text that does not parse becomes NULL.
fn parse(texts: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
    fn each<T: ArrowPrimitiveType>(
        texts: &StringViewArray,
        to: &DataType,
        read: fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        let values: PrimitiveArray<T> = texts.iter().map(|text| read(text?.trim())).collect();
        Arc::new(values.with_data_type(to.clone()))
    }
    let trimmed = || texts.iter().map(|text| text.map(str::trim));
    Ok(match to {
        Boolean => Arc::new(trimmed().map(|text| parse_boolean(text?)).collect::<BooleanArray>()),
        Int16 | Int32 | Int64 => convert(&trimmed().map(|text| text?.parse().ok()).collect::<Int64Array>(), to)?,
        Float32 => each::<Float32Type>(texts, to, |text| {
            text.parse().ok().filter(|&float: &f32| is_faithful(float.into(), text))
        }),
        Float64 => Arc::new(
            trimmed()
                .map(|text| text?.parse().ok().filter(|&it| is_faithful(it, text.unwrap_or_default())))
                .collect::<Float64Array>(),
        ),
        Decimal128(..) | Decimal256(..) => {
            numeric::collect(trimmed().map(|text| Ok(text.and_then(numeric::parse))), to)?
        }
        Binary => Arc::new(texts.iter().map(|text| parse_bytes(text?)).collect::<BinaryArray>()),
        Date32 => each::<Date32Type>(texts, to, |text| Some(calendar::date_of(Written::parse(text)?.day?))),
        Time64(_) => each::<Time64MicrosecondType>(texts, to, |text| Written::parse(text)?.time),
        Timestamp(_, None) => each::<TimestampMicrosecondType>(texts, to, |text| Written::parse(text)?.local()),
        Timestamp(..) => each::<TimestampMicrosecondType>(texts, to, |text| {
            let written = Written::parse(text)?;
            written.zone.map_or(written.local(), |zone| zone.instant(written.local()?).ok())
        }),
        Interval(_) => each::<IntervalMonthDayNanoType>(texts, to, |text| Span::parse(text)?.stored().ok()),
        List(item) => {
            let arrays: Vec<_> = texts.iter().map(|text| array_text::split(text?)).collect();
            let items: ArrayRef =
                Arc::new(arrays.iter().flatten().flatten().map(Option::as_deref).collect::<StringViewArray>());
            let offsets = OffsetBuffer::from_lengths(arrays.iter().map(|items| items.as_ref().map_or(0, Vec::len)));
            let nulls = arrays.iter().map(Option::is_some).collect();
            Arc::new(ListArray::try_new(item.clone(), offsets, cast(&items, item.data_type())?, Some(nulls))?)
        }
        _ => {
            return Err(Code::DATATYPE_MISMATCH.error(format!(
                "{} cannot be read as {}",
                type_name(&TEXT),
                type_name(to)
            )));
        }
    })
}

/// Whether a float is infinite, or zero, only if its text says so. NaN has no sign.
fn is_faithful(float: f64, text: &str) -> bool {
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let has_digits = mantissa.contains(|digit| ('1'..='9').contains(&digit));
    if float.is_nan() { float.is_sign_positive() } else { (float.is_finite() && float != 0.0) || !has_digits }
}

/// PostgreSQL's hexadecimal form, or its older one, in which a backslash is doubled or starts three octal digits.
fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    let byte = |digits: &[u8], radix| {
        u8::from_str_radix(str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?, radix).ok()
    };
    if let Some(digits) = text.strip_prefix("\\x") {
        let digits: Vec<u8> = digits.bytes().filter(|digit| !digit.is_ascii_whitespace()).collect();
        return digits.chunks(2).map(|pair| byte(pair, 16).filter(|_| pair.len() == 2)).collect();
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&next) = rest.split_off_first() {
        bytes.push(match (next, rest.first()) {
            (b'\\', Some(b'\\')) => *rest.split_off_first()?,
            (b'\\', _) => byte(rest.split_off(..3)?, 8)?,
            _ => next,
        });
    }
    Some(bytes)
}
