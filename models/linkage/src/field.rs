//! One column of the records: its distinct values, and how often each occurs.

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::likeness::{EQUAL, Level, Likeness};

/// A small table cannot show how rare its values are, so it is taken as part of one with this many more records.
const UNSEEN_RECORDS: f64 = 200.0;
/// A field in which two records agree more often than this holds kinds of thing.
const MOST_COLLISION: f64 = 0.04;

/// What most records have in a field.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Words,
    Dates,
    /// Addresses, numbers, codes, or nothing.
    Details,
}

pub struct Field {
    /// For each record, the number of its value. One without a letter or a digit is missing.
    pub(crate) codes: Vec<Option<u32>>,
    pub(crate) values: Vec<String>,
    pub(crate) likeness: Likeness,
    pub(crate) content: Content,
    /// For each value, the chance that a record has it.
    frequencies: Vec<f64>,
    /// The chance that two records with values have the same.
    pub(crate) collision: f64,
    /// The chance that one more record has a new value (Good and Turing).
    pub(crate) novelty: f64,
}

impl Field {
    /// Its frequencies are unknown until they are [counted](Field::count).
    pub fn new<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> Field {
        let texts: Vec<Option<&str>> = texts.collect();
        let tidied: Vec<String> = texts.par_iter().map(|text| tidy(text.unwrap_or_default())).collect();
        let (mut numbers, mut values) = (HashMap::default(), Vec::new());
        let mut code = |value| {
            *numbers.entry(value).or_insert_with_key(|value: &&String| {
                values.push((*value).clone());
                values.len() as u32 - 1
            })
        };
        let codes = tidied.iter().map(|value| (!value.is_empty()).then(|| code(value))).collect_vec();
        let is_usual = |kind: &Content| {
            texts.par_iter().flatten().filter(|text| Content::of(text) == *kind).count() > texts.len() / 2
        };
        let content = [Content::Words, Content::Dates].into_iter().find(is_usual).unwrap_or(Content::Details);
        let likeness = Likeness::of(&values);
        Field { codes, values, likeness, content, frequencies: Vec::new(), collision: 1.0, novelty: 0.0 }
    }

    /// Each record counts by its weight.
    pub(crate) fn count(&mut self, weights: &[f64]) {
        let mut counts = vec![0.0; self.values.len()];
        for (code, weight) in self.codes.iter().zip(weights) {
            code.iter().for_each(|&code| counts[code as usize] += weight);
        }
        let present = counts.iter().sum::<f64>().max(1.0);
        self.novelty = counts.iter().filter(|&&count| count == 1.0).count() as f64 / present;
        let present = present + UNSEEN_RECORDS * self.novelty;
        self.frequencies = counts.into_iter().map(|count| count / present).collect();
        self.collision = self.frequencies.iter().map(|it| it * it).sum::<f64>().max(present.powi(-2));
    }

    /// Whether it says which thing a record is, as a name or a date of birth does. An address or a number may change.
    pub(crate) fn is_name(&self) -> bool {
        self.content != Content::Details && self.is_telling() && !matches!(self.likeness, Likeness::Prose(_))
    }

    pub(crate) fn is_telling(&self) -> bool {
        self.collision < MOST_COLLISION
    }

    /// Whether a record's value holds the one that it has in another field, and more.
    pub(crate) fn repeats(&self, other: &Field, record: u32) -> bool {
        let values = self.value(record).zip(other.value(record));
        values.is_some_and(|(whole, part)| (3..whole.len()).contains(&part.len()) && whole.contains(part))
    }

    pub(crate) fn value(&self, record: u32) -> Option<&str> {
        Some(&self.values[self.codes[record as usize]? as usize])
    }

    /// `None` if either value is missing.
    pub(crate) fn compare(&self, a: u32, b: u32) -> Option<Level> {
        let (a, b) = (self.codes[a as usize]?, self.codes[b as usize]?);
        Some(if a == b { EQUAL } else { self.likeness.level(&self.values, a as usize, b as usize) })
    }

    /// A hash of a record's value, if the column holds names.
    pub(crate) fn name(&self, record: u32) -> Option<u128> {
        let Likeness::Names(bigrams) = &self.likeness else { return None };
        Some(bigrams[self.codes[record as usize]? as usize])
    }

    /// How much more it says, as a log weight, to share this record's value than to share some value.
    pub(crate) fn rarity(&self, record: u32) -> f64 {
        self.codes[record as usize].map_or(0.0, |code| (self.collision / self.frequencies[code as usize]).ln())
    }
}

impl Content {
    /// A product's name may hold a number, after its first word.
    fn of(text: &str) -> Content {
        let is_phrase = || text.starts_with(char::is_alphabetic) && text.split_whitespace().count() > 2;
        match text.contains(char::is_numeric) {
            true if is_date(text) => Content::Dates,
            true if is_phrase() => Content::Words,
            false if text.contains(char::is_alphabetic) && !text.contains('@') => Content::Words,
            _ => Content::Details,
        }
    }
}

/// Three parts, of which the first or the last is a year.
fn is_date(text: &str) -> bool {
    let parts = text.split(|it: char| !it.is_alphanumeric()).filter(|part| !part.is_empty()).take(3).collect_array();
    let is_year = |part: &str| part.len() == 4 && part.parse().is_ok_and(|year: u32| (1800..2200).contains(&year));
    parts.is_some_and(|[first, _, last]| is_year(first) || is_year(last))
}

/// Its words and numbers, in lower case and without accents, with one space between them.
pub fn tidy(text: &str) -> String {
    let letters = text.nfkd().filter(|it| !is_accent(*it)).flat_map(char::to_lowercase);
    let letters: String = letters.collect();
    let words = letters.split(|it: char| !it.is_alphanumeric() && !is_combining_mark(it)).filter(|it| !it.is_empty());
    itertools::join(words, " ")
}

/// The marks of other scripts are vowels, and stay.
fn is_accent(mark: char) -> bool {
    ('\u{300}'..='\u{36f}').contains(&mark)
}
