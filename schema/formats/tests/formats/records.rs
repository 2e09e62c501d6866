//! JSON, Parquet and Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float32Array, Int16Array, ListBuilder, RecordBatch, StringArray, StringBuilder, StructArray,
    TimestampNanosecondArray, TimestampSecondArray,
};
use arrow::ipc::writer::StreamWriter;
use marginalia_base::{Control, Format};
use marginalia_formats as formats;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{DataType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::{assert_refused, load, people, rows};

#[test]
fn json_keys_name_columns() {
    let file = r#"{"id": 9007199254740993, "name": "Zo\u00eb", "price": 0.1}

        {"Name": {"a": [1]}, "active": true, "id": "2", "price": null}
        {"name": ""}"#;
    let expected = ["9007199254740993|Zoë|0.1|~", "2|{\"a\": [1]}|~|true", "~||~|~"];
    assert_eq!(load(&Format::Json, file, &people()).unwrap(), expected);
}

#[test]
fn json_errors_name_the_line() {
    let cases = [
        ("{}\n{\"id\": 1.5}", "line 2, column \"id\": \"1.5\" is not a whole number"),
        ("{\"id\": 1,}", "line 1: trailing comma, at \"}\""),
        ("{\"price\": Inf}", "line 1: expected ident"),
        ("[1]", "expected object but found int"),
        ("{\"age\": 1}", "line 1: the table has no column \"age\""),
        ("{\"id\": 1, \"ID\": 2}", "named twice"),
    ];
    for (file, expected) in cases {
        assert_refused(load(&Format::Json, file, &people()), expected);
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
    let inferred = formats::infer(&Format::Parquet, &file[..], None, &Default::default(), &Control::default()).unwrap();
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

/// A file of one value, of a type that Arrow's writer does not give.
fn one_value<T: DataType>(declaration: &str, value: T::T) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ required {declaration}; }}")).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&[value], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn parquet_keeps_every_value_or_refuses() {
    let read = |file: Vec<u8>| {
        formats::infer(&Format::Parquet, &file[..], None, &Default::default(), &Control::default())
            .map(|table| rows(&table.batches))
    };
    let last_julian_day = Int96::from(vec![0, 0, 5_373_484]);
    assert_eq!(read(one_value::<Int96Type>("int96 at", last_julian_day)).unwrap(), ["9999-12-31T00:00:00"]);
    let interval = |months: u8| {
        let bytes = vec![months, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0];
        read(one_value::<FixedLenByteArrayType>("fixed_len_byte_array(12) span (INTERVAL)", bytes.into()))
    };
    assert_eq!(interval(0).unwrap(), ["2 days"]);
    assert_refused(interval(1), "intervals with months");
    let instant = |nanoseconds: i64| parquet(vec![("at", Arc::new(TimestampNanosecondArray::from(vec![nanoseconds])))]);
    assert_eq!(read(instant(1000)).unwrap(), ["1970-01-01T00:00:00.000001"]);
    assert_refused(read(instant(1001)), "parts of a microsecond");
    let far = StructArray::try_from(vec![("x", Arc::new(Float32Array::from(vec![f32::INFINITY])) as ArrayRef)]);
    assert_refused(read(parquet(vec![("far", Arc::new(far.unwrap()))])), "infinite numbers");
    let mut list = ListBuilder::new(StringBuilder::new());
    list.append_value([Some("a, b"), Some("c")]);
    let record = StructArray::try_from(vec![("x", Arc::new(Int16Array::from(vec![1])) as ArrayRef)]).unwrap();
    let file = parquet(vec![("list", Arc::new(list.finish())), ("record", Arc::new(record))]);
    assert_eq!(read(file).unwrap(), [r#"["a, b","c"]|{"x":1}"#]);
}

#[test]
fn a_flipped_bit_in_a_page_with_a_checksum_is_refused() {
    // pyarrow wrote the ids 1234567 and 7654321, with write_page_checksum and no compression or statistics.
    let mut file = include_bytes!("checksummed.parquet").to_vec();
    assert_eq!(load(&Format::Parquet, &file, &people()).unwrap(), ["1234567", "7654321"]);
    let at = file.windows(8).position(|bytes| bytes == 1234567_i64.to_le_bytes()).unwrap();
    file[at] ^= 1;
    assert_refused(load(&Format::Parquet, &file, &people()), "checksum");
}

#[test]
fn an_arrow_stream_loads_whole_or_not_at_all() {
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int16Array::from_iter_values(0..9000)) as ArrayRef)]).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    let file = writer.into_inner().unwrap();
    assert!(load(&Format::Arrow, &file, &people()).unwrap().into_iter().eq((0..9000).map(|id| id.to_string())));
    for cut in [1, 8, 100, file.len()] {
        assert_refused(load(&Format::Arrow, &file[..file.len() - cut], &people()), "cut short");
    }
}
