//! How alike two different values of a column are, on a scale that suits what the column holds.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;

use crate::titles::{CommonCodes, Title};

/// From 0, for values with nothing in common, to [`EQUAL`].
pub type Level = u8;

pub const EQUAL: Level = 7;
/// Below this, values differ by more than a slip or a short form.
pub(crate) const ALIKE: Level = 4;
/// Of numbers that are the same, in another order or among other words.
pub(crate) const SAME_NUMBERS: Level = 6;
pub(crate) const LEVELS: usize = EQUAL as usize + 1;
/// On average, names have no more words than this, or no more letters than that.
const NAME_WORDS: f64 = 2.5;
const NAME_LETTERS: f64 = 24.0;
/// Nor do titles have more letters than this. Longer texts describe a thing, in any words.
const TITLE_LETTERS: f64 = 80.0;
/// Edits are counted only between values up to this long.
const MOST_EDITED_BYTES: usize = 64;

pub(crate) enum Likeness {
    /// Dates, numbers and codes: the words of each value that hold a digit.
    Digits(Vec<String>),
    /// Short texts: for each value, a bit for each pair of neighbouring letters.
    Names(Vec<u128>),
    /// Long texts: for each value, its trigrams in order, weighted by rarity to a length of one.
    /// Some are also titles.
    Prose(Vec<Vec<(u32, f32)>>, Option<Vec<Title>>),
}

/// Which of those suits a column.
#[derive(Clone)]
pub(crate) enum Scale {
    Digits,
    Names,
    /// With the number of values, and of those that hold each trigram. Titles have codes too.
    Prose(usize, HashMap<u32, u32>, Option<CommonCodes>),
}

impl Scale {
    pub fn of(values: &[String], may_be_titles: bool) -> Scale {
        let mean = |count: fn(&str) -> usize| {
            values.par_iter().map(|it| count(it)).sum::<usize>() as f64 / values.len() as f64
        };
        let letters = mean(|value| value.chars().filter(|it| *it != ' ').count());
        if mean(|value| value.chars().filter(|it| it.is_numeric()).count()) > 0.4 * letters {
            Scale::Digits
        } else if letters <= NAME_LETTERS || mean(|value| value.split(' ').count()) <= NAME_WORDS {
            Scale::Names
        } else {
            let mut counts = HashMap::default();
            values.iter().flat_map(|value| trigrams(value)).for_each(|it| *counts.entry(it).or_default() += 1);
            let are_titles = may_be_titles && letters <= TITLE_LETTERS;
            Scale::Prose(values.len(), counts, are_titles.then(|| CommonCodes::new(values)))
        }
    }
}

impl Likeness {
    pub fn new(scale: &Scale, values: &[String]) -> Likeness {
        match scale {
            Scale::Digits => {
                let digits = |value: &String| value.split(' ').filter(|word| word.contains(char::is_numeric)).join(" ");
                Likeness::Digits(values.par_iter().map(digits).collect())
            }
            Scale::Names => Likeness::Names(values.par_iter().map(|value| bigrams(value)).collect()),
            Scale::Prose(all, counts, codes) => {
                let rarity = |trigram| (1.0 + *all as f32 / counts.get(&trigram).map_or(1.0, |it| *it as f32)).ln();
                let vector = |value: &String| {
                    let mut vector = trigrams(value).map(|trigram| (trigram, rarity(trigram))).collect_vec();
                    let length = vector.iter().map(|it| it.1 * it.1).sum::<f32>().sqrt();
                    vector.iter_mut().for_each(|it| it.1 /= length);
                    vector
                };
                let titles = codes.as_ref().map(|codes| values.par_iter().map(|it| Title::new(it, codes)).collect());
                Likeness::Prose(values.par_iter().map(vector).collect(), titles)
            }
        }
    }

    pub fn level(&self, values: &[String], a: usize, b: usize) -> Level {
        match self {
            Likeness::Digits(digits) => of_digits(&digits[a], &digits[b]),
            Likeness::Names(bigrams) => of_names([a, b].map(|it| bigrams[it]), || [&values[a], &values[b]]),
            Likeness::Prose(vectors, titles) => {
                let level = ((cosine(&vectors[a], &vectors[b]) / 0.15) as Level).min(EQUAL - 1);
                titles.as_ref().map_or(level, |titles| titles[a].level(&titles[b], level))
            }
        }
    }
}

pub(crate) fn cosine(a: &[(u32, f32)], b: &[(u32, f32)]) -> f32 {
    let merged = a.iter().merge_join_by(b, |a, b| a.0.cmp(&b.0));
    merged.filter_map(EitherOrBoth::both).map(|(a, b)| a.1 * b.1).sum()
}

fn of_digits(a: &str, b: &str) -> Level {
    // The same words in another order have the same sum, which spares most pairs a sort.
    let sum = |text: &str| text.bytes().map(usize::from).sum::<usize>();
    let edits = match a.len().abs_diff(b.len()) {
        _ if a.is_empty() || b.is_empty() => return 0,
        0 if sum(a) == sum(b) && a.split(' ').sorted_unstable().eq(b.split(' ').sorted_unstable()) => 0,
        0 if a.len() > 6 && std::iter::zip(a.bytes(), b.bytes()).filter(|(a, b)| a != b).count() > 4 => usize::MAX,
        0..=2 => edits(a, b),
        _ => usize::MAX,
    };
    let ratio =
        || Some((a.replacen(' ', ".", 1).parse::<f64>().ok()? / b.replacen(' ', ".", 1).parse::<f64>().ok()?).ln());
    match edits {
        0 => SAME_NUMBERS,
        1 => 5,
        2 if a.len() > 5 => 4,
        _ if a.len() != b.len() && (a.contains(b) || b.contains(a)) => 3,
        _ if a.matches(' ').count() > 1 => of_dates(a, b).unwrap_or(0),
        _ => ratio().map_or(0, |ratio| [0.1, 0.01].iter().filter(|near| ratio.abs() < **near).count() as Level),
    }
}

