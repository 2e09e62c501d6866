//! Values as text: the plain form that CSV and JSON share, and PostgreSQL's where it differs.

use std::cell::RefCell;
use std::io::Write;

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use marginalia_base::Result;
use marginalia_values::numeric::is_unscaled;
use marginalia_values::printer;

use super::Writer;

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
        DataType::Binary | DataType::Interval(_) | DataType::List(_) => printed(array)?,
        data_type if is_unscaled(data_type) => printed(array)?,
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
            let (quick, exact) = (plain(array)?, printed(array)?);
            // The quick form differs from PostgreSQL's only for numbers that are very large or very small.
            Box::new(move |row, out| {
                let start = out.len();
                quick(row, out);
                let digits = &out[start..];
                let whole_digits = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
                if whole_digits > 6
                    || digits.contains(&b'e')
                    || digits.windows(6).take(2).any(|start| start == b"0.0000")
                {
                    out.truncate(start);
                    exact(row, out);
                } else if digits.ends_with(b".0") {
                    out.truncate(out.len() - 2);
                }
            })
        }
        DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..) => printed(array)?,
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

fn printed(array: &dyn Array) -> Result<Writer<'_>> {
    let (print, text) = (printer(array)?, RefCell::new(String::new()));
    Ok(Box::new(move |row, out| {
        let mut text = text.borrow_mut();
        text.clear();
        print(row, &mut text);
        out.extend_from_slice(text.as_bytes());
    }))
}

fn formatted<'a>(array: &'a dyn Array, options: FormatOptions<'a>) -> Result<Writer<'a>> {
    let formatter = ArrayFormatter::try_new(array, &options)?;
    Ok(Box::new(move |row, out| append(out, format_args!("{}", formatter.value(row)))))
}

fn append(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    out.write_fmt(text).expect("writing to memory cannot fail");
}
