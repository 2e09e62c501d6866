//! A stand-in for tallies that elimination can afford.
//!
//! A tally's log weight is a quadratic in its counts, and ties every member to every other. Near any one set of counts
//! it is close to its tangent plane, which ties nothing: it is a field on each member alone. A *mixture* has a new variable
//! that picks one of a few such planes: one for each class on which the members might agree, and one for each split
//! that chains have met. The tally's clique becomes a star, whose weight is the sum of the planes' exponentials.
//!
//! Tallies that move as one, like those of the words of a long name, can share a mixture.

use itertools::Itertools;
use smallvec::SmallVec;

use super::history::History;
use crate::chains::adjacency::{Adjacency, Classes};
use crate::lanes::{Lanes, each, vectorized};
use crate::ragged::Ragged;

/// Counts whose weight the planes underrate by more than this many nats get a plane of their own.
const TOLERANCE: f64 = 1.0;
const MOST_CORNERS: usize = 32;
/// The most planes that are added for each tally, and for a mixture.
const ADDED_PER_TALLY: usize = 4;
const MOST_ADDED: usize = 24;
/// A member does not pair with itself. Leaving out half a member more flattens the planes a little, so that they err
/// on both sides and the proposal's tails are heavier.
const LEFT_OUT: f64 = 1.5;

pub struct Plane {
    pub offset: f64,
    /// For each of the mixture's tallies, what a member in each class adds.
    pub fields: Ragged<f64>,
}

pub struct Mixture {
    pub tallies: Vec<u32>,
    pub planes: Vec<Plane>,
}

impl Mixture {
    /// Starts from the corners where all members agree, and adds planes at the worst of the counts that chains have met.
    pub fn fit(adjacency: &Adjacency, tallies: Vec<u32>, history: &History) -> Mixture {
        let mut mixture = Mixture { tallies, planes: Vec::new() };
        for class in mixture.likeliest_classes(adjacency, MOST_CORNERS * history.reach()) {
            mixture.add_plane(adjacency, |tally| {
                let (classes, members) =
                    (adjacency.classes(tally), adjacency.mrf.tallies[tally as usize].members.len() as f64);
                let share =
                    |x| if classes.repels { 1.0 / classes.len() as f64 } else { f64::from(x == class % classes.len()) };
                (0..classes.len()).map(|other| members * share(other)).collect()
            });
        }
        for _ in 0..MOST_ADDED.min(ADDED_PER_TALLY * mixture.tallies.len()) {
            let Some((counts, lane)) = mixture.most_underrated(adjacency, &history.counts) else { break };
            mixture.add_plane(adjacency, |tally| counts[tally].iter().map(|count| count.0[lane]).collect());
        }
        mixture
    }

    /// Where there are too many classes for a corner each, those that the members' priors favour.
    fn likeliest_classes(&self, adjacency: &Adjacency, most: usize) -> Vec<usize> {
        let counts =
            self.tallies.iter().map(|&tally| adjacency.classes(tally)).map(|x| if x.repels { 1 } else { x.len() });
        let mut favour = vec![0.0; counts.max().unwrap_or(0)];
        for &tally in self.tallies.iter().filter(|_| favour.len() > most).collect_vec() {
            for &member in &adjacency.mrf.tallies[tally as usize].members {
                let mut best = vec![f64::NEG_INFINITY; favour.len()];
                for (&class, &weight) in adjacency.classes(tally).of_value.iter().zip(&adjacency.mrf.priors[member]) {
                    best.get_mut(class as usize).into_iter().for_each(|best| *best = best.max(weight));
                }
                favour.iter_mut().zip(best).for_each(|(sum, weight)| *sum += weight);
            }
        }
        (0..favour.len()).sorted_by(|&a, &b| favour[b].total_cmp(&favour[a])).take(most).collect()
    }

    /// Adds the plane that touches the tallies' weight at these counts.
    fn add_plane(&mut self, adjacency: &Adjacency, counts: impl Fn(u32) -> Vec<f64>) {
        let tangents = self.tallies.iter().map(|&tally| tangent(adjacency.classes(tally), &counts(tally)));
        let (offsets, fields): (Vec<f64>, Vec<Vec<f64>>) = tangents.unzip();
        self.planes.push(Plane { offset: offsets.iter().sum(), fields: Ragged::from_rows(fields) });
    }

    fn most_underrated<'a>(
        &self,
        adjacency: &Adjacency,
        seen: &'a [Ragged<Lanes>],
    ) -> Option<(&'a Ragged<Lanes>, usize)> {
        let (mut worst, mut place) = (TOLERANCE, None);
        vectorized(
            #[inline(always)]
            || {
                for counts in seen {
                    let mut errors = Lanes::ZERO - self.score(counts);
                    for &tally in &self.tallies {
                        errors += adjacency.classes(tally).score(&counts[tally]);
                    }
                    for (lane, &error) in errors.0.iter().enumerate() {
                        if error > worst {
                            (worst, place) = (error, Some((counts, lane)));
                        }
                    }
                }
            },
        );
        place
    }

    /// The star's log weight, with its centre summed out.
    #[inline(always)]
    pub fn score(&self, counts: &Ragged<Lanes>) -> Lanes {
        let mut scores = SmallVec::<[Lanes; 12]>::new();
        for plane in &self.planes {
            let mut score = Lanes::splat(plane.offset);
            for (at, &tally) in (0..).zip(&self.tallies) {
                // A corner's plane has a field on one class alone.
                for (count, &weight) in counts[tally].iter().zip(&plane.fields[at]).filter(|it| *it.1 != 0.0) {
                    score = Lanes(each(|lane| score.0[lane] + count.0[lane] * weight));
                }
            }
            scores.push(score);
        }
        Lanes::log_sum(&scores)
    }
}

/// The offset and the field of one tally's plane at these counts.
fn tangent(classes: &Classes, counts: &[f64]) -> (f64, Vec<f64>) {
    let members: f64 = counts.iter().sum();
    let dot = |row: &[f64]| row.iter().zip(counts).map(|(weight, count)| weight * count).sum::<f64>();
    let pulls = classes.soft.rows().map(dot).collect_vec();
    let own = classes.soft.rows().enumerate().map(|(class, row)| row[class]).collect_vec();
    let field = pulls.iter().map(|pull| pull * (1.0 - LEFT_OUT / members)).collect_vec();
    ((dot(&pulls) - dot(&own)) / 2.0 - dot(&field), field)
}
