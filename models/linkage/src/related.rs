//! Different things that have much in common: a household, the shops of one street, two sizes of one product.
//!
//! With two classes of pair, matches and strangers, the largest group of look-alikes is taken for the matches. So each
//! field that [names](Field::is_name) a thing gets a class of its own: pairs that are unlike in that field, and
//! as alike in the others as they turn out to be. Copies seldom differ wholly in a name, so it takes what exceeds that.

use itertools::Itertools;

use crate::field::Content;
use crate::likeness::{ALIKE, EQUAL, LEVELS};
use crate::weights::{ITERATIONS, LevelCounts};
use crate::{Field, Level, Pattern, Records, Weights};

/// The levels of random pairs count as this many of a class.
const GUESS: f64 = 2.0;
/// Copies are taken to be unlike in a name at most this much more often than in the other fields.
const SELDOM: f64 = 0.04;
/// Names tell related things apart, so they are equal only this share as often as by chance.
const NAMESAKES: f64 = 0.1;
const FAIR_CHANCE: f64 = 0.3;
/// More than two names that agree, where half of the other fields have changed, are a move.
const MOVED: f64 = 1.2;
/// Copies may differ in one field this many times as often as in the others.
const NOISIEST: f64 = 4.0;

pub(crate) struct Related(Vec<Class>);

struct Class {
    /// The field in which its pairs are unlike.
    field: usize,
    /// Against strangers, as those of the matches are.
    weights: Weights,
}

impl Related {
    /// By expectation-maximisation, over patterns with their numbers of pairs.
    pub fn fit(records: &Records, patterns: &[(Pattern, f64)]) -> Related {
        let mut naming = records.fields.iter().positions(Field::is_name).collect_vec();
        // Pairs with all their names stand for the rest. A gap would pass for whatever a class makes of that field.
        let has_names = |record: &usize| naming.iter().all(|&field| records.fields[field].codes[*record].is_some());
        let named_share = (0..records.count).filter(has_names).count() as f64 / records.count as f64;
        let named = patterns.iter().filter(|(pattern, _)| naming.iter().all(|&field| pattern.levels[field].is_some()));
        let named = named.map(|(pattern, pairs)| (pattern.clone(), pairs / named_share.powi(2))).collect_vec();
        let (mut related, of_classes) = loop {
            let (related, of_classes) = Related::with_classes(records, &named, &naming);
            let of_copies = |(&field, of_class): (&usize, &LevelCounts)| {
                are_copies(records, field, of_class, &of_classes[naming.len()])
            };
            match naming.iter().zip(&of_classes).position(of_copies) {
                Some(at) => naming.remove(at),
                None => break (related, of_classes),
            };
        };
        for class in
            naming.iter().zip(&of_classes).positions(|(&field, of_class)| may_be_renamed(records, field, of_class))
        {
            related.leave_in_doubt(class, records, patterns);
        }
        related
    }

    /// Shrinks a class until the weights that training will find give its pairs a fair chance of being copies.
    fn leave_in_doubt(&mut self, class: usize, records: &Records, patterns: &[(Pattern, f64)]) {
        let Class { field, weights } = &self.0[class];
        let is_own = |pattern: &Pattern| {
            let is_unlike = |level: &Option<Level>| level.is_some_and(|level| level < ALIKE);
            pattern.levels.iter().positions(is_unlike).eq([*field]) && weights.log_odds(pattern) > 0.0
        };
        let own = patterns.iter().positions(|(pattern, _)| is_own(pattern)).collect_vec();
        for _ in 0..ITERATIONS {
            let mut patterns = patterns.to_vec();
            patterns.iter_mut().for_each(|(pattern, _)| self.discount(pattern));
            let weights = Weights::fit(records, &patterns);
            let excess = |&at: &usize| patterns[at].1 * (weights.probability(&patterns[at].0) - FAIR_CHANCE);
            if own.iter().map(excess).sum::<f64>() >= 0.0 {
                return;
            }
            self.0[class].weights.prior -= 0.25;
        }
    }

