//! A stand-in for a tally that elimination can afford.
//!
//! A tally's log weight is a quadratic in its counts, and ties every member to every other. Near any one set of counts
//! it is close to its tangent plane, which ties nothing: it is a field on each member alone. A hub is a new variable
//! that picks one of a few such planes, one for each class on which the members might agree. The tally's clique
//! becomes a star, and the star's weight is the sum of the planes' exponentials.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::chains::net::Classes;
use crate::lanes::{LANES, Lanes, vectorized};

/// Rounds of moving each plane to the counts that it is responsible for.
const ROUNDS: usize = 3;

pub struct Plane {
    pub offset: f64,
    /// For each class, what a member in it adds.
    pub field: Vec<f64>,
}

impl Plane {
    /// The plane that touches the tally's weight at these counts, where a member sees all the members but itself.
    fn tangent(classes: &Classes, counts: &[f64]) -> Plane {
        let members: f64 = counts.iter().sum();
        let dot = |row: &[f64]| row.iter().zip(counts).map(|(weight, count)| weight * count).sum::<f64>();
        let field = classes.soft.rows().map(|row| dot(row) * (members - 1.0) / members).collect_vec();
        Plane { offset: -dot(&field) / 2.0, field }
    }

    #[inline(always)]
    fn score(&self, counts: &[Lanes]) -> Lanes {
        let mut score = Lanes::splat(self.offset);
        for (&count, &weight) in counts.iter().zip(&self.field) {
            score += count * weight;
        }
        score
    }
}

pub struct Hub {
    pub planes: Vec<Plane>,
}

impl Hub {
    /// Starts from the corners where all members agree, and moves towards the counts that chains have `seen`.
    pub fn fit(classes: &Classes, members: usize, seen: &[&[Lanes]]) -> Hub {
        let corner =
            |class: usize| (0..classes.len()).map(|x| if x == class { members as f64 } else { 0.0 }).collect_vec();
        let mut corners = (0..classes.len()).filter(|&class| classes.attracts(class)).map(corner).collect_vec();
        if corners.is_empty() {
            corners.push(vec![members as f64 / classes.len() as f64; classes.len()]);
        }
        let mut hub = Hub { planes: corners.iter().map(|corner| Plane::tangent(classes, corner)).collect() };
        vectorized(
            #[inline(always)]
            || {
                for _ in 0..if seen.is_empty() { 0 } else { ROUNDS } {
                    hub = hub.improved(classes, &corners, seen);
                }
            },
        );
        hub
    }

    /// One round of expectation-maximisation. A plane that explains nothing stays at its corner.
    #[inline(always)]
    fn improved(&self, classes: &Classes, corners: &[Vec<f64>], seen: &[&[Lanes]]) -> Hub {
        let mut sums = vec![Lanes::ZERO; corners.len() * classes.len()];
        for counts in seen {
            let total = self.score(counts);
            for (plane, sums) in self.planes.iter().zip(sums.chunks_mut(classes.len())) {
                let share = (plane.score(counts) - total).exp();
                for (sum, &count) in sums.iter_mut().zip(*counts) {
                    *sum += share * count;
                }
            }
        }
        let planes = corners.iter().zip(sums.chunks(classes.len())).map(|(corner, sums)| {
            let counts =
                corner.iter().zip(sums).map(|(corner, sum)| corner * 32.0 / LANES as f64 + sum.sum()).collect_vec();
            let scale = corner.iter().sum::<f64>() / counts.iter().sum::<f64>();
            Plane::tangent(classes, &counts.iter().map(|count| count * scale).collect_vec())
        });
        Hub { planes: planes.collect() }
    }

    /// The star's log weight, with the hub summed out.
    #[inline(always)]
    pub fn score(&self, counts: &[Lanes]) -> Lanes {
        let mut scores = SmallVec::<[Lanes; 8]>::new();
        for plane in &self.planes {
            scores.push(plane.score(counts));
        }
        Lanes::log_sum(&scores)
    }
}
