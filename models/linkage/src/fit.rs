//! All that a table's own pairs say of which are matches.
//!
//! A pair is of strangers, of ordinary copies, or of one of some classes, each with a chance `q` that its pairs are
//! copies too. With `m` and `c` the log odds of the last two against strangers, the odds of a match are
//!
//! ```text
//! (exp m + Σ q exp c) / (1 + Σ (1 - q) exp c)
//! ```

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

use crate::likeness::{ALIKE, EQUAL};
use crate::records::Records;
use crate::related::{Related, log_one_plus};
use crate::sizes::Matches;
use crate::{Pattern, Sizes, Weights};

/// Under the weights that fitting starts from, a pair with lower log odds than this is no candidate.
const HOPELESS: f64 = -8.0;
/// One above this is. Between the two, it is unless the fitted weights put it below that.
const PLAUSIBLE: f64 = -1.0;
const REFUTED: f64 = -4.5;
/// A pair below this is unlikely more for what it lacks than for what differs, and counts half against its cluster.
const UNLIKELY: f64 = -4.0;
/// A lone field is taken to name things if a new record has a new value this often. Equal ones then have these log odds.
const NAMING_NOVELTY: f64 = 0.2;
const EQUAL_NAMES: f64 = 2.0;

/// Fitting takes columns for independent witnesses, which makes it too sure. So its weights should be multiplied by this.
pub const SHARPNESS: f64 = 0.6;

pub(crate) type Compared = ([u32; 2], Pattern);

pub struct Fit {
    pub weights: Weights,
    pub sizes: Sizes,
    /// How many other records agree with one in every field by chance, on average. `None` for a lone field, in which
    /// chance cannot be told from copies.
    pub namesakes: Option<f64>,
    /// How many others the median record matches.
    pub usual_copies: f64,
    pub(crate) untrained: Weights,
    related: Related,
    trusts_equals: bool,
    /// The untrained log odds above which any pair is a candidate.
    plausible: f64,
}

impl Fit {
    /// Compares some pairs, and keeps those that could match, if only by their names.
    pub(crate) fn hopeful(records: &Records, untrained: &Weights, pairs: &[[u32; 2]]) -> Vec<Compared> {
        let names = records.fields.iter().positions(|field| field.is_name()).collect_vec();
        let is_hopeful = |(_, pattern): &Compared| {
            untrained.log_odds(pattern) > HOPELESS
                || names.iter().filter(|&&name| pattern.levels[name] >= Some(ALIKE)).count() > 1
        };
        pairs.par_iter().map(|&pair| (pair, records.pattern(pair))).filter(is_hopeful).collect()
    }

    /// Also says which records likely have no copy.
    pub(crate) fn new(records: &mut Records, compared: &[Compared]) -> (Fit, Vec<bool>) {
        let mut counts: HashMap<&Pattern, f64> = HashMap::default();
        compared.iter().for_each(|(_, pattern)| *counts.entry(pattern).or_default() += 1.0);
        let patterns = counts.into_iter().sorted_unstable_by_key(|it| it.0).map(|(it, pairs)| (it.clone(), pairs));
        let patterns = patterns.collect_vec();
        let fit = |records: &Records| {
            let related = Related::fit(records, &patterns);
            let discounted = patterns.iter().map(|(it, pairs)| (related.discounted(it), *pairs)).collect_vec();
            (Weights::fit(records, &discounted, |copies| related.restrain(records, copies)), related)
        };
        let ((_, copies), _) = fit(records);
        records.leave_out(&copies);
        let ((weights, _), mut related) = fit(records);
        related.add_moves(records, &weights, &patterns);

        let odds = patterns.iter().map(|(it, _)| (it, weights.log_odds(&related.discounted(it)).exp()));
        let (odds, mut matches) = (odds.collect::<HashMap<_, _>>(), vec![Matches::default(); records.count]);
        for (pair, pattern) in compared {
            let odds = odds[pattern];
            for &record in pair {
                let own = &mut matches[record as usize];
                own.best_odds = odds.max(own.best_odds);
                own.expected += 1.0 / (1.0 + odds.recip());
            }
        }
        let copies = matches.iter().map(|it| it.expected).sorted_unstable_by(f64::total_cmp).collect_vec();
        let lone = records.witnesses().exactly_one().ok();
        let agreement: f64 = records.witnesses().map(|field| field.profile.collision).product();
        let sizes = if lone.is_some() { Sizes::default() } else { Sizes::new(&matches) };
        let fit = Fit {
            sizes,
            namesakes: lone.is_none().then_some(agreement * records.count as f64),
            usual_copies: copies.get(records.count / 2).copied().unwrap_or(0.0),
            trusts_equals: lone.is_some_and(|field| field.profile.novelty > NAMING_NOVELTY),
            untrained: Weights::untrained(records),
            plausible: if records.are_whole { REFUTED } else { PLAUSIBLE },
            weights,
            related,
        };
        (fit, matches.iter().map(|it| sizes.is_lone(it)).collect())
    }

    /// That with which the weights give a pattern the odds of all the classes together.
    pub(crate) fn rarity(&self, pattern: &Pattern) -> i16 {
        let ordinary = self.weights.log_odds(pattern);
        // A class's chance is that of a lone pair, which gains by being one cluster and not two.
        let (copies, different) = self.related.log_odds(pattern);
        let mut odds = ordinary + log_one_plus([copies - self.sizes.pairing() - ordinary]) - different;
        if self.trusts_equals && pattern.levels.contains(&Some(EQUAL)) {
            odds = odds.max(EQUAL_NAMES);
        }
        pattern.rarity + (odds - ordinary).round() as i16
    }

    pub(crate) fn is_candidate(&self, pattern: &Pattern) -> bool {
        let odds = self.untrained.log_odds(pattern);
        odds > self.plausible || odds > HOPELESS && self.weights.log_odds(pattern) > REFUTED
    }

    /// From 0 at even odds or less, to 1 for a sure match. With a step, a small write could change it much.
    pub(crate) fn certainty(&self, pattern: &Pattern) -> f64 {
        (2.0 * self.untrained.probability(pattern) - 1.0).max(0.0)
    }

    pub(crate) fn is_unlikely(&self, pattern: &Pattern) -> bool {
        self.untrained.log_odds(pattern) < UNLIKELY
    }
}
