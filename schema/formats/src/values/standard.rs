//! Values in their standard spelling, which is SQL's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBuilder, PrimitiveBuilder, StringViewArray, StringViewBuilder};
use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type};
use marginalia_base::parse_boolean;
use marginalia_values::assign;

use super::Cell;

/// The cells as an array, or the first row that is not of this type.
pub fn parse(cells: &[Cell], data_type: &DataType) -> Result<ArrayRef, usize> {
    match data_type {
        DataType::Utf8View => Ok(Arc::new(strings(cells))),
        DataType::Boolean => booleans(cells),
        DataType::Int32 => numbers::<Int32Type>(cells, |_| false),
        DataType::Int64 => numbers::<Int64Type>(cells, |_| false),
        DataType::Float32 => numbers::<Float32Type>(cells, f32::is_infinite),
        DataType::Float64 => numbers::<Float64Type>(cells, f64::is_infinite),
        _ => {
            let text: ArrayRef = Arc::new(strings(cells));
            // SQL also reads `01/05/2024`, as an American would. In a file that is for the whole column to decide.
            let needs_year = matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
            let starts_with_year =
                |text: &str| text.len() > 4 && text.bytes().take(4).all(|byte| byte.is_ascii_digit());
            let is_odd =
                |text: &str| text.is_empty() || (needs_year && (!starts_with_year(text) || text.contains('/')));
            let is_unusual = |cell: &Cell| cell.as_ref().is_some_and(|text| is_odd(text.trim()));
            let is_refused = |&row: &usize| assign(&text.slice(row, 1), data_type).is_err();
            match cells.iter().position(is_unusual).filter(|_| data_type != &DataType::Binary) {
                Some(odd) => Err((0..odd).find(is_refused).unwrap_or(odd)),
                None => assign(&text, data_type).map_err(|_| (0..cells.len()).find(is_refused).unwrap_or_default()),
            }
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
            Some("true") => builder.append_value(true),
            Some("false") => builder.append_value(false),
            Some(text) => builder.append_value(parse_boolean(text).ok_or(row)?),
        }
    }
    Ok(Arc::new(builder.finish()))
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
