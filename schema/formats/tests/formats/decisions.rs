//! What a load makes of a table that can be misread, and what it says of it.

use std::sync::mpsc;

use itertools::Itertools;
use marginalia_base::{Control, Event, Format, Result};
use marginalia_formats::{self as formats, Decimal, HeaderLine, Options};

use crate::{assert_refused, load, people, rows};

/// A new table's names and rows, and the notices.
pub fn told(format: Format, file: impl AsRef<[u8]>, options: &Options) -> Result<(String, String)> {
    let (sender, events) = mpsc::channel();
    let control = Control::new(move |event| drop(sender.send(event)));
    let table = formats::infer(&format, file.as_ref(), None, options, &control)?;
    let names = table.schema.fields().iter().map(|field| field.name()).join("|");
    let notices = events.try_iter().filter_map(|event| if let Event::Notice(text) = event { Some(text) } else { None });
    Ok((format!("{names} / {}", rows(&table.batches).join(" / ")), notices.format("\n").to_string()))
}

fn csv(file: &str) -> Result<(String, String)> {
    told(Format::Csv, file, &Options::default())
}

#[track_caller]
fn assert_read(file: &str, table: &str, notice: &str) {
    let (read, notices) = csv(file).unwrap();
    assert!(read.ends_with(table) && notices.contains(notice), "{read}\n{notices}");
}

#[test]
fn markers_are_null_but_in_text() {
    for marker in ["NA", "n/a", "#N/A", "NULL", "\\N", "#DIV/0!"] {
        assert_read(&format!("grams\n950\n{marker}\n1200\n80\n"), "grams / 950 / ~ / 1200 / 80", "read as NULL");
        let file = format!("name,price,born,active\n{marker},{marker},{marker},{marker}\n");
        assert_eq!(load(&Format::Csv, file, &people()).unwrap(), [format!("{marker}|~|~|~")]);
    }
    assert_read("land\nNA\nZA\n", "land / NA / ZA", "header on line 1");
}

#[test]
fn the_value_that_makes_a_column_text_is_named() {
    let good = "1,Ann,2024-02-01,12.5\n".repeat(40);
    let file = format!("id,name,day,price\n{good}41,Bad,2024-02-30,12.5O\n{good}");
    assert_read(&file, "", "line 42, column \"day\": \"2024-02-30\" is not a date");
    assert_read(&file, "", "line 42, column \"price\": \"12.5O\" is not a number");
    assert_read("price\n$950.00\n$8.00\n", "$8.00", "line 2, column \"price\"");
    assert_read("mass\n12 kg\n7.5 kg\n", "7.5 kg", "line 2, column \"mass\"");
    assert_read("share\n\n9%\n12%\n", "12%", "line 3, column \"share\"");
}

#[test]
fn dates_among_timestamps_are_midnights() {
    assert_read("at\n2024-01-31\n2024-02-01 08:30\n", "2024-01-31T00:00:00 / 2024-02-01T08:30:00", "");
}

#[test]
fn codes_stay_text() {
    assert_read("code\n250.10\n250.1\n", "250.10 / 250.1", "looks like a code");
    assert_read("code\n12E3\n1204\n", "12E3 / 1204", "looks like a code");
    assert_read("price\n2.50\n1.5\n1e3\n", "2.5 / 1.5 / 1000.0", "");
}

#[test]
fn lines_that_are_no_rows_are_skipped_aloud() {
    assert_read(
        "Sales for March\nname;amount;town\nAnn;1,50;Ely\nBo;2,25;Rye\n",
        "name|amount|town / Ann|1.5|Ely / Bo|2.25|Rye",
        "delimiter ';'; header on line 2",
    );
    assert_read("# by Al, today\n# units, grams\nid,mass\n1,5\n", "id|mass / 1|5", "header on line 3");
    assert_read(
        "id,mass\n1,5\nid,mass\n2,6\n",
        "id|mass / 1|5 / 2|6",
        "repeated headers skipped: 1, the first on line 3",
    );
    assert_read("id,mass\n1,5\n,\n", "id|mass / 1|5", "empty rows skipped: 1");
    assert_read("id,name\n1,\"Al\n2,Bo\n3,Cy\"\n4,Di\n", "4|Di", "stray quotes");
    assert_read("Margin ($),Margin (%)\n1,2\n", "margin|margin_2 / 1|2", "is named \"margin_2\"");
    assert_refused(csv("name,mass\nAl,20\nBo,30\nTotal,50\n"), "may be totals");
}

#[test]
fn an_odd_header_is_still_one() {
    assert_read("#name,chrom\nBRCA,X\nTP53,17\n", "name|chrom / BRCA|X / TP53|17", "header on line 1");
    assert_read("#tag,count\n#rust,5\n#go,7\n", "tag|count / #rust|5 / #go|7", "header on line 1");
    assert_read("id,error\n1,error\n2,ok\n3,error\n", "id|error / 1|error / 2|ok / 3|error", "header on line 1");
}

