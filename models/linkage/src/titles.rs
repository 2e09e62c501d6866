//! *Titles*: long texts that name a thing, such as a product or a paper.
//!
//! The things of one range have nearly the same title, so how much two share says little. What tells is that each has a
//! word which the other lacks, or that they have the same *code*, such as a model's number, or another.

use foldhash::HashSet;
use itertools::Itertools;

use crate::field::hash;
use crate::likeness::{ALIKE, EQUAL, Level, are_alike};

/// The level of titles that share a code.
pub(crate) const SAME_CODE: Level = EQUAL - 1;
/// Below this level of trigrams, words are not compared.
const LEAST_RELATED: Level = 2;
const SHORTEST_CODE: usize = 4;
/// A code is in at most this many titles, and this share more. Any commoner one is of a standard, or of a whole range.
const MOST_WITH_CODE: (usize, f64) = (4, 0.01);
/// A shorter word, such as an initial, is not missed unless it holds a digit.
const SHORTEST_WORD: usize = 3;
/// So many words in place of others are another colour or size, under the same code. More are another's wording.
const SWAPPED_WORDS: std::ops::RangeInclusive<usize> = 1..=2;

/// The hashes of the words that look like codes, but are too common.
#[derive(Clone)]
pub(crate) struct CommonCodes(HashSet<u64>);

pub(crate) struct Title {
    text: String,
    /// With no spaces, since a code or a word may be cut anywhere.
    letters: String,
    /// The longest.
    code: Option<String>,
}

impl CommonCodes {
    pub fn new(titles: &[String]) -> CommonCodes {
        let most = MOST_WITH_CODE.0 + (MOST_WITH_CODE.1 * titles.len() as f64) as usize;
        let counts = titles.iter().flat_map(|title| codes(title).map(hash).unique()).counts();
        CommonCodes(counts.into_iter().filter(|&(_, count)| count > most).map(|(code, _)| code).collect())
    }
}

impl Title {
    pub fn new(text: &str, CommonCodes(common): &CommonCodes) -> Title {
        let code = codes(text).filter(|code| !common.contains(&hash(code))).max_by_key(|code| code.len());
        Title { text: text.to_owned(), letters: text.replace(' ', ""), code: code.map(str::to_owned) }
    }

    /// From the level of their trigrams.
    pub fn level(&self, other: &Title, of_trigrams: Level) -> Level {
        let sides = [(self, other), (other, self)];
        let missing = || sides.map(|(own, other)| own.missing_from(other));
        let shares_code = sides.map(|(own, other)| own.code.as_ref().map(|code| other.holds(code)));
        match shares_code {
            _ if of_trigrams == 0 => 0,
            [Some(false), Some(false)] => 0,
            _ if shares_code.contains(&Some(true)) => {
                let has_swap = of_trigrams > ALIKE && missing().iter().all(|words| SWAPPED_WORDS.contains(words));
                if has_swap { ALIKE - 1 } else { SAME_CODE }
            }
            _ if of_trigrams < LEAST_RELATED => of_trigrams,
            _ => match missing() {
                [0, 0] => of_trigrams.clamp(ALIKE, SAME_CODE - 1),
                [0, _] | [_, 0] => of_trigrams.min(SAME_CODE - 1),
                _ => of_trigrams.min(ALIKE - 1),
            },
        }
    }

    /// Whether they differ in more than two words, and not just by some in place of others, as colours and sizes do.
    pub fn rewords(&self, other: &Title) -> bool {
        let [own, others] = [self.missing_from(other), other.missing_from(self)];
        own + others > 2 && !(own == others && SWAPPED_WORDS.contains(&own))
    }

    /// Whether it has a code or a number, however that is cut. One that goes on with more digits is another.
    fn holds(&self, code: &str) -> bool {
        let is_longer = |(at, _): (usize, &str)| {
            let (before, after) = (&self.text[..at], &self.text[at + code.len()..]);
            let are_joined = |a: &str, b: &str| a.ends_with(char::is_numeric) && b.starts_with(char::is_numeric);
            are_joined(before, code) || are_joined(code, after)
        };
        let mut uncut = self.text.match_indices(code).peekable();
        if uncut.peek().is_some() { !uncut.all(is_longer) } else { self.letters.contains(code) }
    }

    /// How many of its words the other lacks.
    fn missing_from(&self, other: &Title) -> usize {
        let others = other.text.split(' ');
        let is_found = |word: &str| match word.contains(char::is_numeric) {
            true => others.clone().contains(word) || word.len() >= SHORTEST_CODE && other.holds(word),
            false => {
                word.len() < SHORTEST_WORD
                    || other.letters.contains(word)
                    || others.clone().any(|it| are_alike(word, it))
            }
        };
        self.text.split(' ').filter(|word| !is_found(word)).count()
    }
}

/// The words with a digit after a letter. A number with its unit is none.
fn codes(title: &str) -> impl Iterator<Item = &str> {
    let is_code = |word: &&str| word.trim_start_matches(char::is_numeric).contains(char::is_numeric);
    title.split(' ').filter(|word| word.len() >= SHORTEST_CODE).filter(is_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_codes_overrule_trigrams() {
        let level = |a, b, of_trigrams| {
            let [a, b] = [a, b].map(|text| Title::new(text, &CommonCodes::new(&[])));
            a.level(&b, of_trigrams)
        };
        assert_eq!(level("acme kettle kx tg933", "cordless acme kxtg933", 2), SAME_CODE);
        assert_eq!(level("acme kettle tg933", "acme kettle tg934", 6), 0);
        assert_eq!(level("acme kettle tg933", "acme kettle tg9330", 6), 0);
        assert_eq!(level("acme kettle tg933", "acme kettle tg933 2 litres", 4), SAME_CODE);
        assert_eq!(level("acme heater 1500 watts", "acme heater 11500 watts", 6), 3);
        assert_eq!(level("acme kettle tg933 red", "acme kettle tg933 blue", 6), 3);
        assert_eq!(level("acme kettle 12in", "acme kettle 13in", 6), 3);
        assert_eq!(level("acme steel kettle", "acme ketle", 4), 4);
        assert_eq!(level("m okafor p raman", "priya raman margaret okafor", 2), ALIKE);
    }
}
