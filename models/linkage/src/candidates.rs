//! Each record's nearest others, found through an index of *terms*, with no rule from the user.
//!
//! A term is a word, in whichever column; or the usual spellings in two or three short columns together, which are rare even if each
//! is common. Records are near if the terms that they share are rare enough to single out a few of all the records.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use itertools::Itertools;
use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use crate::field::{Field, hash};
use crate::records::Records;
use crate::spellings::Spelling;

/// Each record is compared with so many others that all the comparisons are about this many, but within these bounds.
const COMPARISONS: usize = 400_000;
const NEAREST: std::ops::RangeInclusive<usize> = 6..=256;
/// Of a term's other records, one meets this many times as many, on either side of it.
const REACH: usize = 2;
/// Or just this many, if the term is commoner than that. It chains the copies of a record that is repeated very often.
const COMMON_REACH: u32 = 4;
/// Of the most telling short columns, this many are paired.
const PAIRED_COLUMNS: usize = 6;
/// An address that at most this many records have is paired by that many of its words.
const RARE_COUNT: f64 = 12.0;
const PAIRED_WORDS: usize = 2;
/// Three telling values are a term if each two of them are expected in more records than this.
const CROWD: f64 = 2.0;
const MOST_WORDS: usize = 64;

pub(crate) struct Index {
    /// In order. Each is the hash of a term, with a record that has it in its last bits.
    postings: Vec<u64>,
    record_bits: u64,
    count: usize,
    pub nearest: usize,
}

/// A record's place among the postings, and those of that term.
#[derive(Clone, Default)]
pub(crate) struct Place(u32, Range<u32>);

impl Index {
    pub fn new(records: &Records) -> Index {
        let (count, terms) = (records.count, terms(&records.fields));
        let record_bits = count.next_power_of_two() as u64 - 1;
        let of_record = |record: usize| terms(record).into_iter().map(move |term| term & !record_bits | record as u64);
        let mut postings: Vec<u64> = (0..count).into_par_iter().flat_map_iter(of_record).collect();
        postings.par_sort_unstable();
        let nearest = (COMPARISONS / count.max(1)).clamp(*NEAREST.start(), *NEAREST.end());
        Index { postings, record_bits, count, nearest }
    }

    /// From one of its own records to the places of the terms that it shares. Quicker than to look each up.
    pub fn all_places(&self) -> (Vec<usize>, Vec<Place>) {
        let terms = self.postings.chunk_by(|a, b| a ^ b <= self.record_bits).scan(0, |end, term| {
            let start = std::mem::replace(end, *end + term.len() as u32);
            Some(start..*end)
        });
        let shared = terms.filter(|term| term.len() > 1).collect_vec();
        let mut ends = vec![0; self.count + 1];
        shared.iter().cloned().flatten().for_each(|at| ends[self.record(at) as usize] += 1);
        (0..self.count).for_each(|record| ends[record + 1] += ends[record]);
        let mut places = vec![Place::default(); ends[self.count]];
        for term in shared {
            for at in term.clone() {
                let start = &mut ends[self.record(at) as usize];
                *start -= 1;
                places[*start] = Place(at, term.clone());
            }
        }
        (ends, places)
    }

    /// Those of any record, as if it came after all of the index's own.
    pub fn places(&self, records: &Records, record: u32) -> Vec<Place> {
        let place = |term: u64| {
            let start = self.postings.partition_point(|&posting| posting < term & !self.record_bits) as u32;
            let end = self.postings.partition_point(|&posting| posting <= term | self.record_bits) as u32;
            (start < end).then(|| Place(end - 1, start..end))
        };
        terms(&records.fields)(record as usize).into_iter().filter_map(place).collect()
    }

    /// Of the records that are `allowed`, the `most` nearest to the one with these places.
    pub fn nearest(&self, places: &[Place], most: usize, allowed: impl Fn(u32) -> bool) -> Vec<u32> {
        let (count, reach) = (self.count as f32, (REACH * most) as u32);
        let mut met: Vec<(u32, f32)> = Vec::with_capacity(places.len() * 8);
        for Place(own, term) in places {
            let reach = if term.len() as u32 > 2 * reach { COMMON_REACH } else { reach };
            let near = term.start.max(own.saturating_sub(reach))..term.end.min(own + reach + 1);
            let rarity = (count / term.len() as f32).ln();
            met.extend(near.map(|at| self.record(at)).filter(|&other| allowed(other)).map(|other| (other, rarity)));
        }
        met.sort_unstable_by_key(|it| it.0);
        let enough = (count / reach as f32).ln();
        let summed = met.chunk_by(|a, b| a.0 == b.0).map(|it| (it[0].0, it.iter().map(|it| it.1).sum::<f32>()));
        let near = summed.filter(|&(_, rarity)| rarity >= enough);
        near.k_largest_by(most, |a, b| a.1.total_cmp(&b.1)).map(|it| it.0).collect()
    }

