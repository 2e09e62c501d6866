//! Swendsen and Wang's move, for large graphs of variables that like to agree.
//!
//! A table that is a reward for agreeing, plus a field on each variable, bonds its two variables at random while they
//! agree. Given the bonds, each cluster of bonded variables feels only its fields, and shifts its values as one. Every
//! table of two booleans has this form, if the reward may be for disagreeing.

use itertools::Itertools;
use marginalia_base::DisjointSets;
use rayon::prelude::*;

use crate::chains::adjacency::Adjacency;
use crate::chains::state::State;
use crate::lanes::{LANES, each, vectorized};
use crate::ragged::Ragged;
use crate::random::{Random, Stream};

/// From this size on, the chains find their clusters on several threads.
const PARALLEL_VARIABLES: usize = 10_000;

struct Bond {
    ends: [u32; 2],
    agreeing: bool,
    chance: f64,
}

pub struct SwendsenWang {
    bonds: Vec<Bond>,
    fields: Ragged<f64>,
    /// Variables that a factor of another form reads. Their clusters stay as they are.
    anchors: Vec<u32>,
}

impl SwendsenWang {
    /// `None` unless most variables are free to move this way.
    pub fn new(adjacency: &Adjacency) -> Option<SwendsenWang> {
        let (mut bonds, mut fields, mut anchored) = (Vec::new(), adjacency.mrf.priors.clone(), adjacency.mrf.pinned());
        for potential in &adjacency.mrf.potentials {
            let (first, second) = (potential.scope[0], potential.scope[1]);
            let square = potential.scope.len() == 2 && adjacency.mrf.size(first) == adjacency.mrf.size(second);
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
        let anchors = (0..adjacency.mrf.len()).filter(|&variable| anchored[variable as usize]).collect_vec();
        (anchors.len() * 2 < anchored.len()).then_some(SwendsenWang { bonds, fields, anchors })
    }

    /// Roughly the nanoseconds of a step.
    pub fn cost(&self) -> f64 {
        (LANES * 6 * (self.bonds.len() + self.fields.items.len())) as f64
    }

    pub fn step(&self, state: &mut State, random: &mut Random) {
        let count = state.values.len();
        // The bonds that hold in each chain, and its world, each in a row of its own.
        let (mut bonded, mut lengths) = (vec![0; LANES * self.bonds.len()], [0; LANES]);
        vectorized(
            #[inline(always)]
            || {
                for (index, bond) in (0u32..).zip(&self.bonds) {
                    let (a, b) = (state.values[bond.ends[0] as usize], state.values[bond.ends[1] as usize]);
                    let draws = random.uniforms();
                    let holds = each(|lane| {
                        u32::from((a[lane] == b[lane]) == bond.agreeing) & u32::from(draws.0[lane] < bond.chance)
                    });
                    for (lane, length) in lengths.iter_mut().enumerate() {
                        bonded[lane * self.bonds.len() + *length] = index;
                        *length += holds[lane] as usize;
                    }
                }
            },
        );
        let mut worlds = vec![0; LANES * count];
        for (variable, values) in state.values.iter().enumerate() {
            (0..LANES).for_each(|lane| worlds[lane * count + variable] = values[lane]);
        }
        let seed = random.word();
        let shift = |(lane, world): (usize, &mut [u32])| {
            self.shift(
                world,
                &bonded[lane * self.bonds.len()..][..lengths[lane]],
                &mut Random::new(seed, Stream::Batch(lane as u32)),
            )
        };
        if count < PARALLEL_VARIABLES {
            worlds.chunks_mut(count).enumerate().for_each(shift);
        } else {
            worlds.par_chunks_mut(count).enumerate().for_each(shift);
        }
        for (variable, values) in state.values.iter_mut().enumerate() {
            *values = each(|lane| worlds[lane * count + variable]);
        }
    }

    /// Adds a random amount to all the values of each cluster, modulo their number.
    fn shift(&self, world: &mut [u32], bonded: &[u32], random: &mut Random) {
        let mut clusters = DisjointSets::new(world.len());
        bonded.iter().map(|&bond| self.bonds[bond as usize].ends).for_each(|[a, b]| clusters.join(a, b));
        let (roots, mut scores) = (clusters.into_roots(), self.fields.like(0.0));
        let wrap = |value: u32, size: usize| if value >= size as u32 { value - size as u32 } else { value };
        for (variable, (&value, &root)) in (0..).zip(world.iter().zip(&roots)) {
            let field = &self.fields[variable];
            (0..)
                .zip(&mut scores[root])
                .for_each(|(shift, sum)| *sum += field[wrap(value + shift, field.len()) as usize]);
        }
        self.anchors.iter().for_each(|&anchor| scores[roots[anchor as usize]][1..].fill(f64::NEG_INFINITY));
        let mut shifts = vec![0; world.len()];
        for (root, _) in (0..).zip(&roots).filter(|(variable, root)| variable == *root) {
            shifts[root as usize] = random.choose(&mut scores[root]) as u32;
        }
        for (variable, (value, &root)) in (0..).zip(world.iter_mut().zip(&roots)) {
            *value = wrap(*value + shifts[root as usize], self.fields[variable].len());
        }
    }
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
