//! Forms that differ by a slip of one letter, or in their endings.
//!
//! So do "Iceland" and "Ireland". But such accidents befall common names as often as rare ones, and slips are rare. So
//! the share of rare forms with a near neighbour, over that of common forms, says how many are more than accidents.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use crate::corpus::Corpus;
use crate::form::{Class, Form, is_initial};

const FEWEST_LETTERS: usize = 5;
const MOST_LETTERS: usize = 40;
const LONGEST_ENDING: usize = 3;
/// A form in more documents than this is no slip.
const RARE_DOCUMENTS: usize = 2;
/// Before any are counted, one name in so many has a near neighbour by accident.
const ACCIDENT: f64 = 100.0;
/// What each of these multiplies the odds of a slip by.
const IN_ONE_DOCUMENT: f64 = 4.0;
const SEVERAL_WORDS: f64 = 4.0;
const FIRST_LETTER: f64 = 0.25;
/// The odds of another ending, in one document and in two.
const ENDING: [f64; 2] = [2.5, 0.4];
/// No variant is ever sure.
const MOST_ODDS: f64 = 20.0;
/// The most forms that are compared for one key.
const MOST_NEIGHBOURS: usize = 8;

pub fn is_slip(one: &str, other: &str) -> bool {
    let lengths = [one, other].map(|it| it.chars().count());
    lengths.iter().all(|length| (FEWEST_LETTERS..=MOST_LETTERS).contains(length))
        && lengths[0].abs_diff(lengths[1]) <= 1
        && strsim::osa_distance(one, other) == 1
}

/// For each form, a commoner one that it may be a variant of, and the odds that it is.
pub fn find(corpus: &Corpus) -> Vec<Option<(usize, f64)>> {
    let letters = corpus.entries.iter().map(|entry| entry.form.letters()).collect_vec();
    let by_use = (0..letters.len()).sorted_by_key(|&form| Reverse(corpus.entries[form].mentions));
    let mut index: HashMap<(&str, String), Vec<usize>> = HashMap::default();
    let mut nearest = vec![None; letters.len()];
    // Of the rare forms and of the common ones: how many there are, and how many have a neighbour.
    let mut counts = [(0.0, 0.0); 2];
    for form in by_use.filter(|&form| (FEWEST_LETTERS..=MOST_LETTERS).contains(&letters[form].chars().count())) {
        let entry = &corpus.entries[form];
        let keys = keys(&letters[form]).map(|key| (entry.form.kind, key)).collect_vec();
        let is_near = |&&other: &&usize| {
            (is_slip(&letters[form], &letters[other]) || differ_in_ending(&letters[form], &letters[other]))
                && may_vary(&entry.form, &corpus.entries[other].form)
        };
        let neighbours = keys.iter().filter_map(|key| index.get(key)).flatten().filter(is_near);
        nearest[form] = neighbours.copied().max_by_key(|&other| (corpus.entries[other].mentions, Reverse(other)));
        if entry.mentions > 0 {
            let (forms, near) = &mut counts[usize::from(entry.documents.len() > RARE_DOCUMENTS)];
            (*forms, *near) = (*forms + 1.0, *near + f64::from(nearest[form].is_some()));
            for key in keys {
                let forms = index.entry(key).or_default();
                forms.extend((forms.len() < MOST_NEIGHBOURS).then_some(form));
            }
        }
    }
    let [rare, common] = counts.map(|(forms, near)| (near + 1.0) / (forms + ACCIDENT));
    let base = (rare / common - 1.0).clamp(0.2, 4.0);
    let weigh = |(form, other): (usize, Option<usize>)| {
        let (own, theirs) = (&corpus.entries[form], &corpus.entries[other?]);
        let meet = own.documents.iter().any(|document| theirs.documents.binary_search(document).is_ok());
        let (one, another) = (&letters[form], &letters[other?]);
        let factors = [
            (meet, IN_ONE_DOCUMENT),
            (own.form.is_full(), SEVERAL_WORDS),
            (one.chars().next() != another.chars().next(), FIRST_LETTER),
        ];
        // A name slips more often the more it is used, and seldom twice in the same way.
        let by_use = (theirs.mentions as f64).sqrt() / (2 * own.documents.len().max(1)) as f64;
        let slip = factors.into_iter().filter(|it| it.0).fold(base * by_use, |odds, (_, factor)| odds * factor);
        let ending = ENDING[usize::from(!meet)];
        let odds = f64::from(is_slip(one, another)) * slip + f64::from(differ_in_ending(one, another)) * ending;
        let odds = odds.min(MOST_ODDS);
        (own.documents.len() <= RARE_DOCUMENTS).then_some((other?, odds))
    };
    nearest.into_iter().enumerate().map(weigh).collect()
}

/// Two texts that differ by a slip or an ending share one of these.
fn keys(letters: &str) -> impl Iterator<Item = String> {
    let without =
        letters.char_indices().map(|(at, letter)| [&letters[..at], &letters[at + letter.len_utf8()..]].concat());
    let stems = letters.char_indices().rev().take(LONGEST_ENDING).map(|(at, _)| letters[..at].to_owned());
    let keys = [letters.to_owned()].into_iter().chain(without).chain(stems);
    keys.filter(|key| key.chars().count() >= FEWEST_LETTERS - 1).unique()
}

/// "Canada" and "Canadian", or "Helsinki" and "Helsinkiin".
fn differ_in_ending(one: &str, other: &str) -> bool {
    let stem = std::iter::zip(one.chars(), other.chars()).take_while(|(one, other)| one == other).count();
    let endings = [one, other].map(|it| it.chars().count() - stem);
    let (shorter, longer) = (endings[0].min(endings[1]), endings[0].max(endings[1]));
    stem >= FEWEST_LETTERS && shorter <= 1 && longer <= LONGEST_ENDING
}

/// Numbers, initials, short words and a given name's ending tell things apart, however alike the rest is.
fn may_vary(one: &Form, other: &Form) -> bool {
    let is_telling = |word: &&String| is_initial(word) || word.chars().count() < 4 || word.contains(char::is_numeric);
    let is_cut_alike = one.words.len() == other.words.len();
    let differing = std::iter::zip(&one.words, &other.words).position(|(one, other)| one != other);
    let is_other_given_name = |at: usize| {
        one.class == Class::Person
            && at + 1 < one.words.len()
            && one.words[at].chars().last() != other.words[at].chars().last()
    };
    is_cut_alike
        && one.generation == other.generation
        && differing
            .is_some_and(|at| !is_other_given_name(at) && ![&one.words[at], &other.words[at]].iter().all(is_telling))
        && one.letters().matches(char::is_numeric).eq(other.letters().matches(char::is_numeric))
}
