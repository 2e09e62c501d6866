use std::io::{Read, Write};

use arrow::datatypes::{DataType, TimeUnit};
use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use marginalia_base::{Code, Control, Format};
use marginalia_formats as formats;
use marginalia_schema::SEGMENT_ROWS;

use crate::{assert_refused, load, people, rows, table, uncertain};

const CLEAN: &str = "id,name,price,born,active\n1,Zoë,1234.5,2024-03-25,true\n2,\"Bob, Jr.\",-2.25,2023-01-02,false\n";
const ROWS: [&str; 2] = ["1|Zoë|1234.5|2024-03-25|true", "2|Bob, Jr.|-2.25|2023-01-02|false"];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn saved_forms() -> Vec<Vec<u8>> {
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim_end().to_owned(),
        format!("Staff list\n{CLEAN}"),
        format!("Staff list,,,,\nExported,today,,,\n,,,,\n{CLEAN}"),
        CLEAN.replace("id,name,price", "ID,Name ,PRICE"),
        CLEAN.replace(',', ", ").replace(",  Jr", ", Jr"),
        CLEAN.replace(',', "\t").replace("\t Jr", ", Jr"),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace(",-2", ",\u{2212}2"),
        CLEAN.replace("2024-03-25", "3/25/2024").replace("2023-01-02", "1/2/2023"),
        CLEAN.replace("2024-03-25", "25/03/2024").replace("2023-01-02", "02/01/2023"),
        CLEAN.replace("2024-03-25", "25 Mar 2024").replace("2023-01-02", "\"January 2, 2023\""),
        "sep=;\nid;name;price;born;active\n1;Zoë;1.234,5;25.03.2024;TRUE\n2;Bob, Jr.;-2,25;02.01.2023;False\n"
            .to_owned(),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
    texts.map(String::into_bytes).into_iter().chain([gzip(&utf16), utf16]).collect()
}

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    for file in saved_forms() {
        let shown = String::from_utf8_lossy(&file);
        assert_eq!(load(&Format::Csv, &file, &people()).expect(&shown), ROWS, "{shown}");
        let inferred =
            formats::infer(&Format::Csv, &file[..], None, &Default::default(), &Control::default()).expect(&shown);
        assert_eq!(rows(&inferred.batches), ROWS, "{shown}");
        let columns = inferred.schema.fields().iter().map(|field| field.as_ref().clone()).collect_vec();
        assert_eq!(columns, people().columns.iter().map(|column| column.field()).collect_vec(), "{shown}");
    }
}

#[test]
fn columns_come_in_any_order_and_may_be_left_out() {
    assert_eq!(load(&Format::Csv, "active,id\nYes, 7.0\n", &people()).unwrap(), ["7|true"]);
    assert_eq!(load(&Format::Csv, "name\nBob; Jr.\nAl; Sr.\n", &people()).unwrap(), ["Bob; Jr.", "Al; Sr."]);
    assert!(load(&Format::Csv, "id,name\n", &people()).unwrap().is_empty());
}

#[test]
fn only_an_empty_unquoted_field_is_null() {
    let file =
        "id,name\n1,\n2,\"\"\n3,NULL\n4,NA\n5,\"\"\"\"\n6, x \n7,5\" nail\n8,\"a\n\"\"b\"\"\"\n9,\\N\n10,\",\"\n";
    let expected = ["1|~", "2|", "3|NULL", "4|NA", "5|\"", "6| x ", "7|5\" nail", "8|a\n\"b\"", "9|\\N", "10|,"];
    assert_eq!(load(&Format::Csv, file, &people()).unwrap(), expected);
}

#[test]
fn lone_quotes_never_swallow_rows() {
    let file = "id\tname\n1\t\"\n2\t\"Oh\n3\tmy\"\n4\t\"a\tb\"\n5\t\"Hi,\" he said\n6\t\"\n7\t\"end";
    let expected = ["1|\"", "2|\"Oh", "3|my\"", "4|a\tb", "5|\"Hi,\" he said", "6|\"", "7|\"end"];
    assert_eq!(load(&Format::Tsv, file, &people()).unwrap(), expected);
    assert_refused(load(&Format::Csv, "id,name\n1,\"\n2,hi\n3,\"\n", &people()), "line 2: a lone quote is ambiguous");
}

#[test]
fn errors_name_the_line_column_value_and_cause() {
    let cases = [
        ("id,name\n1,\"a\nb\"\n\nx,c\n", "line 5, column \"id\": \"x\" is not a whole number"),
        ("id\r\n1\r\n1.234\r\n", "line 3, column \"id\": \"1.234\" is not a whole number"),
        ("id\n9223372036854775808\n", "out of the column's range"),
        ("price\n1e999\n", "out of the column's range"),
        ("price\nfree\n", "\"free\" is not a number"),
        ("price\n\"1,234\"\n", "is ambiguous"),
        ("price\n1.5\n\"2,5\"\n", "line 3, column \"price\": \"2,5\""),
        ("born\n2024-02-30\n", "is not a date"),
        ("born\n1/2/24\n", "is not a date"),
        ("born\n01/01/2024\n01/02/2024\n", "line 3, column \"born\": \"01/02/2024\" is ambiguous"),
        ("id,name\n1\n", "line 2: expected 2 fields but found 1"),
        ("id,name\n1,Bob, Jr.\n", "line 2: expected 2 fields but found 3"),
        ("id,name\n1,\"Bob\n", "line 2: a quote is never closed"),
        ("id,name\n1,\"Bob\" Jr\n", "line 2: text follows a closing quote"),
        ("id,nmae\n1,Bob\n", "line 1: the table has no column \"nmae\""),
        ("id,ID\n1,2\n", "column \"id\" is named twice"),
        (",id\n0,1\n", "line 2: field 1 has a value, but no name"),
        ("1,Bob\n2,name\n", "line 1: \"1\" is a value, where a header should"),
        ("", "the file is empty"),
    ];
    for (file, expected) in cases {
        assert_refused(load(&Format::Csv, file, &people()), expected);
    }
    assert_refused(load(&Format::Csv, b"name\nZo\xeb\n", &people()), "line 2: byte 0xeb is not UTF-8");
    assert_refused(load(&Format::Csv, &gzip(CLEAN.as_bytes())[..40], &people()), "cut short");
}

