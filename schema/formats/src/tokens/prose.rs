//! Prose into sentences and words, by Unicode's rules (UAX #29).
//!
//! Those rules end a sentence at every line break and after "Mr.", and keep "Clinton's" whole. Each would cut or spoil a
//! name, so each is mended here.

use std::ops::Range;

use arrow::array::RecordBatch;
use itertools::Itertools;
use marginalia_base::{Control, Result};
use unicode_segmentation::UnicodeSegmentation;

use super::Tokens;
use crate::Target;
use crate::portions::lines;

/// Abbreviations that come before a name or a number, and so never end a sentence.
const TITLES: &[&str] = &[
    "Adm", "Capt", "Col", "Dr", "Fig", "Fr", "Ft", "Gen", "Gov", "Hon", "Hr", "Lt", "Maj", "Messrs", "Mlle", "Mme",
    "Mr", "Mrs", "Ms", "Mt", "Nr", "Pres", "Prof", "Rep", "Rev", "Sen", "Sgt", "Sra", "Vol", "cf", "vs",
];
/// Abbreviations that may end a sentence, as initials and "U.S." may.
const ABBREVIATIONS: &[&str] = &[
    "Apr", "Aug", "Ave", "Bros", "Co", "Corp", "Dec", "Dept", "Esq", "Feb", "Inc", "Jan", "Jr", "Ltd", "Nov", "Oct",
    "Ph.D", "Sep", "Sept", "Sr", "St", "etc",
];
/// Words that show, after such an abbreviation, that it did.
const OPENERS: &[&str] = &[
    "A", "After", "An", "And", "As", "At", "But", "For", "He", "Her", "His", "However", "I", "If", "In", "It", "Its",
    "On", "Our", "She", "So", "That", "The", "Their", "Then", "There", "These", "They", "This", "We", "What", "When",
    "You",
];

pub fn read(text: &str, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    let mut tokens = Tokens::new(text, target, control)?;
    for passage in passages(text) {
        // A space is as long as what it replaces, so offsets hold.
        let unwrapped = text[passage.clone()].replace(['\n', '\r'], " ");
        let mut previous = None;
        for word in words(&unwrapped) {
            if previous.replace(word.clone()).is_none_or(|previous| ends_sentence(&unwrapped, previous, word.clone())) {
                tokens.end_sentence();
            }
            tokens.push(passage.start + word.start..passage.start + word.end, None)?;
        }
    }
    tokens.finish()
}

/// The stretches that no sentence leaves. One ends at an empty line, or at a line that is too short to have been wrapped,
/// such as a heading, unless the next goes on in lower case.
fn passages(text: &str) -> Vec<Range<usize>> {
    let mut passages = Vec::new();
    for (_, paragraph) in lines(text).chunk_by(|(_, line)| line.trim().is_empty()).into_iter().filter(|run| !run.0) {
        let paragraph = paragraph.collect_vec();
        let width = |line: &str| line.trim_end().chars().count();
        let widest = paragraph.iter().map(|(_, line)| width(line)).max().unwrap_or_default();
        let mut start = paragraph[0].0;
        for (index, &(offset, line)) in paragraph.iter().enumerate() {
            let goes_on = |(_, next): &(usize, &str)| {
                2 * width(line) >= widest || next.trim_start().starts_with(char::is_lowercase)
            };
            if !paragraph.get(index + 1).is_some_and(goes_on) {
                passages.push(start..offset + line.len());
                start = offset + line.len();
            }
        }
    }
    passages
}

/// Words and punctuation marks. An abbreviation keeps its full stop, and a possessive ending is a word of its own.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_unseen = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}');
    let words = text.split_word_bound_indices().filter(move |(_, word)| !word.chars().all(is_unseen));
    words
        .map(|(start, word)| start..start + word.len())
        .coalesce(|word, next| {
            let is_abbreviated =
                word.end == next.start && &text[next.clone()] == "." && is_abbreviation(&text[word.clone()]);
            if is_abbreviated { Ok(word.start..next.end) } else { Err((word, next)) }
        })
        .flat_map(|word| {
            let stem = ["'s", "\u{2019}s"].iter().find_map(|ending| text[word.clone()].strip_suffix(ending));
            let cut = stem.map_or(word.end, |stem| word.start + stem.len());
            [word.start..cut, cut..word.end].into_iter().filter(|part| !part.is_empty())
        })
}

fn is_abbreviation(word: &str) -> bool {
    let is_letter = |part: &str| part.chars().exactly_one().is_ok_and(char::is_alphabetic);
    let is_initials = word.split('.').all(is_letter) && (word.contains('.') || word.starts_with(char::is_uppercase));
    (is_initials && word != "I") || TITLES.contains(&word) || ABBREVIATIONS.contains(&word)
}

/// Whether a sentence ends between two words.
fn ends_sentence(text: &str, word: Range<usize>, next: Range<usize>) -> bool {
    const CONTEXT_BYTES: usize = 24;
    match text[word.clone()].strip_suffix('.') {
        Some(stem) if !stem.is_empty() => return !TITLES.contains(&stem) && OPENERS.contains(&&text[next]),
        None if text[word.clone()].ends_with(char::is_alphanumeric) => return false,
        _ => {}
    }
    // The rules look ahead without bound, so on a whole passage a run of spaces or brackets would take quadratic time.
    let before = &text[text.floor_char_boundary(word.end.saturating_sub(CONTEXT_BYTES))..word.end];
    let after = &text[next.start..text.floor_char_boundary(next.start + CONTEXT_BYTES)];
    let context = [before, if word.end < next.start { " " } else { "" }, after].concat();
    context.split_sentence_bound_indices().any(|(start, _)| start == context.len() - after.len())
}
