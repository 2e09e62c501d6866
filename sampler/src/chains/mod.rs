//! Markov chains for the variables that are too entangled to eliminate.
//!
//! Sixteen chains run side by side, one in each lane of the processor's vectors. They start scattered, are tuned once,
//! and then give 64 worlds each to a batch, which is judged on its own.

mod anneal;
mod contender;
mod kernel;
mod mixing;
mod moves;
mod net;
mod record;
mod state;
#[cfg(test)]
mod tests;
mod tuning;

use itertools::Itertools;

pub(crate) use anneal::anneal;
use contender::Contender;
use kernel::Run;
use mixing::{Judge, Mixing};
use net::Net;
use record::{CHAIN_WORLDS, Record};
use state::State;

use crate::exact::Spread;
use crate::lanes::{LANES, each};
use crate::model::Model;
use crate::ragged::Ragged;
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop};
use crate::search::{Domains, Search};
use crate::{BATCH_WORLDS, Diagnosis, Mask, Method, Request};

/// The chance that a batch of independent worlds is judged not to be.
const FALSE_ALARMS: f64 = 1e-6;
/// Kept worlds' worth of steps that part a batch from the tuned chains' worlds, which all batches start from.
const BURN_IN_WORLDS: usize = 6;
/// The work that the search for a starting world may waste.
const SEARCH_WORK: usize = 1 << 26;
/// No more effort is asked for beyond this level, at which a batch takes minutes.
const LAST_EFFORT: u32 = 8;

/// Draws each requested batch, and hands it to `emit` with the random numbers that it has left.
pub(crate) fn draw(
    model: Model,
    request: &Request,
    emit: &mut dyn FnMut(usize, Vec<Spread>, &mut Random),
) -> Result<Vec<Diagnosis>, Failure> {
    let net = Net::new(&model);
    let mut random = Random::new(request.seed ^ u64::from(request.effort), Stream::Tuning);
    let tuned = tuning::tune(&net, &scatter(&net, &mut random, request.stop)?, request, &mut random)?;
    let batches = request.batches.iter().enumerate().map(|(index, &batch)| {
        let mut random = Random::new(request.seed, Stream::Batch(batch));
        let (worlds, diagnosis) = draw_batch(&tuned, request, &mut random)?;
        emit(index, record::spreads(&worlds), &mut random);
        Ok(diagnosis)
    });
    batches.collect()
}

/// Possible worlds that lie far apart: half of them random, and half with every variable at the same value.
fn scatter<'a>(net: &Net<'a>, random: &mut Random, stop: Stop) -> Result<State<'a>, Failure> {
    const CORNERS: usize = LANES / 2;
    let mut search = Search::new(Domains::of_model(&net.model))?;
    let worlds = (0..LANES).map(|lane| {
        let corner = |size: usize| if size > CORNERS { lane / 2 * size / CORNERS } else { lane / 2 % size };
        search.world(|variable| (lane % 2 == 1).then(|| corner(net.model.size(variable))), SEARCH_WORK, random, stop)
    });
    let worlds: Vec<Vec<u32>> = worlds.try_collect()?;
    Ok(State::new(net, (0..worlds[0].len()).map(|variable| each(|lane| worlds[lane][variable])).collect()))
}

fn draw_batch(tuned: &Contender, request: &Request, random: &mut Random) -> Result<(Ragged<Mask>, Diagnosis), Failure> {
    let Request { options, stop, .. } = *request;
    let (kernel, net) = (&tuned.kernel, tuned.kernel.net);
    let thinning = options.thinning.map_or(tuned.passes * kernel.steps_per_pass(), |steps| steps.max(1) as usize);
    let chains = options.chains.map_or(LANES, |chains| chains as usize).clamp(1, BATCH_WORLDS);
    let length = BATCH_WORLDS.div_ceil(chains);

    let (mut worlds, mut mixing) = (net.model.priors.like(Mask::NONE), Mixing::PERFECT);
    for first_chain in (0..chains).step_by(LANES) {
        // Only tuned thinning makes a batch forget the shared start, so a user's own steps count from a fresh one.
        let (mut run, burn_in) = match (options.thinning, options.burn_in) {
            (None, None) => (Run { supplies: Vec::new(), ..tuned.run.clone() }, BURN_IN_WORLDS * thinning),
            (_, burn_in) => {
                let usual = CHAIN_WORLDS / 2 * thinning.max(kernel.steps_per_pass());
                (Run::new(scatter(net, random, stop)?), burn_in.map_or(usual, |steps| steps as usize))
            }
        };
        kernel.advance(&mut run, burn_in, random, stop)?;
        // All sixteen chains are judged on a full record, however few of their worlds the user wants.
        for first_time in (0..length).step_by(CHAIN_WORLDS) {
            let mut record = Record::new(net);
            while record.len() < if first_chain == 0 { CHAIN_WORLDS } else { length } {
                kernel.advance(&mut run, thinning, random, stop)?;
                record.keep(net, &run.state);
            }
            if first_chain == 0 {
                mixing = mixing.worst(Judge::new(&record, FALSE_ALARMS).record(&record));
            }
            for (lane, chain) in (first_chain..chains).take(LANES).enumerate() {
                let (start, end) = (chain * BATCH_WORLDS / chains + first_time, (chain + 1) * BATCH_WORLDS / chains);
                for (worlds, kept) in worlds.items.iter_mut().zip(&record.worlds.items).filter(|_| start < end) {
                    copy_bits(kept.0[lane], (end - start).min(CHAIN_WORLDS), worlds, start);
                }
            }
        }
    }
    let method = kernel.method();
    let last_effort = if method == Method::SingleSite && !mixing.agree { LAST_EFFORT / 2 } else { LAST_EFFORT };
    let diagnosis = Diagnosis {
        method,
        chains: chains as u32,
        thinning: thinning.try_into().unwrap_or(u32::MAX),
        effective_worlds: (BATCH_WORLDS as f64 / mixing.time) as f32,
        agree: mixing.agree,
        improvable: options.thinning.is_none() && request.effort < last_effort,
    };
    Ok((worlds, diagnosis))
}

/// Adds the lowest `count` bits of a word to a mask, from world `start` on.
fn copy_bits(word: u64, count: usize, worlds: &mut Mask, start: usize) {
    let bits = u128::from(word & u64::MAX >> (64 - count)) << (start % 64);
    worlds.0[start / 64..].iter_mut().zip([bits as u64, (bits >> 64) as u64]).for_each(|(word, bits)| *word |= bits);
}
