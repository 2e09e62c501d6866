//! Searches for the heaviest world by cooling chains until they freeze.

use super::adjacency::Adjacency;
use super::kernel::{Extra, Kernel};
use super::moves::joint::Supply;
use super::moves::local;
use super::moves::swendsen_wang::SwendsenWang;
use super::pilot::Pilot;
use super::start::Start;
use crate::Proposal;
use crate::field::MarkovField;
use crate::lanes::LANES;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

/// Cooling takes this many steps, or as many as fit in about this many nanoseconds.
const STEPS: f64 = 64.0;
const COST: f64 = 5e6;
/// The power of the distribution rises from 1 to this.
const COLDEST: f64 = 100.0;

pub(crate) fn anneal(mrf: MarkovField, random: &mut Random, stop: Stop) -> Result<Vec<u32>, Failure> {
    let adjacency = &Adjacency::new(&mrf);
    let start = Start::new(adjacency, 0, random, stop)?;
    let kernel = Kernel::new(
        adjacency,
        Proposal::Auto,
        &[],
        SwendsenWang::new(adjacency).map_or(Extra::Nothing, Extra::SwendsenWang),
    );
    let Pilot { kernel, mut chains, .. } = Pilot::new(kernel, start.state, random, stop)?;
    let (state, mut supplies) = (&mut chains.state, vec![Supply::default(); kernel.joints.len()]);
    let steps = (COST / kernel.cost()).max(STEPS) as u32;
    for step in 1..=steps {
        poll(stop)?;
        for (joint, supply) in kernel.joints.iter().zip(&mut supplies) {
            joint.climb(state, adjacency, 0.0, 0.0, supply, random);
        }
        local::sweep(state, adjacency, COLDEST.powf((f64::from(step) / f64::from(steps)).powi(2)), random);
    }
    local::sweep(state, adjacency, 1e9, random);
    let scores = state.score(adjacency, &adjacency.terms(0..adjacency.mrf.len())).0;
    let best = (0..LANES).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
    Ok(state.values.iter().map(|values| values[best]).collect())
}
