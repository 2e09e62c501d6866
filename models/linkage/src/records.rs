//! The records of a table, and how alike any two are.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::field::{Field, Profile};
use crate::likeness::{ALIKE, EQUAL, LEVELS};
use crate::titles::SAME_CODE;
use crate::weights::LevelCounts;
use crate::{Level, Pattern, stand_ins};

const MISPLACED: Level = 5;
/// A guess at the levels of a thousand random pairs, for tables that have few.
const UNSEEN_PAIRS: [f64; LEVELS] = [900.0, 60.0, 25.0, 10.0, 3.0, 1.5, 0.5, 0.0];
/// Random pairs that share a rare code are mostly copies, so chance gives that level less often than they show.
const RARITY_OF_CODES: f64 = 2.0;
const RANDOM_PAIRS: usize = 100_000;
/// Of the random pairs at any level, at least this share is taken to be of different things.
const LEAST_STRANGERS: f64 = 0.2;

/// Some rows, by column.
pub struct Texts<'a> {
    /// Two records of one source never match.
    pub sources: Vec<Option<&'a str>>,
    /// There is at least one.
    pub fields: Vec<Vec<Option<&'a str>>>,
    /// Whether the first field is a whole record, such as a citation, and the others are parts of it. Such witnesses are
    /// not independent and the fit may find no match at all, so it refutes no candidate.
    pub are_whole: bool,
}

pub(crate) struct Records {
    pub fields: Vec<Field>,
    sources: Option<Vec<Option<u32>>>,
    pub count: usize,
    pub are_whole: bool,
    /// For each field, the share of random pairs with values that are at each level. Only fitting needs it.
    pub by_chance: Vec<[f64; LEVELS]>,
    /// How many pairs there are that may match.
    pub pair_count: f64,
}

impl Records {
    /// A whole table.
    pub fn new(texts: &Texts) -> Records {
        let mut fields: Vec<Field> = texts.fields.par_iter().map(|field| Field::new(field, texts.are_whole)).collect();
        stand_ins::remove(&mut fields);
        let weights = weights_of_records(&fields);
        fields.par_iter_mut().for_each(|field| field.count(&weights));
        let records = Records::of_fields(fields, texts);
        Records { by_chance: records.by_chance(), ..records }
    }

    /// A few rows of a table that is known by its profiles. Those that are `recent` came after they were made.
    pub fn within(profiles: &[Arc<Profile>], texts: &Texts, recent: &[u32]) -> Records {
        let fields = profiles.iter().zip(&texts.fields).map(|(profile, texts)| Field::within(profile, texts, recent));
        Records::of_fields(fields.collect(), texts)
    }

    fn of_fields(fields: Vec<Field>, texts: &Texts) -> Records {
        let (count, mut numbers) = (texts.sources.len(), HashMap::default());
        let mut number = |source: &Option<_>| {
            let next = numbers.len() as u32;
            Some(*numbers.entry((*source)?).or_insert(next))
        };
        let sources =
            texts.sources.iter().any(Option::is_some).then(|| texts.sources.iter().map(&mut number).collect_vec());
        let pairs = |count: usize| (count * count.saturating_sub(1) / 2) as f64;
        let of_one_source: f64 = sources.iter().flatten().flatten().counts().into_values().map(pairs).sum();
        let pair_count = (pairs(count) - of_one_source).max(1.0);
        Records { fields, sources, count, are_whole: texts.are_whole, by_chance: Vec::new(), pair_count }
    }

    fn by_chance(&self) -> Vec<[f64; LEVELS]> {
        let spread = |draw: usize| (draw as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) as usize;
        let draws = (0..RANDOM_PAIRS.min(self.count * self.count / 2)).into_par_iter();
        let pairs = draws.map(|draw| [spread(draw), spread(spread(draw))].map(|it| (it % self.count) as u32));
        let random: Vec<_> = pairs.filter(|&[a, b]| self.may_match(a, b)).map(|pair| self.levels(pair)).collect();
        let shares = |(at, field): (usize, &Field)| {
            let mut counts = UNSEEN_PAIRS.map(|pairs| 0.5 + pairs * field.profile.novelty);
            random.iter().filter_map(|levels| levels[at]).for_each(|level| counts[usize::from(level)] += 1.0);
            let total: f64 = counts.iter().sum();
            counts[usize::from(EQUAL)] = field.profile.collision * total;
            counts.map(|count| count / total)
        };
        self.fields.iter().enumerate().map(shares).collect()
    }

