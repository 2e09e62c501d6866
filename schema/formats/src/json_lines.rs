//! JSON Lines: one object a line, whose keys name the columns.

use std::borrow::Cow;

use foldhash::HashMap;
use marginalia_base::Result;
use marginalia_schema::Column;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Sheet;
use crate::names::{Columns, check_width, shown};
use crate::parts::{Part, assemble};
use crate::portions::{Portion, Portions, line_end, lines};
use crate::values::{Cell, ColumnReader};

pub fn read(portions: Portions, columns: Columns) -> Result<Sheet> {
    let (parts, strings): (Vec<Part>, Vec<Vec<String>>) =
        portions.parse(line_end, |portion| parse(portion, columns))?.into_iter().unzip();
    Ok(Sheet { batches: assemble(&parts)?, semicolons: false, strings: strings.concat() })
}

struct Gathered<'a> {
    column: Column,
    cells: Vec<Cell<'a>>,
    has_strings: bool,
}

/// The portion's rows, and the columns in which it has strings.
fn parse(portion: &Portion, columns: Columns) -> Result<(Part, Vec<String>)> {
    let (mut gathered, mut by_key) = (Vec::<Gathered>::new(), HashMap::<Cow<str>, usize>::default());
    let mut starts = Vec::new();
    for (start, line) in lines(portion.text()?).filter(|(_, line)| !line.trim().is_empty()) {
        let not_json = |error: serde_json::Error| {
            let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
            let reason = error.to_string();
            let cause = format!("{}, at {}", reason.split(" at line ").next().unwrap_or_default(), shown(rest));
            let hint = "Write one JSON object a line. For an array, jq -c '.[]' does so.";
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
        let readings = ColumnReader { column: &column, semicolons: false, place }.read(&cells)?;
        part.columns.push((column, readings));
    }
    Ok((part, strings))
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
