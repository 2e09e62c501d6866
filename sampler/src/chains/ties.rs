//! How strongly factors can tie variables, judged from their weights alone.

use itertools::{Either, Itertools};

use super::adjacency::Adjacency;
use crate::field::{MarkovField, Potential};
use crate::partitions::Walker;
use crate::ragged::Ragged;
use crate::random::Random;

/// No tie counts for more nats than this, not even a hard one.
const STRONGEST: f64 = 30.0;
/// A *hub* has tables that tie it by this many nats in all, and this many times more than its neighbours' tie them.
const HUB_PULL: f64 = 8.0;
const HUB_LEAD: f64 = 2.0;

pub(super) struct Ties<'a> {
    adjacency: &'a Adjacency<'a>,
    /// The potentials, tallies and residues: the variables of each, and the most by which it lets the others change the
    /// log odds of one.
    factors: Vec<(&'a [u32], f64)>,
    factors_of: Ragged<u32>,
}

impl<'a> Ties<'a> {
    pub fn new(adjacency: &'a Adjacency<'a>) -> Ties<'a> {
        let mrf = adjacency.mrf;
        let potentials = mrf.potentials.iter().map(|x| (&x.scope[..], potential_strength(mrf, x)));
        let tallies = (0..).zip(&mrf.tallies).map(|(index, tally)| (&tally.members[..], adjacency.classes(index)));
        let tallies = tallies.map(|(members, classes)| (members, strength(&classes.soft.items, 1, classes.len())));
        let residues = mrf.residues.iter().map(|residue| (&residue.0[..], STRONGEST));
        let factors = potentials.chain(tallies).chain(residues).collect_vec();
        let readers = (0..).zip(&factors).flat_map(|(index, factor)| factor.0.iter().map(move |&x| (x, index)));
        Ties { adjacency, factors_of: Ragged::grouped(mrf.len() as usize, readers), factors }
    }

    /// The variables that sway many others, which one at a time can hardly sway them back.
    pub fn hubs(&self) -> Vec<u32> {
        let Adjacency { mrf, edges, .. } = self.adjacency;
        let tables = |variable: u32| edges[variable].iter().map(|edge| edge.potential as usize);
        let pulls = (0..mrf.len()).map(|x| tables(x).map(|table| self.factors[table].1).sum::<f64>()).collect_vec();
        let is_hub = |&variable: &u32| {
            let around = tables(variable).map(|table| {
                let others = mrf.potentials[table].scope.iter().filter(|&&other| other != variable);
                self.factors[table].1 * others.map(|&other| pulls[other as usize]).fold(f64::INFINITY, f64::min)
            });
            let pull = pulls[variable as usize];
            pull > HUB_PULL && pull > HUB_LEAD * around.sum::<f64>() / pull
        };
        (0..mrf.len()).filter(is_hub).collect()
    }

    /// The variables that are tied to this one, step by step, by at least a random share of its strongest tie.
    pub fn region(&self, first: u32, random: &mut Random) -> Vec<u32> {
        let count = self.adjacency.mrf.len();
        let strength = |factor: &u32| self.factors[*factor as usize].1;
        let least = self.factors_of[first].iter().map(strength).fold(0.0, f64::max) * random.uniform();
        // Factors are nodes too, after the variables, so that a tally is crossed only once.
        let next = |node: u32| match node.checked_sub(count) {
            Some(factor) => Either::Left(self.factors[factor as usize].0.iter().copied()),
            None => Either::Right(self.factors_of[node].iter().filter(|x| strength(x) >= least).map(|x| count + x)),
        };
        let mut walker = Walker::new(count as usize + self.factors.len());
        let mut region = walker.walk(&[first], next, |_| false).iter().copied().filter(|&x| x < count).collect_vec();
        // Where all ties are alike, the nearest will have to do.
        if region.len() == count as usize {
            region.truncate(1 + random.below(region.len()));
        }
        region
    }
}

pub(super) fn potential_strength(mrf: &MarkovField, Potential { scope, weights }: &Potential) -> f64 {
    scope.iter().map(|&variable| strength(weights, mrf.stride(scope, variable), mrf.size(variable))).fold(0.0, f64::max)
}

/// The widest range, over the other axes, of the log odds of one value of an axis against its first.
fn strength(weights: &[f64], stride: usize, size: usize) -> f64 {
    let floor = weights.iter().copied().fold(f64::MIN, f64::max) - STRONGEST;
    let range = |value: usize| {
        let firsts = (0..weights.len()).step_by(stride * size).flat_map(|start| start..start + stride);
        let odds = firsts.map(|first| weights[first + value * stride].max(floor) - weights[first].max(floor));
        odds.minmax().into_option().map_or(0.0, |(least, most)| most - least)
    };
    (1..size).map(range).fold(0.0, f64::max)
}
