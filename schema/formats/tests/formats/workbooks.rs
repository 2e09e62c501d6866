//! Excel's workbooks.

use std::io::{Cursor, Write};

use itertools::Itertools;
use marginalia_base::Format;
use marginalia_formats::{Decimal, Options};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::decisions::told;
use crate::{assert_refused, load, people};

/// A cell is a number, `'text`, `@days` for a date, `#error`, `=formula` with no value, or nothing.
fn cell(text: &str) -> String {
    match text.split_at_checked(1) {
        None => "<c/>".to_owned(),
        Some(("'", text)) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
        Some(("@", days)) => format!(r#"<c s="1"><v>{days}</v></c>"#),
        Some(("#", _)) => format!(r#"<c t="e"><v>{text}</v></c>"#),
        Some(("=", formula)) => format!("<c><f>{formula}</f><v/></c>"),
        _ => format!("<c><v>{text}</v></c>"),
    }
}

/// Each sheet's name, and its rows with bars between their cells.
fn workbook(sheets: &[(&str, &[&str])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: String| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link =
        |id: &str, role: &str, to: &str| format!(r#"<Relationship Id="{id}" Type="{kind}/{role}" Target="{to}"/>"#);
    add("_rels/.rels", format!("<Relationships>{}</Relationships>", link("book", "officeDocument", "xl/workbook.xml")));
    let listed = sheets.iter().map(|(name, _)| format!(r#"<sheet name="{name}" r:id="{name}"/>"#)).join("");
    add("xl/workbook.xml", format!(r#"<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>"#));
    let links = sheets.iter().map(|(name, _)| link(name, "worksheet", &format!("worksheets/{name}.xml"))).join("");
    add("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>"));
    add("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#.into());
    for (name, rows) in sheets {
        let rows = rows.iter().map(|row| format!("<row>{}</row>", row.split('|').map(cell).join(""))).join("");
        add(&format!("xl/worksheets/{name}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_sheet_is_read_as_any_table() {
    let rows = [
        "|'Sales; March, 2024",
        "",
        "|'Zip|'Full name|'Price|'Born|'Seen",
        "|'007|'Al, \"Jr\"|1.234|@45322|@45322",
        "|'120||#DIV/0!|@45323|@45323.5",
    ];
    let (table, notices) =
        told(Format::Xlsx, workbook(&[("Data", &rows), ("Blank", &[""])]), &Options::default()).unwrap();
    let expected = "zip|full_name|price|born|seen / 007|Al, \"Jr\"|1.234|2024-01-31|2024-01-31T00:00:00 / \
        120|~|~|2024-02-01|2024-02-01T12:00:00";
    assert_eq!(table, expected);
    assert!(notices.contains("sheet \"Data\"\nheader on line 3") && notices.contains("#DIV/0!"), "{notices}");
}

#[test]
fn one_of_several_sheets_must_be_named() {
    let file = workbook(&[("March", &["'id", "3"]), ("April", &["'id", "4"])]);
    assert_refused(load(&Format::Xlsx, &file, &people()), "2 sheets with cells");
    let named = |sheet: &str| told(Format::Xlsx, &file, &Options { sheet: Some(sheet.into()), ..Options::default() });
    assert_eq!(named("april").unwrap().0, "id / 4");
    assert_refused(named("May"), "no sheet \"May\"");
}

#[test]
fn what_a_workbook_cannot_give_is_refused() {
    let read = |rows: &[&str]| load(&Format::Xlsx, workbook(&[("Data", rows)]), &people());
    assert_refused(read(&["'id|'price", "1|=A2*2"]), "line 2: the formula in column 2 was saved without its value");
    assert_refused(read(&["'id", "1", "", "1.5"]), "line 4, column \"id\": \"1.5\" is not a whole number");
    assert_refused(load(&Format::Xlsx, "id\n1\n", &people()), "cannot be read as a workbook");
}

#[test]
fn a_stored_number_keeps_its_value() {
    let read = |rows: &[&str], decimal| {
        told(Format::Xlsx, workbook(&[("Data", rows)]), &Options { decimal, ..Options::default() }).map(|it| it.0)
    };
    let mixed = ["'mass", "1.234", "'1,5", "2.125"];
    assert_refused(read(&mixed, None), "line 3: column 1 has text with a decimal comma");
    assert_eq!(read(&mixed, Some(Decimal::Comma)).unwrap(), "mass / 1.234 / 1.5 / 2.125");
    assert_eq!(read(&["'card", "4111111111111111"], None).unwrap(), "card / 4111111111111111");
    assert_eq!(read(&["'born", "@-18198"], None).unwrap(), "born / 1850-03-04");
    assert_eq!(read(&["'born", "@-1e14"], None).unwrap(), "born / -100000000000000");
}
