//! One column of the records: its distinct values, and how often each occurs.

use foldhash::HashMap;
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::likeness::{EQUAL, Level, Likeness};

/// A small table cannot show how rare its values are, so it is taken as part of one with this many more records.
const UNSEEN_RECORDS: f64 = 200.0;

pub struct Field {
    /// For each record, the number of its value. One without a letter or a digit is missing.
    pub(crate) codes: Vec<Option<u32>>,
    pub(crate) values: Vec<String>,
    counts: Vec<u32>,
    pub(crate) likeness: Likeness,
    /// The chance that two records with values have the same.
    pub(crate) collision: f64,
    /// The chance that one more record has a new value (Good and Turing).
    pub(crate) novelty: f64,
    present: f64,
}

impl Field {
    pub fn new<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> Field {
        let texts: Vec<Option<&str>> = texts.collect();
        let tidied: Vec<String> = texts.par_iter().map(|text| tidy(text.unwrap_or_default())).collect();
        let (mut numbers, mut values, mut counts) = (HashMap::default(), Vec::new(), Vec::new());
        let mut code = |value| {
            let code = *numbers.entry(value).or_insert_with_key(|value: &&String| {
                values.push((*value).clone());
                counts.push(0);
                values.len() as u32 - 1
            });
            counts[code as usize] += 1;
            code
        };
        let codes = tidied.iter().map(|value| (!value.is_empty()).then(|| code(value))).collect();
        let present = f64::from(counts.iter().sum::<u32>().max(1));
        let novelty = counts.iter().filter(|&&count| count == 1).count() as f64 / present;
        let present = present + UNSEEN_RECORDS * novelty;
        let collision =
            counts.iter().map(|&count| (f64::from(count) / present).powi(2)).sum::<f64>().max(present.powi(-2));
        Field { likeness: Likeness::of(&values), codes, values, counts, collision, novelty, present }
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
        let count = self.codes[record as usize].map_or(1, |code| self.counts[code as usize]);
        (self.collision * self.present / f64::from(count)).ln()
    }
}

/// Its words and numbers, in lower case and without accents, with one space between them.
fn tidy(text: &str) -> String {
    let letters = text.nfkd().filter(|it| !is_accent(*it)).flat_map(char::to_lowercase);
    let letters: String = letters.collect();
    let words = letters.split(|it: char| !it.is_alphanumeric() && !is_combining_mark(it)).filter(|it| !it.is_empty());
    itertools::join(words, " ")
}

/// The marks of other scripts are vowels, and stay.
fn is_accent(mark: char) -> bool {
    ('\u{300}'..='\u{36f}').contains(&mark)
}
