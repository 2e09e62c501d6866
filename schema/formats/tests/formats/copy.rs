use arrow::datatypes::DataType;
use marginalia_base::{CopyOptions, Format, Result};

use crate::{assert_refused, load, table};

fn copy(options: CopyOptions, file: &str) -> Result<Vec<String>> {
    load(&Format::Copy(options), file, &table(&[("a", DataType::Utf8View), ("b", DataType::Utf8View)]))
}

#[test]
fn text_has_escapes_and_no_quotes() {
    let file = "\\N\t\\\\N\n\"\t\n\\t\\n\\101\\x42\\q\tx\\\ty\\\nz\n\t\n\\.\n";
    assert_eq!(copy(CopyOptions::text(), file).unwrap(), ["~|\\N", "\"|", "\t\nABq|x\ty\nz", "|"]);
    assert_eq!(copy(CopyOptions::text(), "a\tb\n\n \nc\td\n\n").unwrap(), ["a|b", "c|d"]);
    assert_refused(copy(CopyOptions::text(), "a\tb\nc\n"), "line 2: expected 2 fields but found 1");
    assert_refused(copy(CopyOptions::text(), "a\t\\377\n"), "line 1: an escape is not UTF-8");
}

#[test]
fn the_end_mark_ends_the_data() {
    assert_eq!(copy(CopyOptions::text(), "a\tb\n\\.\nc\td\nno row\n").unwrap(), ["a|b"]);
    assert_eq!(copy(CopyOptions::csv(), "a,\"\n\\.\n\"\r\n\\.").unwrap(), ["a|\n\\.\n"]);
}

#[test]
fn csv_follows_its_options() {
    assert_eq!(copy(CopyOptions::csv(), ",\n\"\", a\"b,\"c\n").unwrap(), ["~|~", "| ab,c"]);
    let options = CopyOptions {
        header: true,
        delimiter: b';',
        null: "NA".into(),
        quote: b'\'',
        escape: b'\\',
        ..CopyOptions::csv()
    };
    assert_eq!(copy(options, "'x\ny';z\nNA;'NA'\n'it\\'s; \\\\';\n").unwrap(), ["~|NA", "it's; \\|"]);
    let options = CopyOptions { force_null: vec!["a".into()], force_not_null: vec!["b".into()], ..CopyOptions::csv() };
    assert_eq!(copy(options, "\"\",\n").unwrap(), ["~|"]);
    assert_refused(copy(CopyOptions { delimiter: b'"', ..CopyOptions::csv() }, ""), "must be different");
}

#[test]
fn a_header_in_another_order_is_refused() {
    let options = CopyOptions { header: true, ..CopyOptions::csv() };
    assert_refused(
        copy(options.clone(), "B,a\n1,2\n"),
        "line 1: the header's order is not that of COPY's columns, a, b",
    );
    assert_eq!(copy(options, "b,c\n1,2\n").unwrap(), ["1|2"]);
}
