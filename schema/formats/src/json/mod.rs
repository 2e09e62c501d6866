//! JSON Lines: one object a line, whose keys name the columns. JSON that holds all its rows in one value is first
//! rewritten as such lines.

mod whole;

use std::borrow::Cow;
use std::io::Cursor;

use arrow::array::{AsArray, RecordBatch};
use foldhash::HashMap;
use itertools::Itertools;
use jiter::{Jiter, JiterError, Peek};
use marginalia_base::{Code, Control, Result};
use marginalia_schema::{Column, SEGMENT_ROWS};

use crate::names::{Columns, check_keys, check_width, shown};
use crate::parts::{Part, assemble};
use crate::portions::{Portion, Portions, RowLines, line_end, lines};
use crate::values::{Cell, ColumnReader, Readings};
use crate::{Contents, Decimal};

pub fn read(mut portions: Portions, columns: Columns, control: &Control) -> Result<Contents> {
    if !whole::may_start(portions.head()?, columns) {
        return read_lines(portions, columns);
    }
    let file = portions.into_bytes()?;
    let lines = whole::as_lines(&file, control)?.unwrap_or(file);
    read_lines(Portions::new(Box::new(Cursor::new(lines)), control), columns)
}

/// Python writes `NaN` and `Infinity`, which JSON lacks.
fn parser(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

fn read_lines(portions: Portions, columns: Columns) -> Result<Contents> {
    let (parts, strings, keys, lines): (Vec<Part>, Vec<Names>, Vec<Names>, Vec<RowLines>) =
        portions.parse(line_end, |portion| parse(portion, columns))?.into_iter().multiunzip();
    let batches = assemble(&parts)?;
    if let Columns::Open = columns {
        check_keys(keys.iter().flatten())?;
        check_is_untagged(&batches)?;
        check_is_records(&batches)?;
    }
    Ok(Contents { batches, decimal: Decimal::Point, lines, strings: strings.concat() })
}

/// Refuses Hugging Face's and doccano's tokens, which as rows would be only JSON text.
fn check_is_untagged(batches: &[RecordBatch]) -> Result<()> {
    let has = |name: &str, start: &str| {
        let column = batches.first().and_then(|batch| batch.column_by_name(name)?.as_string_view_opt());
        column.is_some_and(|column| column.iter().flatten().any(|json| json.starts_with(start)))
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
    let values = || batch.columns().iter().map(|array| array.as_string_view_opt().map_or("", |texts| texts.value(0)));
    let starts_row = |items: &str| items.trim_start().starts_with(['{', '[']);
    let holds_rows = |json: &str| json.starts_with(['{', '[']) && json.split('[').skip(1).any(starts_row);
    if !values().any(holds_rows) && !values().all(|json| json.starts_with(['{', '['])) {
        return Ok(());
    }
    let error =
        Code::BAD_COPY_FILE_FORMAT.error("the file is one object of objects or arrays, and not one object a row");
    Err(error.with_hint("In pandas, use to_json(orient='records'). To load it as one row, create the table first."))
}

/// One column of a portion.
struct Gathered<'a> {
    column: Column,
    cells: Vec<Cell<'a>>,
    has_strings: bool,
}

struct Gatherer<'a> {
    portion: &'a Portion,
    columns: Columns<'a>,
    gathered: Vec<Gathered<'a>>,
    by_key: HashMap<String, usize>,
    /// Where each row starts in the portion.
    starts: Vec<usize>,
    /// The last row whose keys were parsed: the text before each value, with that value's column, and the text after all.
    pattern: (Vec<(&'a str, usize)>, &'a str),
}

type Names = Vec<String>;

/// The portion's rows, the columns in which it has strings, and its keys.
fn parse(portion: &Portion, columns: Columns) -> Result<(Part, Names, Names, RowLines)> {
    let (gathered, by_key, starts, pattern) = Default::default();
    let mut gatherer = Gatherer { portion, columns, gathered, by_key, starts, pattern };
    for (start, line) in lines(portion.text()?).filter(|(_, line)| !line.trim_ascii().is_empty()) {
        if gatherer.add_by_pattern(line).is_none() {
            gatherer.add_by_keys(start, line)?;
        }
        gatherer.starts.push(start);
    }
    let Gatherer { gathered, starts, by_key, .. } = gatherer;
    let place = &|row: usize| format!("line {}", portion.line(starts[row]));
    let strings = gathered.iter().filter(|it| it.has_strings).map(|it| it.column.name.clone()).collect();
    let mut part = Part { rows: starts.len(), columns: Vec::new() };
    for Gathered { column, mut cells, has_strings } in gathered {
        cells.resize(starts.len(), None);
        let may_be_plain = matches!(columns, Columns::Open) && !has_strings;
        let readings = match may_be_plain.then(|| Readings::plain(&cells, Decimal::Point)).flatten() {
            Some(plain) => plain,
            None => ColumnReader { column: &column, decimal: Default::default(), place }.read(&cells)?,
        };
        part.columns.push((column, readings));
    }
    Ok((part, strings, by_key.into_keys().collect(), portion.row_lines(&starts)))
}

impl<'a> Gatherer<'a> {
    /// Most files give each row the same keys in the same order, and then only its values need parsing.
    fn add_by_pattern(&mut self, mut line: &'a str) -> Option<()> {
        let (leads, end) = &self.pattern;
        for &(lead, index) in leads {
            line = line.strip_prefix(lead)?;
            let (mut json, Gathered { cells, has_strings, .. }) = (parser(line.as_bytes()), &mut self.gathered[index]);
            let kind = json.peek().ok()?;
            cells.push(value(&mut json, kind, line).ok().filter(|cell| !has_nul(cell))?);
            *has_strings |= kind == Peek::String;
            line = &line[json.current_index()..];
        }
        (line == *end).then_some(())
    }

    fn add_by_keys(&mut self, start: usize, line: &'a str) -> Result<()> {
        let (portion, row) = (self.portion, self.starts.len());
        self.pattern.0.drain(..).for_each(|(_, index)| self.gathered[index].cells.truncate(row));
        let not_json = |error: JiterError| portion.malformed(start, cause(&error, line.as_bytes())).with_hint(HINT);
        let (mut json, mut value_end) = (parser(line.as_bytes()), 0);
        let mut next_key = json.next_object().map_err(not_json)?;
        while let Some(key) = next_key {
            let index = self.index(key, start)?;
            let Gathered { column, cells, has_strings } = &mut self.gathered[index];
            if cells.len() > row {
                return Err(portion.malformed(start, format!("column {} is named twice", shown(&column.name))));
            }
            cells.resize(row, None);
            let kind = json.peek().map_err(not_json)?;
            self.pattern.0.push((&line[value_end..json.current_index()], index));
            let cell = value(&mut json, kind, line).map_err(not_json)?;
            if has_nul(&cell) {
                return Err(portion.malformed(start, "text cannot hold \\u0000"));
            }
            *has_strings |= kind == Peek::String;
            cells.push(cell);
            value_end = json.current_index();
            next_key = json.next_key().map_err(not_json)?;
        }
        self.pattern.1 = &line[value_end..];
        json.finish().map_err(not_json)
    }

    /// Where the column of this key is among those gathered.
    fn index(&mut self, key: &str, start: usize) -> Result<usize> {
        if let Some(&index) = self.by_key.get(key) {
            return Ok(index);
        }
        let column = self.columns.find(key, || format!("line {}", self.portion.line(start)))?;
        let known = self.gathered.iter().position(|known| known.column.name == column.name);
        let index = known.unwrap_or(self.gathered.len());
        if known.is_none() {
            check_width(index + 1)?;
            let cells = Vec::with_capacity(SEGMENT_ROWS);
            self.gathered.push(Gathered { column, cells, has_strings: false });
        }
        self.by_key.insert(key.to_owned(), index);
        Ok(index)
    }
}

/// A number keeps its digits, so that its column's type decides the precision. An array or object is its JSON.
#[inline]
fn value<'a>(json: &mut Jiter, kind: Peek, line: &'a str) -> Result<Cell<'a>, JiterError> {
    let start = json.current_index();
    if kind == Peek::String {
        let text = json.known_str()?;
        // Without escapes, the parser gives the line's own bytes.
        let is_verbatim = line.as_bytes()[start + 1..].as_ptr() == text.as_ptr();
        return Ok(Some(if is_verbatim { line[start + 1..][..text.len()].into() } else { text.to_owned().into() }));
    }
    if kind.is_num() { json.known_number_bytes(kind).map(drop) } else { json.known_skip(kind) }?;
    Ok((kind != Peek::Null && kind != Peek::NaN).then(|| line[start..json.current_index()].into()))
}

fn has_nul(cell: &Cell) -> bool {
    matches!(cell, Some(Cow::Owned(text)) if text.contains('\0'))
}

const HINT: &str = "Write one JSON object a line, or one array of objects.";

fn cause(error: &JiterError, json: &[u8]) -> String {
    let rest = json.get(error.index..).unwrap_or_default();
    format!("{}, at {}", error.error_type, shown(&String::from_utf8_lossy(&rest[..rest.len().min(256)])))
}
