//! JSON Lines and Parquet.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int16Array, RecordBatch, StringArray, TimestampSecondArray};
use marginalia_base::{Control, Format};
use marginalia_formats as formats;
use parquet::arrow::ArrowWriter;

use crate::{assert_refused, load, people, rows};

#[test]
fn json_keys_name_columns() {
    let file = r#"{"id": 9007199254740993, "name": "Zo\u00eb", "price": 0.1}

        {"Name": {"a": [1]}, "active": true, "id": "2", "price": null}
        {"name": ""}"#;
    let expected = ["9007199254740993|Zoë|0.1|~", "2|{\"a\": [1]}|~|true", "~||~|~"];
    assert_eq!(load(&Format::JsonLines, file, &people()).unwrap(), expected);
}

#[test]
fn json_errors_name_the_line() {
    let cases = [
        ("{}\n{\"id\": 1.5}", "line 2, column \"id\": \"1.5\" is not a whole number"),
        ("{\"id\": 1,}", "line 1: trailing comma, at \"}\""),
        ("{\"price\": NaN}", "line 1: expected value, at \"NaN}\""),
        ("[{\"id\": 1}]", "expected a JSON object"),
        ("{\"age\": 1}", "line 1: the table has no column \"age\""),
        ("{\"id\": 1, \"ID\": 2}", "named twice"),
    ];
    for (file, expected) in cases {
        assert_refused(load(&Format::JsonLines, file, &people()), expected);
    }
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn parquet_takes_the_tables_types() {
    let file = parquet(vec![
        ("Born", Arc::new(StringArray::from(vec![Some("2024-01-31"), None]))),
        ("id", Arc::new(Int16Array::from(vec![1, 2]))),
        ("price", Arc::new(Float32Array::from(vec![0.1, 2.0]))),
    ]);
    assert_eq!(load(&Format::Parquet, &file, &people()).unwrap(), ["1|0.1|2024-01-31", "2|2.0|~"]);
    let inferred = formats::infer(&Format::Parquet, &file[..], None, &Control::default()).unwrap();
    assert_eq!(rows(&inferred.batches), ["2024-01-31|1|0.1", "~|2|2.0"]);
    assert_refused(load(&Format::Parquet, &file[..file.len() - 1], &people()), "cannot be read as Parquet");
}

#[test]
fn parquet_is_never_rounded() {
    let file = parquet(vec![("id", Arc::new(Float32Array::from(vec![1.0, 2.5])))]);
    assert_refused(load(&Format::Parquet, file, &people()), "row 2, column \"id\": \"2.5\" is not a whole number");
}

#[test]
fn parquet_from_pandas_keeps_its_dates_and_drops_its_row_numbers() {
    let midnight = TimestampSecondArray::from(vec![23 * 3600]).with_timezone("+01:00");
    let file = parquet(vec![("__index_level_0__", Arc::new(Int16Array::from(vec![7]))), ("born", Arc::new(midnight))]);
    assert_eq!(load(&Format::Parquet, file, &people()).unwrap(), ["1970-01-02"]);
}
