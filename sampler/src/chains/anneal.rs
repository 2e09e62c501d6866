//! Searches for the heaviest world by cooling chains until they freeze.

use super::contender::Contender;
use super::kernel::{Extra, Kernel};
use super::moves::blocks::Supply;
use super::moves::clusters::Clusters;
use super::moves::local;
use super::net::Net;
use super::start::Start;
use crate::Proposal;
use crate::lanes::LANES;
use crate::model::Model;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

/// Cooling takes this many steps, or as many as fit in about this many nanoseconds.
const STEPS: f64 = 64.0;
const COST: f64 = 5e6;
/// The power of the distribution rises from 1 to this.
const COLDEST: f64 = 100.0;

pub(crate) fn anneal(model: Model, random: &mut Random, stop: Stop) -> Result<Vec<u32>, Failure> {
    let net = &Net::new(&model);
    let kernel = Kernel::new(net, Proposal::Auto, Clusters::new(net).map_or(Extra::Nothing, Extra::Clusters));
    let Contender { kernel, mut run, .. } =
        Contender::new(kernel, Start::new(net, 0, random, stop)?.state, random, stop)?;
    let (state, mut supplies) = (&mut run.state, vec![Supply::default(); kernel.blocks.len()]);
    let steps = (COST / kernel.cost()).max(STEPS) as u32;
    for step in 1..=steps {
        poll(stop)?;
        for (block, supply) in kernel.blocks.iter().zip(&mut supplies) {
            block.climb(state, net, 0.0, 0.0, supply, random);
        }
        local::sweep(state, net, COLDEST.powf((f64::from(step) / f64::from(steps)).powi(2)), random);
    }
    local::sweep(state, net, 1e9, random);
    let scores = state.score(net, &net.terms(0..net.model.len())).0;
    let best = (0..LANES).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
    Ok(state.values.iter().map(|values| values[best]).collect())
}
