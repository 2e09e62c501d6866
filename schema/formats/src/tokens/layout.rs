//! Which of a line's fields are the token and its tag. A field is a tag only if its column looks like tags.

use itertools::Itertools;
use marginalia_base::{Code, Result};

use super::tags::{self, is_tag, is_unlabelled};
use crate::names::shown;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Separator {
    Spaces,
    Tabs,
    /// The last of these characters in the line, as in `Mira|B-PER`.
    Last(char),
}

impl Separator {
    pub fn fields(self, line: &str) -> Vec<&str> {
        match self {
            Separator::Tabs if line.contains('\t') => line.trim_ascii_end().split('\t').map(str::trim_ascii).collect(),
            Separator::Last(mark) => match line.trim_ascii().rsplit_once(mark) {
                // CSV quotes its comma and its quote.
                Some((token @ ("\",\"" | "\"\"\"\""), tag)) => vec![&token[1..2], tag],
                Some((token, tag)) => {
                    let quoted = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                    vec![quoted.filter(|_| mark == ',').unwrap_or(token), tag]
                }
                None => vec![line],
            },
            _ => line.split_ascii_whitespace().collect(),
        }
    }
}

pub struct Layout {
    pub separator: Separator,
    pub width: usize,
    pub token: usize,
    pub tag: Option<usize>,
    /// The tags mark positions in names, so a field that does not is no tag.
    pub has_positions: bool,
    /// The first line names the columns.
    pub has_header: bool,
    /// The first field numbers the tokens.
    is_numbered: bool,
}

impl Layout {
    /// `sample` has no empty lines, comments or marks of documents.
    pub fn of(sample: &[&str]) -> Result<Layout> {
        let separator = separator(sample);
        let mut rows = sample.iter().map(|line| separator.fields(line)).collect_vec();
        let is_bracket = |field: &&str| field.len() > 2 && field.starts_with('(') && field.ends_with('*');
        if rows.iter().any(|row| row.len() > 4 && row.iter().any(is_bracket)) {
            return Err(refusal("names in brackets, as OntoNotes writes them, cannot be read"));
        }
        let is_heading = |field: &&str| HEADINGS.iter().any(|heading| heading.eq_ignore_ascii_case(field));
        let has_header = rows.first().is_some_and(|row| {
            row.iter().filter(|it| is_heading(it)).count() > 1 && !row.iter().any(|field| is_tag(field))
        });
        rows.drain(..usize::from(has_header));
        let widths = rows.iter().map(Vec::len).counts();
        let width = widths.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(1, |(width, _)| width);
        rows.retain(|row| row.len() == width);

        let column = |index: usize| rows.iter().map(move |row| row[index]);
        let count = |index: usize, test: fn(&str) -> bool| column(index).filter(|field| test(field)).count();
        // Zeros alone are as likely to be numbers.
        let holds_tags = |index: usize| {
            2 * count(index, is_tag) > rows.len() - count(index, is_unlabelled)
                && column(index).any(|field| field != "0" && is_tag(field))
        };
        let numbers_tokens = |index: usize| {
            column(index).all(|field| field.starts_with(|c: char| c.is_ascii_digit()))
                && column(index).next().is_some_and(|first| matches!(first.split('-').next(), Some("0" | "1")))
        };
        // The id of a document or sentence stays the same for most lines, as words do not.
        let is_id = |index: usize| 2 * column(index).dedup().count() <= rows.len() && rows.len() > 2;
        let is_words = |&index: &usize| !(holds_tags(index) || numbers_tokens(index) || is_id(index));
        let token = (0..width)
            .find(is_words)
            .or_else(|| (0..width).find(|&it| !holds_tags(it) && !numbers_tokens(it)))
            .unwrap_or(0);

        let others = (token + 1..width).chain(0..token);
        // CoNLL-2003 has chunk tags before its names' tags, and other sets have nested names after them.
        let is_chunk = |field: &str| tags::split(field).is_some_and(|(_, kind)| kind == "NP");
        let tagged = others.filter(|&index| holds_tags(index) && !column(index).any(is_chunk));
        // Bare letters may be parts of speech, so tags with kinds come first.
        let names = tagged.min_by_key(|&index| column(index).all(|field| field.len() < 2));
        let is_capitals = |field: &str| !field.contains(char::is_lowercase) && field.contains(char::is_alphabetic);
        let is_plain = |index: usize| {
            let labels = count(index, is_capitals) + count(index, is_unlabelled);
            labels == rows.len() || 2 * column(index).unique().count() <= rows.len()
        };
        let has_outside = |index: usize| column(index).contains(&"O") && is_plain(index);
        // Of CoNLL-U's ten columns, the others are lemmas and grammar.
        let plain = (token + 1..width).rfind(|&index| width != 10 && has_outside(index));
        let lone = (token + 1..width).exactly_one().ok();
        let tag = names.or(plain).or(lone);
        if let Some(index) = tag.filter(|_| names.is_none() && plain.is_none()) {
            let example = shown(column(index).next().unwrap_or_default());
            if column(index).all(|field| field.parse::<f64>().is_ok()) {
                return Err(refusal(&format!("field {} holds numbers, such as {example}, and not tags", index + 1)));
            } else if !is_plain(index) && !column(index).contains(&"O") {
                return Err(refusal(&format!("field {} does not look like tags: it has {example}", index + 1)));
            }
        }
        let has_positions = names.is_some_and(|index| {
            let with_position = count(index, |field| tags::standard(field).is_some_and(|tag| tag != "O"));
            2 * with_position + count(index, |field| tags::standard(field).is_some_and(|tag| tag == "O"))
                > rows.len() - count(index, is_unlabelled)
        });
        let is_numbered = token > 0 && numbers_tokens(0) && !holds_tags(0);
        Ok(Layout { separator, width, token, tag, has_positions, has_header, is_numbered })
    }

