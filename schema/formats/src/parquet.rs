//! Parquet, whose columns are matched by name.

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Progress, Result};
use marginalia_schema::{Column, SEGMENT_ROWS};
use marginalia_values::storable_type;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::Sheet;
use crate::names::{Columns, check_distinct};
use crate::parts::{Part, assemble};
use crate::source::{Input, check_inflation, read_error};
use crate::values::ColumnReader;

pub fn read(mut source: Input, columns: Columns, control: &Control) -> Result<Sheet> {
    // The footer comes last, so nothing can be decoded until all has arrived.
    let mut file = Vec::new();
    source.read_to_end(&mut file).map_err(read_error)?;
    let file_bytes = file.len() as u64;
    let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).map_err(not_parquet)?;
    let page_bytes = builder.metadata().row_groups().iter().map(|group| group.total_byte_size() as u64);
    check_inflation(file_bytes, page_bytes.fold(0, u64::saturating_add))?;
    let total = builder.metadata().file_metadata().num_rows() as u64;

    let column = |field: &Field| {
        let column = columns.find(field.name(), || "the file's schema".to_owned())?;
        Ok(match columns {
            Columns::Declared(_) => column,
            // A list is kept as its text.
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
    for batch in batches.chain([Ok(arrow::array::RecordBatch::new_empty(schema))]) {
        control.check()?;
        let batch = batch.map_err(not_parquet)?;
        decoded_bytes += batch.get_array_memory_size() as u64;
        check_inflation(file_bytes, decoded_bytes)?;
        let place = &|row: usize| format!("row {}", done + row as u64 + 1);
        let read = |(column, array)| {
            ColumnReader { column, semicolons: false, place }.convert(array).map(|readings| (column.clone(), readings))
        };
        parts.push(Part {
            rows: batch.num_rows(),
            columns: columns.iter().zip(batch.columns()).map(read).try_collect()?,
        });
        done += batch.num_rows() as u64;
        control.progress(Progress { task: "reading rows", done, total });
    }
    let strings = columns.into_iter().map(|column| column.name).collect();
    Ok(Sheet { batches: assemble(&parts)?, semicolons: false, strings })
}

fn not_parquet(error: impl std::fmt::Display) -> Error {
    Code::BAD_COPY_FILE_FORMAT.error(format!("the file cannot be read as Parquet: {error}"))
}
