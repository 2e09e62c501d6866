//! Some of DataFusion's functions allocate as much as an argument says, in one step. That ends the process if it fails.

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use marginalia_base::{Code, Error, Result};

use crate::{Typed, kernel};

/// In all the rows of a batch.
const MAX_ELEMENTS: u128 = 1 << 26;
/// For each group.
const MAX_CENTROIDS: i64 = 100_000;

pub fn bounded(name: &str, mut arguments: Vec<Typed>) -> Result<Vec<Typed>> {
    let place = match (name, &arguments[..]) {
        ("approx_percentile_cont", [_, _, centroids])
        | ("approx_percentile_cont_with_weight", [_, _, _, centroids]) => {
            let count = centroids.literal().and_then(|count| integers(&count.to_array().ok()?).ok()?.iter().next()?);
            let is_few = count.is_some_and(|count| count <= MAX_CENTROIDS);
            return if is_few { Ok(arguments) } else { Err(past_limit(name, MAX_CENTROIDS as u128, "centroids")) };
        }
        ("array_repeat" | "array_resize" | "range", [_, size, ..]) if size.data_type.is_integer() => 1,
        ("range", [size]) if size.data_type.is_integer() => 0,
        _ => return Ok(arguments),
    };
    let function = name.to_owned();
    // It takes all the arguments, so that a constant size is counted for each row of the others.
    let checked = move |values: &[ArrayRef], rows: usize| -> Result<ArrayRef> {
        let column = |place: usize| values.get(place).map(integers).transpose();
        let sizes = integers(&values[place])?;
        let (starts, steps) = if function == "range" && place == 1 { (column(0)?, column(2)?) } else { (None, None) };
        let at = |column: &Int64Array, row: usize| column.value(row.min(column.len() - 1));
        let elements = |row: usize| {
            let [start, step] = [&starts, &steps].map(|column| column.as_ref().map_or(0, |column| at(column, row)));
            let width = i128::from(at(&sizes, row)) - i128::from(start);
            width.checked_div(step.into()).unwrap_or(width).max(0) as u128
        };
        if (0..rows).map(elements).sum::<u128>() > MAX_ELEMENTS {
            return Err(past_limit(&function, MAX_ELEMENTS, "elements at once"));
        }
        Ok(std::sync::Arc::new(sizes.iter().collect::<Vec<_>>().into_iter().cycle().take(rows).collect::<Int64Array>()))
    };
    arguments[place] = kernel::call(format!("size of {name}"), arguments.clone(), DataType::Int64, checked);
    Ok(arguments)
}

fn integers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn past_limit(name: &str, limit: u128, things: &str) -> Error {
    Code::PROGRAM_LIMIT_EXCEEDED.error(format!("{name} is limited to {limit} {things}"))
}
