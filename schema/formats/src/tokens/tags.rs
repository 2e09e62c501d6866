//! Rewrites tags of any scheme (plain, IO, IOB1, BIO, BIOES, BILOU) in the scheme of a table's labels.

use arrow::array::AsArray;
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

pub struct Retagger<'a> {
    scheme: Scheme,
    /// The kind of the name that the next token may continue.
    open: Option<&'a str>,
}

impl<'a> Retagger<'a> {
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
        Retagger { scheme, open: None }
    }

    pub fn end_sentence(&mut self) {
        self.open = None;
    }

    /// The next token's tag. `_`, `-` and `?` leave it unlabelled.
    pub fn retag(&mut self, tag: &'a str) -> Option<String> {
        let open = self.open.take();
        let (position, kind) = match tag {
            "" | "_" | "-" | "?" => return None,
            "O" => return Some(tag.to_owned()),
            _ => split(tag).unwrap_or((b'I', tag)),
        };
        let continues = open == Some(kind) && b"IMEL".contains(&position);
        self.open = b"BIM".contains(&position).then_some(kind);
        Some(match self.scheme {
            Scheme::Plain => kind.to_owned(),
            Scheme::Bio if !continues => format!("B-{kind}"),
            _ => format!("I-{kind}"),
        })
    }
}
