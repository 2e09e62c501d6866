//! Values as PostgreSQL prints them.

use std::fmt::{Display, LowerExp, Write};
use std::str::FromStr;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use chrono::{DateTime, Datelike};
use marginalia_base::Result;

use crate::array_text::quote_from;
use crate::calendar::DAY;
use crate::interval::{Clock, Interval};
use crate::numeric;

/// Appends the value in a row, which is not NULL.
pub type Printer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

/// For an array of a working type: `t`, `1e+15`, `2024-05-01 12:00:00+00`.
pub fn printer(array: &dyn Array) -> Result<Printer<'_>> {
    Ok(match array.data_type() {
        DataType::Boolean => Box::new(|row, out| out.push(if array.as_boolean().value(row) { 't' } else { 'f' })),
        DataType::Float32 => Box::new(|row, out| float(array.as_primitive::<Float32Type>().value(row), 6, out)),
        DataType::Float64 => Box::new(|row, out| float(array.as_primitive::<Float64Type>().value(row), 15, out)),
        DataType::Date32 => Box::new(|row, out| date(array.as_primitive::<Date32Type>().value(row).into(), out)),
        DataType::Time64(_) => {
            Box::new(|row, out| append(Clock(array.as_primitive::<Time64MicrosecondType>().value(row) as u64), out))
        }
        DataType::Timestamp(_, zone) => Box::new(|row, out| {
            let timestamp = array.as_primitive::<TimestampMicrosecondType>().value(row);
            date(timestamp.div_euclid(DAY), out);
            append(
                format_args!(" {}{}", Clock(timestamp.rem_euclid(DAY) as u64), if zone.is_some() { "+00" } else { "" }),
                out,
            );
        }),
        DataType::Interval(_) => Box::new(|row, out| {
            append(Interval::from(array.as_primitive::<IntervalMonthDayNanoType>().value(row)), out)
        }),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let (print, nulls) = (printer(list.values())?, list.values().logical_nulls());
            Box::new(move |row, out| {
                out.push('{');
                for (count, at) in
                    (list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize).enumerate()
                {
                    out.extend((count > 0).then_some(','));
                    let start = out.len();
                    if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) {
                        out.push_str("NULL");
                        continue;
                    }
                    print(at, out);
                    if !matches!(item.data_type(), DataType::List(_)) {
                        quote_from(start, out);
                    }
                }
                out.push('}');
            })
        }
        other => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            let (prefix, trims) = (if *other == DataType::Binary { "\\x" } else { "" }, numeric::is_unscaled(other));
            Box::new(move |row, out| {
                append(format_args!("{prefix}{}", formatter.value(row)), out);
                if trims {
                    let kept = out.trim_end_matches('0');
                    out.truncate(kept.strip_suffix('.').unwrap_or(kept).len());
                }
            })
        }
    })
}

/// The shortest digits that read back the same, with an exponent from `digits` on.
fn float<F: Copy + PartialEq + Display + LowerExp + FromStr + Into<f64>>(value: F, digits: i32, out: &mut String) {
    let size = value.into().abs();
    if size.is_infinite() {
        return out.push_str(if value.into() > 0.0 { "Infinity" } else { "-Infinity" });
    }
    if size.is_nan() || size == 0.0 || (1e-3..1e5).contains(&size) {
        return append(value, out);
    }
    // PostgreSQL takes no digits that lie exactly halfway to the next float, as those of a large integer may.
    let reads_back = |text: &String| {
        let nudged = |by: i32| numeric::parse(text).and_then(|exact| (exact + by).to_string().parse::<F>().ok());
        size < 2f64.powi(if digits > 6 { 54 } else { 25 }) || [-1, 1].map(nudged) == [Some(value); 2]
    };
    // Given a number of places, Rust rounds a tie to even as PostgreSQL does. Left to choose, it does not.
    let shortest = format!("{value:e}");
    let least_places = shortest.split('e').next().map_or(1, |mantissa| mantissa.matches(char::is_numeric).count()) - 1;
    let mut candidates = (least_places..=17).map(|places| format!("{value:.places$e}"));
    let scientific = candidates.find(|text| text.parse().ok() == Some(value) && reads_back(text)).unwrap_or(shortest);
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    match exponent.parse::<i32>().expect("it is an integer") {
        exponent
            if (-4..digits).contains(&exponent)
                && let Some(exact) = numeric::parse(&scientific) =>
        {
            out.push_str(&exact.to_plain_string())
        }
        exponent => append(format_args!("{mantissa}e{exponent:+03}"), out),
    }
}

fn date(days: i64, out: &mut String) {
    match DateTime::from_timestamp(days * 86_400, 0) {
        Some(day) => append(format_args!("{:04}-{:02}-{:02}", day.year(), day.month(), day.day()), out),
        None => out.push_str(if days < 0 { "-infinity" } else { "infinity" }),
    }
}

fn append(value: impl Display, out: &mut String) {
    write!(out, "{value}").expect("writing to memory cannot fail");
}

/// One value as a message shows it: text in quotes, and cut short if it is long.
pub fn show_value(array: &dyn Array, row: usize) -> String {
    const MAX_CHARACTERS: usize = 80;
    if array.is_null(row) {
        return "NULL".to_owned();
    }
    let mut text = match numeric::is_unscaled(array.data_type()) {
        true => numeric::get(array, row).to_plain_string(),
        false => array_value_to_string(array, row).unwrap_or_default(),
    };
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(end.., "...");
    }
    if array.data_type().is_string() { format!("'{}'", text.replace('\'', "''")) } else { text }
}
