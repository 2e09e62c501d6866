//! Values as text: the plain form that CSV and JSON share, and PostgreSQL's where it differs.

use std::io::Write;

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use marginalia_base::Result;

use super::{Column, Writer, enclose, items, quote_from};

/// `true`, `1.0`, `2024-05-01T12:00:00Z`. Numbers read back exactly.
pub fn plain(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match array.data_type() {
        DataType::Int16 => integers::<Int16Type>(array),
        DataType::Int32 => integers::<Int32Type>(array),
        DataType::Int64 => integers::<Int64Type>(array),
        DataType::Float32 => floats::<Float32Type>(array),
        DataType::Float64 => floats::<Float64Type>(array),
        DataType::Utf8View => {
            let array = array.as_string_view();
            Box::new(|row, out| out.extend_from_slice(array.value(row).as_bytes()))
        }
        DataType::Binary => {
            let hexadecimal = formatted(array, FormatOptions::new())?;
            Box::new(move |row, out| {
                out.extend_from_slice(b"\\x");
                hexadecimal(row, out);
            })
        }
        DataType::Interval(_) => {
            let array = array.as_primitive::<IntervalMonthDayNanoType>();
            Box::new(|row, out| interval(array.value(row), out))
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let values = Column::new(list.values(), postgres)?;
            let nested = matches!(list.value_type(), DataType::List(_));
            Box::new(move |row, out| {
                enclose(b"{}", items(list.value_offsets(), row), out, |item, out| {
                    let start = out.len();
                    values.write_or(b"NULL", item, out);
                    if !nested && !values.is_null(item) && is_ambiguous_in_array(&out[start..]) {
                        quote_from(start, b'"', b'\\', out);
                    }
                });
            })
        }
        _ => formatted(array, FormatOptions::new())?,
    })
}

/// `t`, `1`, `2024-05-01 12:00:00+00`.
pub fn postgres(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let array = array.as_boolean();
            Box::new(|row, out| out.push(if array.value(row) { b't' } else { b'f' }))
        }
        DataType::Float32 | DataType::Float64 => {
            let float = plain(array)?;
            Box::new(move |row, out| {
                float(row, out);
                if out.ends_with(b".0") {
                    out.truncate(out.len() - 2);
                }
            })
        }
        DataType::Timestamp(..) => {
            let options = FormatOptions::new()
                .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
                .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f+00"));
            formatted(array, options)?
        }
        _ => plain(array)?,
    })
}

fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(array: &dyn Array) -> Writer<'_> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    Box::new(|row, out| out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()))
}

fn floats<T: ArrowPrimitiveType<Native: zmij::Float>>(array: &dyn Array) -> Writer<'_> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    Box::new(|row, out| {
        out.extend_from_slice(match zmij::Buffer::new().format(values[row]).as_bytes() {
            b"inf" => b"Infinity",
            b"-inf" => b"-Infinity",
            digits => digits,
        });
    })
}

fn formatted<'a>(array: &'a dyn Array, options: FormatOptions<'a>) -> Result<Writer<'a>> {
    let formatter = ArrayFormatter::try_new(array, &options)?;
    Ok(Box::new(move |row, out| append(out, format_args!("{}", formatter.value(row)))))
}

/// As PostgreSQL's default `IntervalStyle`, which is the one that drivers parse.
fn interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let start = out.len();
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            append(out, format_args!("{count} {unit}{} ", if count == 1 { "" } else { "s" }));
        }
    }
    if nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let microseconds = nanoseconds.unsigned_abs() / 1000;
    let seconds = microseconds / 1_000_000;
    append(out, format_args!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    out.extend_from_slice(format!(".{:06}", microseconds % 1_000_000).trim_end_matches(['0', '.']).as_bytes());
}

fn is_ambiguous_in_array(text: &[u8]) -> bool {
    let special = |byte: &u8| byte.is_ascii_whitespace() || b"{},\"\\".contains(byte);
    text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(special)
}

fn append(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    out.write_fmt(text).expect("writing to memory cannot fail");
}
