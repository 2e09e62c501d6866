//! Files whose values have types already. Their columns are matched by name, and keep every value or are refused.

pub mod parquet;
pub mod stream;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema, SchemaRef, TimeUnit::Nanosecond};
use arrow::json::writer::{EncoderOptions, make_encoder};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_schema::Column;
use marginalia_values::storable_type;

use crate::Contents;
use crate::names::{Columns, check_distinct, shown};
use crate::parts::{Part, assemble};
use crate::values::ColumnReader;

const PLACE: &str = "the file's schema";

/// The fields of a file that hold data: each one's position, and its column.
struct Fields {
    schema: SchemaRef,
    kept: Vec<(usize, Column)>,
}

impl Fields {
    fn new(schema: &SchemaRef, columns: Columns) -> Result<Self> {
        let mut kept = Vec::new();
        for (position, field) in schema.fields().iter().enumerate() {
            // pandas saves the row numbers of a filtered frame as a column that its user never sees.
            let is_row_number = field.name().starts_with("__index_level_") && field.data_type().is_integer();
            if is_row_number && columns.declared(field.name()).is_none() {
                continue;
            }
            let mut column = columns.find(field.name(), || PLACE.to_owned())?;
            if let Some(kind) = coded_type(field) {
                let message =
                    format!("column {} has the type {}, which would be lost", shown(&column.name), shown(&kind));
                return Err(Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("Save it as text."));
            }
            // A list, a struct or a map stays text, and holds its JSON.
            if let (Columns::Open, Ok(data_type)) = (columns, storable_type(field.data_type())) {
                column.data_type = data_type;
            }
            kept.push((position, column));
        }
        check_distinct(kept.iter().map(|(_, column)| column), PLACE)?;
        Ok(Fields { schema: schema.clone(), kept })
    }

    fn part(&self, batch: &RecordBatch, earlier_rows: u64) -> Result<Part> {
        let place = &|row: usize| format!("row {}", earlier_rows + row as u64 + 1);
        let read = |(position, column): &(usize, Column)| {
            let array = batch.column(*position);
            if let Some(loss) = loss(array, &column.data_type)? {
                let message = format!("column {} has {loss}, which would be lost", shown(&column.name));
                return Err(Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("Remove them, or save it as text."));
            }
            let readings = ColumnReader { column, decimal: Default::default(), place }.convert(&flattened(array)?)?;
            Ok((column.clone(), readings))
        };
        Ok(Part { rows: batch.num_rows(), columns: self.kept.iter().map(read).try_collect()? })
    }

    fn contents(self, mut parts: Vec<Part>) -> Result<Contents> {
        // A file with no rows still names the columns.
        parts.push(self.part(&RecordBatch::new_empty(self.schema.clone()), 0)?);
        let strings = self.kept.into_iter().map(|(_, column)| column.name).collect();
        Ok(Contents { batches: assemble(&parts)?, strings, ..Contents::default() })
    }
}

/// An extension type, at any depth, whose integers mean nothing without it, such as pandas' periods.
fn coded_type(field: &Field) -> Option<String> {
    let schema = Schema::new(vec![field.clone()]);
    let integers = schema.flattened_fields().into_iter().filter(|field| field.data_type().is_integer());
    integers.filter_map(Field::extension_type_name).find(|name| *name != "arrow.bool8").map(str::to_owned)
}

/// What neither a column of this type nor JSON can hold.
fn loss(array: &ArrayRef, to: &DataType) -> Result<Option<&'static str>> {
    Ok(match array.data_type() {
        DataType::Timestamp(Nanosecond, _) | DataType::Time64(Nanosecond) | DataType::Duration(Nanosecond)
            if to.is_temporal() =>
        {
            let counts = cast(array, &DataType::Int64)?;
            let has_nanoseconds = counts.as_primitive::<Int64Type>().iter().flatten().any(|count| count % 1000 != 0);
            has_nanoseconds.then_some("parts of a microsecond")
        }
        nested if nested.is_nested() => has_infinity(array)?.then_some("infinite numbers within its values"),
        _ => None,
    })
}

fn has_infinity(array: &ArrayRef) -> Result<bool> {
    if array.data_type().is_floating() {
        let floats = cast(array, &DataType::Float64)?;
        return Ok(floats.as_primitive::<Float64Type>().iter().flatten().any(f64::is_infinite));
    }
    let children = array.to_data().child_data().iter().cloned().map(make_array).collect_vec();
    children.iter().map(has_infinity).process_results(|mut found| found.any(|is_found| is_found))
}

/// Nested values as JSON, which keeps apart what their display runs together.
fn flattened(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return Ok(array.clone());
    }
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let json = |row: usize| {
        let mut json = Vec::new();
        array.is_valid(row).then(|| encoder.encode(row, &mut json))?;
        String::from_utf8(json).ok()
    };
    Ok(Arc::new((0..array.len()).map(json).collect::<StringViewArray>()))
}
