//! Copies in other words, which no comparison tells from another thing of the same range.
//!
//! A table in which many of the copies that were found are reworded has more that were not. So as many lone records again
//! each get a *guess*: the record with the nearest title, and a chance that the two are one.

use itertools::Itertools;
use rayon::prelude::*;

use crate::fit::{Compared, Fit};
use crate::likeness::ALIKE;
use crate::records::Records;
use crate::related::{LESS_LIKELY, MORE_LIKELY};
use crate::{Pair, Pattern, SHARPNESS};

/// In the choice of a guess, what the cosine of the titles adds to the log odds, whose levels are too coarse for it.
const COSINE: f64 = 10.0;
/// And what it adds that both records are alone.
const BOTH_LONE: f64 = 2.0;

pub(crate) struct Guess {
    records: [u32; 2],
    pattern: Pattern,
    /// How many of the two are alone.
    lone: usize,
    chance: f64,
}

/// Among the pairs that are `near`, of which some were `compared`. No record is in two.
pub(crate) fn guesses(
    records: &Records,
    fit: &Fit,
    is_lone: &[bool],
    compared: &[Compared],
    near: &[[u32; 2]],
) -> Vec<Guess> {
    let titles = records.fields.iter().positions(|field| field.is_title() && field.is_name());
    let missed = titles.map(|title| (missed(records, title, fit, is_lone, compared), title));
    let Some((missed @ 1.., title)) = missed.max() else { return Vec::new() };
    let most_have_copies = fit.sizes.lone.exp() < 0.5;
    let scored = |&pair: &[u32; 2]| {
        let lone = pair.iter().filter(|&&record| is_lone[record as usize]).count();
        let (cosine, pattern) = (lone > 0).then(|| (records.fields[title].cosine(pair), records.pattern(pair)))?;
        let score = fit.weights.log_odds(&pattern) + COSINE * cosine? + BOTH_LONE * lone as f64;
        // Level 0 is another code.
        let is_likely =
            most_have_copies && lone == 2 && pattern.levels[title] > Some(0) && records.fields[title].is_reworded(pair);
        Some((score, Guess { records: pair, pattern, lone, chance: if is_likely { MORE_LIKELY } else { LESS_LIKELY } }))
    };
    let mut scored: Vec<(f64, Guess)> = near.par_iter().filter_map(scored).collect();
    scored.par_sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut is_taken = vec![false; records.count];
    let take = |guess: &Guess| {
        let are_free = guess.records.iter().all(|&record| !is_taken[record as usize]);
        guess.records.iter().for_each(|&record| is_taken[record as usize] |= are_free);
        are_free
    };
    scored.into_iter().map(|(_, guess)| guess).filter(take).take(missed).collect()
}

/// How many guesses there may be: the reworded copies that were found, times their share of all that were. A few among many
/// say nothing of the table.
fn missed(records: &Records, title: usize, fit: &Fit, is_lone: &[bool], compared: &[Compared]) -> usize {
    let is_reworded = |(pair, pattern): &&Compared| {
        pattern.levels[title] >= Some(ALIKE)
            && fit.weights.log_odds(pattern) > fit.sizes.lone
            && records.fields[title].is_reworded(*pair)
    };
    let in_pairs = compared.iter().filter(is_reworded).flat_map(|(pair, _)| pair);
    let reworded = in_pairs.filter(|&&record| !is_lone[record as usize]).unique().count();
    let matched = is_lone.iter().filter(|is_lone| !**is_lone).count();
    reworded * reworded / (2 * matched).max(1)
}

impl Guess {
    /// How many lone records it is expected to take.
    pub fn copies(&self) -> f64 {
        self.chance * self.lone as f64
    }
}

/// Makes each guess a candidate, at no less than its chance. The pairs stay in order.
pub(crate) fn add(guesses: Vec<Guess>, fit: &Fit, pairs: &mut Vec<Pair>) {
    let known = pairs.len();
    for Guess { records, mut pattern, lone, chance } in guesses {
        let gain = if lone == 2 { fit.sizes.pairing() } else { -fit.sizes.alone() };
        let least_odds = (chance / (1.0 - chance)).ln() / SHARPNESS - gain;
        pattern.rarity = fit.rarity(&pattern);
        pattern.rarity += (least_odds - fit.weights.log_odds(&pattern)).max(0.0).round() as i16;
        let pair = Pair { records, pattern, is_candidate: true, share: 1.0 };
        match pairs[..known].binary_search_by_key(&records, |pair| pair.records) {
            Ok(at) => pairs[at] = pair,
            Err(_) => pairs.push(pair),
        }
    }
    pairs.par_sort_unstable_by_key(|pair| pair.records);
}
