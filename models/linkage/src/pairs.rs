//! The pairs of records that could match: all those of a table, or those of a few records that came later.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

use crate::candidates::Index;
use crate::field::Profile;
use crate::fit::{Compared, Fit};
use crate::records::Records;
use crate::rewordings::{self, Guess};
use crate::{Pattern, Texts, Weights, rifts};

/// A record is also compared with up to this many of its candidates' candidates.
const MOST_NEIGHBOURS: usize = 256;
/// A later record is looked for among at least this many.
const LEAST_NEAR: usize = 24;

type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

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

/// What was learned from a whole table, and where its records are. It holds none of their texts.
pub struct Linkage {
    pub fit: Fit,
    /// How many groups of records are alike in all, though their names recur among different things.
    pub crowds: usize,
    profiles: Vec<Arc<Profile>>,
    index: Index,
    /// Each candidate in both orders. They ascend.
    links: Vec<[u32; 2]>,
}

impl Linkage {
    /// Also gives all the pairs, in order. `None` once `stop` holds.
    pub fn new(texts: &Texts, stop: Stop) -> Option<(Linkage, Vec<Pair>)> {
        let mut records = Records::new(texts);
        let (index, all) = (Index::new(&records), (0..records.count as u32).collect_vec());
        let (starts, places) = index.all_places();
        let near = each_record(&all, stop, |own| {
            let places = &places[starts[own as usize]..starts[own as usize + 1]];
            index.nearest(places, index.nearest, |other| records.may_match(own, other))
        })?;
        drop((starts, places));
        let compared = Fit::hopeful(&records, &Weights::untrained(&records), &near);
        let (mut fit, is_lone) = Fit::new(&mut records, &compared);
        let guesses = rewordings::guesses(&records, &fit, &is_lone, &compared, &near);
        fit.sizes.expect_missed(guesses.iter().map(Guess::copies).sum::<f64>() / records.count.max(1) as f64);
        drop(near);
        let candidates = Candidates::new(&records, &fit, compared);
        let (mut pairs, profiles) = (candidates.pairs(&all, stop)?, records.fields.iter().map(|it| it.profile.clone()));
        let crowds = rifts::leave_in_doubt(&records, &fit, &mut pairs);
        rewordings::add(guesses, &fit, &mut pairs);
        let links = candidates.links;
        Some((Linkage { fit, crowds, profiles: profiles.collect(), index, links }, pairs))
    }

    /// Those of the table's records that these could match, and their candidates.
    pub fn near(&self, texts: &Texts) -> Vec<u32> {
        let (records, most) = (Records::within(&self.profiles, texts, &[]), self.index.nearest.max(LEAST_NEAR));
        let near = |own: u32| self.index.nearest(&self.index.places(&records, own), most, |_| true);
        let near = (0..records.count as u32).flat_map(near).sorted_unstable().dedup();
        near.flat_map(|other| linked(&self.links, other).chain([other])).sorted_unstable().dedup().collect()
    }

    /// Among some records, the pairs of those that were `written` and of their candidates, in order. They are compared
    /// as the table's own were. The `recent` records are all those that it lacked.
    pub fn pairs_of(&self, texts: &Texts, written: &[u32], recent: &[u32], stop: Stop) -> Option<Vec<Pair>> {
        let records = Records::within(&self.profiles, texts, recent);
        let (index, most) = (Index::new(&records), self.index.nearest.max(LEAST_NEAR));
        let (starts, places) = index.all_places();
        let candidates_of = |seeds: &[u32]| {
            let near = each_record(seeds, stop, |own| {
                let places = &places[starts[own as usize]..starts[own as usize + 1]];
                index.nearest(places, most, |other| records.may_match(own, other))
            })?;
            Some(Candidates::new(&records, &self.fit, Fit::hopeful(&records, &self.fit.untrained, &near)))
        };
        let touched = candidates_of(written)?.links.iter().map(|link| link[0]).dedup().collect_vec();
        let mut pairs = candidates_of(&touched)?.pairs(&touched, stop)?;
        rifts::leave_in_doubt(&records, &self.fit, &mut pairs);
        // Any other record may have matches that are not at hand, so its older pairs are better left as they are.
        let is_among = |records: &[u32], record: &u32| records.binary_search(record).is_ok();
        pairs.retain(|Pair { records, .. }| {
            records.iter().all(|it| is_among(&touched, it)) || records.iter().any(|it| is_among(written, it))
        });
        Some(pairs)
    }
}

