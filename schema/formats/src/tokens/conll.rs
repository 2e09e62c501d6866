//! CoNLL: one token a line with its tag, and an empty line after each sentence.

use arrow::array::RecordBatch;
use itertools::Itertools;
use marginalia_base::{Control, Result};

use super::Tokens;
use super::tags::{self, Retagger};
use crate::names::shown;
use crate::portions::lines;
use crate::{Target, malformed};

const SAMPLE_LINES: usize = 5000;

pub fn read(text: &str, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    let layout = Layout::of(text);
    let has_documents = lines(text).any(|(_, line)| marks_document(line));
    let (mut tokens, mut retagger) = (Tokens::new(text, target, control)?, Retagger::new(&target.columns));
    for ((offset, line), number) in lines(text).zip(1..) {
        let fields = fields(line, layout.has_tabs);
        if marks_document(line) || line.trim_ascii().is_empty() {
            retagger.end_sentence();
            if has_documents && !marks_document(line) { tokens.end_sentence() } else { tokens.end_document() }
        } else if layout.is_token(line, &fields) {
            if fields.len() != layout.width || fields[layout.token].is_empty() {
                let cause = format!("expected {} fields, as on the other lines, in {}", layout.width, shown(line));
                return Err(malformed(number, cause));
            }
            let string = fields[layout.token];
            let start = offset + (string.as_ptr().addr() - line.as_ptr().addr());
            tokens.push(start..start + string.len(), layout.tag.and_then(|tag| retagger.retag(fields[tag])))?;
        }
    }
    tokens.finish()
}

fn marks_document(line: &str) -> bool {
    line.starts_with("-DOCSTART-") || line.starts_with("# newdoc")
}

fn fields(line: &str, has_tabs: bool) -> Vec<&str> {
    match has_tabs && line.contains('\t') {
        true => line.trim_ascii_end().split('\t').map(str::trim_ascii).collect(),
        false => line.split_ascii_whitespace().collect(),
    }
}

/// Which of a line's fields are the token and its tag.
struct Layout {
    has_tabs: bool,
    width: usize,
    /// 1 if the tokens are numbered, and else 0.
    token: usize,
    tag: Option<usize>,
}

impl Layout {
    fn of(text: &str) -> Layout {
        let is_plain = |line: &&str| !(line.trim_ascii().is_empty() || line.starts_with('#') || marks_document(line));
        let sample = lines(text).map(|(_, line)| line).filter(is_plain).take(SAMPLE_LINES).collect_vec();
        let has_tabs = sample.iter().any(|line| line.trim_ascii().contains('\t'));
        let mut rows = sample.iter().map(|line| fields(line, has_tabs)).collect_vec();
        let widths = rows.iter().map(Vec::len).counts();
        let width = widths.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(1, |(width, _)| width);
        rows.retain(|row| row.len() == width);

        let column = |index: usize| rows.iter().map(move |row| row[index]);
        let is_numbered = width > 1
            && column(0).all(|field| field.starts_with(|c: char| c.is_ascii_digit()))
            && column(0).next().is_some_and(|first| matches!(first.split('-').next(), Some("0" | "1")))
            && (width > 2 || !column(1).any(is_tag));
        let token = usize::from(is_numbered);
        // CoNLL-2003 has chunk tags before its names' tags, and other sets have nested names after them.
        let holds_names = |&index: &usize| {
            2 * column(index).filter(|field| is_tag(field)).count() > rows.len()
                && !column(index).any(|field| tags::split(field).is_some_and(|(_, kind)| kind == "NP"))
        };
        let has_outside = |&index: &usize| column(index).contains(&"O");
        let others = token + 1..width;
        let tag = (others.clone().find(holds_names))
            .or_else(|| others.clone().rfind(has_outside))
            .or_else(|| others.exactly_one().ok());
        Layout { has_tabs, width, token, tag }
    }

    /// Tells a token from a comment, although a token may start with `#`, and from CoNLL-U's ranges and empty nodes.
    fn is_token(&self, line: &str, fields: &[&str]) -> bool {
        if self.token == 1 {
            return !line.starts_with('#') && !fields[0].contains(['-', '.']);
        }
        let is_label = |tag: &str| is_tag(tag) || !tag.contains(char::is_lowercase);
        let is_tagged = || line.contains('\t') || self.tag.is_none_or(|tag| is_label(fields[tag]));
        !line.starts_with("# ") || (fields.len() == self.width && is_tagged())
    }
}

fn is_tag(field: &str) -> bool {
    field == "O" || tags::split(field).is_some()
}
