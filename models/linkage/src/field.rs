//! One column of the records: its distinct values, and how often each occurs.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::likeness::{ALIKE, EQUAL, Level, Likeness, SAME_NUMBERS, Scale, cosine, of_names};
use crate::spellings::{Spelling, Spellings};

/// A small table cannot show how rare its values are, so it is taken as part of one with this many more records.
const UNSEEN_RECORDS: f64 = 200.0;
/// A field in which two records agree more often than this holds kinds of thing.
const MOST_COLLISION: f64 = 0.04;
/// The content of a field is judged by about this many.
const SAMPLED_TEXTS: usize = 10_000;

/// What most records have in a field.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Words,
    Dates,
    /// Addresses, numbers, codes, or nothing.
    Details,
}

pub(crate) struct Field {
    /// For each record, the number of its value. One without a letter or a digit is missing.
    pub(crate) codes: Vec<Option<u32>>,
    pub(crate) values: Vec<String>,
    pub(crate) hashes: Vec<u64>,
    pub(crate) likeness: Likeness,
    /// For each value, the chance that a record has it.
    frequencies: Vec<f64>,
    pub(crate) profile: Arc<Profile>,
}

/// What a whole column is like. A few more records are compared by it, without the column at hand.
#[derive(Clone)]
pub(crate) struct Profile {
    pub scale: Scale,
    pub content: Content,
    /// The chance that two records with values have the same.
    pub collision: f64,
    /// The chance that one more record has a new value (Good and Turing).
    pub novelty: f64,
    /// How many records have a value, and how many have each that repeats, by its hash.
    pub present: f64,
    repeated: HashMap<u64, f32>,
    stand_ins: Vec<u64>,
    spellings: Spellings,
}

impl Profile {
    pub fn unseen(&self) -> f64 {
        UNSEEN_RECORDS * self.novelty
    }
}

impl Field {
    /// Its frequencies are unknown until they are [counted](Field::count).
    pub(crate) fn new(texts: &[Option<&str>], are_whole: bool) -> Field {
        let (codes, values) = numbered(texts);
        let sample = texts.iter().step_by(texts.len().div_ceil(SAMPLED_TEXTS).max(1));
        let contents = sample.map(|text| text.map(Content::of)).collect_vec();
        let is_usual = |kind: &Content| contents.iter().filter(|it| **it == Some(*kind)).count() > contents.len() / 2;
        let content = [Content::Words, Content::Dates].into_iter().find(is_usual).unwrap_or(Content::Details);
        let scale = Scale::of(&values, content == Content::Words && !are_whole);
        let (repeated, stand_ins) = (HashMap::default(), Vec::new());
        let (collision, novelty, present, spellings) = (1.0, 0.0, 1.0, Spellings::default());
        let profile = Profile { scale, content, collision, novelty, present, repeated, stand_ins, spellings };
        Field::of_values(codes, values, profile.into())
    }

    /// Some records of a column that is known by its profile. Those that are `recent` came after that was made.
    pub(crate) fn within(profile: &Arc<Profile>, texts: &[Option<&str>], recent: &[u32]) -> Field {
        let (codes, values) = numbered(texts);
        let mut field = Field::of_values(codes, values, profile.clone());
        let is_stand_in = |code: &mut u32| profile.stand_ins.contains(&field.hashes[*code as usize]);
        field.codes.iter_mut().for_each(|code| _ = code.take_if(is_stand_in));
        let known = |hash: &u64| profile.repeated.get(hash).map_or(0.0, |&count| f64::from(count));
        let (mut counts, mut here) = (field.hashes.iter().map(known).collect_vec(), vec![0.0; field.values.len()]);
        recent.iter().filter_map(|&record| field.codes[record as usize]).for_each(|code| counts[code as usize] += 1.0);
        field.codes.iter().flatten().for_each(|&code| here[code as usize] += 1.0);
        field.frequencies = counts.into_iter().zip(here).map(|(all, here)| all.max(here) / profile.present).collect();
        field
    }

