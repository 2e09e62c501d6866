//! Different things that have much in common: a household, the shops of one street, two sizes of one product.
//!
//! With two classes of pair, matches and strangers, the largest group of look-alikes is taken for the matches. So each
//! field that [names](Field::is_name) a thing gets a class of its own: pairs that are unlike in that field, and
//! as alike in the others as they turn out to be. Copies seldom differ wholly in a name, so it takes what exceeds that.
//!
//! A title gets a second class, of *variants*, which differ in nothing else: the colours of one product, beside its sizes,
//! which have other prices too. One class cannot be both, and the matches would take the rest.

use itertools::Itertools;

use crate::field::{Content, Field};
use crate::likeness::{ALIKE, EQUAL, LEVELS};
use crate::records::Records;
use crate::weights::{ITERATIONS, LevelCounts, rising};
use crate::{Pattern, Weights};

/// The levels of random pairs count as this many of a class.
const GUESS: f64 = 2.0;
/// Copies are taken to be unlike in a name at most this much more often than in the other fields.
const SELDOM: f64 = 0.04;
/// Names tell related things apart, so they are equal only this share as often as by chance.
const NAMESAKES: f64 = 0.1;
/// The chance that the pairs of a class are copies, where the rows cannot settle it and lean one way or the other.
pub(crate) const LESS_LIKELY: f64 = 0.3;
pub(crate) const MORE_LIKELY: f64 = 0.7;
/// A surname is at least this many times as rare as a given name.
const RARER: f64 = 1.5;
/// More than two names that agree, where half of the other fields have changed, are a move.
const MOVED: f64 = 1.2;
/// Copies may differ in one field this many times as often as in the others.
const NOISIEST: f64 = 4.0;

pub(crate) struct Related {
    classes: Vec<Class>,
    /// The names that stay with a thing when it moves.
    lasting: Vec<usize>,
    /// Pairs that agree in those as copies do and in the rest as strangers do, and the chance that they are copies.
    moves: Option<(Weights, f64)>,
}

struct Class {
    /// The field in which its pairs are unlike.
    field: usize,
    /// Against strangers, as those of the matches are.
    weights: Weights,
    /// The chance that a pair which differs in nothing else is of one thing, under another name.
    renamed: f64,
}

impl Related {
    /// By expectation-maximisation, over patterns with their numbers of pairs.
    pub fn fit(records: &Records, patterns: &[(Pattern, f64)]) -> Related {
        let mut naming = records.fields.iter().positions(Field::is_name).collect_vec();
        let mut lasting = naming.clone();
        // Pairs with all their names stand for the rest. A gap would pass for whatever a class makes of that field.
        let has_names = |record: &usize| naming.iter().all(|&field| records.fields[field].codes[*record].is_some());
        let named_share = (0..records.count).filter(has_names).count() as f64 / records.count as f64;
        let named = patterns.iter().filter(|(pattern, _)| naming.iter().all(|&field| pattern.levels[field].is_some()));
        let named = named.map(|(pattern, pairs)| (pattern.clone(), pairs / named_share.powi(2))).collect_vec();
        loop {
            let (mut classes, of_classes) = Related::with_classes(records, &named, &naming);
            let counted = || naming.iter().copied().zip(&of_classes);
            let matches = || &of_classes[classes.len()];
            let place = counted().position(|(field, of_class)| names_a_place(records, field, of_class, matches()));
            lasting.retain(|&field| place.is_none_or(|at| field != naming[at]));
            let widespread = widespread_noise(records, &naming, &of_classes);
            let of_copies = |(field, of_class)| are_copies(records, field, of_class, matches(), widespread);
            let Some(at) = place.or_else(|| counted().position(of_copies)) else {
                classes.iter_mut().zip(&of_classes).for_each(|(it, own)| it.renamed = renamed(records, it.field, own));
                return Related { classes, lasting, moves: None };
            };
            naming.remove(at);
        }
    }

