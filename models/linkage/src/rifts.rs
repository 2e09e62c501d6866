//! Groups of records that match each other, but for a field in which each group is of one mind: a paper and its later
//! version, or a column that a magazine runs every year.
//!
//! A slip is not made twice, so such a *rift* is a true difference, and may or may not be one of things. Left alone, its many
//! pairs would add up to a sure merge. So they count as one pair, which is little likelier than not.

use foldhash::{HashMap, HashSet};
use itertools::{Itertools, izip};
use marginalia_base::DisjointSets;
use smallvec::{SmallVec, smallvec};

use crate::field::Field;
use crate::records::Records;
use crate::{Fit, Pair};

/// The log odds of a merge across a rift.
const DOUBTFUL: f64 = 0.5;
/// Records are of one mind if at most this share of their pairs differ, and of two if at most this share agree.
const FEW: f64 = 0.25;
/// Groups merge in the order of their log odds, less this for each field that differs, so that they take their own records first.
const DIFFERENCE: f64 = 3.0;
/// A group merges with its best match only if that has none which is better by more than this.
const SLACK: f64 = 2.0;
const MOST_ROUNDS: usize = 30;
/// With this much crowding, few things have a third record.
const CROWDED: f64 = 1.0;

/// Changes the shares and the rarities of the pairs across rifts, and of those in [crowds](Ties::crowds), which it counts.
pub(crate) fn leave_in_doubt(records: &Records, fit: &Fit, pairs: &mut [Pair]) -> usize {
    let pairs = suspects(records, fit, pairs);
    let mut groups = DisjointSets::new(records.count);
    let mut ties = Ties::new(records, fit, &pairs, &mut groups);
    for _ in 0..MOST_ROUNDS {
        let merges = ties.merges();
        if merges.is_empty() {
            break;
        }
        merges.into_iter().for_each(|[a, b]| groups.join(a, b));
        ties = Ties::new(records, fit, &pairs, &mut groups);
    }
    let rifts: HashSet<Ends> = ties.matching().filter(|&ends| ties.is_rift(ends)).collect();
    let may_crowd = ties.are_threes_rare && !records.has_sources();
    let crowds: HashSet<Ends> = rifts.iter().filter(|_| may_crowd).flat_map(|&rift| ties.crowds(rift)).collect();
    for pair in pairs {
        let ends = ends_of(&mut groups, pair.records);
        let tie = &ties.all[&ends];
        let excess = |most: f64| (tie.log_odds() - most).max(0.0).round() as i16;
        if rifts.contains(&ends) {
            pair.share /= tie.shares.max(1.0);
            // The merge also gains by leaving one cluster fewer.
            pair.pattern.rarity -= excess(DOUBTFUL + fit.sizes.lone);
        } else if crowds.contains(&ends) {
            pair.pattern.rarity -= excess(DOUBTFUL);
        }
    }
    crowds.len()
}

/// The pairs among records that matches connect, wherever one of those rests on words alone. Most tables of people have few.
fn suspects<'a>(records: &Records, fit: &Fit, pairs: &'a mut [Pair]) -> Vec<&'a mut Pair> {
    let (mut blocks, mut unproven) = (DisjointSets::new(records.count), Vec::new());
    for pair in pairs.iter().filter(|pair| fit.weights.log_odds(&pair.pattern) > 0.0) {
        blocks.join(pair.records[0], pair.records[1]);
        let mut levels = records.fields.iter().zip(&pair.pattern.levels);
        if !levels.any(|(field, level)| field.identifies() && level.is_some_and(|level| field.agrees(level))) {
            unproven.push(pair.records);
        }
    }
    let suspects: HashSet<Ends> = unproven.into_iter().map(|pair| ends_of(&mut blocks, pair)).collect();
    pairs.iter_mut().filter(|pair| suspects.contains(&ends_of(&mut blocks, pair.records))).collect()
}

/// Two groups in order, or one twice.
type Ends = [u32; 2];

struct Ties<'a> {
    fields: &'a [Field],
    all: HashMap<Ends, Tie>,
    are_threes_rare: bool,
}

/// Sums over the pairs between two groups, or within one.
struct Tie {
    pairs: f64,
    shares: f64,
    summed_odds: f64,
    fields: SmallVec<[Votes; 6]>,
}

/// How many pairs have both values of a field, and how many of those agree, or weigh against a match.
#[derive(Clone, Copy, Default)]
struct Votes {
    all: u32,
    agreeing: u32,
    against: u32,
}

