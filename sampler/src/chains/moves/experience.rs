//! What chains have seen, from which blocks are fitted.

use itertools::Itertools;

use crate::chains::net::Net;
use crate::chains::record::Record;
use crate::lanes::{LANES, Lanes};
use crate::model::{Model, Potential};
use crate::ragged::Ragged;

/// The share of a table's strength that outlasts a new record. Once all chains are in one mode, the tables that hold
/// them there look weak, yet a block needs those tables to propose any other mode.
const MEMORY: f64 = 0.7;
/// Each variable is believed to have spent this many worlds evenly on all its values.
const UNSEEN_WORLDS: f64 = 0.5;

#[derive(Default)]
pub struct Experience {
    /// For each variable, the share of each value.
    pub beliefs: Ragged<f64>,
    /// One for each potential.
    pub links: Vec<Link>,
    /// The tallies' counts at some moments.
    pub counts: Vec<Ragged<Lanes>>,
    /// The trials that ended with chains apart.
    pub disagreements: u32,
    /// Whether any trial has failed.
    pub disappointed: bool,
}

impl Experience {
    pub fn learn(&mut self, net: &Net, record: &Record) {
        let total = (record.len() * LANES) as f64 + UNSEEN_WORLDS;
        self.beliefs = Ragged::from_rows(record.worlds.rows().map(|values| {
            values.iter().map(|worlds| (f64::from(worlds.count()) + UNSEEN_WORLDS / values.len() as f64) / total)
        }));
        let links = net.model.potentials.iter().map(|potential| Link::measure(net.model, potential, &self.beliefs));
        let former = std::mem::replace(&mut self.links, links.collect());
        for (link, former) in self.links.iter_mut().zip(former) {
            link.strength = link.strength.max(MEMORY * former.strength);
        }
    }

    /// Multiplies the limits on a block: chains that stay apart lack a move that is larger than any they have.
    pub fn reach(&self) -> usize {
        1 << self.disagreements.min(4)
    }
}

/// One table, as it acts where the chains are.
pub struct Link {
    /// The mutual information of its variables.
    pub present: f64,
    /// The same, or what is left of an earlier, larger one.
    pub strength: f64,
    /// For each of its variables, the log weights that stand in for the table when the others are not looked at.
    pub fields: Ragged<f64>,
}

impl Link {
    /// Scales each axis of the table until its marginals are the `beliefs` (iterative proportional fitting). What the
    /// scale does not explain of a belief is the table's own pull.
    fn measure(model: &Model, potential: &Potential, beliefs: &Ragged<f64>) -> Link {
        let largest = potential.weights.iter().copied().fold(f64::MIN, f64::max);
        let mut joint = potential.weights.iter().map(|weight| (weight - largest).max(-40.0).exp()).collect_vec();
        let mut fields = Ragged::filled(model.sizes(&potential.scope), 1.0);
        let mut marginal = Vec::new();
        for (_, (axis, &variable)) in (0..4).cartesian_product((0..).zip(&potential.scope)) {
            let (belief, stride) = (&beliefs[variable], model.stride(&potential.scope, variable));
            marginal.clear();
            marginal.resize(belief.len(), 0.0);
            for (slice, value) in joint.chunks(stride).zip((0..belief.len()).cycle()) {
                marginal[value] += slice.iter().sum::<f64>();
            }
            marginal.iter_mut().zip(belief).for_each(|(marginal, belief)| *marginal = belief / *marginal);
            for (slice, ratio) in joint.chunks_mut(stride).zip(marginal.iter().cycle()) {
                slice.iter_mut().for_each(|entry| *entry *= ratio);
            }
            fields[axis].iter_mut().zip(&marginal).for_each(|(scale, ratio)| *scale *= ratio);
        }
        let mut strength = -entropy(&joint);
        for (axis, &variable) in (0..).zip(&potential.scope) {
            fields[axis].iter_mut().zip(&beliefs[variable]).for_each(|(scale, belief)| *scale = (belief / *scale).ln());
            strength += entropy(&beliefs[variable]);
        }
        Link { present: strength, strength, fields }
    }
}

pub fn entropy(probabilities: &[f64]) -> f64 {
    probabilities.iter().filter(|&&p| p > 1e-6).map(|p| -p * p.ln()).sum()
}
