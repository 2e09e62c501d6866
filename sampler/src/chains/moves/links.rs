//! Measures how tightly each table ties its variables, and groups the variables that must move together.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::chains::net::Net;
use crate::model::{Model, Potential};
use crate::partition::Partition;
use crate::ragged::Ragged;

/// Groups tied by less than this many nats move apart.
pub const WEAK: f64 = 0.02;
/// The most nats by which a block may be tied to the rest; beyond it, its proposals would seldom be accepted.
const LOOSE_ENOUGH: f64 = 1.5;
/// The most tallies and lone variables in a block.
const PARTS: usize = 24;

/// One table, as it acts where the chains are.
pub struct Link {
    /// The mutual information of its variables.
    pub strength: f64,
    /// For each of its variables, the log weights that stand in for the table when the others are not looked at.
    pub fields: Ragged<f64>,
}

impl Link {
    /// Scales each axis of the table until its marginals are the `beliefs` (iterative proportional fitting). What the
    /// scale does not explain of a belief is the table's own pull.
    pub fn measure(model: &Model, potential: &Potential, beliefs: &Ragged<f64>) -> Link {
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
        Link { strength: strength.max(0.0), fields }
    }
}

fn entropy(probabilities: &[f64]) -> f64 {
    probabilities.iter().filter(|&&p| p > 1e-6).map(|p| -p * p.ln()).sum()
}

/// A set of variables on its way to becoming a block.
#[derive(Default)]
struct Group {
    members: Vec<u32>,
    parts: usize,
    /// The largest of its subgroups, perhaps itself, that are loose enough to be blocks.
    blocks: Vec<Vec<u32>>,
    /// The strength of its ties to each other group.
    ties: BTreeMap<u32, f64>,
}

/// The variables of each block, sorted. Starting from tallies and lone variables, groups merge by their strongest ties.
pub fn group(net: &Net, links: &[Link]) -> Vec<Vec<u32>> {
    let model = &net.model;
    let mut homes = (0..model.len()).collect_vec();
    let mut groups = (0..model.len()).map(|x| Group { members: vec![x], parts: 1, ..Group::default() }).collect_vec();
    let mut ties = BTreeMap::new();
    for tally in &model.tallies {
        let home = groups.len() as u32;
        for &member in &tally.members {
            let former = std::mem::replace(&mut homes[member as usize], home);
            if former >= model.len() {
                ties.insert((former, home), 1e3);
            }
        }
        groups.push(Group {
            members: tally.members.clone(),
            parts: 1,
            blocks: vec![tally.members.clone()],
            ..Group::default()
        });
    }
    for (potential, link) in model.potentials.iter().zip(links) {
        let ends = potential.scope.iter().map(|&variable| homes[variable as usize]).sorted().dedup().collect_vec();
        for [&a, &b] in ends.iter().array_combinations() {
            *ties.entry((a, b)).or_insert(0.0) += link.strength / (ends.len() - 1) as f64;
        }
    }
    for (&(a, b), &strength) in &ties {
        groups[a as usize].ties.insert(b, strength);
        groups[b as usize].ties.insert(a, strength);
    }

    let mut partition = Partition::new(groups.len());
    for ((a, b), _) in ties.into_iter().filter(|tie| tie.1 > WEAK).sorted_by(|x, y| y.1.total_cmp(&x.1)) {
        let (a, b) = (partition.root(a), partition.root(b));
        if a == b || groups[a as usize].parts + groups[b as usize].parts > PARTS {
            continue;
        }
        partition.join(a, b);
        let (root, other) = (a.min(b), std::mem::take(&mut groups[a.max(b) as usize]));
        let group = &mut groups[root as usize];
        group.members.extend(other.members);
        group.parts += other.parts;
        group.blocks.extend(other.blocks);
        other.ties.into_iter().for_each(|(end, strength)| *group.ties.entry(end).or_insert(0.0) += strength);
        group.ties.retain(|&end, _| partition.root(end) != root);
        if group.ties.values().sum::<f64>() <= LOOSE_ENOUGH {
            group.blocks = vec![group.members.clone()];
        }
    }
    let blocks = groups.into_iter().flat_map(|group| group.blocks);
    blocks.map(|members| members.into_iter().sorted_unstable().dedup().collect()).collect()
}
