//! Rewrites tags of any scheme (plain, IO, IOB1, BIO, BIOES, BILOU) in the scheme of a table's labels.

use std::borrow::Cow;
use std::collections::BTreeSet;

use arrow::array::AsArray;
use marginalia_base::{Code, Error};
use marginalia_schema::Column;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    /// `PER PER O`
    Plain,
    /// `I-PER I-PER O`
    InsideOutside,
    /// `B-PER I-PER O`
    Bio,
}

/// A tag's position in its name, and the name's kind.
pub fn split(tag: &str) -> Option<(u8, &str)> {
    match tag.as_bytes() {
        [position @ (b'B' | b'I' | b'E' | b'S' | b'L' | b'U' | b'M'), b'-' | b'_', _, ..] => {
            Some((*position, &tag[2..]))
        }
        _ => None,
    }
}

/// A tag that marks a position, or the outside of names, spelled as `B-PER` or `O`.
pub fn standard(field: &str) -> Option<Cow<'_, str>> {
    if field.contains('=') {
        // The last column of CoNLL-U.
        let is_names = |key: &str| ["name", "ner", "ne"].iter().any(|name| name.eq_ignore_ascii_case(key));
        let (_, tag) = field.split('|').filter_map(|pair| pair.split_once('=')).find(|(key, _)| is_names(key))?;
        return Some(tag).filter(|tag| !tag.contains('=')).and_then(standard);
    }
    match field.as_bytes() {
        b"O" | b"o" | b"0" => Some("O".into()),
        _ if split(field).is_some() => Some(field.into()),
        b"B" | b"I" | b"E" | b"S" | b"L" | b"U" | b"M" => Some(format!("{field}-NAME").into()),
        [b'b' | b'i' | b'e' | b's' | b'l' | b'u', b'-', _, ..] => Some(field.to_uppercase().into()),
        [_, .., b'-' | b'_', position @ (b'B' | b'I' | b'E' | b'S' | b'L' | b'U')] => {
            Some(format!("{}-{}", char::from(*position), &field[..field.len() - 2]).into())
        }
        _ => None,
    }
}

pub fn is_tag(field: &str) -> bool {
    standard(field).is_some()
}

/// Also CoNLL-U's attributes, if they have no tag among them.
pub fn is_unlabelled(field: &str) -> bool {
    matches!(field, "" | "_" | "-" | "?") || (field.contains('=') && !is_tag(field))
}

/// For tagged text that its name passes off as another format.
pub fn mistaken(format: &str) -> Error {
    let error = Code::BAD_COPY_FILE_FORMAT.error(format!("the lines look like tokens with their tags, not {format}"));
    error.with_hint("Give the format conll.")
}

pub struct Retagger {
    scheme: Scheme,
    /// The kind of the name that the next token may continue.
    open: Option<String>,
    pub kinds: BTreeSet<String>,
}

impl Retagger {
    /// A table with no labels yet gets BIO, which loses nothing.
    pub fn new(columns: &[Column]) -> Self {
        let labels = columns.iter().filter_map(|column| Some((column, column.domain()?.as_string_view_opt()?)));
        let scheme = labels.min_by_key(|(column, _)| column.name != "label").map_or(Scheme::Bio, |(_, labels)| {
            let has = |position| labels.iter().flatten().filter_map(split).any(|(other, _)| other == position);
            match (has(b'B'), has(b'I')) {
                (true, _) => Scheme::Bio,
                (false, true) => Scheme::InsideOutside,
                (false, false) => Scheme::Plain,
            }
        });
        Retagger { scheme, open: None, kinds: BTreeSet::new() }
    }

    pub fn end_sentence(&mut self) {
        self.open = None;
    }

    /// The next token's tag. `_`, `-` and `?` leave it unlabelled.
    pub fn retag(&mut self, field: &str) -> Option<String> {
        let open = self.open.take();
        let tag = standard(field).unwrap_or(field.into());
        let (position, kind) = match &*tag {
            _ if is_unlabelled(field) => return None,
            "O" => return Some(tag.into_owned()),
            tag => split(tag).unwrap_or((b'I', tag)),
        };
        let continues = open.as_deref() == Some(kind) && b"IMEL".contains(&position);
        self.open = b"BIM".contains(&position).then(|| kind.to_owned());
        self.kinds.insert(kind.to_owned());
        Some(match self.scheme {
            Scheme::Plain => kind.to_owned(),
            Scheme::Bio if !continues => format!("B-{kind}"),
            _ => format!("I-{kind}"),
        })
    }
}