    #[inline]
    fn record(&self, at: u32) -> u32 {
        (self.postings[at as usize] & self.record_bits) as u32
    }
}

/// What a record has in a short column, with how many records have it, and what share.
struct Value {
    name: (usize, u64),
    count: f64,
    share: f64,
    is_telling: bool,
}

impl Value {
    /// A rare address is a term by itself. Paired by its words, it is also found with a slip in one of them.
    fn all(column: usize, field: &Field, code: u32, usual: Spelling) -> SmallVec<[Value; PAIRED_WORDS]> {
        let (text, Spelling { count, .. }) = (&field.values[code as usize], usual);
        let (share, is_telling) = (count / field.profile.present, field.is_telling());
        let value = |hash: u64| Value { name: (column, hash), count, share, is_telling };
        match count <= RARE_COUNT && text.contains(' ') && field.is_address() {
            true => text.split(' ').take(PAIRED_WORDS).map(hash).map(value).collect(),
            false => smallvec![value(usual.hash)],
        }
    }
}

fn together<const N: usize>(values: [&Value; N]) -> u64 {
    FixedState::default().hash_one(values.map(|value| value.name))
}

/// From a record to the hashes of its distinct terms.
fn terms(fields: &[Field]) -> impl Fn(usize) -> Vec<u64> {
    let short = fields.iter().filter(|field| field.is_short());
    let short = short.sorted_by(|a, b| a.profile.collision.total_cmp(&b.profile.collision));
    let short = short.take(PAIRED_COLUMNS).map(|field| (field, field.usual_spellings())).collect_vec();
    move |record| {
        let whole = move |field: &Field| Some(field.hashes[field.codes[record]? as usize]);
        let phrases = fields.iter().filter_map(|field| field.value(record as u32)).filter(|value| value.contains(' '));
        let mut terms = Vec::with_capacity(32);
        terms.extend(phrases.flat_map(|value| value.split(' ').take(MOST_WORDS)).map(hash));
        terms.extend(fields.iter().filter_map(whole));
        let of_column = |(column, (field, usual)): (usize, &(&Field, Vec<Spelling>))| {
            field.codes[record].map_or_else(SmallVec::new, |code| Value::all(column, field, code, usual[code as usize]))
        };
        let values: SmallVec<[Value; 2 * PAIRED_COLUMNS]> = short.iter().enumerate().flat_map(of_column).collect();
        let is_crowded = |[a, b]: [&Value; 2]| a.is_telling && b.is_telling && a.count * b.share > CROWD;
        let triples = values
            .iter()
            .array_combinations()
            .filter(|&[a, b, c]| [[a, b], [a, c], [b, c]].into_iter().all(is_crowded));
        terms.extend(values.iter().array_combinations::<2>().map(together));
        terms.extend(triples.map(together));
        terms.sort_unstable();
        terms.dedup();
        terms
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Texts;

    /// Whether the first and the last of some records are near.
    fn ends_are_near(columns: &[Vec<String>]) -> bool {
        let fields = columns.iter().map(|column| column.iter().map(|it| Some(it.as_str())).collect()).collect();
        let records = Records::new(&Texts { sources: vec![None; columns[0].len()], fields, are_whole: false });
        let (index, last) = (Index::new(&records), records.count as u32 - 1);
        let (starts, places) = index.all_places();
        index.nearest(&places[starts[0]..starts[1]], *NEAREST.start(), |other| other != 0).contains(&last)
    }

    /// Each of the 27,000 combinations of 30 values once, in no order, and then the first again.
    fn common_values() -> [Vec<String>; 3] {
        let name = |number: usize| format!("{:x}", hash(&number.to_string())).replace(char::is_numeric, "z");
        let scrambled = |record: usize| record * 7_919 % 27_000;
        [1, 30, 900].map(|step| (0..=27_000).map(|record| name(step + scrambled(record) / step % 30 * 1000)).collect())
    }

    #[test]
    fn records_are_near_by_three_common_values() {
        assert!(ends_are_near(&common_values()));
    }

    #[test]
    fn records_are_near_by_a_common_value_and_a_word_of_a_rare_one() {
        let [towns, ..] = common_values();
        let letters = |number: usize| format!("{number:05}").bytes().map(|digit| char::from(digit + 49)).join("");
        let address = |record: usize| format!("{}@{}", letters(record), letters(50_000 + record % 27_000 % 899));
        assert!(ends_are_near(&[towns, (0..=27_000).map(address).collect()]));
    }
}
