//! Each record's nearest others, found through an index of *terms*, with no rule from the user.
//!
//! A term is a word, in whichever column; or the values of two short columns together, which are rare even if each is
//! common. Records are near if the terms that they share are rare enough to single out a few of all the records.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use itertools::Itertools;
use rayon::prelude::*;

use crate::Field;
use crate::likeness::Likeness;

/// Each record is compared with so many others that all the comparisons are about this many, but within these bounds.
const COMPARISONS: usize = 400_000;
const NEAREST: std::ops::RangeInclusive<usize> = 6..=256;
/// Of a term's other records, one meets this many times as many, on either side of it.
const REACH: usize = 2;
/// Or just this many, if the term is commoner than that. It chains the copies of a record that is repeated very often.
const COMMON_REACH: u32 = 4;
/// Of the most telling short columns, this many are paired.
const PAIRED_COLUMNS: usize = 6;
const MOST_WORDS: usize = 64;

pub(crate) struct Index {
    /// The records of each shared term, one term after another.
    postings: Vec<u32>,
    /// For each record: its places among the postings, each with the start and the end of that term's.
    places: Vec<Vec<[u32; 3]>>,
    nearest: usize,
}

impl Index {
    pub fn new(fields: &[Field], count: usize) -> Index {
        let hasher = FixedState::default();
        let short = fields.iter().filter(|field| !matches!(field.likeness, Likeness::Prose(_)));
        let short = short.sorted_by(|a, b| a.collision.total_cmp(&b.collision)).take(PAIRED_COLUMNS).collect_vec();
        let terms = |record: usize| {
            let values = fields.iter().filter_map(move |field| field.value(record as u32));
            let words = values.flat_map(|value| value.split(' ').take(MOST_WORDS).chain([value]));
            let codes = short.iter().enumerate().filter_map(move |(at, field)| Some((at, field.codes[record]?)));
            let terms = words.map(|word| hasher.hash_one(word));
            terms
                .chain(codes.array_combinations::<2>().map(|it| hasher.hash_one(it)))
                .map(move |it| (it, record as u32))
        };
        let mut entries: Vec<(u64, u32)> = (0..count).into_par_iter().flat_map_iter(terms).collect();
        entries.par_sort_unstable();
        entries.dedup();
        let nearest = (COMPARISONS / count.max(1)).clamp(*NEAREST.start(), *NEAREST.end());
        let (mut postings, mut places) = (Vec::new(), vec![Vec::new(); count]);
        for term in entries.chunk_by(|a, b| a.0 == b.0).filter(|term| term.len() > 1) {
            let (start, end) = (postings.len() as u32, (postings.len() + term.len()) as u32);
            (start..).zip(term).for_each(|(place, entry)| places[entry.1 as usize].push([place, start, end]));
            postings.extend(term.iter().map(|entry| entry.1));
        }
        Index { postings, places, nearest }
    }

    /// The nearest of the others that are `allowed`.
    pub fn nearest(&self, record: u32, allowed: impl Fn(u32) -> bool) -> impl Iterator<Item = u32> {
        let (count, reach) = (self.places.len() as f32, (REACH * self.nearest) as u32);
        let mut met: Vec<(u32, f32)> = Vec::new();
        for &[place, start, end] in &self.places[record as usize] {
            let reach = if end - start > 2 * reach { COMMON_REACH } else { reach };
            let near =
                &self.postings[start.max(place.saturating_sub(reach)) as usize..end.min(place + reach + 1) as usize];
            let rarity = (count / (end - start) as f32).ln();
            met.extend(near.iter().map(|&other| (other, rarity)));
        }
        met.sort_unstable_by_key(|it| it.0);
        let enough = (count / reach as f32).ln();
        let summed = met.chunk_by(|a, b| a.0 == b.0).map(|it| (it[0].0, it.iter().map(|it| it.1).sum::<f32>()));
        let near = summed.filter(|&(other, rarity)| rarity >= enough && other != record && allowed(other));
        near.k_largest_by(self.nearest, |a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
    }
}