    /// A move changes many fields at once, which ordinary copies would seldom do. Such pairs are found by their number:
    /// more agree in two names than chance explains.
    pub fn add_moves(&mut self, records: &Records, copies: &Weights, patterns: &[(Pattern, f64)]) {
        let changing = (0..records.fields.len()).filter(|field| !self.lasting.contains(field)).collect_vec();
        if self.lasting.len() < 2 || changing.iter().filter(|&&it| records.fields[it].is_telling()).count() < 2 {
            return;
        }
        let mut moves = Weights { prior: 0.0, ..copies.clone() };
        changing.into_iter().for_each(|field| moves.levels[field] = [0.0; LEVELS]);
        // For each pattern, its likelihood under this class over that under all the others.
        let ratio = |pattern: &Pattern| {
            let others = self.classes.iter().map(|class| &class.weights).chain([copies]);
            (moves.log_odds(pattern) - log_one_plus(others.map(|weights| weights.log_odds(pattern)))).exp()
        };
        let own = patterns.iter().filter(|(pattern, _)| self.keeps_names(pattern));
        let ratios = own.map(|(pattern, pairs)| (ratio(pattern), *pairs)).collect_vec();
        let refit = |prior: f64, _| {
            let expected: f64 = ratios.iter().map(|(ratio, pairs)| pairs / (1.0 + (prior * ratio).recip())).sum();
            (expected - GUESS).max(0.0) / records.pair_count
        };
        moves.prior = (0..4 * ITERATIONS).fold(copies.prior.exp(), refit).ln();
        // Some first names go with some surnames, so namesakes are commoner than chance too. A date goes with none.
        let is_sure = self.lasting.iter().any(|&field| records.fields[field].profile.content == Content::Dates);
        self.moves = moves.prior.is_finite().then_some((moves, if is_sure { 1.0 } else { MORE_LIKELY }));
    }

    fn keeps_names(&self, pattern: &Pattern) -> bool {
        self.lasting.iter().all(|&field| pattern.levels[field] >= Some(ALIKE))
    }

    /// A class for each of the fields, and then the variants of each title. Also gives their counts, and last those of the matches.
    fn with_classes(
        records: &Records,
        patterns: &[(Pattern, f64)],
        fields: &[usize],
    ) -> (Vec<Class>, Vec<LevelCounts>) {
        let mut matches = Weights::untrained(records);
        let start = |&field: &usize| {
            let mut weights = Weights::untrained(records);
            weights.levels[field] = [0.0; LEVELS];
            Class { field, weights, renamed: 0.0 }
        };
        let (mut related, mut of_classes) = (fields.iter().map(start).collect_vec(), Vec::new());
        related.extend(fields.iter().filter(|&&field| records.fields[field].is_title()).map(start));
        for _ in 0..if fields.is_empty() { 0 } else { ITERATIONS } {
            of_classes = vec![LevelCounts::new(records); related.len() + 1];
            for (pattern, pairs) in patterns {
                let classes = related.iter().map(|class| &class.weights).chain([&matches]);
                let log_odds = classes.map(|weights| weights.log_odds(pattern)).collect_vec();
                let all = log_one_plus(log_odds.iter().copied());
                of_classes
                    .iter_mut()
                    .zip(log_odds)
                    .for_each(|(of_class, own)| of_class.add(pattern, pairs * (own - all).exp()));
            }
            let mut copies = of_classes[related.len()].clone();
            fields.iter().for_each(|&field| restrain(records, field, &mut copies));
            matches = Weights::of_matches(records, &copies);
            related.iter_mut().zip(&of_classes).for_each(|(class, of_class)| class.refit(records, of_class));
            related[fields.len()..].iter_mut().for_each(|variants| variants.resemble(&matches));
        }
        (related, of_classes)
    }

    /// Leaves to the classes what exceeds the share of copies that may be unlike in their fields.
    pub fn restrain(&self, records: &Records, copies: &mut LevelCounts) {
        self.classes.iter().for_each(|class| restrain(records, class.field, copies));
    }

