use itertools::Itertools;
use marginalia_base::{Control, Format, Result};
use marginalia_formats as formats;
use marginalia_schema::SEGMENT_ROWS;

use crate::assert_refused;

fn declared(format: Format, file: &str) -> Result<String> {
    let inferred = formats::infer(&format, file.as_bytes(), None, &Default::default(), &Control::default())?;
    Ok(inferred.schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", "))
}

#[test]
fn a_type_loses_nothing() {
    let file = "Zip Code,key,word,none,at\n01234,12345678901234567890,nan,,2024-01-31 14:30:00\n99999,1,inf,,\n";
    let expected = "zip_code Utf8View, key Utf8View, word Utf8View, none Utf8View, at Timestamp(µs)";
    assert_eq!(declared(Format::Csv, file).unwrap(), expected);
}

#[test]
fn the_last_row_has_a_say() {
    let file = format!("a,b\n{}1.5,x\n", "1,1\n".repeat(2 * SEGMENT_ROWS));
    assert_eq!(declared(Format::Csv, &file).unwrap(), "a Float64, b Utf8View");
}

#[test]
fn unusual_headers_name_columns() {
    assert_eq!(declared(Format::Csv, ",a\n0,x\n1,y\n").unwrap(), "column_1 Int64, a Utf8View");
    assert_eq!(declared(Format::Csv, "land,2024\nx,1\n").unwrap(), "land Utf8View, 2024 Int64");
    assert_eq!(declared(Format::Csv, "a|b\n").unwrap(), "a Utf8View, b Utf8View");
    assert_eq!(declared(Format::Csv, "full name\nAl Bo\nCy Do\n").unwrap(), "full_name Utf8View");
}

#[test]
fn json_strings_stay_text() {
    let file = "{\"id\": 1, \"zip\": \"12345\"}\n{\"id\": 2, \"Day\": \"2024-01-31\", \"tags\": [1]}\n";
    assert_eq!(declared(Format::Json, file).unwrap(), "id Int64, zip Utf8View, day Date32, tags Utf8View");
}

#[test]
fn what_cannot_be_declared_is_refused() {
    assert_refused(declared(Format::Csv, "day\n01/02/2024\n"), "row 1, column \"day\": \"01/02/2024\" is ambiguous");
    assert_refused(declared(Format::Csv, "ann,37\nbob,41\n"), "\"37\" is a value, where a header should");
    assert_refused(
        declared(Format::Csv, "id,mass\n,kg\n1,5\n2,6\n3,7\n"),
        "row 1 may be a heading, not data: it has \"kg\"",
    );
    assert_refused(declared(Format::Csv, "id,mass\n1,5\n2,6\n3,7\nTotal,18\n"), "row 4 may be totals");
    assert_refused(declared(Format::Json, "\n"), "names no columns");
}

#[test]
fn tokens_get_a_key() {
    let inferred =
        formats::infer(&Format::Text, &b"Hi."[..], Some("a.txt"), &Default::default(), &Control::default()).unwrap();
    assert_eq!(inferred.schema.field(inferred.primary_key[0]).name(), "tok_id");
    assert_eq!(crate::rows(&inferred.batches), ["0|0|0|Hi|~|a.txt|0|2", "1|0|0|.|~|a.txt|2|3"]);
}
