//! The gradient of the regularised likelihood, and its minimisation.

use itertools::Itertools;
use rayon::prelude::*;

use super::components::Component;
use super::lbfgs::Minimizer;
use super::problem::{Form, Problem};
use super::propagation::propagate;
use super::sampling::{Excess, Sampler};
use super::shard::Shard;
use super::vectors::{add_scaled, split, sweep};
use super::{Fit, Loops, Monitor, Options};
use crate::Failure;
use crate::lanes::LANES;
use crate::ragged::Ragged;
use crate::request::{Stop, poll};

/// Components are dealt to threads in shards of about this many variables.
const SHARD_VARIABLES: usize = 2048;
/// Up to this many variables, sampling is quick whatever the weights are.
const FEW_VARIABLES: usize = 256;
/// For each weight.
const FEW_TARGETS: usize = 10;
const MOST_BATCHES: usize = 16;
/// A guess at a count's variance under good weights, as a share of its mean under zero weights.
const VARIANCE: f32 = 0.02;
/// A gain in log likelihood that no test could tell from none.
const LEAST_GAIN: f64 = 1e-4;

pub(super) fn maximize(
    problem: &Problem,
    components: &[Component],
    options: &Options,
    monitor: Monitor,
) -> Result<Fit, Failure> {
    let mut gradient = Gradient::new(problem, components, options, monitor.stop);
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
    fn new(problem: &'a Problem, components: &'a [Component], options: &'a Options, stop: Stop<'a>) -> Self {
        let targets = problem.targets.iter().flatten().count();
        let variables: usize = components.iter().map(|component| component.variables.len()).sum();
        let may_loop = match options.loops {
            Loops::Auto => problem.weights * FEW_TARGETS > targets && variables > FEW_VARIABLES,
            loops => loops == Loops::Propagated,
        };
        let (mut shards, mut sampled) = (vec![Shard::default()], Vec::new());
        for component in components {
            if shards[shards.len() - 1].nodes.len() >= SHARD_VARIABLES {
                shards.push(Shard::default());
            }
            if !shards.last_mut().is_some_and(|shard| shard.add(problem, component, may_loop)) {
                sampled.push(component);
            }
        }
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
        Gradient { problem, options, stop, shards, sampled, scores, excess, node_excess, shard_ends, uses }
    }

    /// A guess at the inverse curvature along each weight, so that rare and common features, and small and large
    /// scales, move at a like pace.
    fn scales(&self, components: &[Component]) -> Vec<f32> {
        let problem = self.problem;
        let (mut uses, mut sums) =
            (vec![0.0; problem.tables.len()], vec![0.0; problem.weights.next_multiple_of(LANES)]);
        for &term in components.iter().flat_map(|component| &component.terms) {
            let count = problem.scopes[term].len() as f32;
            match problem.forms[term as usize] {
                Form::Table(table) => uses[table as usize] += 1.0,
                Form::Tally(table) => uses[table as usize] += count * count,
                Form::Residue(residue) => {
                    problem.residues[residue as usize].1.into_iter().for_each(|weight| sums[weight as usize] += 1.0)
                }
            }
        }
        let mut counts = problem.zero_entries();
        problem
            .tables
            .iter()
            .zip(uses)
            .for_each(|(table, uses)| counts[table.entries.clone()].fill(uses / table.entries.len() as f32));
        problem.count_features(&counts, 2, &mut sums);
        let penalty = 2.0 * self.options.l2 as f32;
        sums.into_iter().map(|sum| if sum > 0.0 { 1.0 / (penalty + VARIANCE * sum) } else { 0.0 }).collect()
    }

    /// Fills `slopes`, and says whether all chains agreed.
    fn at(&mut self, weights: &[f32], slopes: &mut [f32]) -> Result<bool, Failure> {
        let Gradient { problem, stop, .. } = *self;
        problem.score(weights, &mut self.scores);
        let (scores, parts) = (&self.scores, split(&mut self.node_excess, self.shard_ends.iter().copied()));
        let shards = self.shards.par_iter().zip(parts);
        let pairs = shards.map(|(shard, excess)| poll(stop).map(|()| propagate(problem, shard, scores, excess)));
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
        sweep(slopes, [weights], |_, [weight]| (penalty * weight, 0.0));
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