    /// Less the logarithm of how much commoner it is among all different things than among strangers.
    pub fn discounted(&self, pattern: &Pattern) -> Pattern {
        let commoner = log_one_plus(self.classes.iter().map(|class| class.weights.log_odds(pattern)));
        Pattern { rarity: pattern.rarity - commoner.round() as i16, levels: pattern.levels.clone() }
    }

    /// Against strangers alone: the log odds of the classes' copies, and those of all different things.
    pub fn log_odds(&self, pattern: &Pattern) -> (f64, f64) {
        let unlike = pattern.levels.iter().positions(|level| level.is_some_and(|level| level < ALIKE));
        let only_unlike = unlike.exactly_one().ok();
        let chance = |class: &Class| if only_unlike == Some(class.field) { class.renamed } else { 0.0 };
        let moves = self.moves.iter().filter(|_| self.keeps_names(pattern)).map(|(weights, chance)| (weights, *chance));
        let (mut copies, mut different) = (0.0, 1.0);
        for (weights, chance) in self.classes.iter().map(|class| (&class.weights, chance(class))).chain(moves) {
            let odds = weights.log_odds(pattern).exp();
            (copies, different) = (copies + chance * odds, different + (1.0 - chance) * odds);
        }
        (f64::ln(copies), f64::ln(different))
    }
}

impl Class {
    fn refit(&mut self, records: &Records, of_class: &LevelCounts) {
        self.weights.prior = (of_class.pairs / records.pair_count).max(f64::MIN_POSITIVE).ln();
        for (field, (counts, by_chance)) in of_class.levels.iter().zip(&records.by_chance).enumerate() {
            let total: f64 = counts.iter().sum();
            let share = |level: usize| (counts[level] + GUESS * by_chance[level]) / (total + GUESS);
            // A slip in a common name is rarer by chance than the name. If only a class gained by that, it would take
            // the copies. But a number that is nearly the same is what neighbours have.
            let pooled_from = if records.fields[field].is_name() { ALIKE } else { EQUAL };
            self.weights.levels[field] = rising(std::array::from_fn(share), by_chance, pooled_from);
        }
        let own = &mut self.weights.levels[self.field];
        own[ALIKE.into()..].fill(0.0);
        own[usize::from(EQUAL)] = NAMESAKES.ln();
    }

    /// Makes its pairs as alike as copies are, in all but its own field.
    fn resemble(&mut self, matches: &Weights) {
        let own = self.weights.levels[self.field];
        self.weights.levels.clone_from(&matches.levels);
        self.weights.levels[self.field] = own;
    }
}

/// Whether a class is of things that have moved, and its field names only their place: the other names agree, while the
/// numbers have changed.
fn names_a_place(records: &Records, field: usize, class: &LevelCounts, matches: &LevelCounts) -> bool {
    let (names, details): (Vec<_>, Vec<_>) = others(records, field).partition(|&it| records.fields[it].is_name());
    let changed_share = (unlike(class, &details) + 0.5) / (details.len() + 1) as f64;
    // Another name and another date, where copies keep theirs, are someone else of the household.
    let is_kept_date =
        |it: usize| records.fields[it].profile.content == Content::Dates && matches.unlike_share(it) < 0.25;
    let changed = names.iter().copied().filter(|&it| class.unlike_share(it) > 0.5).chain([field]).collect_vec();
    let is_another = changed.len() > 1 && changed.into_iter().any(is_kept_date);
    !is_another && (names.len() as f64 - 2.0 * unlike(class, &names)) * changed_share > MOVED
}

