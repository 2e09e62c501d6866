use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;
use marginalia_base::{Control, Format, Result};
use marginalia_formats::{self as formats, Options};
use marginalia_schema::SEGMENT_ROWS;
use rand::prelude::*;
use rand::rngs::SmallRng;

use crate::decisions::told;
use crate::{assert_refused, rows};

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
fn a_number_has_its_nearest_double_and_in_a_column_of_text_its_own_spelling() {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut digits = |most: usize| {
        (0..rng.random_range(1..=most)).map(|_| rng.random_range(-3..10).max(0).to_string()).collect::<String>()
    };
    let edges = ["-0", "0", "0.0", "-0.0", "1.50", "0.001", "0.00001", "99999999999999.9", "1.", "-", "1.2.3", "true"];
    let mut texts = edges.map(String::from).to_vec();
    texts.push("1e3".into());
    for sign in ["", "-"].repeat(200) {
        texts.extend([format!("{sign}{}", digits(20)), format!("{sign}{}.{}", digits(8), digits(10))]);
    }
    let header = (0..texts.len()).map(|it| format!("c{it}")).join(",");
    let infer = |file: &str, options| formats::infer(&Format::Csv, file.as_bytes(), None, options, &Control::default());

    let file = format!("{header}\n{}\n", texts.join(","));
    let (as_found, as_text) = (Options::default(), header.split(',').map(String::from).collect());
    for (text, column) in texts.iter().zip(infer(&file, &as_found).unwrap().batches[0].columns()) {
        if column.data_type().is_numeric() {
            let value = cast(column, &DataType::Float64).unwrap().as_primitive::<Float64Type>().value(0);
            assert_eq!(value, text.parse::<f64>().unwrap(), "{text}");
        }
    }
    let as_text = Options { text: as_text, ..Options::default() };
    assert_eq!(rows(&infer(&file, &as_text).unwrap().batches), [texts.join("|")]);

    let (before, after) = ("-7,0.25,true\n".repeat(SEGMENT_ROWS), "12,3.0,false\n".repeat(2 * SEGMENT_ROWS));
    let late = format!("a,b,c\n{before}x,y,z\n{after}");
    let read = rows(&infer(&late, &as_found).unwrap().batches);
    assert_eq!(read.into_iter().dedup().collect_vec(), ["-7|0.25|true", "x|y|z", "12|3.0|false"]);
}

#[test]
fn json_rows_may_differ_from_the_row_before() {
    let lines = [
        r#"{"a":1,"b":"x"}"#,
        r#"{"a":2,"b":"y","c":[3]}"#,
        r#"{"a":3,"b":"z"}"#,
        r#"{"a": 4,"b":"\"w" }"#,
        r#"{"b":null,"a":5}"#,
        "{}",
        "{}",
        r#"{"c":6}"#,
    ];
    let (table, _) = told(Format::Json, lines.join("\n"), &Options::default()).unwrap();
    assert_eq!(table, r#"a|b|c / 1|x|~ / 2|y|[3] / 3|z|~ / 4|"w|~ / 5|~|~ / ~|~|~ / ~|~|~ / ~|~|6"#);
    for (line, cause) in
        [(r#"{"a":"\u0000"}"#, "cannot hold"), (r#"{"a":1}}"#, "trailing"), (r#"{"a":1,"a":2}"#, "twice")]
    {
        let error = declared(Format::Json, &format!("{{\"a\":0}}\n{line}")).unwrap_err().message;
        assert!(error.starts_with("line 2") && error.contains(cause), "{error}");
    }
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
    let long = format!("name,mass\n{}Total,18\n", "a,5\n".repeat(3 * SEGMENT_ROWS));
    assert_refused(declared(Format::Csv, &long), "row 24577 may be totals");
    assert_refused(declared(Format::Json, "\n"), "names no columns");
}

#[test]
fn tokens_get_a_key() {
    let inferred =
        formats::infer(&Format::Text, &b"Hi."[..], Some("a.txt"), &Default::default(), &Control::default()).unwrap();
    assert_eq!(inferred.schema.field(inferred.primary_key[0]).name(), "tok_id");
    assert_eq!(rows(&inferred.batches), ["0|0|0|Hi|~|a.txt|0|2", "1|0|0|.|~|a.txt|2|3"]);
}
