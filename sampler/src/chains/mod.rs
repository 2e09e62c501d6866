//! Markov chains for the variables that are too entangled to eliminate.
//!
//! Sixteen chains run side by side, one in each lane of the processor's vectors. They `start` scattered, or in the
//! modes that `scouts` find; `tuning` finds a `kernel` of `moves` and a thinning under which they mix; and then each gives 64
//! worlds to a `batch`, whose `mixing` is judged on its own.

mod adjacency;
mod anneal;
mod ascent;
mod batch;
mod draft;
mod growth;
mod kernel;
pub(crate) mod lures;
mod mixing;
mod moves;
mod pilot;
mod record;
mod scouts;
mod start;
mod state;
mod sums;
#[cfg(test)]
mod tests;
mod ties;
mod tuning;

use rayon::prelude::*;

use adjacency::Adjacency;
pub(crate) use anneal::anneal;
pub(crate) use batch::FALSE_ALARMS;
pub(crate) use draft::{draft, spreads_of_chains};
pub(crate) use mixing::{Judge, Mixing};
pub(crate) use record::{CHAIN_WORLDS, above_median};
use start::Start;

use crate::exact::Spread;
use crate::field::MarkovField;
use crate::random::{Random, Stream};
use crate::request::Failure;
use crate::{Diagnosis, Request};

/// Batches are drawn on several threads if each kept world takes about this many nanoseconds.
const PARALLEL_COST: f64 = 1e6;

/// Draws each requested batch, and hands it to `emit` with the random numbers that it has left.
pub(crate) fn draw(
    mrf: MarkovField,
    request: &Request,
    emit: &mut dyn FnMut(usize, Vec<Spread>, &mut Random),
) -> Result<Vec<Diagnosis>, Failure> {
    let adjacency = Adjacency::new(&mrf);
    let mut random = Random::new(request.seed, Stream::Tuning(request.effort));
    let start = Start::new(&adjacency, request.effort, &mut random, request.stop)?;
    let tuned = tuning::tune(&adjacency, &start, request, &mut random)?;

    let draw = |&batch: &u32| {
        let mut random = Random::new(request.seed, Stream::Batch(batch));
        (batch::draw(&tuned, &start, request, &mut random), random)
    };
    let threads = if tuned.cost() > PARALLEL_COST { rayon::current_num_threads() } else { 1 };
    let mut diagnoses = Vec::new();
    for batches in request.batches.chunks(threads) {
        let drawn: Vec<_> =
            if threads > 1 { batches.par_iter().map(draw).collect() } else { batches.iter().map(draw).collect() };
        for (outcome, mut random) in drawn {
            let (worlds, diagnosis) = outcome?;
            emit(diagnoses.len(), record::spreads(&worlds), &mut random);
            diagnoses.push(diagnosis);
        }
    }
    Ok(diagnoses)
}
