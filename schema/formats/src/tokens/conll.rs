//! CoNLL: one token a line with its tag, and an empty line after each sentence.

use arrow::array::RecordBatch;
use itertools::Itertools;
use marginalia_base::{Control, Result};

use super::Tokens;
use super::layout::Layout;
use super::tags::{self, Retagger};
use crate::names::shown;
use crate::portions::lines;
use crate::{Target, malformed};

const SAMPLE_LINES: usize = 5000;

pub fn read(text: &str, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    if text.trim_start().starts_with("{\"") {
        return super::annotated::read(text, target, control);
    }
    let is_plain = |line: &&str| !(line.trim_ascii().is_empty() || line.starts_with('#') || marks_document(line));
    let sample = lines(text).map(|(_, line)| line).filter(is_plain).take(SAMPLE_LINES).collect_vec();
    let layout = Layout::of(&sample)?;
    let header = sample.first().filter(|_| layout.has_header);
    let has_documents = lines(text).any(|(_, line)| marks_document(line));
    let (mut tokens, mut retagger) = (Tokens::new(text, target, control)?, Retagger::new(&target.columns));
    let mut skipped = 0;
    for ((offset, line), number) in lines(text).zip(1..) {
        let fields = layout.separator.fields(line);
        if marks_document(line) || fields.iter().all(|field| field.trim_ascii().is_empty()) {
            retagger.end_sentence();
            if has_documents && !marks_document(line) { tokens.end_sentence() } else { tokens.end_document() }
        } else if header == Some(&line) || !layout.is_token(line, &fields) {
            skipped += 1;
        } else {
            if fields.len() != layout.width || fields[layout.token].is_empty() {
                let cause = format!("expected {} fields, as on the other lines, in {}", layout.width, shown(line));
                return Err(malformed(number, cause));
            }
            let tag = layout.tag.map(|tag| fields[tag]);
            let is_odd = |tag: &&str| layout.has_positions && !tags::is_tag(tag) && !tags::is_unlabelled(tag);
            if let Some(odd) = tag.filter(is_odd) {
                return Err(malformed(number, format!("{} is not a tag like those of the other lines", shown(odd))));
            }
            let string = fields[layout.token];
            let start = offset + (string.as_ptr().addr() - line.as_ptr().addr());
            tokens.push(start..start + string.len(), tag.and_then(|tag| retagger.retag(tag)))?;
        }
    }
    let tags = layout.tag.map_or("no field holds tags".to_owned(), |tag| {
        format!("tags from field {}, of the kinds: {}", tag + 1, retagger.kinds.iter().take(50).join(", "))
    });
    control.notice(format!("tokens from field {}; {tags}; other lines skipped: {skipped}", layout.token + 1));
    tokens.finish()
}

/// Refuses, as prose, a text whose lines are tokens with their tags.
pub fn check_is_prose(text: &str) -> Result<()> {
    let sample = lines(text).map(|(_, line)| line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let sample = sample.take(SAMPLE_LINES).collect_vec();
    let is_tagged = |line: &&&str| {
        let fields = line.split([' ', '\t', '|', ',']).collect_vec();
        let is_sure = |field: &&str| *field == "O" || tags::split(field).is_some();
        (2..=10).contains(&fields.len())
            && (fields.last().is_some_and(is_sure) || (fields.len() == 2 && is_sure(&fields[0])))
    };
    match sample.len() > 2 && 5 * sample.iter().filter(is_tagged).count() >= 4 * sample.len() {
        true => Err(tags::mistaken("prose")),
        false => Ok(()),
    }
}

fn marks_document(line: &str) -> bool {
    line.starts_with("-DOCSTART-") || line.starts_with("# newdoc")
}