    fn of_values(codes: Vec<Option<u32>>, values: Vec<String>, profile: Arc<Profile>) -> Field {
        let hashes = values.par_iter().map(|value| hash(value)).collect();
        let likeness = Likeness::new(&profile.scale, &values);
        Field { codes, values, hashes, likeness, frequencies: Vec::new(), profile }
    }

    /// Makes these values missing.
    pub(crate) fn remove(&mut self, stand_ins: &[u32]) {
        self.codes.iter_mut().for_each(|code| *code = code.filter(|code| !stand_ins.contains(code)));
        Arc::make_mut(&mut self.profile).stand_ins = stand_ins.iter().map(|&it| self.hashes[it as usize]).collect();
    }

    /// Each record counts by its weight.
    pub(crate) fn count(&mut self, weights: &[f64]) {
        let (mut counts, profile) = (vec![0.0; self.values.len()], Arc::make_mut(&mut self.profile));
        for (code, weight) in self.codes.iter().zip(weights) {
            code.iter().for_each(|&code| counts[code as usize] += weight);
        }
        let present = counts.iter().sum::<f64>().max(1.0);
        profile.novelty = counts.iter().filter(|&&count| count == 1.0).count() as f64 / present;
        profile.present = present + profile.unseen();
        let repeated = self.hashes.iter().zip(&counts).filter(|(_, count)| **count > 1.0);
        profile.repeated = repeated.map(|(&hash, &count)| (hash, count as f32)).collect();
        profile.spellings = Spellings::new(&self.values, &counts);
        self.frequencies = counts.into_iter().map(|count| count / profile.present).collect();
        profile.collision = self.frequencies.iter().map(|it| it * it).sum::<f64>().max(profile.present.powi(-2));
    }

    /// For each value, its usual spelling.
    pub(crate) fn usual_spellings(&self) -> Vec<Spelling> {
        let counts = self.frequencies.par_iter().map(|frequency| frequency * self.profile.present);
        self.values.par_iter().zip(counts).map(|(value, count)| self.profile.spellings.usual(value, count)).collect()
    }

    /// Whether it says which thing a record is, as a name or a date of birth does. An address or a number may change.
    pub(crate) fn is_name(&self) -> bool {
        self.profile.content != Content::Details && self.is_telling() && (self.is_short() || self.is_title())
    }

    pub(crate) fn is_short(&self) -> bool {
        !matches!(self.likeness, Likeness::Prose(..))
    }

    /// Whether it holds words that are no name, as a street or an e-mail address does.
    pub(crate) fn is_address(&self) -> bool {
        self.profile.content == Content::Details && matches!(self.likeness, Likeness::Names(_))
    }

    pub(crate) fn is_title(&self) -> bool {
        matches!(self.likeness, Likeness::Prose(_, Some(_)))
    }

    pub(crate) fn is_one_word(&self) -> bool {
        self.values.iter().filter(|value| value.contains(' ')).count() < self.values.len() / 4
    }

    pub(crate) fn is_telling(&self) -> bool {
        self.profile.collision < MOST_COLLISION
    }

    /// Whether it holds dates, numbers or addresses that few things share.
    pub(crate) fn identifies(&self) -> bool {
        self.is_telling() && self.profile.content != Content::Words
    }

