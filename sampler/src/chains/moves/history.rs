//! What chains have seen, from which joint moves are fitted.

use itertools::Itertools;

use crate::chains::adjacency::Adjacency;
use crate::chains::record::Record;
use crate::field::{MarkovField, Potential};
use crate::lanes::{LANES, Lanes};
use crate::ragged::Ragged;

/// Each variable is believed to have spent this many worlds evenly on all its values.
const UNSEEN_WORLDS: f64 = 0.5;

#[derive(Default)]
pub struct History {
    /// For each variable, the share of each value.
    pub beliefs: Ragged<f64>,
    /// One for each potential.
    pub links: Vec<Link>,
    /// The tallies' counts at some moments.
    pub counts: Vec<Ragged<Lanes>>,
    /// The trials that ended with chains apart.
    pub disagreements: u32,
    /// Whether any trial has failed.
    pub has_failed: bool,
}

impl History {
    pub fn learn(&mut self, adjacency: &Adjacency, record: &Record) {
        let total = (record.len() * LANES) as f64 + UNSEEN_WORLDS;
        self.beliefs = Ragged::from_rows(record.worlds.rows().map(|values| {
            values.iter().map(|worlds| (f64::from(worlds.count()) + UNSEEN_WORLDS / values.len() as f64) / total)
        }));
        let links = adjacency.mrf.potentials.iter().enumerate().map(|(index, potential)| {
            let innate = self.links.get(index).map_or_else(|| innate(adjacency.mrf, potential), |link| link.innate);
            Link::measure(adjacency.mrf, potential, &self.beliefs, innate)
        });
        self.links = links.collect();
    }

    /// Multiplies the limits on a joint move: chains that stay apart lack a move that is larger than any they have.
    pub fn reach(&self) -> usize {
        1 << self.disagreements.min(4)
    }
}

/// How one table ties its variables, as their mutual information.
pub struct Link {
    /// Where the chains are.
    pub present: f64,
    /// If nothing else read the variables but their priors.
    innate: f64,
    /// For each of its variables, the log weights that stand in for the table when the others are not looked at.
    pub fields: Ragged<f64>,
}

impl Link {
    /// Once all chains are in one mode, the tables that hold them there look weak, yet any other mode depends on them.
    pub fn strength(&self) -> f64 {
        self.present.max(self.innate)
    }

    /// Scales each axis of the table until its marginals are the `beliefs` (iterative proportional fitting). What the
    /// scale does not explain of a belief is the table's own pull.
    fn measure(mrf: &MarkovField, potential: &Potential, beliefs: &Ragged<f64>, innate: f64) -> Link {
        let largest = potential.weights.iter().copied().fold(f64::MIN, f64::max);
        let mut joint = potential.weights.iter().map(|weight| (weight - largest).max(-40.0).exp()).collect_vec();
        let mut fields = Ragged::filled(mrf.sizes(&potential.scope), 1.0);
        let mut marginal = Vec::new();
        for (_, (axis, &variable)) in (0..4).cartesian_product((0..).zip(&potential.scope)) {
            let (belief, stride) = (&beliefs[variable], mrf.stride(&potential.scope, variable));
            sum_to_axis(&joint, stride, belief.len(), &mut marginal);
            marginal.iter_mut().zip(belief).for_each(|(marginal, belief)| *marginal = belief / *marginal);
            for (slice, ratio) in joint.chunks_mut(stride).zip(marginal.iter().cycle()) {
                slice.iter_mut().for_each(|entry| *entry *= ratio);
            }
            fields[axis].iter_mut().zip(&marginal).for_each(|(scale, ratio)| *scale *= ratio);
        }
        let mut present = -entropy(&joint);
        for (axis, &variable) in (0..).zip(&potential.scope) {
            fields[axis].iter_mut().zip(&beliefs[variable]).for_each(|(scale, belief)| *scale = (belief / *scale).ln());
            present += entropy(&beliefs[variable]);
        }
        Link { present, innate, fields }
    }
}

fn innate(mrf: &MarkovField, potential: &Potential) -> f64 {
    let mut joint = potential.weights.to_vec();
    for &variable in &potential.scope {
        let slices = joint.chunks_mut(mrf.stride(&potential.scope, variable)).zip(mrf.priors[variable].iter().cycle());
        slices.for_each(|(slice, prior)| slice.iter_mut().for_each(|entry| *entry += prior));
    }
    let largest = joint.iter().copied().fold(f64::MIN, f64::max);
    joint.iter_mut().for_each(|entry| *entry = (*entry - largest).exp());
    let total: f64 = joint.iter().sum();
    joint.iter_mut().for_each(|entry| *entry /= total);
    let mut marginal = Vec::new();
    let entropies = potential.scope.iter().map(|&variable| {
        sum_to_axis(&joint, mrf.stride(&potential.scope, variable), mrf.size(variable), &mut marginal);
        entropy(&marginal)
    });
    entropies.sum::<f64>() - entropy(&joint)
}

fn sum_to_axis(joint: &[f64], stride: usize, size: usize, marginal: &mut Vec<f64>) {
    marginal.clear();
    marginal.resize(size, 0.0);
    joint.chunks(stride).zip((0..size).cycle()).for_each(|(slice, value)| marginal[value] += slice.iter().sum::<f64>());
}

pub fn entropy(probabilities: &[f64]) -> f64 {
    probabilities.iter().filter(|&&p| p > 1e-6).map(|p| -p * p.ln()).sum()
}
