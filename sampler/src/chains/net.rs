//! A model, indexed by variable so that a move finds the factors that it touches.

use std::collections::HashMap;

use itertools::Itertools;

use crate::graph::forbids;
use crate::model::{Model, Scope};
use crate::ragged::Ragged;

/// Where a broken constraint must be finite, it costs this much more than the worst that its factor allows.
const SOFT_PENALTY: f64 = 30.0;
/// A tally's minus infinity, which may be multiplied by a count of 0.
const FORBIDDEN: f64 = -1e100;

pub struct Net<'a> {
    pub model: Model<'a>,
    /// For each variable: its potentials with its stride in each, its tallies, and its residues with its position.
    pub potentials: Ragged<(u32, usize)>,
    pub tallies: Ragged<u32>,
    pub residues: Ragged<(u32, u32)>,
    /// The log weight of each broken constraint of a residue.
    pub broken: f64,
    classes: Vec<Classes>,
    classes_of_tally: Vec<usize>,
}

/// A tally's table, reduced to the classes of values that it tells apart.
pub struct Classes {
    pub of_value: Vec<u32>,
    /// For each class, the classes with which it makes a pair of unusual weight, and by how much.
    pub pairs: Ragged<(u32, f64)>,
    /// The same, dense and finite.
    pub soft: Ragged<f64>,
    /// Whether some class does not attract.
    pub repels: bool,
}

/// Some of the terms of a world's log weight.
#[derive(Default)]
pub struct Terms {
    pub priors: Scope,
    pub potentials: Scope,
    pub tallies: Scope,
    pub residues: Scope,
}

impl<'a> Net<'a> {
    pub fn new(model: Model<'a>) -> Net<'a> {
        let count = model.len() as usize;
        let potentials = (0..).zip(&model.potentials).flat_map(|(index, potential)| {
            let model = &model;
            potential.scope.iter().map(move |&variable| (variable, (index, model.stride(&potential.scope, variable))))
        });
        let tallies = (0..).zip(&model.tallies).flat_map(|(index, x)| x.members.iter().map(move |&v| (v, index)));
        let residues =
            (0..).zip(&model.residues).flat_map(|(index, x)| x.0.iter().zip(0..).map(move |(&v, at)| (v, (index, at))));
        let (mut classes, mut known) = (Vec::new(), HashMap::new());
        let classes_of_tally = model.tallies.iter().map(|tally| {
            *known.entry(tally.weights.as_ptr()).or_insert_with(|| {
                classes.push(Classes::new(tally.weights));
                classes.len() - 1
            })
        });
        Net {
            potentials: Ragged::grouped(count, potentials),
            tallies: Ragged::grouped(count, tallies),
            residues: Ragged::grouped(count, residues),
            broken: f64::NEG_INFINITY,
            classes_of_tally: classes_of_tally.collect(),
            classes,
            model,
        }
    }

    /// The same weights on possible worlds, and finite ones on those that break a constraint of several variables.
    pub fn softened(&self) -> Net<'a> {
        let mut net = Net { broken: -SOFT_PENALTY, ..Net::new(self.model.clone()) };
        for potential in net.model.potentials.iter_mut().filter(|potential| forbids(&potential.weights)) {
            potential.weights = soften(&potential.weights).into();
        }
        for classes in &mut net.classes {
            classes.pairs = sparse(&classes.soft);
        }
        net
    }

    #[inline(always)]
    pub fn classes(&self, tally: u32) -> &Classes {
        &self.classes[self.classes_of_tally[tally as usize]]
    }

    /// The terms that read any of these variables.
    pub fn terms(&self, variables: impl IntoIterator<Item = u32>) -> Terms {
        let mut terms = Terms { priors: variables.into_iter().collect(), ..Terms::default() };
        for &variable in &terms.priors {
            terms.potentials.extend(self.potentials[variable].iter().map(|link| link.0));
            terms.tallies.extend_from_slice(&self.tallies[variable]);
            terms.residues.extend(self.residues[variable].iter().map(|link| link.0));
        }
        for list in [&mut terms.potentials, &mut terms.tallies, &mut terms.residues] {
            list.sort_unstable();
            list.dedup();
        }
        terms
    }

    /// Roughly the nanoseconds that it takes to update every variable once, in all lanes.
    pub fn sweep_cost(&self) -> f64 {
        let cost = |x: u32| {
            self.model.size(x)
                * (8 + 4 * self.potentials[x].len() + 4 * self.tallies[x].len() + 600 * self.residues[x].len())
        };
        (0..self.model.len()).map(cost).sum::<usize>() as f64
    }
}

impl Classes {
    fn new(weights: &[f64]) -> Classes {
        let rows = weights.chunks(weights.len().isqrt()).collect_vec();
        let mut leaders: Vec<usize> = Vec::new();
        let mut class_of = |value: usize| {
            leaders.iter().position(|&leader| rows[leader] == rows[value]).unwrap_or_else(|| {
                leaders.push(value);
                leaders.len() - 1
            }) as u32
        };
        let of_value = (0..rows.len()).map(&mut class_of).collect();
        let mut dense = Ragged::from_rows(leaders.iter().map(|&a| leaders.iter().map(|&b| rows[a][b]).collect_vec()));
        // Adding a constant to every pair changes nothing, so the median weight may as well be 0.
        let finite =
            dense.items.iter().copied().filter(|weight| weight.is_finite()).sorted_by(f64::total_cmp).collect_vec();
        let median = finite.get(finite.len() / 2).copied().unwrap_or(0.0);
        dense.items.iter_mut().for_each(|weight| *weight -= median);
        let pairs = sparse(&dense);
        dense.items = soften(&dense.items);
        let classes = Classes { of_value, pairs, soft: dense, repels: false };
        Classes { repels: !(0..classes.len()).all(|class| classes.attracts(class)), ..classes }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.pairs.len() as usize
    }

    /// Whether a member in this class likes no company better than its own.
    pub fn attracts(&self, class: usize) -> bool {
        let row = &self.soft[class as u32];
        row.iter().all(|&weight| weight <= row[class])
    }
}

fn sparse(dense: &Ragged<f64>) -> Ragged<(u32, f64)> {
    Ragged::from_rows(dense.rows().map(|row| (0..).zip(row).filter(|x| *x.1 != 0.0).map(|x| (x.0, x.1.max(FORBIDDEN)))))
}

fn soften(weights: &[f64]) -> Vec<f64> {
    let least = weights.iter().copied().filter(|weight| weight.is_finite()).reduce(f64::min).unwrap_or(0.0);
    weights.iter().map(|weight| weight.max(least - SOFT_PENALTY)).collect()
}
