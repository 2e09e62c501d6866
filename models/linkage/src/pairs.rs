//! The pairs of records that could match, and how alike each pair is.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use itertools::Itertools;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::candidates::Index;
use crate::likeness::{ALIKE, EQUAL, LEVELS};
use crate::related::Related;
use crate::{Field, Level, Pattern, Weights, stand_ins};

/// Under the weights that training starts from, a pair with lower log odds than this is no candidate.
const HOPELESS: f64 = -8.0;
/// One above this is. Between the two, it is unless the weights that the records themselves suggest put it below that.
const PLAUSIBLE: f64 = -1.0;
const REFUTED: f64 = -4.5;
/// A pair below this is unlikely more for what it lacks than for what differs, and counts half against its cluster.
const UNLIKELY: f64 = -4.0;
/// A record is also compared with up to this many of its candidates' candidates.
const MOST_NEIGHBOURS: usize = 256;
const MISPLACED: Level = 5;
/// A guess at the levels of a thousand random pairs, for tables that have few.
const UNSEEN_PAIRS: [f64; LEVELS] = [900.0, 60.0, 25.0, 10.0, 3.0, 1.5, 0.5, 0.0];
const RANDOM_PAIRS: usize = 200_000;

pub struct Records {
    pub(crate) fields: Vec<Field>,
    /// Two records of one source never match.
    sources: Option<Vec<Option<u32>>>,
    pub count: usize,
    /// For each field, the share of random pairs with values that are at each level.
    pub(crate) by_chance: Vec<[f64; LEVELS]>,
}

pub struct Pair {
    /// The first is the smaller.
    pub records: [u32; 2],
    pub pattern: Pattern,
    /// False if it is compared only because both records could match a third.
    pub is_candidate: bool,
    /// What its weight should be multiplied by. A record's many matches are far from independent witnesses, so `n`
    /// of them count as `√n`.
    pub share: f64,
}

impl Records {
    /// There is at least one field.
    pub fn new(mut fields: Vec<Field>, sources: Option<Vec<Option<u32>>>) -> Records {
        stand_ins::remove(&mut fields);
        let (count, weights) = (fields[0].codes.len(), weights_of_records(&fields));
        fields.par_iter_mut().for_each(|field| field.count(&weights));
        let mut records = Records { fields, sources, count, by_chance: Vec::new() };
        let spread = |draw: usize| (draw as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) as usize;
        let random = (0..RANDOM_PAIRS.min(count * count / 2)).map(|draw| [spread(draw), spread(spread(draw))]);
        let random = random.map(|pair| pair.map(|it| (it % count) as u32)).filter(|&[a, b]| records.may_match(a, b));
        let random = random.collect_vec();
        let shares = |field: &Field| {
            let mut counts = UNSEEN_PAIRS.map(|pairs| 0.5 + pairs * field.novelty);
            random
                .iter()
                .filter_map(|&pair| records.compare(field, pair))
                .for_each(|level| counts[usize::from(level)] += 1.0);
            let total: f64 = counts.iter().sum();
            counts[usize::from(EQUAL)] = field.collision * total;
            counts.map(|count| count / total)
        };
        records.by_chance = records.fields.par_iter().map(shares).collect();
        records
    }

    /// How many pairs there are that may match.
    pub(crate) fn pair_count(&self) -> f64 {
        let pairs = |count: usize| (count * count.saturating_sub(1) / 2) as f64;
        let sources = self.sources.iter().flatten().flatten().counts();
        (pairs(self.count) - sources.into_values().map(pairs).sum::<f64>()).max(1.0)
    }

