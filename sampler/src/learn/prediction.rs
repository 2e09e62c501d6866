//! How well some weights foretell each target, knowing none of the others.

use itertools::Itertools;
use marginalia_base::BATCH_WORLDS;
use rayon::prelude::*;

use super::Options;
use super::components::Component;
use super::problem::Problem;
use super::propagation::propagate;
use super::sampling::Sampler;
use super::shard::{Layout, Shard};
use crate::Failure;
use crate::lanes::LANES;
use crate::request::{Stop, poll};

#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    /// Of the target.
    pub probability: f32,
    /// Whether the target is the first of the likeliest values.
    pub is_right: bool,
    /// The probability of that value.
    pub confidence: f32,
}

/// For each set of weights, a prediction for each variable that has a target and a term. A member's is given the true
/// clusters of the others.
pub fn predict(
    problem: &Problem,
    weights: &[&[f32]],
    options: &Options,
    stop: Stop,
) -> Result<Vec<Vec<Option<Prediction>>>, Failure> {
    if let Some(conditionals) = problem.conditionals(stop)? {
        let mut all = predict(&conditionals.problem, weights, options, stop)?;
        for predictions in &mut all {
            for &(member, chooser) in &conditionals.choosers {
                predictions[member as usize] = predictions[chooser as usize];
            }
            predictions.truncate(problem.sizes.len());
        }
        return Ok(all);
    }
    let components = problem.components(stop)?;
    let Layout { shards, sampled } = Layout::new(problem, &components, options.loops);
    let mut scores = problem.zero_entries();
    let under = |weights: &&[f32]| {
        problem.score(weights, &mut scores);
        let sampler = Sampler { problem, weights, scores: &scores, seed: options.seed, batches: 1, stop };
        let propagated = shards.par_iter().map(|shard| poll(stop).map(|()| of_shard(problem, shard, &scores)));
        let drawn = sampled.par_iter().map(|component| of_drawn(&sampler, component));
        let mut predictions = vec![None; problem.sizes.len()];
        for (variable, prediction) in propagated.chain(drawn).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            predictions[variable as usize] = prediction;
        }
        Ok(predictions)
    };
    weights.iter().map(under).collect()
}

type ByVariable = Vec<(u32, Option<Prediction>)>;

fn of_shard(problem: &Problem, shard: &Shard, scores: &[f32]) -> ByVariable {
    let mut marginals = vec![0.0; shard.nodes.iter().map(|node| node.size as usize).sum::<usize>() + LANES];
    propagate(problem, shard, scores, false, &mut marginals);
    let mut rest = &marginals[..];
    let nodes = shard.nodes.iter().map(|node| {
        let marginal = rest.split_off(..node.size as usize).expect("it has room");
        (node.variable, node.target.map(|target| Prediction::new(marginal, target)))
    });
    nodes.collect()
}

fn of_drawn(sampler: &Sampler, component: &Component) -> Result<ByVariable, Failure> {
    let (batches, _) = sampler.draw(&sampler.local(component), false)?;
    let variables = component.variables.iter().zip(batches[0].rows()).map(|(&variable, masks)| {
        let marginal = masks.iter().map(|worlds| worlds.count() as f32 / BATCH_WORLDS as f32).collect_vec();
        (variable, sampler.problem.targets[variable as usize].map(|target| Prediction::new(&marginal, target)))
    });
    Ok(variables.collect())
}

impl Prediction {
    fn new(marginal: &[f32], target: u32) -> Prediction {
        let best = marginal.iter().position_min_by(|a, b| b.total_cmp(a)).expect("a variable has a value");
        Prediction {
            probability: marginal[target as usize],
            is_right: best == target as usize,
            confidence: marginal[best],
        }
    }
}
