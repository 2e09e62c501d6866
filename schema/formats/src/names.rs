//! Matches the names in a file with a table's columns.

use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::{Column, MAX_COLUMNS};

#[derive(Clone, Copy)]
pub enum Columns<'a> {
    Declared(&'a [Column]),
    /// The table does not exist yet: every name makes a column of text.
    Open,
}

impl<'a> Columns<'a> {
    /// The declared column that `name` stands for.
    pub fn declared(self, name: &str) -> Option<&'a Column> {
        let Columns::Declared(columns) = self else { return None };
        columns.iter().find(|column| column.name == name).or_else(|| {
            let name = folded(name);
            columns.iter().filter(|column| folded(&column.name) == name).exactly_one().ok()
        })
    }

    /// A name that the table lacks is refused: passing over it would lose its values.
    pub fn find(self, name: &str, place: impl Fn() -> String) -> Result<Column> {
        let Columns::Declared(columns) = self else { return Ok(Column::new(folded(name), DataType::Utf8View)) };
        self.declared(name).cloned().ok_or_else(|| {
            let names = columns.iter().map(|column| &column.name).join(", ");
            Code::UNDEFINED_COLUMN
                .error(format!("{}: the table has no column {}", place(), shown(name)))
                .with_hint(format!("Its columns are {names}. Name the file's columns after those, or add this one."))
        })
    }
}

/// Refuses a file that names one column twice, or too many.
pub fn check_distinct<'a>(columns: impl Iterator<Item = &'a Column> + Clone, place: &str) -> Result<()> {
    check_width(columns.clone().count())?;
    match columns.map(|column| &column.name).duplicates().next() {
        Some(name) => Err(Code::DUPLICATE_COLUMN.error(format!("{place}: column {} is named twice", shown(name)))),
        None => Ok(()),
    }
}

/// Refuses keys of JSON that would name one column, and differ in more than their case and separators.
pub fn check_keys<'a>(keys: impl Iterator<Item = &'a String>) -> Result<()> {
    let signs = |key: &str| key.replace(|c: char| !c.is_ascii_punctuation() || "_-./()".contains(c), "");
    let distinct = keys.unique().sorted().unique_by(|key| (folded(key), signs(key)));
    distinct.duplicates_by(|key| folded(key)).next().map_or(Ok(()), |key| {
        let message = format!("key {} and another both name the column {}", shown(key), shown(&folded(key)));
        Err(Code::DUPLICATE_COLUMN.error(message).with_hint("Create the table first, with the keys as its columns."))
    })
}

/// Tells apart the columns of a new table whose names fold alike: the second `margin` becomes `margin_2`.
pub fn number_repeats(mut columns: Vec<&mut Column>, control: &Control) {
    let mut taken: foldhash::HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
    for index in 0..columns.len() {
        let name = columns[index].name.clone();
        if columns[..index].iter().any(|earlier| earlier.name == name) {
            let free = (2..).map(|number| format!("{name}_{number}")).find(|it| taken.insert(it.clone()));
            columns[index].name = free.expect("the numbers do not end");
            control.notice(format!(
                "field {} is named {}, since {} is taken",
                index + 1,
                shown(&columns[index].name),
                shown(&name)
            ));
        }
    }
}

pub fn check_width(columns: usize) -> Result<()> {
    match columns > MAX_COLUMNS {
        true => Err(Code::PROGRAM_LIMIT_EXCEEDED.error(format!("the file has more than {MAX_COLUMNS} columns"))),
        false => Ok(()),
    }
}

/// A name as SQL needs no quotes for: `First Name` is `first_name`.
fn folded(name: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || (c.is_ascii_punctuation() && c != '_');
    let words = name.split(is_separator).filter(|word| !word.is_empty()).join("_");
    // Classes may be named -1 and 1.
    if words.is_empty() || name.trim().parse::<i64>().is_ok_and(i64::is_negative) {
        name.trim().to_owned()
    } else {
        words.to_lowercase()
    }
}

/// A user's text as a message shows it: quoted, short, and with control characters spelled out.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