/// How often copies would be unlike in most names, if the classes that differ in nothing else were copies too.
///
/// Each class takes the noise of its own field from the matches, so by those alone a noisy table seems clean. Twins
/// and changed surnames account for two names, but only noise strikes more.
fn widespread_noise(records: &Records, naming: &[usize], of_classes: &[LevelCounts]) -> f64 {
    let Some(mut copies) = of_classes.last().cloned() else { return 0.0 };
    let classes = naming.iter().zip(of_classes).filter(|(field, class)| is_only_difference(records, **field, class));
    classes.for_each(|(_, class)| copies.unite(class));
    let shares = records.fields.iter().positions(Field::is_name).map(|field| copies.unlike_share(field));
    shares.sorted_by(|a, b| b.total_cmp(a)).nth(2).unwrap_or(0.0)
}

/// Whether a class is better read as ordinary copies than as different things.
fn are_copies(records: &Records, field: usize, class: &LevelCounts, matches: &LevelCounts, widespread: f64) -> bool {
    // The copies in this table differ wholly about as often in any field.
    let shares = others(records, field).map(|other| class.unlike_share(other));
    let differences = 1.0 + shares.filter(|&share| share > 0.5).sum::<f64>();
    let noise = noise(records, field, matches).max(widespread);
    let usual_share = (NOISIEST * noise).min(1.0).powf(differences);

    // Or nothing differs but a date, which may be that of the record.
    let is_date = records.fields[field].profile.content == Content::Dates;
    class.pairs < usual_share * matches.pairs || is_date && is_only_difference(records, field, class)
}

/// Twins share a date and all but one name, as someone does who has taken another. A household shares its rarer name, the
/// surname, which is the one that people change.
fn renamed(records: &Records, field: usize, class: &LevelCounts) -> f64 {
    let (own, others) = (&records.fields[field], others(records, field).map(|other| &records.fields[other]));
    let (names, details): (Vec<_>, Vec<_>) = others.partition(|other| other.is_name());
    let (dates, words): (Vec<_>, Vec<_>) = names.into_iter().partition(|it| it.profile.content == Content::Dates);
    let is_surname = own.is_one_word()
        && !words.is_empty()
        && words.iter().all(|other| other.profile.collision > RARER * own.profile.collision);
    match () {
        () if !is_only_difference(records, field, class) => 0.0,
        () if is_surname && (!dates.is_empty() || details.len() > 1) => MORE_LIKELY,
        () if is_surname || !dates.is_empty() || own.is_title() && !words.is_empty() => LESS_LIKELY,
        () => 0.0,
    }
}

/// In how many of these fields a pair of the class is unlike, on average.
fn unlike(class: &LevelCounts, fields: &[usize]) -> f64 {
    fields.iter().map(|&field| class.unlike_share(field)).sum()
}

fn is_only_difference(records: &Records, field: usize, class: &LevelCounts) -> bool {
    others(records, field).all(|other| class.unlike_share(other) < 0.25)
}

fn restrain(records: &Records, field: usize, copies: &mut LevelCounts) {
    let excess = (copies.unlike_share(field) / (SELDOM + noise(records, field, copies))).max(1.0);
    copies.levels[field][..ALIKE.into()].iter_mut().for_each(|count| *count /= excess);
}

/// How often copies are unlike in one of the other names, or with none in another field. Details change for other reasons,
/// and what describes a thing may be wholly rewritten while its title stays.
fn noise(records: &Records, field: usize, matches: &LevelCounts) -> f64 {
    let (names, details): (Vec<_>, Vec<_>) = others(records, field).partition(|&it| records.fields[it].is_name());
    let fields = if names.is_empty() && !records.fields[field].is_title() { details } else { names };
    unlike(matches, &fields) / fields.len().max(1) as f64
}

fn others(records: &Records, field: usize) -> impl Iterator<Item = usize> {
    records.fields.iter().positions(Field::is_telling).filter(move |&other| other != field)
}

/// `ln(1 + Σ exp(x))`.
pub(crate) fn log_one_plus(logarithms: impl IntoIterator<Item = f64>) -> f64 {
    logarithms.into_iter().fold(0.0, |sum: f64, next| sum.max(next) + (-(sum - next).abs()).exp().ln_1p())
}
