//! Parquet, whose columns are matched by name.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::writer::{EncoderOptions, make_encoder};
use bytes::Bytes;
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Progress, Result};
use marginalia_schema::{Column, SEGMENT_ROWS};
use marginalia_values::storable_type;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::reader::ColumnReader as Pages;
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::Sheet;
use crate::names::{Columns, check_distinct, shown};
use crate::parts::{Part, assemble};
use crate::source::{Input, check_inflation, read_error};
use crate::values::ColumnReader;

pub fn read(mut source: Input, columns: Columns, control: &Control) -> Result<Sheet> {
    // The footer comes last, so nothing can be decoded until all has arrived.
    let mut file = Vec::new();
    source.read_to_end(&mut file).map_err(read_error)?;
    let file_bytes = file.len() as u64;
    let file = Bytes::from(file);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata(&file)?);
    let page_bytes = builder.metadata().row_groups().iter().map(|group| group.total_byte_size() as u64);
    check_inflation(file_bytes, page_bytes.fold(0, u64::saturating_add))?;
    check_intervals(file, control)?;
    let total = builder.metadata().file_metadata().num_rows() as u64;

    let column = |field: &Field| {
        let column = columns.find(field.name(), || "the file's schema".to_owned())?;
        Ok(match columns {
            Columns::Declared(_) => column,
            // A list, a struct or a map is kept as its JSON.
            Columns::Open => Column::new(column.name, storable_type(field.data_type()).unwrap_or(DataType::Utf8View)),
        })
    };
    // pandas saves the row numbers of a filtered frame as a column that its user never sees.
    let is_data = |&at: &usize| {
        let name = builder.schema().field(at).name();
        !name.starts_with("__index_level_") || columns.declared(name).is_some()
    };
    let kept = (0..builder.schema().fields().len()).filter(is_data).collect_vec();
    let schema = Arc::new(builder.schema().project(&kept)?);
    let mask = ProjectionMask::roots(builder.parquet_schema(), kept);
    let columns: Vec<Column> = schema.fields().iter().map(|field| column(field)).collect::<Result<_>>()?;
    check_distinct(columns.iter(), "the file's schema")?;

    let (mut parts, mut done, mut decoded_bytes) = (Vec::new(), 0, 0);
    let batches = builder.with_projection(mask).with_batch_size(SEGMENT_ROWS).build().map_err(not_parquet)?;
    // A file with no rows still names the columns.
    for batch in batches.chain([Ok(RecordBatch::new_empty(schema))]) {
        control.check()?;
        let batch = batch.map_err(not_parquet)?;
        decoded_bytes += batch.get_array_memory_size() as u64;
        check_inflation(file_bytes, decoded_bytes)?;
        let place = &|row: usize| format!("row {}", done + row as u64 + 1);
        let read = |(column, array)| {
            ColumnReader { column, decimal: Default::default(), place }
                .convert(&flattened(array)?)
                .map(|readings| (column.clone(), readings))
        };
        parts.push(Part {
            rows: batch.num_rows(),
            columns: columns.iter().zip(batch.columns()).map(read).try_collect()?,
        });
        done += batch.num_rows() as u64;
        control.progress(Progress { task: "reading rows", done, total });
    }
    let strings = columns.into_iter().map(|column| column.name).collect();
    Ok(Sheet { batches: assemble(&parts)?, strings, ..Sheet::default() })
}

/// Reads INT96 in microseconds: in nanoseconds, its default, a year past 2262 wraps around.
fn metadata(file: &Bytes) -> Result<ArrowReaderMetadata> {
    let found = ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).map_err(not_parquet)?;
    let leaves = found.parquet_schema();
    let mut fields = found.schema().fields().to_vec();
    for leaf in (0..leaves.num_columns()).filter(|&leaf| leaves.column(leaf).physical_type() == Physical::INT96) {
        let field = &mut fields[leaves.get_column_root_idx(leaf)];
        let DataType::Timestamp(_, zone) = field.data_type() else {
            return Err(not_parquet(format!("column {} nests INT96 timestamps", shown(field.name()))));
        };
        *field = Arc::new(Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())));
    }
    if fields[..] == found.schema().fields()[..] {
        return Ok(found);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(found.metadata().clone(), options).map_err(not_parquet)
}

/// Arrow reads either the months of an interval or the rest, so one with months is refused.
fn check_intervals(file: Bytes, control: &Control) -> Result<()> {
    let reader = SerializedFileReader::new(file).map_err(not_parquet)?;
    let leaves = reader.metadata().file_metadata().schema_descr().columns().iter().enumerate();
    let intervals = leaves.filter(|(_, leaf)| leaf.converted_type() == ConvertedType::INTERVAL);
    for ((index, leaf), group) in intervals.cartesian_product(0..reader.num_row_groups()) {
        let group = reader.get_row_group(group).map_err(not_parquet)?;
        let Pages::FixedLenByteArrayColumnReader(mut pages) = group.get_column_reader(index).map_err(not_parquet)?
        else {
            continue;
        };
        loop {
            control.check()?;
            let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let read = pages.read_records(SEGMENT_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values);
            if read.map_err(not_parquet)?.0 == 0 {
                break;
            } else if values.iter().any(|value| !value.data().starts_with(&[0; 4])) {
                let message = format!("column {} has intervals with months, which would be lost", shown(leaf.name()));
                return Err(Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("Save that column as text."));
            }
        }
    }
    Ok(())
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

fn not_parquet(error: impl std::fmt::Display) -> Error {
    Code::BAD_COPY_FILE_FORMAT.error(format!("the file cannot be read as Parquet: {error}"))
}
