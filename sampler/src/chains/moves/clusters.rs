//! Swendsen and Wang's move, for large graphs of variables that like to agree.
//!
//! A table that is a reward for agreeing, plus a field on each variable, bonds its two variables at random while they
//! agree. Given the bonds, each cluster of bonded variables feels only its fields, and shifts its values as one. Every
//! table of two booleans has this form, if the reward may be for disagreeing.

use itertools::Itertools;

use crate::chains::net::Net;
use crate::chains::state::State;
use crate::lanes::{LANES, each};
use crate::partition::Partition;
use crate::ragged::Ragged;
use crate::random::Random;

struct Bond {
    ends: [u32; 2],
    agreeing: bool,
    chance: f64,
}

pub struct Clusters {
    bonds: Vec<Bond>,
    fields: Ragged<f64>,
    /// Variables that a factor of another form reads. Their clusters stay as they are.
    anchors: Vec<u32>,
}

impl Clusters {
    /// `None` unless most variables are free to move this way.
    pub fn new(net: &Net) -> Option<Clusters> {
        let (mut bonds, mut fields, mut anchored) = (Vec::new(), net.model.priors.clone(), net.model.pinned());
        for potential in &net.model.potentials {
            let (first, second) = (potential.scope[0], potential.scope[1]);
            let square = potential.scope.len() == 2 && net.model.size(first) == net.model.size(second);
            match square.then(|| decompose(&potential.weights)).flatten() {
                Some((reward, rows, columns)) => {
                    bonds.push(Bond {
                        ends: [first, second],
                        agreeing: reward > 0.0,
                        chance: -(-reward.abs()).exp_m1(),
                    });
                    for (variable, field) in [(first, rows), (second, columns)] {
                        fields[variable].iter_mut().zip(field).for_each(|(sum, weight)| *sum += weight);
                    }
                }
                None => potential.scope.iter().for_each(|&variable| anchored[variable as usize] = true),
            }
        }
        let anchors = (0..net.model.len()).filter(|&variable| anchored[variable as usize]).collect_vec();
        (anchors.len() * 2 < anchored.len()).then_some(Clusters { bonds, fields, anchors })
    }

    /// Roughly the nanoseconds of a step.
    pub fn cost(&self) -> f64 {
        (LANES * 6 * (self.bonds.len() + self.fields.items.len())) as f64
    }

    pub fn step(&self, state: &mut State, random: &mut Random) {
        let bonded = self.bonds.iter().map(|bond| {
            let ([a, b], draws) = (bond.ends.map(|end| state.values[end as usize]), random.uniforms());
            each(|lane| ((a[lane] == b[lane]) == bond.agreeing) & (draws.0[lane] < bond.chance))
        });
        let bonded = bonded.collect_vec();
        let (mut scores, mut shifts) = (self.fields.clone(), vec![0; state.values.len()]);
        for lane in 0..LANES {
            let mut clusters = Partition::new(state.values.len());
            for (bond, _) in self.bonds.iter().zip(&bonded).filter(|bond| bond.1[lane]) {
                clusters.join(bond.ends[0], bond.ends[1]);
            }
            scores.items.fill(0.0);
            for (variable, values) in (0..).zip(&state.values) {
                let (below, from) = self.fields[variable].split_at(values[lane] as usize);
                let sums = scores[clusters.root(variable)].iter_mut();
                sums.zip(from.iter().chain(below)).for_each(|(sum, weight)| *sum += weight);
            }
            self.anchors.iter().for_each(|&anchor| scores[clusters.root(anchor)][1..].fill(f64::NEG_INFINITY));
            // A root is its cluster's first variable.
            for (variable, values) in (0..).zip(&mut state.values) {
                let root = clusters.root(variable);
                if root == variable {
                    shifts[root as usize] = choose(&mut scores[root], random);
                }
                values[lane] = (values[lane] + shifts[root as usize]) % scores[root].len() as u32;
            }
        }
    }
}

fn choose(scores: &mut [f64], random: &mut Random) -> u32 {
    let (largest, mut total) = (scores.iter().copied().fold(f64::MIN, f64::max), 0.0);
    for score in scores.iter_mut() {
        total += if *score == largest { 1.0 } else { (*score - largest).exp() };
        *score = total;
    }
    let target = random.uniform() * total;
    scores.iter().filter(|&&sum| sum <= target).count() as u32
}

/// Writes a square table as a reward on the diagonal plus a weight for each row and each column, if it is that.
fn decompose(weights: &[f64]) -> Option<(f64, Vec<f64>, Vec<f64>)> {
    let size = weights.len().isqrt();
    let at = |row: usize, column: usize| weights[row * size + column];
    let reward = (size > 1).then(|| (at(0, 0) + at(1, 1) - at(0, 1) - at(1, 0)) / 2.0)?;
    let rest = |row: usize, column: usize| at(row, column) - if row == column { reward } else { 0.0 };
    let rows = (0..size).map(|row| rest(row, 0)).collect_vec();
    let columns = (0..size).map(|column| rest(0, column) - rows[0]).collect_vec();
    let fits = (0..size).cartesian_product(0..size).all(|(a, b)| (rest(a, b) - rows[a] - columns[b]).abs() < 1e-9);
    (fits && (size == 2 || reward > 0.0)).then_some((reward, rows, columns))
}
