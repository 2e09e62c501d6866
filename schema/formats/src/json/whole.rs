//! JSON with all its rows in one value: an array of objects, or an object of `columns` and arrays of values. The second
//! is our own answer, and what pandas writes with `orient='split'`.

use jiter::{Jiter, JiterError, Peek};
use marginalia_base::{Control, Result};
use serde_json::Value;

use super::{HINT, cause, parser};
use crate::malformed;
use crate::names::Columns;
use crate::source::check_inflation;

/// Whether a file that starts so may be one value.
pub fn may_start(head: &[u8], columns: Columns) -> bool {
    let mut json = parser(head);
    json.peek() == Ok(Peek::Array)
        || (json.next_object() == Ok(Some("columns")) && columns.declared("columns").is_none())
}

/// `None` if the file is lines after all.
pub fn as_lines(file: &[u8], control: &Control) -> Result<Option<Vec<u8>>> {
    let not_json = |error: JiterError| {
        malformed(parser(file).error_position(error.index).line as u64, cause(&error, file)).with_hint(HINT)
    };
    let Table { keys, rows, index } = match (file.trim_ascii_start().starts_with(b"["), table(file)) {
        (true, _) => Table { keys: None, rows: file, index: Vec::new() },
        (false, Some(table)) => table,
        (false, None) => return Ok(None),
    };
    let mut index = index.into_iter();
    let mut lines = Vec::with_capacity(file.len());
    for (row, number) in items(rows).map_err(not_json)?.into_iter().zip(1..) {
        control.check()?;
        let start = lines.len();
        match &keys {
            None => lines.extend(row),
            Some(keys) => {
                let values = items(row).ok().map(|values| index.next().into_iter().chain(values).collect::<Vec<_>>());
                let values = values.filter(|values| values.len() == keys.len());
                let values = values.ok_or_else(|| malformed(number, "expected one value for each of the columns"))?;
                let entries: Vec<_> =
                    keys.iter().zip(values).map(|(key, it)| [key.as_bytes(), it].join(&b':')).collect();
                lines.extend([&b"{"[..], &entries.join(&b','), b"}"].concat());
                check_inflation(file.len() as u64, lines.len() as u64)?;
            }
        }
        // JSON has line ends only between its tokens.
        lines[start..].iter_mut().for_each(|byte| *byte = if b"\r\n".contains(byte) { b' ' } else { *byte });
        lines.push(b'\n');
    }
    control.notice("the rows are in one array: a line in a message counts its items");
    Ok(Some(lines))
}

struct Table<'a> {
    /// The names of the columns as JSON strings, if the rows are arrays.
    keys: Option<Vec<String>>,
    /// An array.
    rows: &'a [u8],
    /// pandas' label of each row, which is the first column, unless those only count the rows.
    index: Vec<&'a [u8]>,
}

fn table(file: &[u8]) -> Option<Table<'_>> {
    let (mut json, mut rows, mut index) = (parser(file), None, Vec::new());
    json.next_object().ok()?;
    let columns: Vec<Value> = serde_json::from_slice(next_value(&mut json).ok()?).ok()?;
    while let Some(key) = json.next_key().ok()? {
        let (holds_rows, is_index) = (key == "rows" || key == "data", key == "index");
        let value = next_value(&mut json).ok()?;
        if is_index {
            index = items(value).ok()?;
        }
        rows = rows.or((holds_rows && value.starts_with(b"[")).then_some(value));
    }
    json.finish().ok()?;
    let key = |column: &Value| match column.get("name").unwrap_or(column) {
        Value::Number(number) => Some(format!("\"{number}\"")),
        name => name.is_string().then(|| name.to_string()),
    };
    if index.iter().enumerate().all(|(row, label)| *label == row.to_string().as_bytes()) {
        index.clear();
    }
    let keys = index.first().map(|_| Some(r#""index""#.to_owned())).into_iter().chain(columns.iter().map(key));
    Some(Table { keys: Some(keys.collect::<Option<_>>()?), rows: rows?, index })
}

fn items(array: &[u8]) -> Result<Vec<&[u8]>, JiterError> {
    let (mut json, mut items) = (parser(array), Vec::new());
    let mut next = json.next_array()?;
    while next.is_some() {
        items.push(next_value(&mut json)?);
        next = json.array_step()?;
    }
    json.finish().map(|()| items)
}

/// As it is written.
fn next_value<'a>(json: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let kind = json.peek()?;
    let start = json.current_index();
    json.known_skip(kind).map(|()| json.slice_to_current(start))
}
