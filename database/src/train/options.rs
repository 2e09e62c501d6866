//! The `WITH` clause of `TRAIN`.

use marginalia_base::{OptionList, Result};
use marginalia_sampler::learn::{self, Loops, Method};

const NAMES: [&str; 8] = ["method", "l2", "iterations", "tolerance", "loops", "seed", "folds", "force"];
const METHODS: [(&str, Method); 2] = [("likelihood", Method::Likelihood), ("samplerank", Method::SampleRank)];
const LOOPS: [(&str, Loops); 3] =
    [("auto", Loops::Auto), ("sampled", Loops::Sampled), ("propagated", Loops::Propagated)];

const FOLDS: usize = 5;
const MOST_FOLDS: usize = 20;

pub struct Options {
    pub fit: learn::Options,
    pub folds: usize,
    /// Whether to store even weights that are worse than the old.
    pub force: bool,
}

pub fn parse(given: &OptionList, seed: Option<u64>) -> Result<Options> {
    given.refuse_unknown("TRAIN", &NAMES)?;
    let method = given.choice("method", &METHODS)?.unwrap_or(Method::Likelihood);
    let usual_steps = if method == Method::SampleRank { 10 } else { 200 };
    let fit = learn::Options {
        method,
        l2: given.number("l2", 0.0..=1e9)?.unwrap_or(0.1),
        most_steps: given.number("iterations", 1..=u32::MAX)?.unwrap_or(usual_steps),
        tolerance: given.number("tolerance", 0.0..=1e9)?.unwrap_or(1e-3),
        loops: given.choice("loops", &LOOPS)?.unwrap_or(Loops::Auto),
        seed: given.number("seed", 0..=u64::MAX)?.or(seed).unwrap_or(0),
    };
    let folds = given.number("folds", 0..=MOST_FOLDS)?.unwrap_or(FOLDS);
    Ok(Options { fit, folds, force: given.flag("force")?.unwrap_or(false) })
}
