//! Which phrases of one text are found in another, give or take some slips.

use foldhash::HashMap;
use itertools::Itertools;

use crate::likeness::bigrams;

/// A phrase of fewer letters than this, such as an initial or a year, is not looked for.
pub const SHORTEST_PHRASE: usize = 10;
/// Each has a bit of a signed integer.
pub const MOST_PHRASES: usize = 63;
/// A phrase is found if editing at most one letter in this many gives one of the other text's.
const LETTERS_PER_EDIT: usize = 4;
/// Longer phrases are found only as they are.
const MOST_EDITED_LETTERS: usize = 400;

pub struct Phrases {
    /// The distinct phrases, with their numbers of letters and their bigrams.
    known: Vec<(String, usize, u128)>,
    /// For each text: its phrases, and then each two neighbours as one, since a comma may have come between.
    texts: Vec<(usize, Vec<u32>)>,
}

impl Phrases {
    /// Each text is its phrases, with `|` between them.
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Phrases {
        let (mut numbers, mut known) = (HashMap::default(), Vec::new());
        let mut number = |phrase: String| {
            *numbers.entry(phrase).or_insert_with_key(|phrase| {
                known.push((phrase.clone(), phrase.chars().count(), bigrams(phrase)));
                known.len() as u32 - 1
            })
        };
        let texts = texts.map(|text| {
            let own = text.split('|').take(MOST_PHRASES).collect_vec();
            let joined = own.windows(2).filter(|two| two.iter().all(|it| it.len() > 2)).map(<[_]>::concat);
            (own.len(), own.iter().map(|it| it.to_string()).chain(joined).map(&mut number).collect())
        });
        Phrases { texts: texts.collect(), known }
    }

    /// A bit for each phrase of the first text, set if the second has it.
    pub fn found(&self, first: u32, second: u32) -> i64 {
        let ((count, own), (_, others)) = (&self.texts[first as usize], &self.texts[second as usize]);
        let is_found = |phrase: &u32| {
            self.known[*phrase as usize].1 >= SHORTEST_PHRASE
                && (others.contains(phrase) || others.iter().any(|other| self.are_alike(*phrase, *other)))
        };
        own[..*count].iter().positions(is_found).fold(0, |bits, at| bits | 1 << at)
    }

    fn are_alike(&self, a: u32, b: u32) -> bool {
        let (a, b) = (&self.known[a as usize], &self.known[b as usize]);
        let allowed = a.1.max(b.1) / LETTERS_PER_EDIT;
        // An edit takes away at most two bigrams.
        let lost = (a.2 & !b.2).count_ones().max((b.2 & !a.2).count_ones()) as usize;
        a.1.abs_diff(b.1) <= allowed
            && lost <= 2 * allowed
            && a.1 <= MOST_EDITED_LETTERS
            && strsim::levenshtein(&a.0, &b.0) <= allowed
    }
}