#[test]
fn options_settle_what_is_refused() {
    let with = |file: &[u8], options: Options| told(Format::Csv, file, &options).unwrap().0;
    let towns = "id;einwohner\n1;1.234\n2;12.500\n3;980\n";
    assert_refused(csv(towns), "\"1.234\" is ambiguous");
    assert_refused(csv("price\tstock\n20,25\t12.000\n3,5\t73\n"), "\"12.000\" is ambiguous");
    assert_read("pair\tmass\n1,2\t12.5\n3,4,5\t1.234\n", "pair|mass / 1,2|12.5 / 3,4,5|1.234", "");
    let decimal = |mark| with(towns.as_bytes(), Options { decimal: Some(mark), ..Options::default() });
    assert_eq!(decimal(Decimal::Comma), "id|einwohner / 1|1234.0 / 2|12500.0 / 3|980.0");
    assert_eq!(decimal(Decimal::Point), "id|einwohner / 1|1.234 / 2|12.5 / 3|980.0");

    let bare = "Al,2024-01-31\nBo,2024-02-01\n";
    assert_refused(csv(bare), "is a value, where a header should");
    assert_refused(csv("Al,al@example.org\nBo,bo@example.org\n"), "is a value, where a header should");
    let header = |line| Options { header: Some(line), ..Options::default() };
    assert_eq!(with(bare.as_bytes(), header(HeaderLine::Absent)), "column_1|column_2 / Al|2024-01-31 / Bo|2024-02-01");
    assert_eq!(with(b"a,b\nc,d\ne,f\n", header(HeaderLine::At(2))), "c|d / e|f");

    let options = Options {
        encoding: Some("windows-1252".into()),
        null: Some("x".into()),
        text: vec!["n".into()],
        ..Options::default()
    };
    assert_eq!(with(b"name,n\nZo\xeb \x80,1.50\nx,\n", options), "name|n / Zoë €|1.50 / ~|~");
}

#[test]
fn json_is_rows_or_refused() {
    let json = |file: &str| told(Format::Json, file, &Options::default()).map(|(table, _)| table);
    assert_eq!(json("[\n {\"a\": 1,\n \"b\": \"NaN\"},\n {\"a\": NaN}\n]").unwrap(), "a|b / 1|NaN / ~|~");
    assert_eq!(json("{\"a\": NaN, \"b\": \"\\\" NaN\"}\n{\"a\": 2}").unwrap(), "a|b / ~|\" NaN / 2|~");
    assert_eq!(json("{\"a\": 1.50}\n{\"a\": 1.5}\n{\"a\": 1E2}").unwrap(), "a / 1.5 / 1.5 / 100.0");
    assert_eq!(json(r#"{"columns":["a",7],"index":[0,1],"data":[[1,"x"],[NaN,"y"]]}"#).unwrap(), "a|7 / 1|x / ~|y");
    assert_eq!(json("{\"columns\": 3}\n{\"columns\": 4}").unwrap(), "columns / 3 / 4");
    assert_refused(json(r#"{"columns":["a"],"rows":[[1],[2,3]]}"#), "line 2: expected one value for each");
    assert_refused(json("[{\"a\": 1},\n{\"a\": 2}"), "line 2: EOF while parsing a list");
    assert_refused(json(r#"{"id":1,"tokens":["Al"],"ner_tags":[1]}"#), "look like tokens with their tags");
    assert_refused(json(r#"{"a":{"0":1,"1":2},"b":{"0":"x","1":"y"}}"#), "not one object a row");
}

#[test]
fn names_that_differ_stay_apart_and_an_index_stays() {
    let headed = Options { header: Some(HeaderLine::At(1)), ..Options::default() };
    assert_eq!(told(Format::Csv, "-1,1\n0.7,0.3\n", &headed).unwrap().0, "-1|1 / 0.7|0.3");
    let json = |file: &str| told(Format::Json, file, &Options::default()).map(|it| it.0);
    assert_refused(json("{\"Margin ($)\":100}\n{\"Margin (%)\":2}"), "both name the column \"margin\"");
    assert_eq!(json("{\"First Name\":\"Al\"}\n{\"first_name\":\"Bo\"}").unwrap(), "first_name / Al / Bo");
    assert_eq!(json(r#"{"columns":["n"],"index":["Ayr","Ely"],"data":[[2],[1]]}"#).unwrap(), "index|n / Ayr|2 / Ely|1");
    assert_refused(json(r#"{"ok":true,"data":{"items":[{"a":1}]}}"#), "one object of objects");
}

#[test]
fn a_last_row_that_is_no_data_is_refused() {
    let table = "town,n\nAyr,1\nEly,2\nRye,4\n";
    assert_refused(csv(&format!("{table},7\n")), "row 4 may be totals");
    assert_refused(csv(&format!("{table}Source: a survey,\n")), "row 4 may be a note");
    assert_read(&format!("{table},8\n"), "town|n / Ayr|1 / Ely|2 / Rye|4 / ~|8", "");
    assert_read(&format!("{table}Old Sarum,\n"), "town|n / Ayr|1 / Ely|2 / Rye|4 / Old Sarum|~", "");
}

#[test]
fn a_spelling_that_changes_between_portions_is_named() {
    let file = format!("id,mass\n{}2,\"1,5\"\n", "1,1.5\n".repeat(marginalia_schema::SEGMENT_ROWS));
    assert!(csv(&file).unwrap().1.contains("so the column is text"));
}