impl<'a> Ties<'a> {
    fn new(records: &'a Records, fit: &Fit, pairs: &[&mut Pair], groups: &mut DisjointSets) -> Self {
        let (fields, mut all) = (&records.fields[..], HashMap::default());
        let none =
            || Tie { pairs: 0.0, shares: 0.0, summed_odds: 0.0, fields: smallvec![Votes::default(); fields.len()] };
        for pair in pairs {
            let tie = all.entry(ends_of(groups, pair.records)).or_insert_with(none);
            tie.pairs += 1.0;
            tie.shares += pair.share;
            tie.summed_odds += fit.weights.log_odds(&pair.pattern);
            for (votes, field, weights, level) in
                izip!(&mut tie.fields, fields, &fit.weights.levels, &pair.pattern.levels)
            {
                let Some(level) = *level else { continue };
                votes.all += 1;
                votes.agreeing += u32::from(field.agrees(level));
                votes.against += u32::from(weights[usize::from(level)] < 0.0);
            }
        }
        Ties { fields, all, are_threes_rare: fit.sizes.crowding > CROWDED }
    }

    /// The groups whose pairs with each other match, on average.
    fn matching(&self) -> impl Iterator<Item = Ends> {
        self.all.iter().filter(|([a, b], tie)| a != b && tie.log_odds() > 0.0).map(|(ends, _)| *ends)
    }

    /// One round of Borůvka's, on the average of the pairs.
    fn merges(&self) -> Vec<Ends> {
        let open = self.matching().filter(|&ends| !self.is_rift(ends));
        let open = open.map(|ends| (ends, self.all[&ends].closeness())).collect_vec();
        let mut best: HashMap<u32, f64> = HashMap::default();
        for (ends, closeness) in &open {
            for group in ends {
                best.entry(*group).and_modify(|best| *best = best.max(*closeness)).or_insert(*closeness);
            }
        }
        let is_next = |(ends, closeness): &(Ends, f64)| {
            let best = ends.map(|group| best[&group]);
            best.contains(closeness) && best.iter().all(|best| best - closeness <= SLACK)
        };
        open.into_iter().filter(is_next).map(|(ends, _)| ends).collect()
    }

    /// There is none between groups that share a date or a number that singles them out, as someone does who has moved.
    fn is_rift(&self, ends: Ends) -> bool {
        let (across, is_of_works) = (&self.all[&ends].fields, self.agreed(ends).any(Field::is_title));
        let divides = |field: usize| {
            let within = ends.map(|group| self.all.get(&[group; 2]).and_then(|tie| tie.fields[field].agreement()));
            // A record by itself may well have a slip, but what has a title often has versions.
            let witnesses = if is_of_works && 2 * across[field].against > across[field].all { 1 } else { 2 };
            let united = within.iter().flatten().filter(|&share| 1.0 - share < FEW).count();
            // A group of two minds shows that copies differ here. If threes are rare, it is likelier several things.
            across[field].agreement().is_some_and(|share| share < FEW)
                && united >= witnesses
                && (self.are_threes_rare || united == within.iter().flatten().count())
        };
        !self.agreed(ends).any(Field::identifies) && (0..self.fields.len()).any(divides)
    }

    /// Those sides of a rift that have a third record, but not much over twice the other's. Their names recur, so where
    /// few things have three records, even equal ones may be of several.
    fn crowds(&self, rift: Ends) -> impl Iterator<Item = Ends> {
        let is_crowd = move |own: &Ends| {
            self.all.get(own).is_some_and(|tie| tie.pairs > 1.0 && tie.pairs <= self.all[&rift].pairs)
                && !self.agreed(*own).any(Field::identifies)
        };
        rift.into_iter().map(|group| [group; 2]).filter(is_crowd)
    }

    /// The fields in which most pairs agree.
    fn agreed(&self, ends: Ends) -> impl Iterator<Item = &Field> {
        let fields = self.fields.iter().zip(&self.all[&ends].fields);
        fields.filter(|(_, votes)| votes.agreement() > Some(0.5)).map(|(field, _)| field)
    }
}

impl Tie {
    fn log_odds(&self) -> f64 {
        self.summed_odds / self.pairs
    }

    fn closeness(&self) -> f64 {
        let differences: f64 = self.fields.iter().filter_map(Votes::agreement).map(|share| 1.0 - share).sum();
        self.log_odds() - DIFFERENCE * differences
    }
}

impl Votes {
    fn agreement(&self) -> Option<f64> {
        (self.all > 0).then(|| f64::from(self.agreeing) / f64::from(self.all))
    }
}

/// The groups of two records, each known by its first.
fn ends_of(groups: &mut DisjointSets, records: [u32; 2]) -> Ends {
    let [a, b] = records.map(|record| groups.root(record));
    [a.min(b), a.max(b)]
}