    /// Whether values at this level say the same. A number with a slip is another number, such as the next year.
    pub(crate) fn agrees(&self, level: Level) -> bool {
        level >= if matches!(self.likeness, Likeness::Digits(_)) { SAME_NUMBERS } else { ALIKE }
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

    /// That of the trigrams of two long texts.
    pub(crate) fn cosine(&self, pair: [u32; 2]) -> Option<f64> {
        let Likeness::Prose(vectors, _) = &self.likeness else { return None };
        let [a, b] = pair.map(|record| self.codes[record as usize]);
        Some(cosine(&vectors[a? as usize], &vectors[b? as usize]).into())
    }

    pub(crate) fn is_reworded(&self, pair: [u32; 2]) -> bool {
        match (&self.likeness, pair.map(|record| self.codes[record as usize])) {
            (Likeness::Prose(_, Some(titles)), [Some(a), Some(b)]) => titles[a as usize].rewords(&titles[b as usize]),
            _ => false,
        }
    }

    /// A record's value and its bigrams, if the column holds names.
    fn name(&self, record: u32) -> Option<(u128, &String)> {
        let Likeness::Names(bigrams) = &self.likeness else { return None };
        self.codes[record as usize].map(|code| (bigrams[code as usize], &self.values[code as usize]))
    }

    /// Whether the name that `a` has here is the one that `b` has in another field.
    pub(crate) fn has_name_of(&self, a: u32, other: &Field, b: u32) -> bool {
        self.name(a).is_some_and(|name| Some(name) == other.name(b))
    }

    pub(crate) fn compare_names(&self, a: u32, other: &Field, b: u32) -> Option<Level> {
        let (a, b) = (self.name(a)?, other.name(b)?);
        Some(if a == b { EQUAL } else { of_names([a.0, b.0], || [a.1, b.1]) })
    }

    /// How much more it says, as a log weight, to share this record's value than to share some value.
    pub(crate) fn rarity(&self, record: u32) -> f64 {
        self.codes[record as usize].map_or(0.0, |code| (self.profile.collision / self.frequencies[code as usize]).ln())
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

/// The number of each text's value, and the distinct values.
fn numbered(texts: &[Option<&str>]) -> (Vec<Option<u32>>, Vec<String>) {
    let tidied: Vec<String> = texts.par_iter().map(|text| tidy(text.unwrap_or_default())).collect();
    let mut numbers = HashMap::default();
    let mut code = |value: String| {
        let next = numbers.len() as u32;
        *numbers.entry(value).or_insert(next)
    };
    let codes = tidied.into_iter().map(|value| (!value.is_empty()).then(|| code(value))).collect_vec();
    let mut values = vec![String::new(); numbers.len()];
    numbers.into_iter().for_each(|(value, code)| values[code as usize] = value);
    (codes, values)
}

pub(crate) fn hash(value: &str) -> u64 {
    FixedState::default().hash_one(value)
}

/// Three parts, of which the first or the last is a year; or a year, a month and a day in eight digits.
fn is_date(text: &str) -> bool {
    let parts = text.split(|it: char| !it.is_alphanumeric()).filter(|part| !part.is_empty()).take(3).collect_array();
    let is_year = |part: &str| part.len() == 4 && part.parse().is_ok_and(|year: u32| (1800..2200).contains(&year));
    let is_day = |it: u32| (1..=12).contains(&(it / 100 % 100)) && (1..=31).contains(&(it % 100));
    let is_compact = text.len() == 8 && text.parse().is_ok_and(is_day) && is_year(&text[..4]);
    is_compact || parts.is_some_and(|[first, _, last]| is_year(first) || is_year(last))
}

/// Its words and numbers, in lower case and without accents, with one space between them.
pub fn tidy(text: &str) -> String {
    let letters: String = match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.nfkd().filter(|it| !is_accent(*it)).flat_map(char::to_lowercase).collect(),
    };
    let is_gap = |it: char| !it.is_alphanumeric() && (it.is_ascii() || !is_combining_mark(it));
    let mut tidied = String::with_capacity(letters.len());
    for word in letters.split(is_gap).filter(|word| !word.is_empty()) {
        tidied.extend([if tidied.is_empty() { "" } else { " " }, word]);
    }
    tidied
}

/// The marks of other scripts are vowels, and stay.
fn is_accent(mark: char) -> bool {
    ('\u{300}'..='\u{36f}').contains(&mark)
}
