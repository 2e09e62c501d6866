//! What a pair's likeness says of a match (Fellegi and Sunter, 1969), and how to learn that without labels.

use itertools::iproduct;
use smallvec::SmallVec;

use crate::Level;
use crate::likeness::{ALIKE, LEVELS};
use crate::records::Records;

/// A guess at the share of matches at each level.
const USUAL: [f64; LEVELS] = [0.06, 0.02, 0.02, 0.03, 0.05, 0.07, 0.15, 0.6];
/// The guess counts as this many matches, and this share of those found, so that no one column gets a veto.
const GUESS: (f64, f64) = (10.0, 0.05);
/// Before any verdict, the variance of a fitted weight: at an unlike level, which is little more than a guess, and at another.
const VARIANCES: (f64, f64) = (4.0, 0.05);
pub(crate) const ITERATIONS: usize = 25;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern {
    /// For each field. `None` if a value is missing, which says nothing.
    pub levels: SmallVec<[Option<Level>; 8]>,
    /// What it weighs beyond its levels, for being rare or common among different things.
    pub rarity: i16,
}

#[derive(Clone)]
pub struct Weights {
    /// The log odds of a match, before any comparison.
    pub prior: f64,
    /// What a pattern's rarity is multiplied by.
    pub rarity: f64,
    /// For each field, what each level adds.
    pub levels: Vec<[f64; LEVELS]>,
}

/// How many pairs a class has, and how many of them are at each level of each field.
#[derive(Clone)]
pub(crate) struct LevelCounts {
    pub pairs: f64,
    pub levels: Vec<[f64; LEVELS]>,
}

impl LevelCounts {
    pub fn new(records: &Records) -> LevelCounts {
        LevelCounts { pairs: 0.0, levels: vec![[0.0; LEVELS]; records.fields.len()] }
    }

    pub fn add(&mut self, pattern: &Pattern, pairs: f64) {
        self.pairs += pairs;
        for (counts, level) in self.levels.iter_mut().zip(&pattern.levels) {
            level.iter().for_each(|&level| counts[usize::from(level)] += pairs);
        }
    }

    pub fn unite(&mut self, other: &LevelCounts) {
        self.pairs += other.pairs;
        std::iter::zip(self.levels.as_flattened_mut(), other.levels.as_flattened()).for_each(|(own, it)| *own += it);
    }

    pub fn unlike_share(&self, field: usize) -> f64 {
        let counts = &self.levels[field];
        counts[..ALIKE.into()].iter().sum::<f64>() / counts.iter().sum::<f64>().max(1.0)
    }
}

impl Weights {
    pub(crate) fn untrained(records: &Records) -> Weights {
        Weights::of_matches(records, &LevelCounts { pairs: records.count as f64 / 2.0, ..LevelCounts::new(records) })
    }

    /// Expectation-maximisation over the patterns of the candidates, each with its number of pairs. All other pairs
    /// are taken not to match. Also gives the counts of the matches.
    ///
    /// It learns from fields that agree together. One field alone fits any number of matches, so the guess stands.
    pub(crate) fn fit(
        records: &Records,
        patterns: &[(Pattern, f64)],
        restrain: impl Fn(&mut LevelCounts),
    ) -> (Weights, LevelCounts) {
        let start = (Weights::untrained(records), LevelCounts::new(records));
        (0..if records.witnesses().count() > 1 { ITERATIONS } else { 0 }).fold(start, |(weights, _), _| {
            let mut matches = LevelCounts::new(records);
            for (pattern, pairs) in patterns {
                matches.add(pattern, pairs * weights.probability(pattern));
            }
            restrain(&mut matches);
            (Weights::of_matches(records, &matches), matches)
        })
    }

    pub fn times(&self, sharpness: f64) -> Weights {
        let levels = self.levels.iter().map(|weights| weights.map(|weight| sharpness * weight)).collect();
        Weights { prior: sharpness * self.prior, rarity: sharpness * self.rarity, levels }
    }

    /// Logistic regression on the pairs that people have judged, under a normal prior about the present weights. It
    /// models no choice of pairs, so they need not be a random sample.
    pub fn heeding(&self, verdicts: &[(Pattern, bool)]) -> Weights {
        let mut weights = self.clone();
        for (_, field, level) in iproduct!(0..ITERATIONS, 0..self.levels.len(), 0..LEVELS) {
            let variance = if level < ALIKE.into() { VARIANCES.0 } else { VARIANCES.1 };
            let mut gradient = (self.levels[field][level] - weights.levels[field][level]) / variance;
            let mut curvature = variance.recip();
            for (pattern, is_same) in verdicts.iter().filter(|(it, _)| it.levels[field] == Some(level as Level)) {
                let probability = weights.probability(pattern);
                gradient += f64::from(*is_same) - probability;
                curvature += probability * (1.0 - probability);
            }
            weights.levels[field][level] += (gradient / curvature).clamp(-1.0, 1.0);
        }
        weights
    }

    pub(crate) fn of_matches(records: &Records, matches: &LevelCounts) -> Weights {
        let weigh = |(counts, by_chance): (&[f64; LEVELS], &[f64; LEVELS])| {
            let total: f64 = counts.iter().sum();
            let guessed = GUESS.0 + GUESS.1 * total;
            let share = |level: usize| (counts[level] + guessed * USUAL[level]) / (total + guessed);
            rising(std::array::from_fn(share), by_chance, 0)
        };
        let prior = (matches.pairs.max(0.5) / (records.pair_count - matches.pairs).max(0.5)).ln();
        Weights { prior, rarity: 1.0, levels: matches.levels.iter().zip(&records.by_chance).map(weigh).collect() }
    }

    pub(crate) fn probability(&self, pattern: &Pattern) -> f64 {
        1.0 / (1.0 + (-self.log_odds(pattern)).exp())
    }

    pub(crate) fn log_odds(&self, pattern: &Pattern) -> f64 {
        let levels = self
            .levels
            .iter()
            .zip(&pattern.levels)
            .filter_map(|(weights, level)| Some(weights[usize::from((*level)?)]));
        self.prior + self.rarity * f64::from(pattern.rarity) + levels.sum::<f64>()
    }
}

/// Log likelihood ratios, with neighbouring levels from the `first` on pooled wherever more likeness would weigh less.
pub(crate) fn rising(shares: [f64; LEVELS], by_chance: &[f64; LEVELS], first: Level) -> [f64; LEVELS] {
    let mut pools: Vec<(f64, f64, usize)> = Vec::new();
    for (level, (&own, &chance)) in (0..).zip(shares.iter().zip(by_chance)) {
        let mut pool = (own, chance, 1);
        while let Some(last) =
            pools.pop_if(|last| level >= first + pool.2 as Level && last.0 / last.1 > pool.0 / pool.1)
        {
            pool = (last.0 + pool.0, last.1 + pool.1, last.2 + pool.2);
        }
        pools.push(pool);
    }
    let mut ratios =
        pools.into_iter().flat_map(|(own, chance, levels)| std::iter::repeat_n((own / chance).ln(), levels));
    std::array::from_fn(|_| ratios.next().expect("each level is in a pool"))
}