/// How near two dates are, if they are written with the year first.
fn of_dates(a: &str, b: &str) -> Option<Level> {
    let days = |date: &str| {
        let [year, month, day] = date.split(' ').map(|part| part.parse::<u16>().ok()).collect_array()?;
        Some(365 * i32::from(year.filter(|year| *year > 999)?) + 30 * i32::from(month?) + i32::from(day?))
    };
    let apart = (days(a)? - days(b)?).abs();
    Some([1500, 500, 100].iter().filter(|near| apart < **near).count() as Level)
}

pub(crate) fn of_names<'a>([a, b]: [u128; 2], texts: impl Fn() -> [&'a String; 2]) -> Level {
    let (shared, sizes) = (f64::from((a & b).count_ones()), [a, b].map(|it| f64::from(it.count_ones())));
    // Most pairs end here, without a look at their letters. An initial shares one of its two bigrams.
    if shared < 0.3 * sizes[0].min(sizes[1]) {
        return 0;
    }
    let [a, b] = texts();
    let dice = 2.0 * shared / (sizes[0] + sizes[1]);
    // Another number is seldom a slip: it is the next house, or another model.
    let digits = |text: &'a str| text.chars().filter(|it| it.is_numeric());
    let is_renumbered = digits(a).count() == digits(b).count() && !digits(a).eq(digits(b));
    let most = if is_renumbered { ALIKE - 1 } else { EQUAL };
    if a.len().abs_diff(b.len()) <= 2 && a.len().min(b.len()) > 1 && edits(a, b) == 1 {
        return most.min(6);
    }
    let winkler = if a.len().max(b.len()) <= MOST_EDITED_BYTES { strsim::jaro_winkler(a, b) } else { 0.0 };
    let level = [0.4, 0.55, 0.7, 0.8, 0.88].iter().filter(|least| dice.max(2.0 * winkler - 1.0) >= **least).count();
    most.min(match (a.contains(' ') && b.contains(' ')).then(|| have_same_words(a, b)) {
        Some(false) => (level as Level).min(ALIKE - 1),
        Some(true) => (level as Level).max(ALIKE),
        None => (level as Level).max(if a.starts_with(b) || b.starts_with(a) { ALIKE } else { 0 }),
    })
}

/// Whether each word of one is in the other, in full or short, or but for a slip. Two of one family are not so.
fn have_same_words(a: &str, b: &str) -> bool {
    let is_within = |a: &str, b: &str| a.split(' ').all(|word| b.split(' ').any(|other| are_alike(word, other)));
    is_within(a, b) || is_within(b, a)
}

pub(crate) fn are_alike(a: &str, b: &str) -> bool {
    a.starts_with(b) || b.starts_with(a) || a.len().min(b.len()) > 3 && a.len().abs_diff(b.len()) < 2 && edits(a, b) < 2
}

/// A swap of neighbours is one.
fn edits(a: &str, b: &str) -> usize {
    // What both begin or end with needs none, and is usually most of them.
    let (mut a, mut b) = (a.chars(), b.chars());
    while a.clone().next().is_some_and(|first| b.as_str().starts_with(first)) {
        a.next();
        b.next();
    }
    while a.clone().next_back().is_some_and(|last| b.as_str().ends_with(last)) {
        a.next_back();
        b.next_back();
    }
    let (a, b) = (a.as_str(), b.as_str());
    if a.len().max(b.len()) <= MOST_EDITED_BYTES { strsim::osa_distance(a, b) } else { usize::MAX }
}

fn padded(value: &str) -> impl Iterator<Item = char> {
    [' '].into_iter().chain(value.chars()).chain([' '])
}

pub(crate) fn bigrams(value: &str) -> u128 {
    let bit = |(a, b): (char, char)| ((a as u32) << 11 ^ b as u32).wrapping_mul(0x9e37_79b9) >> 25;
    padded(value).tuple_windows().fold(0, |bits, bigram| bits | 1 << bit(bigram))
}

/// Hashes of the distinct ones, in order.
fn trigrams(value: &str) -> impl Iterator<Item = u32> {
    let hash = |trigram: (char, char, char)| FixedState::default().hash_one(trigram) as u32;
    padded(value).tuple_windows().map(hash).sorted_unstable().dedup()
}

#[cfg(test)]
mod tests {
    use crate::field::Field;

    /// The level of the first value against each of the others.
    fn levels(values: &[&str]) -> Vec<Option<u8>> {
        let field = Field::new(&values.iter().copied().map(Some).collect::<Vec<_>>(), false);
        (1..values.len() as u32).map(|other| field.compare(0, other)).collect()
    }

    #[test]
    fn each_kind_of_column_has_its_own_scale() {
        let dates = ["1988-11-02", "1988/11/02", "02.11.1988", "1988-11-20", "1989-11-03", "1957-09-18", " - "];
        assert_eq!(levels(&dates), [Some(7), Some(6), Some(5), Some(4), Some(0), None]);
        assert_eq!(levels(&["1000", "1000.5", "996", "950", "17"]), [Some(3), Some(2), Some(1), Some(0)]);
        assert_eq!(levels(&["Tomás", "TOMAS", "Toams", "T.", "Wei"]), [7, 6, 4, 0].map(Some));
        let titles = [
            "Counting the tides in shallow water",
            "Counting tides in shallow waters",
            "Why some dunes must walk uphill",
        ];
        assert!(matches!(levels(&titles)[..], [Some(4..=6), Some(0)]));
    }
}
