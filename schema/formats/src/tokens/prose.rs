//! Prose into sentences and words, by Unicode's rules (UAX #29).
//!
//! Those rules end a sentence at every line break and after "Mr.", cut "Coca-Cola", and keep "Clinton's" and "l'Italie"
//! whole. Each would cut or spoil a name, so each is mended here.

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

/// A paragraph whose lines are all shorter, in characters, is a list.
const NARROWEST_PROSE: usize = 32;

pub fn read(text: &str, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    let mut tokens = Tokens::new(text, target, control)?;
    split(text, |word, begins_sentence| {
        if begins_sentence {
            tokens.end_sentence();
        }
        tokens.push(word, None)
    })?;
    tokens.finish()
}

/// Gives the bytes of each word or mark, in order, and whether it begins a sentence.
pub fn split(text: &str, mut each: impl FnMut(Range<usize>, bool) -> Result<()>) -> Result<()> {
    for passage in passages(text) {
        // A space is as long as what it replaces, so offsets hold.
        let unwrapped = text[passage.clone()].replace(['\n', '\r'], " ");
        let mut previous = None;
        for word in words(&unwrapped) {
            let before = previous.replace(word.clone());
            let begins = before.is_none_or(|before| ends_sentence(&unwrapped, before, word.clone()));
            each(passage.start + word.start..passage.start + word.end, begins)?;
        }
    }
    Ok(())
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
                widest >= NARROWEST_PROSE && 2 * width(line) >= widest
                    || next.trim_start().starts_with(char::is_lowercase)
            };
            if !paragraph.get(index + 1).is_some_and(goes_on) {
                passages.push(start..offset + line.len());
                start = offset + line.len();
            }
        }
    }
    passages
}

/// Words and punctuation marks. An abbreviation keeps its full stop, and a hyphen or `&` between letters joins them.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let words =
        text.split_word_bound_indices().map(|(start, word)| trimmed(text, start..start + word.len(), is_unseen));
    let is_joint = move |word: &Range<usize>, next: &Range<usize>| {
        let joins_at = |at: usize| {
            let mut after = text[at..].chars();
            let is_joiner = matches!(after.next(), Some('-' | '&' | '\u{2010}' | '\u{2011}'));
            is_joiner && after.next().is_some_and(char::is_alphanumeric) && text[..at].ends_with(char::is_alphanumeric)
        };
        let last = text.floor_char_boundary(word.end - 1);
        joins_at(next.start) || joins_at(last) || &text[next.clone()] == "." && is_abbreviation(&text[word.clone()])
    };
    let join = move |word: Range<usize>, next: Range<usize>| match word.end == next.start && is_joint(&word, &next) {
        true => Ok(word.start..next.end),
        false => Err((word, next)),
    };
    words.filter(|word| !word.is_empty()).coalesce(join).flat_map(|word| parts(text, word))
}

/// Spaces, and the marks of direction and of breaks.
fn is_unseen(c: char) -> bool {
    let is_mark = matches!(c, '\u{200b}' | '\u{feff}' | '\u{200e}' | '\u{200f}' | '\u{61c}');
    c.is_whitespace() || c.is_control() || is_mark || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn trimmed(text: &str, word: Range<usize>, is_outer: impl Fn(char) -> bool) -> Range<usize> {
    let rest = text[word.clone()].trim_start_matches(&is_outer);
    let start = word.end - rest.len();
    start..start + rest.trim_end_matches(&is_outer).len()
}

/// Underscores of emphasis, an elided article before a capital, and a possessive ending are words of their own.
fn parts(text: &str, word: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const APOSTROPHES: [char; 2] = ['\'', '\u{2019}'];
    let inner = trimmed(text, word.clone(), |c| c == '_');
    let letters = &text[inner.clone()];
    let is_elision = |(article, name): &(&str, &str)| {
        (*article == "L" || article.chars().all(char::is_lowercase)) && name.starts_with(char::is_uppercase)
    };
    let name = letters.split_once(APOSTROPHES).filter(is_elision).map_or(letters, |(_, name)| name);
    let stem = name.strip_suffix('s').and_then(|rest| rest.strip_suffix(APOSTROPHES)).unwrap_or(name);
    let stem_start = inner.end - name.len();
    let cuts = [word.start, inner.start, stem_start, stem_start + stem.len(), inner.end, word.end];
    cuts.into_iter().dedup().tuple_windows().map(|(start, end)| start..end)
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
