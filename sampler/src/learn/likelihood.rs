//! The gradient of the regularised likelihood, and its minimisation.

use itertools::Itertools;
use rayon::prelude::*;

use super::components::Component;
use super::lbfgs::Minimizer;
use super::prior::{Prior, mean_counts};
use super::problem::{Form, Problem};
use super::propagation::propagate;
use super::sampling::{Excess, Sampler};
use super::shard::{FEW_VARIABLES, Layout, Shard};
use super::vectors::{add_scaled, split, sweep};
use super::{Fit, Monitor, Options};
use crate::Failure;
use crate::lanes::LANES;
use crate::ragged::Ragged;
use crate::request::{Stop, poll};

const MOST_BATCHES: usize = 16;
/// A gain in log likelihood that no test could tell from none.
const LEAST_GAIN: f64 = 1e-4;
/// A guess at a count's variance under good weights, as a share of its mean under zero weights.
const VARIANCE: f32 = 0.02;

pub(super) fn maximize(
    problem: &Problem,
    components: &[Component],
    prior: Option<&Prior>,
    options: &Options,
    monitor: Monitor,
) -> Result<Fit, Failure> {
    let mut gradient = Gradient::new(problem, components, prior, options, monitor.stop);
    let scales = gradient.scales(components);
    let negligible = |squares: f64| LEAST_GAIN + options.tolerance * squares;
    let height = problem.targets.iter().flatten().count() as f64;
    let minimizer =
        Minimizer { scales: &scales, height, most_steps: options.most_steps, negligible: &negligible, monitor };
    let mut mixed = true;
    let fit = minimizer.run(|weights, slopes| gradient.at(weights, slopes).map(|agree| mixed = agree))?;
    Ok(Fit { mixed, ..fit })
}

struct Gradient<'a> {
    problem: &'a Problem,
    prior: Option<&'a Prior>,
    options: &'a Options,
    stop: Stop<'a>,
    shards: Vec<Shard>,
    sampled: Vec<&'a Component>,
    /// For each entry of each table: its log weight, and its expected count less its count under the targets.
    scores: Vec<f32>,
    excess: Vec<f32>,
    /// The excess of each value of each node, where each shard's part of it ends, and each table's places in it.
    node_excess: Vec<f32>,
    shard_ends: Vec<usize>,
    uses: Ragged<usize>,
}

impl<'a> Gradient<'a> {
    fn new(
        problem: &'a Problem,
        components: &'a [Component],
        prior: Option<&'a Prior>,
        options: &'a Options,
        stop: Stop<'a>,
    ) -> Self {
        let Layout { shards, sampled } = Layout::new(problem, components, options.loops);
        let (mut places, mut shard_ends, mut end) = (vec![None; problem.sizes.len()], Vec::new(), 0);
        for shard in &shards {
            for node in &shard.nodes {
                places[node.variable as usize] = Some(end);
                end += node.size as usize;
            }
            shard_ends.push(end);
        }
        let uses = problem.forms.iter().zip(problem.scopes.rows()).filter_map(|term| match term {
            (&Form::Table(table), &[variable]) => Some((table, places[variable as usize]?)),
            _ => None,
        });
        let (uses, node_excess) = (Ragged::grouped(problem.tables.len(), uses), vec![0.0; end + LANES]);
        let (scores, excess) = (problem.zero_entries(), problem.zero_entries());
        Gradient { problem, prior, options, stop, shards, sampled, scores, excess, node_excess, shard_ends, uses }
    }

    /// A guess at the inverse curvature along each weight, so that rare and common features, and small and large
    /// scales, move at a like pace.
    fn scales(&self, components: &[Component]) -> Vec<f32> {
        let problem = self.problem;
        // A term that reads no target adds next to nothing to the likelihood, whatever its weights.
        let terms = || components.iter().flat_map(|component| &component.terms).copied();
        let near = mean_counts(problem, terms().filter(|&term| problem.has_target(term)), 2);
        let all = components.iter().any(|it| it.is_partial).then(|| mean_counts(problem, terms(), 2));
        let all = all.as_ref().unwrap_or(&near);
        let penalty = |weight: usize| self.prior.map_or(2.0 * self.options.l2 as f32, |it| it.precisions[weight]);
        let scale = |weight: usize| match near[weight] {
            0.0 if all[weight] == 0.0 => 0.0,
            0.0 => 1.0 / (penalty(weight) + VARIANCE * all[weight]),
            count => 1.0 / (penalty(weight) + VARIANCE * count),
        };
        (0..near.len()).map(scale).collect()
    }

    /// Fills `slopes`, and says whether all chains agreed. `shifts` are the weights, less those of the prior.
    fn at(&mut self, shifts: &[f32], slopes: &mut [f32]) -> Result<bool, Failure> {
        let Gradient { problem, stop, .. } = *self;
        let shifted = self.prior.map(|prior| prior.shifted(shifts));
        let weights = shifted.as_deref().unwrap_or(shifts);
        problem.score(weights, &mut self.scores);
        let (scores, parts) = (&self.scores, split(&mut self.node_excess, self.shard_ends.iter().copied()));
        let shards = self.shards.par_iter().zip(parts);
        let pairs = shards.map(|(shard, excess)| poll(stop).map(|()| propagate(problem, shard, scores, true, excess)));
        let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
        let sampled = self.sample(weights)?;

        let (uses, node_excess) = (&self.uses, &self.node_excess);
        problem.for_each_table(
            &mut self.excess,
            #[inline(always)]
            |table, excess| {
                for &start in &uses[table] {
                    add_scaled(excess, &node_excess[start..], problem.entries(table).len() as u32, 1.0);
                }
            },
        );
        pairs.into_iter().flatten().for_each(|(entry, count)| self.excess[entry] += count);
        let penalty = 2.0 * self.options.l2 as f32;
        match self.prior {
            Some(prior) => sweep(slopes, [shifts, &prior.precisions], |_, [shift, precision]| (precision * shift, 0.0)),
            None => sweep(slopes, [shifts], |_, [shift]| (penalty * shift, 0.0)),
        };
        let agree = sampled.iter().all(|excess| !excess.disagree);
        for Excess { tables, weights, .. } in sampled {
            for (table, counts) in tables {
                self.excess[problem.entries(table)]
                    .iter_mut()
                    .zip(counts)
                    .for_each(|(sum, count)| *sum += count as f32);
            }
            weights.into_iter().for_each(|(weight, count)| slopes[weight as usize] += count as f32);
        }
        problem.count_features(&self.excess, 1, slopes);
        Ok(agree)
    }

    fn sample(&self, weights: &[f32]) -> Result<Vec<Excess>, Failure> {
        let variables: usize = self.sampled.iter().map(|component| component.variables.len()).sum();
        let batches = (FEW_VARIABLES / variables.max(1)).clamp(1, MOST_BATCHES) as u32;
        let Gradient { problem, stop, .. } = *self;
        let sampler = Sampler { problem, weights, scores: &self.scores, seed: self.options.seed, batches, stop };
        let task = |components: &[&Component]| {
            let mut excess = Excess::default();
            components.iter().try_for_each(|component| sampler.add(component, &mut excess)).map(|()| excess)
        };
        let tasks = self.sampled.chunks(self.sampled.len().div_ceil(256).max(1)).collect_vec();
        tasks.into_par_iter().map(task).collect()
    }
}
