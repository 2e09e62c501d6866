//! Worlds that grow from one variable, along the strongest tables first.
//!
//! Variables that are tied rigidly act as one. From a random start they freeze in patches, and joint moves then take
//! them all to the value that random neighbours like best. Grown, they take any value together, and neighbours follow.

use std::collections::BinaryHeap;

use itertools::Itertools;
use marginalia_base::DisjointSets;

use super::ties::potential_strength;
use crate::field::MarkovField;
use crate::ragged::Ragged;
use crate::random::Random;

/// A table this strong is seldom broken by the change of one variable: it charges four nats for disagreeing.
const RIGID: f64 = 8.0;

pub(super) struct Growth<'a> {
    mrf: &'a MarkovField<'a>,
    /// Of each potential.
    strengths: Vec<f64>,
    potentials_of: Ragged<u32>,
}

/// The most variables that rigid tables connect.
pub(super) fn largest_rigid_group(mrf: &MarkovField) -> usize {
    let mut groups = DisjointSets::new(mrf.len() as usize);
    for potential in mrf.potentials.iter().filter(|potential| potential_strength(mrf, potential) >= RIGID) {
        potential.scope.iter().for_each(|&variable| groups.join(potential.scope[0], variable));
    }
    groups.into_roots().into_iter().sorted_unstable().dedup_with_count().map(|group| group.0).max().unwrap_or(0)
}

impl<'a> Growth<'a> {
    pub fn new(mrf: &'a MarkovField<'a>) -> Growth<'a> {
        let readers = (0..).zip(&mrf.potentials).flat_map(|(at, it)| it.scope.iter().map(move |&x| (x, at)));
        let strengths = mrf.potentials.iter().map(|potential| potential_strength(mrf, potential)).collect();
        Growth { mrf, strengths, potentials_of: Ragged::grouped(mrf.len() as usize, readers) }
    }

    /// A value for each variable. Tallies and residues have no say, so the world may be impossible.
    pub fn world(&self, random: &mut Random) -> Vec<u32> {
        let (mut values, mut frontier) = (vec![None; self.mrf.len() as usize], BinaryHeap::new());
        let first = random.below(values.len()) as u32;
        for root in (first..self.mrf.len()).chain(0..first) {
            frontier.push((0, root));
            while let Some((_, variable)) = frontier.pop() {
                if values[variable as usize].is_some() {
                    continue;
                }
                values[variable as usize] = Some(random.choose(&mut self.weights(variable, &values)) as u32);
                for &potential in &self.potentials_of[variable] {
                    // Floats that are not negative have the order of their bits.
                    let strength = self.strengths[potential as usize].to_bits();
                    let scope = self.mrf.potentials[potential as usize].scope.iter();
                    frontier.extend(scope.filter(|&&x| values[x as usize].is_none()).map(|&x| (strength, x)));
                }
            }
        }
        values.into_iter().flatten().collect()
    }

    /// Of each value, by the tables whose other variables have theirs. Priors would lead every world the same way.
    fn weights(&self, variable: u32, values: &[Option<u32>]) -> Vec<f64> {
        let floor = |weight: f64| weight.max(f64::from(f32::MIN));
        let mut weights =
            self.mrf.priors[variable].iter().map(|&it| if it.is_finite() { 0.0 } else { floor(it) }).collect_vec();
        for potential in self.potentials_of[variable].iter().map(|&at| &self.mrf.potentials[at as usize]) {
            let stride = |other: u32| self.mrf.stride(&potential.scope, other);
            let others = potential.scope.iter().filter(|&&other| other != variable);
            let offset =
                others.map(|&other| Some(values[other as usize]? as usize * stride(other))).sum::<Option<usize>>();
            let slice =
                offset.into_iter().flat_map(|offset| potential.weights[offset..].iter().step_by(stride(variable)));
            weights.iter_mut().zip(slice).for_each(|(sum, &weight)| *sum += floor(weight));
        }
        weights
    }
}
