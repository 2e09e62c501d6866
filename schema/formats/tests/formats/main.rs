//! The file readers, through their public interface.

mod copy;
mod decisions;
mod delimited;
mod inference;
mod records;
mod tokens;
mod workbooks;

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use marginalia_base::{Control, Format, Result};
use marginalia_formats::{self as formats, Target};
use marginalia_schema::{Column, ColumnKind};

fn table(columns: &[(&str, DataType)]) -> Target {
    let columns = columns.iter().map(|(name, data_type)| Column::new(*name, data_type.clone())).collect();
    Target { columns, ..Target::default() }
}

fn uncertain(name: &str, values: &[&str]) -> Column {
    Column {
        kind: ColumnKind::Values(Arc::new(StringViewArray::from(values.to_vec()))),
        ..Column::new(name, DataType::Utf8View)
    }
}

fn people() -> Target {
    table(&[
        ("id", DataType::Int64),
        ("name", DataType::Utf8View),
        ("price", DataType::Float64),
        ("born", DataType::Date32),
        ("active", DataType::Boolean),
    ])
}

/// Each row as its values between bars, with `~` for NULL.
fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("~");
    let of_batch = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap());
        let columns = columns.collect_vec();
        (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join("|")).collect_vec()
    };
    batches.iter().flat_map(of_batch).collect()
}

/// The rows of a file, with their columns in the table's order.
fn load(format: &Format, file: impl AsRef<[u8]>, target: &Target) -> Result<Vec<String>> {
    let in_order = |batch: &RecordBatch| {
        let indices = target.columns.iter().filter_map(|column| batch.schema().index_of(&column.name).ok());
        batch.project(&indices.collect_vec()).unwrap()
    };
    Ok(rows(&formats::read(format, file.as_ref(), target, &Control::default())?.iter().map(in_order).collect_vec()))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.expect_err(expected).message;
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn extensions_name_formats() {
    assert_eq!(Format::of_file("a/B.CSV.gz"), Some(Format::Csv));
    assert_eq!(Format::of_file("gold.conll.txt"), Some(Format::Conll));
    assert_eq!(Format::of_file("LICENSE"), None);
    assert_refused("xls".parse::<Format>(), "unknown format \"xls\"");
}