#[test]
fn constraints_are_reported_with_their_line() {
    let mut target = table(&[("id", DataType::Int32)]);
    target.columns[0].nullable = false;
    target.columns.push(uncertain("label", &["O", "PER"]));
    target.file = Some("a.csv".to_owned());
    assert_eq!(load(&Format::Csv, "id,label\n1, PER\n2,\n3,\"\"\n", &target).unwrap(), ["1|PER", "2|~", "3|~"]);
    let expected = "a.csv: line 2, column \"label\": \"PR\" is not among the column's values: \"O\", \"PER\"";
    assert_refused(load(&Format::Csv, "id,label\n1,PR\n", &target), expected);
    assert_refused(load(&Format::Csv, "id,label\n,O\n", &target), "line 2, column \"id\": the field is empty");
}

#[test]
fn timestamps_and_decimals_take_other_spellings() {
    let target =
        table(&[("at", DataType::Timestamp(TimeUnit::Microsecond, None)), ("cost", DataType::Decimal128(8, 2))]);
    let file = "at;cost\n31.01.2024 14:30;1 234,50\n2024-01-31T14:30:00;7\n1/31/2024 2:30 PM;\n";
    let expected = ["2024-01-31T14:30:00|1234.50", "2024-01-31T14:30:00|7.00", "2024-01-31T14:30:00|~"];
    assert_eq!(load(&Format::Csv, file, &target).unwrap(), expected);
}

#[test]
fn a_late_row_settles_the_spelling_of_early_ones() {
    let early = "01/02/2024\n".repeat(2 * SEGMENT_ROWS);
    assert_eq!(load(&Format::Csv, format!("born\n{early}13/02/2024\n"), &people()).unwrap()[0], "2024-02-01");
    assert_eq!(load(&Format::Csv, format!("born\n{early}02/13/2024\n"), &people()).unwrap()[0], "2024-01-02");
    let points = "1;1.234\n".repeat(SEGMENT_ROWS);
    assert_eq!(load(&Format::Csv, format!("id;price\n{points}2;2,5\n"), &people()).unwrap()[0], "1|1234.0");
    assert_eq!(load(&Format::Csv, format!("id;price\n{points}2;2.5\n"), &people()).unwrap()[0], "1|1.234");
}

#[test]
fn records_survive_every_cut_between_blocks_and_reads() {
    let name = |row: usize| ["plain", "two\r\nlines", "a \"quote\", a comma", "é"][row % 4].repeat(1 + row % 13);
    let records = (0..5 * SEGMENT_ROWS).map(|row| format!("{row},\"{}\"\r\n", name(row).replace('"', "\"\"")));
    let file = format!("id,name\r\n{}", records.format(""));
    let batches = formats::read(&Format::Csv, file.as_bytes(), &people(), &Control::default()).unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() == SEGMENT_ROWS));
    assert!(rows(&batches).into_iter().eq((0..5 * SEGMENT_ROWS).map(|row| format!("{row}|{}", name(row)))));
    let line = file.matches('\n').count() + 1;
    assert_refused(load(&Format::Csv, file + "x,y", &people()), &format!("line {line},"));
}

#[test]
fn endless_input_is_refused() {
    let line = b"name\n".chain(std::io::repeat(b'x'));
    assert_refused(formats::read(&Format::Csv, line, &people(), &Control::default()), "line 2: the record is longer");
    let member = gzip(format!("{}\n", " ".repeat(1 << 20)).as_bytes());
    let bomb = [gzip(b"name\n"), member.repeat(200)].concat();
    assert_refused(load(&Format::Csv, bomb, &people()), "the file inflates to over");
}

#[test]
fn a_load_can_be_cancelled() {
    let control = Control::default();
    control.cancel();
    let error = formats::read(&Format::Csv, CLEAN.as_bytes(), &people(), &control).unwrap_err();
    assert_eq!(error.code, Code::QUERY_CANCELED);
}

#[test]
fn a_plain_numeric_never_rounds_a_value_away() {
    let target = table(&[("x", marginalia_values::numeric::PLAIN), ("bytes", DataType::Binary)]);
    assert_eq!(load(&Format::Csv, "x,bytes\n1e-3,\\x00ff\n\"\",\n", &target).unwrap(), ["0.0010000000|00ff", "~|~"]);
    assert_refused(load(&Format::Csv, "x\n1\n1e-20\n", &target), "line 3, column \"x\": \"1e-20\" is out of");
}
