//! Parquet. Its row groups are decoded on all cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Progress, Result};
use marginalia_schema::SEGMENT_ROWS;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::column::reader::ColumnReader as Pages;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rayon::prelude::*;

use super::Fields;
use crate::Contents;
use crate::names::{Columns, shown};
use crate::parts::Part;
use crate::source::check_inflation;

pub fn read(file: Bytes, columns: Columns, control: &Control) -> Result<Contents> {
    let (metadata, file_bytes) = (metadata(&file)?, file.len() as u64);
    let groups = metadata.metadata().row_groups();
    check_inflation(
        file_bytes,
        groups.iter().map(|group| group.total_byte_size() as u64).fold(0, u64::saturating_add),
    )?;
    check_intervals(file.clone(), control)?;
    let fields = Fields::new(metadata.schema(), columns)?;
    let total = metadata.metadata().file_metadata().num_rows() as u64;
    let (decoded_rows, decoded_bytes) = (AtomicU64::new(0), AtomicU64::new(0));
    let count = |counter: &AtomicU64, more: usize| counter.fetch_add(more as u64, Relaxed) + more as u64;

    let read_group = |(group, mut earlier_rows): (usize, u64)| {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        let batches = builder.with_row_groups(vec![group]).with_batch_size(SEGMENT_ROWS).build();
        let mut parts = Vec::new();
        for batch in batches.map_err(not_parquet)? {
            control.check()?;
            let batch = batch.map_err(not_parquet)?;
            check_inflation(file_bytes, count(&decoded_bytes, batch.get_array_memory_size()))?;
            parts.push(fields.part(&batch, earlier_rows)?);
            earlier_rows += batch.num_rows() as u64;
            control.progress(Progress { task: "reading rows", done: count(&decoded_rows, batch.num_rows()), total });
        }
        Ok(parts)
    };
    let starts =
        groups.iter().scan(0_u64, |rows, it| Some(std::mem::replace(rows, rows.saturating_add(it.num_rows() as u64))));
    // All are gathered first, so that the error is the file's first.
    let parts: Vec<Result<Vec<Part>>> =
        starts.collect::<Vec<_>>().into_par_iter().enumerate().map(read_group).collect();
    fields.contents(itertools::process_results(parts, |parts| parts.flatten().collect())?)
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

fn not_parquet(error: impl std::fmt::Display) -> Error {
    Code::BAD_COPY_FILE_FORMAT.error(format!("the file cannot be read as Parquet: {error}"))
}
