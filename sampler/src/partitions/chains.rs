//! Sixteen chains from scattered starts, each of which gives 64 worlds to a batch.

use itertools::Itertools;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::moves::{Chain, Moves};
use super::net::Net;
use super::state::State;
use crate::chains::{CHAIN_WORLDS, FALSE_ALARMS, Judge, above_median};
use crate::exact::Spread;
use crate::lanes::{LANES, Lanes, each};
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop, poll};
use crate::{BATCH_WORLDS, Diagnosis, Mask, Method, Proposal, Request};

/// Kept worlds' worth of sweeps in which a chain settles, and then as many in which it forgets how.
const SETTLING_WORLDS: usize = 12;
/// A sweep of fewer variables than this is so cheap that two are made for each world, and on one thread.
const FEW_VARIABLES: u32 = 256;
/// The starts that a chain tries before it gives up on finding a possible world.
const STARTS: usize = 6;
/// No more effort is asked for beyond this level.
const LAST_EFFORT: u32 = 5;
const ANNEALED_CHAINS: usize = 4;
/// The inverse temperatures of annealing, for as many sweeps each as it takes to settle.
const COOLING: [f64; 4] = [1.0, 2.0, 5.0, 100.0];

/// The values that a variable took in one chain, and the worlds in which it had each.
type Trace = SmallVec<[(u32, u64); 1]>;

/// `None` if no possible world was found.
pub(super) fn draw(
    net: &Net,
    request: &Request,
    random: &mut Random,
    emit: &mut dyn FnMut(u32, &Spread),
) -> Result<Option<Diagnosis>, Failure> {
    let Request { options, effort, stop, .. } = *request;
    let is_small = net.len() < FEW_VARIABLES;
    let usual = 4usize.pow(effort.min(LAST_EFFORT)) << usize::from(is_small);
    let thinning = options.thinning.map_or(usual, |sweeps| sweeps.max(1) as usize);
    let burn_in = options.burn_in.map_or(2 * SETTLING_WORLDS * usual, |sweeps| sweeps as usize);
    let moves = if options.proposal == Proposal::Auto { Moves::All } else { Moves::Single };
    let run = |(number, seed): (usize, u64)| {
        let Some(mut chain) = start(net, number, seed, burn_in / 2, stop)? else { return Ok(None) };
        advance(&mut chain, moves, burn_in / 2, stop)?;
        let (mut traces, mut weights, mut world) = (vec![Trace::new(); net.len() as usize], Vec::new(), Vec::new());
        for time in 0..CHAIN_WORLDS {
            advance(&mut chain, moves, thinning, stop)?;
            weights.push(chain.state.log_weight());
            chain.state.world(&mut world);
            for (trace, value) in traces.iter_mut().zip(world.drain(..)) {
                match trace.iter_mut().find(|taken| taken.0 == value) {
                    Some(taken) => taken.1 |= 1 << time,
                    None => trace.push((value, 1 << time)),
                }
            }
        }
        Ok(Some((traces, weights)))
    };
    let seeds = (0..LANES).map(|_| random.word()).collect_vec();
    let runs = seeds.into_par_iter().enumerate().with_min_len(if is_small { LANES } else { 1 }).map(run);
    let Some(runs) = runs.collect::<Result<Option<Vec<_>>, Failure>>()? else { return Ok(None) };

    let weights = (0..CHAIN_WORLDS).map(|time| Lanes(each(|lane| runs[lane].1[time]))).collect_vec();
    let (mut statistics, mut spread) = (vec![above_median(&weights)], Spread::new());
    for variable in 0..net.len() {
        let taken =
            (0..LANES).flat_map(|lane| runs[lane].0[variable as usize].iter().map(move |it| (it.0, lane, it.1)));
        spread.clear();
        for (value, lane, worlds) in taken.sorted_unstable() {
            spread.extend(spread.last().is_none_or(|last| last.0 != value).then_some((value, Mask::NONE)));
            spread.last_mut().expect("just pushed").1.0[lane] = worlds;
        }
        statistics.extend(spread.iter().map(|taken| taken.1).filter(Judge::watches));
        emit(variable, &spread);
    }
    let mixing = Judge::new(&statistics, FALSE_ALARMS).all(&statistics);
    Ok(Some(Diagnosis {
        method: if moves == Moves::All { Method::SplitMerge } else { Method::SingleSite },
        chains: LANES as u32,
        thinning: thinning as u32,
        effective_worlds: (BATCH_WORLDS as f64 / mixing.time) as f32,
        agree: mixing.agree,
        improvable: options.thinning.is_none() && effort < LAST_EFFORT,
    }))
}