    /// Tells a token from a comment, although a token may start with `#`, and from CoNLL-U's ranges and empty nodes.
    pub fn is_token(&self, line: &str, fields: &[&str]) -> bool {
        if self.is_numbered {
            return !line.starts_with('#') && !fields[0].contains(['-', '.']);
        }
        let is_label = |tag: &str| {
            let may_be_plain = !tag.contains(char::is_lowercase) || (line.contains('\t') && !tag.contains('='));
            let is_word_piece = !line.starts_with("# ") && tag.starts_with(char::is_uppercase);
            let is_blank = is_unlabelled(tag) && !tag.contains('=');
            is_tag(tag) || is_blank || is_word_piece || (may_be_plain && !self.has_positions)
        };
        let may_be_comment = line.starts_with("# ") || (line.starts_with("##") && self.width > 1);
        !may_be_comment || (fields.len() == self.width && self.tag.is_none_or(|tag| is_label(fields[tag])))
    }
}

const HEADINGS: [&str; 16] = [
    "token", "tokens", "word", "words", "form", "text", "string", "tag", "tags", "label", "labels", "ner", "ne",
    "ner_tag", "ner_tags", "entity",
];

fn separator(sample: &[&str]) -> Separator {
    let joins_tags = |&mark: &char| {
        let is_joined = |line: &&&str| line.trim_ascii().rsplit_once(mark).is_some_and(|(_, tag)| is_tag(tag));
        let is_one_word = |line: &&&str| line.split_ascii_whitespace().count() == 1;
        2 * sample.iter().filter(is_joined).filter(is_one_word).count() > sample.len()
    };
    match [',', '|', ';', '/'].into_iter().find(joins_tags) {
        Some(mark) => Separator::Last(mark),
        None if sample.iter().any(|line| line.trim_ascii().contains('\t')) => Separator::Tabs,
        None => Separator::Spaces,
    }
}

fn refusal(cause: &str) -> marginalia_base::Error {
    Code::BAD_COPY_FILE_FORMAT.error(cause).with_hint("Write each token on a line, then its tag, such as B-PER or O.")
}