    /// In order. `None` once `stop` holds.
    ///
    /// Two records that could each match a third are a pair too, so that a chain of small differences meets its end.
    pub fn pairs(&self, stop: &(dyn Fn() -> bool + Sync)) -> Option<Vec<Pair>> {
        let (index, weights) = (Index::new(&self.fields, self.count), Weights::untrained(self));
        let candidates = self.each_record(stop, |a| index.nearest(a, |b| self.may_match(a, b)).collect())?;
        drop(index);
        let compared = candidates.into_par_iter().map(|pair| (pair, self.pattern(pair)));
        let mut compared: Vec<_> = compared.filter(|(_, pattern)| weights.log_odds(pattern) > HOPELESS).collect();
        let related = Related::fit(self, &counted(&compared));
        compared.par_iter_mut().for_each(|(_, pattern)| related.discount(pattern));
        let fitted = Weights::fit(self, &counted(&compared));
        let is_candidate = |pattern: &Pattern| {
            let odds = weights.log_odds(pattern);
            odds > PLAUSIBLE || odds > HOPELESS && fitted.log_odds(pattern) > REFUTED
        };
        let (mut neighbours, mut matches) = (vec![Vec::new(); self.count], vec![0u32; self.count]);
        for ([a, b], pattern) in compared.into_iter().filter(|(_, pattern)| is_candidate(pattern)) {
            for (own, other) in [(a, b), (b, a)] {
                neighbours[own as usize].push(other);
                matches[own as usize] += u32::from(weights.log_odds(&pattern) > 0.0);
            }
        }
        let pairs = self.each_record(stop, |a| {
            let further = neighbours[a as usize].iter().flat_map(|&b| &neighbours[b as usize]).copied();
            let further = further.filter(|&b| self.may_match(a, b)).take(MOST_NEIGHBOURS.pow(2));
            let further = further.sorted_unstable().dedup().take(MOST_NEIGHBOURS);
            neighbours[a as usize].iter().copied().chain(further).collect()
        })?;
        let pair = |records: [u32; 2]| {
            let witnesses = records.map(|record| f64::from(matches[record as usize].max(1)));
            let share = 0.5f64.powf(((witnesses[0] * witnesses[1]).log2() / 2.0).round() / 2.0);
            let mut pattern = self.pattern(records);
            related.discount(&mut pattern);
            let share = if weights.log_odds(&pattern) < UNLIKELY { share / 2.0 } else { share };
            Pair { records, is_candidate: is_candidate(&pattern), pattern, share }
        };
        Some(pairs.into_par_iter().map(pair).collect())
    }

    /// The distinct pairs of each record with its `others`, in order.
    fn each_record(
        &self,
        stop: &(dyn Fn() -> bool + Sync),
        others: impl Fn(u32) -> Vec<u32> + Sync,
    ) -> Option<Vec<[u32; 2]>> {
        let pairs = |a: u32| (!stop()).then(|| others(a)).into_iter().flatten().map(move |b| [a.min(b), a.max(b)]);
        let mut pairs: Vec<[u32; 2]> = (0..self.count as u32).into_par_iter().flat_map_iter(pairs).collect();
        pairs.par_sort_unstable();
        pairs.dedup();
        (!stop()).then_some(pairs)
    }

    fn may_match(&self, a: u32, b: u32) -> bool {
        let is_apart =
            |sources: &Vec<Option<u32>>| sources[a as usize].is_some() && sources[a as usize] == sources[b as usize];
        a != b && !self.sources.as_ref().is_some_and(is_apart)
    }

    /// A name that was typed in another column, as a first name for a surname, is fairly alike.
    fn compare(&self, field: &Field, [a, b]: [u32; 2]) -> Option<Level> {
        let level = field.compare(a, b)?;
        let others = self.fields.iter().filter(|other| !std::ptr::eq(*other, field));
        let is_misplaced =
            |[a, b]: [u32; 2]| field.name(a).is_some() && others.clone().any(|it| it.name(b) == field.name(a));
        Some(if level < MISPLACED && (is_misplaced([a, b]) || is_misplaced([b, a])) { MISPLACED } else { level })
    }

    fn pattern(&self, [a, b]: [u32; 2]) -> Pattern {
        let levels: SmallVec<_> = self.fields.iter().map(|field| self.compare(field, [a, b])).collect();
        let alike = self.fields.iter().zip(&levels).filter(|(_, level)| **level >= Some(ALIKE));
        // A name that is part of a longer value, as of an e-mail address, counts once, in that.
        let is_repeated =
            |field: &Field| alike.clone().any(|(other, _)| other.repeats(field, a) && other.repeats(field, b));
        let rarity = |(field, level): (&Field, &Option<Level>)| match level {
            _ if field.is_name() && is_repeated(field) => field.collision.ln(),
            Some(EQUAL) => field.rarity(a),
            _ => 0.0,
        };
        // Whole numbers let many pairs share a pattern, and leave it as it was when other records come.
        let rarity = alike.clone().map(rarity).sum::<f64>().round() as i16;
        Pattern { levels, rarity }
    }
}

/// The distinct patterns, each with its number of pairs.
fn counted(compared: &[([u32; 2], Pattern)]) -> Vec<(Pattern, f64)> {
    let patterns = compared.iter().map(|(_, pattern)| pattern).sorted_unstable().dedup_with_count();
    patterns.map(|(count, pattern)| (pattern.clone(), count as f64)).collect()
}

/// What each counts for in how common a value is. Copies say little of that, so `n` equal records count as `√n`.
fn weights_of_records(fields: &[Field]) -> Vec<f64> {
    let hash =
        |record: usize| fields.iter().fold(0, |hash, it| FixedState::default().hash_one((hash, it.codes[record])));
    let hashes: Vec<u64> = (0..fields[0].codes.len()).into_par_iter().map(hash).collect();
    let copies = hashes.iter().counts_with_hasher(FixedState::default());
    hashes.iter().map(|hash| (copies[hash] as f64).sqrt().recip()).collect()
}
