//! Fits the weights of a factor graph to the values that its variables should have.
//!
//! A [`Problem`] is a graph whose log weights are linear in some unknown weights. Structure is apart from weights: a
//! table lists its [`Features`], and its scores are summed once for each step, however many terms share it.
//!
//! `likelihood` maximises the regularised likelihood of the targets. Its gradient is each feature's expected count
//! less its count under the targets, and each connected component gives its share in one of two ways:
//!
//! - `propagation` passes messages along a forest. That is exact for chains and trees, and approximate around loops.
//! - `sampling` counts in the worlds that [`draw`](crate::draw) gives, whatever the factors are.
//!
//! `sample_rank` learns inside a Markov chain, from the pairs of worlds that its moves compare.
//!
//! Either takes a problem with partitions in the form of its `conditionals`.
//!
//! A [`Prior`] makes the likelihood build on weights that are known, and [`predict`] judges weights by the targets.

mod components;
mod conditionals;
mod lbfgs;
mod likelihood;
mod prediction;
mod prior;
mod problem;
mod propagation;
mod sample_rank;
mod sampling;
mod shard;
mod vectors;

pub use prediction::{Prediction, predict};
pub use prior::Prior;
pub use problem::{Features, Problem};

use crate::Failure;
use crate::request::Stop;

/// With a prior, the method is likelihood, and the result is what to add to the prior's weights.
pub fn fit(problem: &Problem, prior: Option<&Prior>, options: &Options, monitor: Monitor) -> Result<Fit, Failure> {
    if let Some(conditionals) = problem.conditionals(monitor.stop)? {
        return fit(&conditionals.problem, prior, options, monitor).map_err(|mut failure| {
            if let Failure::Impossible { factors, .. } | Failure::NotFound { factors, .. } = &mut failure {
                *factors = (0..problem.term_count()).filter(|&term| problem.forbids(term as u32)).collect();
            }
            failure
        });
    }
    let components = problem.components(monitor.stop)?;
    match options.method {
        Method::SampleRank if prior.is_none() => sample_rank::train(problem, &components, options, monitor),
        _ => likelihood::maximize(problem, &components, prior, options, monitor),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Likelihood,
    SampleRank,
}

/// How the gradient is found where the factors form loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loops {
    /// Sampled, unless there are few targets for each weight: then the data, not the gradient, limits what is known.
    Auto,
    Sampled,
    /// One round of belief propagation, where the factors allow it.
    Propagated,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub method: Method,
    /// The penalty is this times the sum of the squares of the weights.
    pub l2: f64,
    pub most_steps: u32,
    /// It ends when a step gains less than this times the sum of the squares of the weights.
    pub tolerance: f64,
    pub loops: Loops,
    pub seed: u64,
}

/// Hears how many steps are done after each, and is polled during them.
#[derive(Clone, Copy)]
pub struct Monitor<'a> {
    pub progress: &'a dyn Fn(u32),
    pub stop: Stop<'a>,
}

pub struct Fit {
    pub weights: Vec<f32>,
    pub steps: u32,
    /// False if the steps ran out while the weights were still improving.
    pub converged: bool,
    /// False if the last gradient rests on chains that disagreed.
    pub mixed: bool,
}
