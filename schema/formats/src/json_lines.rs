//! JSON Lines: one object a line, whose keys name the columns. An array of objects is read as such lines.

use std::borrow::Cow;

use arrow::array::{AsArray, RecordBatch};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::Column;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::names::{Columns, check_width, shown};
use crate::parts::{Part, assemble};
use crate::portions::{Portion, Portions, RowLines, line_end, lines};
use crate::values::{Cell, ColumnReader};
use crate::{Decimal, Sheet};

pub fn read(mut portions: Portions, columns: Columns, control: &Control) -> Result<Sheet> {
    if portions.peek(LEADING_LINES, line_end)?.text()?.trim_start().starts_with('[') {
        let lines = std::io::Cursor::new(array_as_lines(&portions.into_text()?)?);
        control.notice("the file is one array: a line in a message counts its items");
        return read_lines(Portions::new(Box::new(lines), control), columns);
    }
    read_lines(portions, columns)
}

const LEADING_LINES: usize = 10;

fn read_lines(portions: Portions, columns: Columns) -> Result<Sheet> {
    let (parts, strings, lines): (Vec<Part>, Vec<Vec<String>>, Vec<RowLines>) =
        portions.parse(line_end, |portion| parse(portion, columns))?.into_iter().multiunzip();
    let batches = assemble(&parts)?;
    if let Columns::Open = columns {
        check_is_untagged(&batches)?;
        check_is_records(&batches)?;
    }
    Ok(Sheet { batches, decimal: Decimal::Point, lines, strings: strings.concat() })
}

fn array_as_lines(text: &str) -> Result<String> {
    let text = without_nan(text);
    let items: Vec<&RawValue> = serde_json::from_str(&text)
        .map_err(|error| Code::BAD_COPY_FILE_FORMAT.error(format!("the file is not one JSON array: {error}")))?;
    // JSON has line ends only between its tokens.
    Ok(items.iter().map(|item| item.get().replace(['\n', '\r'], " ")).join("\n"))
}

/// Python writes a missing number as `NaN`, which JSON lacks.
fn without_nan(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    let (mut mended, mut copied, mut is_quoted, mut is_escaped) = (String::new(), 0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        if byte == b'N' && !is_quoted && at >= copied && text[at..].starts_with("NaN") {
            mended.extend([&text[copied..at], "null"]);
            copied = at + "NaN".len();
        }
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    (mended + &text[copied..]).into()
}

/// Refuses Hugging Face's and doccano's tokens, which as rows would be only JSON text.
fn check_is_untagged(batches: &[RecordBatch]) -> Result<()> {
    let has = |name: &str, start: &str| {
        let column = batches.first().and_then(|batch| batch.column_by_name(name));
        column.is_some_and(|column| column.as_string_view().iter().flatten().any(|json| json.starts_with(start)))
    };
    let has_tags = has("tokens", "[") && ["ner_tags", "tags", "labels"].iter().any(|name| has(name, "["));
    if has_tags || (has("text", "") && (has("label", "[[") || has("labels", "[["))) {
        let hint = "Give the format conll. To keep each line as a row, create the table first.";
        return Err(crate::tokens::tags::mistaken("rows").with_hint(hint));
    }
    Ok(())
}

/// Refuses a whole table in one object, such as pandas writes by default.
fn check_is_records(batches: &[RecordBatch]) -> Result<()> {
    let [batch] = batches else { return Ok(()) };
    if batch.num_rows() != 1 || batch.num_columns() == 0 {
        return Ok(());
    }
    let values = || batch.columns().iter().map(|array| array.as_string_view().value(0));
    let holds_rows =
        |json: &str| json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with(['{', '[']));
    if !values().any(holds_rows) && !values().all(|json| json.starts_with(['{', '['])) {
        return Ok(());
    }
    let error =
        Code::BAD_COPY_FILE_FORMAT.error("the file is one object of objects or arrays, and not one object a row");
    Err(error.with_hint("In pandas, use to_json(orient='records'). To load it as one row, create the table first."))
}

struct Gathered<'a> {
    column: Column,
    cells: Vec<Cell<'a>>,
    has_strings: bool,
}

/// The portion's rows, and the columns in which it has strings.
fn parse(portion: &Portion, columns: Columns) -> Result<(Part, Vec<String>, RowLines)> {
    let mut starts = Vec::new();
    let filled = lines(portion.text()?).filter(|(_, line)| !line.trim().is_empty());
    let mended = filled.map(|(start, line)| (start, without_nan(line))).collect_vec();
    let (mut gathered, mut by_key) = (Vec::<Gathered>::new(), HashMap::<Cow<str>, usize>::default());
    for (start, line) in mended.iter().map(|(start, line)| (*start, &**line)) {
        let not_json = |error: serde_json::Error| {
            let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
            let reason = error.to_string();
            let cause = format!("{}, at {}", reason.split(" at line ").next().unwrap_or_default(), shown(rest));
            let hint = "Write one JSON object a line, or one array of objects.";
            portion.malformed(start, cause).with_hint(hint)
        };
        for (Text(key), value) in entries(line).map_err(not_json)? {
            if !by_key.contains_key(&key) {
                let column = columns.find(&key, || format!("line {}", portion.line(start)))?;
                let index = gathered.iter().position(|known| known.column.name == column.name);
                by_key.insert(key.clone(), index.unwrap_or(gathered.len()));
                gathered.extend(index.is_none().then(|| Gathered { column, cells: Vec::new(), has_strings: false }));
                check_width(gathered.len())?;
            }
            let Gathered { column, cells, has_strings } = &mut gathered[by_key[&key]];
            if cells.len() > starts.len() {
                return Err(portion.malformed(start, format!("column {} is named twice", shown(&column.name))));
            }
            cells.resize(starts.len(), None);
            // A number keeps its digits, so that its column's type decides the precision. An array or object is its JSON.
            cells.push(match value.get() {
                "null" => None,
                json if json.starts_with('"') => {
                    let Text(text) = serde_json::from_str(json).map_err(not_json)?;
                    if text.contains('\0') {
                        return Err(portion.malformed(start, "text cannot hold \\u0000"));
                    }
                    *has_strings = true;
                    Some(text)
                }
                json => Some(Cow::Borrowed(json)),
            });
        }
        starts.push(start);
    }

    let place = &|row: usize| format!("line {}", portion.line(starts[row]));
    let strings = gathered.iter().filter(|it| it.has_strings).map(|it| it.column.name.clone()).collect();
    let mut part = Part { rows: starts.len(), columns: Vec::new() };
    for Gathered { column, mut cells, .. } in gathered {
        cells.resize(starts.len(), None);
        let readings = ColumnReader { column: &column, decimal: Default::default(), place }.read(&cells)?;
        part.columns.push((column, readings));
    }
    Ok((part, strings, portion.row_lines(&starts)))
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries, in their order.
fn entries(line: &str) -> serde_json::Result<Vec<(Text<'_>, &RawValue)>> {
    struct Entries;

    impl<'a> Visitor<'a> for Entries {
        type Value = Vec<(Text<'a>, &'a RawValue)>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a JSON object")
        }

        fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(line);
    let entries = deserializer.deserialize_map(Entries)?;
    deserializer.end().map(|()| entries)
}