/// The pairs that are worth sampling.
struct Candidates<'a> {
    records: &'a Records,
    fit: &'a Fit,
    /// In order, with their final patterns.
    compared: Vec<Compared>,
    /// Each in both orders. They ascend.
    links: Vec<[u32; 2]>,
    /// For each record, how many others it likely matches.
    matches: Vec<f64>,
}

impl<'a> Candidates<'a> {
    fn new(records: &'a Records, fit: &'a Fit, mut compared: Vec<Compared>) -> Self {
        compared.par_chunks_mut(1 << 14).for_each(|chunk| {
            let mut known = HashMap::default();
            for (_, pattern) in chunk {
                pattern.rarity = *known.entry(pattern.clone()).or_insert_with(|| fit.rarity(pattern));
            }
        });
        let (mut links, mut matches) = (Vec::new(), vec![0.0; records.count]);
        for ([a, b], pattern) in compared.iter().filter(|(_, pattern)| fit.is_candidate(pattern)) {
            links.extend([[*a, *b], [*b, *a]]);
            [a, b].into_iter().for_each(|&record| matches[record as usize] += fit.certainty(pattern));
        }
        links.par_sort_unstable();
        Candidates { records, fit, compared, links, matches }
    }

    /// Two records that could each match a third are a pair too, so that a chain of small differences meets its end.
    fn pairs(&self, seeds: &[u32], stop: Stop) -> Option<Vec<Pair>> {
        let pairs = each_record(seeds, stop, |own| {
            let further = linked(&self.links, own).flat_map(|other| linked(&self.links, other));
            let further = further.filter(|&other| self.records.may_match(own, other)).take(MOST_NEIGHBOURS.pow(2));
            linked(&self.links, own).chain(further.sorted_unstable().dedup().take(MOST_NEIGHBOURS)).collect()
        })?;
        let pair = |records: [u32; 2]| {
            let pattern = match self.compared.binary_search_by_key(&records, |(pair, _)| *pair) {
                Ok(at) => self.compared[at].1.clone(),
                Err(_) => {
                    let pattern = self.records.pattern(records);
                    Pattern { rarity: self.fit.rarity(&pattern), ..pattern }
                }
            };
            let witnesses = records.map(|record| self.matches[record as usize].max(1.0));
            let share = 0.5f64.powf(((witnesses[0] * witnesses[1]).log2() / 2.0).round() / 2.0);
            let share = if self.fit.is_unlikely(&pattern) { share / 2.0 } else { share };
            Pair { records, is_candidate: self.fit.is_candidate(&pattern), pattern, share }
        };
        Some(pairs.into_par_iter().map(pair).collect())
    }
}

fn linked(links: &[[u32; 2]], record: u32) -> impl Iterator<Item = u32> {
    let first = links.partition_point(|link| link[0] < record);
    links[first..].iter().take_while(move |link| link[0] == record).map(|link| link[1])
}

/// The distinct pairs of each of some records with its `others`, in order.
fn each_record(records: &[u32], stop: Stop, others: impl Fn(u32) -> Vec<u32> + Sync) -> Option<Vec<[u32; 2]>> {
    let pairs = |&a: &u32| (!stop()).then(|| others(a)).into_iter().flatten().map(move |b| [a.min(b), a.max(b)]);
    let mut pairs: Vec<[u32; 2]> = records.par_iter().flat_map_iter(pairs).collect();
    pairs.par_sort_unstable_by_key(|&[a, b]| u64::from(a) << 32 | u64::from(b));
    pairs.dedup();
    (!stop()).then_some(pairs)
}