/// The best world of a few chains that are cooled until they stop.
pub(super) fn anneal(net: &Net, seed: u64, stop: Stop) -> Result<Option<Vec<u32>>, Failure> {
    let cool = |number: usize| {
        let Some(mut chain) = start(net, number, seed ^ number as u64, SETTLING_WORLDS, stop)? else { return Ok(None) };
        for beta in COOLING {
            chain.beta = beta;
            advance(&mut chain, Moves::Eager, SETTLING_WORLDS, stop)?;
        }
        let mut world = Vec::new();
        chain.state.world(&mut world);
        Ok(Some((chain.state.log_weight(), world)))
    };
    let worlds = (0..ANNEALED_CHAINS).into_par_iter().map(cool).collect::<Result<Vec<_>, Failure>>()?;
    Ok(worlds.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1))
}

/// Whether a quick search finds a possible world.
pub(super) fn find(net: &Net, stop: Stop) -> Result<Option<()>, Failure> {
    Ok(start(net, 0, 0, 0, stop)?.map(drop))
}

/// A chain in a possible world, after at least `sweeps` sweeps. Even-numbered chains start with every member alone,
/// and odd ones with too many together. Factors that are broken then drive the search.
fn start<'a>(net: &'a Net, number: usize, seed: u64, sweeps: usize, stop: Stop) -> Result<Option<Chain<'a>>, Failure> {
    let mut chain = Chain::new(net, Random::new(seed, Stream::Search));
    for attempt in 0..STARTS {
        if (number + attempt) % 2 == 1 {
            // Two members that must be together may have only weak links between them.
            gather(&mut chain.state, if attempt < 2 { 0.0 } else { f64::NEG_INFINITY });
        }
        for variable in (0..net.len()).filter(|&variable| !net.priors[variable].is_empty()) {
            chain.state.set(variable, chain.random.below(net.priors[variable].len()) as u32);
        }
        advance(&mut chain, Moves::Eager, sweeps, stop)?;
        for _ in 0..SETTLING_WORLDS << attempt {
            if chain.state.is_possible() {
                return Ok(Some(chain));
            }
            advance(&mut chain, Moves::Eager, 1, stop)?;
        }
        chain.state = State::new(net);
    }
    Ok(None)
}

/// From members that are all alone, joins those that links of more than some strength lead to.
fn gather(state: &mut State, least: f64) {
    let net = state.net;
    let mut walker = super::Walker::new(net.len() as usize);
    for member in net.members() {
        let slot = state.slot(member);
        if state.clusters[slot as usize].members.len() == 1 {
            let strong = |it: u32| {
                net.bonds[it].iter().filter(|bond| bond.is_link && state.strength(bond.pair) > least).map(|it| it.other)
            };
            let mut changes = walker.walk(&[member], strong, |_| false).iter().map(|&it| (it, slot)).collect_vec();
            state.relocate(&mut changes);
        }
    }
}

fn advance(chain: &mut Chain, moves: Moves, sweeps: usize, stop: Stop) -> Result<(), Failure> {
    for sweep in 0..sweeps {
        if sweep % 64 == 63 || chain.state.net.len() >= FEW_VARIABLES {
            poll(stop)?;
        }
        chain.sweep(moves);
    }
    Ok(())
}
