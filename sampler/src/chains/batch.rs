//! Fills one batch from tuned chains, as the user's settings say, and judges it.

use marginalia_base::{BATCH_WORLDS, Mask};

use super::kernel::Chains;
use super::mixing::{Judge, Mixing};
use super::pilot::Pilot;
use super::record::{CHAIN_WORLDS, Record};
use super::start::Start;
use crate::lanes::LANES;
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::Failure;
use crate::{Diagnosis, Method, Request};

/// The chance that a batch of independent worlds is judged not to be.
pub const FALSE_ALARMS: f64 = 1e-6;
/// Kept worlds' worth of steps that part a batch from the tuned chains' last worlds, where every batch starts.
const PARTING_WORLDS: usize = 6;
/// No more effort is asked for beyond this level, at which a batch takes minutes.
const LAST_EFFORT: u32 = 8;
/// Single-site chains that still disagree at this level are taken to be stuck.
const LAST_STUCK_EFFORT: u32 = 3;

/// For each value of each variable, the worlds that have it.
pub(super) fn draw(
    tuned: &Pilot,
    start: &Start,
    request: &Request,
    random: &mut Random,
) -> Result<(Ragged<Mask>, Diagnosis), Failure> {
    let Request { options, effort, stop, .. } = *request;
    let (kernel, adjacency) = (&tuned.kernel, tuned.kernel.adjacency);
    let thinning = options.thinning.map_or(tuned.thinning(), |steps| steps.max(1) as usize);
    let chains = options.chains.map_or(LANES, |chains| chains as usize).clamp(1, BATCH_WORLDS);
    let length = BATCH_WORLDS.div_ceil(chains);

    let mut worlds = adjacency.mrf.priors.like(Mask::NONE);
    let (mut mixing, mut witness) = (Mixing { time: 1.0, agree: start.scattered && !tuned.is_stuck }, None);
    for first_chain in (0..chains).step_by(LANES) {
        let mut running = Chains { supplies: Vec::new(), ..tuned.chains.clone() };
        if (options.thinning, options.burn_in) == (None, None) {
            kernel.advance(&mut running, PARTING_WORLDS * thinning, random, stop)?;
        } else {
            // Only tuned steps are known to make a batch forget a shared start, so the user's count from a fresh one.
            running = Chains::new(
                Start::new(adjacency, effort, random, stop).map_or_else(|_| start.state.clone(), |start| start.state),
            );
            let usual = CHAIN_WORLDS / 2 * thinning.max(kernel.steps_per_pass());
            kernel.burn_in(&mut running, options.burn_in.map_or(usual, |steps| steps as usize), random, stop)?;
        }
        for first_time in (0..length).step_by(CHAIN_WORLDS) {
            // The first sixteen chains are judged on full records, however few of their worlds the user wants.
            let mut record = Record::new(adjacency);
            while record.len() < if first_chain == 0 { CHAIN_WORLDS } else { length } {
                kernel.advance(&mut running, thinning, random, stop)?;
                record.keep(adjacency, &running.state);
            }
            for (lane, chain) in (first_chain..chains).take(LANES).enumerate() {
                let (from, to) = (chain * BATCH_WORLDS / chains + first_time, (chain + 1) * BATCH_WORLDS / chains);
                for (worlds, kept) in worlds.items.iter_mut().zip(&record.worlds.items).filter(|_| from < to) {
                    copy_bits(kept.0[lane], (to - from).min(CHAIN_WORLDS), worlds, from);
                }
            }
            if first_chain == 0 {
                let judge = Judge::new(&record.worlds.items, FALSE_ALARMS);
                mixing = mixing.worst(judge.record(&record));
                witness = Some((judge, record));
            }
        }
    }
    // Many short chains may all still be near their starts, which the long ones have left behind.
    if let Some((judge, record)) = witness.filter(|_| chains > LANES) {
        mixing.agree &= worlds.items.iter().zip(&record.worlds.items).all(|(a, b)| judge.alike(a, b, mixing.time));
    }

    let method = kernel.method();
    let last_effort = if method == Method::SingleSite && !mixing.agree { LAST_STUCK_EFFORT } else { LAST_EFFORT };
    let diagnosis = Diagnosis {
        method,
        chains: chains as u32,
        thinning: thinning.try_into().unwrap_or(u32::MAX),
        effective_worlds: (BATCH_WORLDS as f64 / mixing.time) as f32,
        agree: mixing.agree,
        improvable: options.thinning.is_none() && effort < last_effort,
    };
    Ok((worlds, diagnosis))
}

/// Adds the lowest `count` bits of a word to a mask, from world `start` on.
fn copy_bits(word: u64, count: usize, worlds: &mut Mask, start: usize) {
    let bits = u128::from(word & u64::MAX >> (64 - count)) << (start % 64);
    worlds.0[start / 64..].iter_mut().zip([bits as u64, (bits >> 64) as u64]).for_each(|(word, bits)| *word |= bits);
}
