//! Values in their standard spelling, which is SQL's.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanBuilder, PrimitiveBuilder, StringViewArray, StringViewBuilder,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type};

use super::Cell;

/// The cells as an array, or the first row that is not of this type.
pub fn parse(cells: &[Cell], data_type: &DataType) -> Result<ArrayRef, usize> {
    match data_type {
        DataType::Utf8View => Ok(Arc::new(strings(cells))),
        DataType::Boolean => booleans(cells),
        DataType::Binary => binaries(cells),
        DataType::Int32 => numbers::<Int32Type>(cells, |_| false),
        DataType::Int64 => numbers::<Int64Type>(cells, |_| false),
        DataType::Float32 => numbers::<Float32Type>(cells, f32::is_infinite),
        DataType::Float64 => numbers::<Float64Type>(cells, f64::is_infinite),
        _ => {
            // This cast makes a NULL of what it cannot read.
            let array = cast(&strings(cells), data_type).map_err(|_| 0_usize)?;
            let unread = |&row: &usize| cells[row].as_ref().is_some_and(|text| text.is_empty() || array.is_null(row));
            (0..cells.len()).find(unread).map_or(Ok(array), Err)
        }
    }
}

pub fn description(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "true or false",
        DataType::Date32 => "a date, such as 2024-01-31",
        DataType::Timestamp(..) => "a timestamp, such as 2024-01-31 14:30:00",
        _ if data_type.is_integer() => "a whole number",
        _ if data_type.is_numeric() => "a number",
        _ => "a value of the column's type",
    }
}

/// Whether `text`, which this numeric type refused, is a well-formed number of its kind.
pub fn is_out_of_range(text: &str, data_type: &DataType) -> bool {
    let is_whole = text.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit());
    text.parse::<f64>().is_ok() && (is_whole || !data_type.is_integer())
}

fn strings(cells: &[Cell]) -> StringViewArray {
    // A string of up to 12 bytes lives in its view. The others get one buffer that fits them exactly.
    let long_bytes: usize = cells.iter().flatten().map(|text| text.len()).filter(|&length| length > 12).sum();
    let mut builder = StringViewBuilder::with_capacity(cells.len()).with_fixed_block_size(long_bytes.max(1) as u32);
    cells.iter().for_each(|cell| builder.append_option(cell.as_deref()));
    builder.finish()
}

fn booleans(cells: &[Cell]) -> Result<ArrayRef, usize> {
    let mut builder = BooleanBuilder::with_capacity(cells.len());
    for (row, cell) in cells.iter().enumerate() {
        match cell.as_deref() {
            None => builder.append_null(),
            Some("true" | "t" | "yes" | "y" | "on" | "1") => builder.append_value(true),
            Some("false" | "f" | "no" | "n" | "off" | "0") => builder.append_value(false),
            Some(_) => return Err(row),
        }
    }
    Ok(Arc::new(builder.finish()))
}

/// `\x` and hexadecimal digits, or else the text's own bytes.
fn binaries(cells: &[Cell]) -> Result<ArrayRef, usize> {
    let bytes = |text: &str| -> Option<Vec<u8>> {
        let Some(digits) = text.strip_prefix("\\x") else { return Some(text.into()) };
        let digit = |pair: &[u8], index: usize| char::from(*pair.get(index)?).to_digit(16);
        digits.as_bytes().chunks(2).map(|pair| Some((digit(pair, 0)? * 16 + digit(pair, 1)?) as u8)).collect()
    };
    let values =
        cells.iter().enumerate().map(|(row, cell)| cell.as_deref().map(|text| bytes(text).ok_or(row)).transpose());
    Ok(Arc::new(values.collect::<Result<BinaryArray, _>>()?))
}

fn numbers<T: Parser>(cells: &[Cell], is_infinite: impl Fn(T::Native) -> bool) -> Result<ArrayRef, usize> {
    let mut builder = PrimitiveBuilder::<T>::with_capacity(cells.len());
    for (row, cell) in cells.iter().enumerate() {
        let Some(text) = cell else {
            builder.append_null();
            continue;
        };
        let overflows = |&value: &T::Native| is_infinite(value) && text.bytes().any(|byte| byte.is_ascii_digit());
        builder.append_value(T::parse(text).filter(|value| !overflows(value)).ok_or(row)?);
    }
    Ok(Arc::new(builder.finish()))
}