    /// Random pairs include some of copies, which may be most of those that agree on a rare value.
    pub fn leave_out(&mut self, copies: &LevelCounts) {
        for ((field, by_chance), copies) in self.fields.iter().zip(&mut self.by_chance).zip(&copies.levels) {
            // The shares are those of a table with the unseen records too.
            let filled = (field.codes.iter().flatten().count() as f64 + field.profile.unseen()) / self.count as f64;
            let pairs = (self.pair_count * filled * filled).max(1.0);
            for (share, copies) in by_chance.iter_mut().zip(copies) {
                *share = (*share - copies / pairs).max(*share * LEAST_STRANGERS);
            }
        }
    }

    /// The fields in which any record has a value.
    pub fn witnesses(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.values.is_empty())
    }

    pub fn has_sources(&self) -> bool {
        self.sources.is_some()
    }

    pub fn may_match(&self, a: u32, b: u32) -> bool {
        let is_apart =
            |sources: &Vec<Option<u32>>| sources[a as usize].is_some() && sources[a as usize] == sources[b as usize];
        a != b && !self.sources.as_ref().is_some_and(is_apart)
    }

    /// Names that were typed in each other's fields, as a first name for a surname, are compared crosswise.
    fn levels(&self, [a, b]: [u32; 2]) -> SmallVec<[Option<Level>; 8]> {
        let mut levels: SmallVec<[Option<Level>; 8]> = self.fields.iter().map(|field| field.compare(a, b)).collect();
        for [(i, first), (j, second)] in self.fields.iter().enumerate().array_combinations() {
            let is_crossed = || first.has_name_of(a, second, b) || second.has_name_of(a, first, b);
            if levels[i].max(levels[j]) < Some(MISPLACED) && is_crossed() {
                let crosswise = [first.compare_names(a, second, b), second.compare_names(a, first, b)];
                [levels[i], levels[j]] = crosswise.map(|level| Some(level?.min(MISPLACED)));
            }
        }
        levels
    }

    pub fn pattern(&self, [a, b]: [u32; 2]) -> Pattern {
        let mut levels = self.levels([a, b]);
        // Two e-mail addresses are no more alike for holding a name that the records share anyway.
        for (at, field) in self.fields.iter().enumerate() {
            let explains = |(name, level): (&Field, &Option<Level>)| {
                *level >= Some(ALIKE) && name.is_name() && (field.repeats(name, a) && field.repeats(name, b))
            };
            if matches!(levels[at], Some(1..ALIKE)) && self.fields.iter().zip(&levels).any(explains) {
                levels[at] = Some(0);
            }
        }
        let alike = self.fields.iter().zip(&levels).filter(|(_, level)| **level >= Some(ALIKE));
        // A name that is part of a longer value, as of an e-mail address, counts once, in that.
        let is_repeated =
            |field: &Field| alike.clone().any(|(other, _)| other.repeats(field, a) && other.repeats(field, b));
        let rarity = |(field, level): (&Field, &Option<Level>)| match level {
            _ if field.is_name() && is_repeated(field) => field.profile.collision.ln(),
            Some(EQUAL) => field.rarity(a),
            Some(SAME_CODE) if field.is_title() => RARITY_OF_CODES,
            _ => 0.0,
        };
        // Whole numbers let many pairs share a pattern, and leave it as it was when other records come.
        let rarity = alike.clone().map(rarity).sum::<f64>().round() as i16;
        Pattern { levels, rarity }
    }
}

/// What each counts for in how common a value is. Copies say little of that, so `n` equal records count as `√n`.
fn weights_of_records(fields: &[Field]) -> Vec<f64> {
    let hash =
        |record: usize| fields.iter().fold(0, |hash, it| FixedState::default().hash_one((hash, it.codes[record])));
    let hashes: Vec<u64> = (0..fields[0].codes.len()).into_par_iter().map(hash).collect();
    let copies = hashes.iter().counts_with_hasher(FixedState::default());
    hashes.iter().map(|hash| (copies[hash] as f64).sqrt().recip()).collect()
}