    /// Also gives the counts of each class, and last those of the matches.
    fn with_classes(records: &Records, patterns: &[(Pattern, f64)], fields: &[usize]) -> (Related, Vec<LevelCounts>) {
        let mut matches = Weights::untrained(records);
        let start = |&field: &usize| {
            let mut weights = Weights::untrained(records);
            weights.levels[field] = [0.0; LEVELS];
            Class { field, weights }
        };
        let (mut related, mut of_classes) = (Related(fields.iter().map(start).collect()), Vec::new());
        for _ in 0..if fields.is_empty() { 0 } else { ITERATIONS } {
            of_classes = vec![LevelCounts::new(records); fields.len() + 1];
            for (pattern, pairs) in patterns {
                let classes = related.0.iter().map(|class| &class.weights).chain([&matches]);
                let log_odds = classes.map(|weights| weights.log_odds(pattern)).collect_vec();
                let all = log_one_plus(log_odds.iter().copied());
                of_classes
                    .iter_mut()
                    .zip(log_odds)
                    .for_each(|(of_class, own)| of_class.add(pattern, pairs * (own - all).exp()));
            }
            let mut copies = of_classes[fields.len()].clone();
            for &field in fields {
                let most = SELDOM + noise(records, field, &copies);
                let excess = (copies.unlike_share(field) / most).max(1.0);
                copies.levels[field][..ALIKE.into()].iter_mut().for_each(|count| *count /= excess);
            }
            matches = Weights::of_matches(records, &copies);
            related.0.iter_mut().zip(&of_classes).for_each(|(class, of_class)| class.refit(records, of_class));
        }
        (related, of_classes)
    }

    /// Takes off the logarithm of how much commoner a pattern is among all different things than among strangers.
    pub fn discount(&self, pattern: &mut Pattern) {
        pattern.rarity -= log_one_plus(self.0.iter().map(|class| class.weights.log_odds(pattern))).round() as i16;
    }
}

impl Class {
    fn refit(&mut self, records: &Records, of_class: &LevelCounts) {
        self.weights.prior = (of_class.pairs / records.pair_count()).max(f64::MIN_POSITIVE).ln();
        for (field, (counts, by_chance)) in of_class.levels.iter().zip(&records.by_chance).enumerate() {
            let total: f64 = counts.iter().sum();
            let learned = |level: usize| ((counts[level] / by_chance[level] + GUESS) / (total + GUESS)).ln();
            self.weights.levels[field] = std::array::from_fn(learned);
        }
        let own = &mut self.weights.levels[self.field];
        own[ALIKE.into()..].fill(0.0);
        own[usize::from(EQUAL)] = NAMESAKES.ln();
    }
}

/// Whether a class is better read as copies than as different things.
fn are_copies(records: &Records, field: usize, class: &LevelCounts, matches: &LevelCounts) -> bool {
    let (names, details): (Vec<_>, Vec<_>) = others(records, field).partition(|&it| records.fields[it].is_name());
    let unlike =
        |of_class: &LevelCounts, fields: &[usize]| fields.iter().map(|&it| of_class.unlike_share(it)).sum::<f64>();
    let unlike_names = unlike(class, &names);

    // One thing has moved, and the field names only its place: the other names agree, while its numbers have changed.
    let changed_share = (unlike(class, &details) + 0.5) / (details.len() + 1) as f64;
    let has_moved = (names.len() as f64 - 2.0 * unlike_names) * changed_share > MOVED;

    // Or the copies in this table differ wholly about as often in any field.
    let usual_share = (NOISIEST * noise(records, field, matches)).min(1.0).powf(1.0 + unlike_names);

    // Or nothing differs but a date, which may be that of the record.
    let is_redated = records.fields[field].content == Content::Dates && is_only_difference(records, field, class);
    has_moved || class.pairs < usual_share * matches.pairs || is_redated
}

/// Whether the pairs share a date and all but one name, as twins do, and as someone does who has taken another name.
fn may_be_renamed(records: &Records, field: usize, class: &LevelCounts) -> bool {
    others(records, field).any(|other| records.fields[other].content == Content::Dates)
        && is_only_difference(records, field, class)
}

fn is_only_difference(records: &Records, field: usize, class: &LevelCounts) -> bool {
    others(records, field).all(|other| class.unlike_share(other) < 0.25)
}

/// How often copies are unlike in one of the other fields.
fn noise(records: &Records, field: usize, matches: &LevelCounts) -> f64 {
    let shares = others(records, field).map(|other| matches.unlike_share(other)).collect_vec();
    shares.iter().sum::<f64>() / shares.len().max(1) as f64
}

fn others(records: &Records, field: usize) -> impl Iterator<Item = usize> {
    records.fields.iter().positions(Field::is_telling).filter(move |&other| other != field)
}

/// `ln(1 + Σ exp(x))`.
fn log_one_plus(logarithms: impl Iterator<Item = f64>) -> f64 {
    logarithms.fold(0.0, |sum: f64, next| sum.max(next) + (-(sum - next).abs()).exp().ln_1p())
}
