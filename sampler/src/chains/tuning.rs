//! Chooses the kernel and the thinning by trying them.
//!
//! Of the kernels that have pilots, the one whose next trial is cheapest runs it, until one mixes or none can be afforded.
//! Costlier kernels join only when the others have become as costly, so a graph that plain moves suit pays for no other.

use super::adjacency::Adjacency;
use super::kernel::{Extra, Kernel};
use super::moves::swendsen_wang::SwendsenWang;
use super::moves::tempering::Ladder;
use super::pilot::Pilot;
use super::start::Start;
use crate::random::Random;
use crate::request::Failure;
use crate::{Proposal, Request};

/// At effort 0, a kept world may cost this many sweeps, or this many nanoseconds if that is more.
const SWEEPS_ALLOWED: f64 = 16.0;
const COST_ALLOWED: f64 = 2e5;

/// A kernel that may join, and about what its first trial costs, in sweeps.
type Entrant<'a> = (f64, fn(&Adjacency<'a>) -> Option<Extra<'a>>);

pub(super) fn tune<'a>(
    adjacency: &'a Adjacency<'a>,
    start: &'a Start<'a>,
    request: &Request,
    random: &mut Random,
) -> Result<Pilot<'a>, Failure> {
    let Request { options, effort, stop, .. } = *request;
    let enter = |extra, random: &mut Random| {
        Pilot::new(Kernel::new(adjacency, options.proposal, &start.jumps, extra), start.state.clone(), random, stop)
    };
    let mut plain = enter(Extra::Nothing, random)?;
    if options.thinning.is_some() {
        return Ok(plain);
    }
    // More effort is asked for after a batch fails, which its trial may not have foretold.
    plain.passes = 1 << effort;
    let sweep = adjacency.sweep_cost();
    let allowed = (SWEEPS_ALLOWED * sweep).max(COST_ALLOWED) * 4f64.powi(effort as i32);
    let entrants: [Entrant; 2] = [
        (8.0, |adjacency| SwendsenWang::new(adjacency).map(Extra::SwendsenWang)),
        (48.0, |adjacency| Some(Extra::Tempering(Ladder::new(adjacency).into()))),
    ];
    let mut entrants = entrants.into_iter().filter(|_| options.proposal == Proposal::Auto).peekable();

    let (mut leader, mut others) = (plain, Vec::new());
    while !leader.trial(random, stop)? {
        others.push(leader);
        let handicap = |pilot: &Pilot| if pilot.cost() < allowed { pilot.handicap() } else { f64::INFINITY };
        while let Some((_, extra)) =
            entrants.next_if(|x| x.0 * sweep <= others.iter().map(handicap).fold(allowed, f64::min))
        {
            others.extend(extra(adjacency).map(|extra| enter(extra, random)).transpose()?);
        }
        if others.iter().all(|pilot| pilot.cost() >= allowed) {
            leader = take_least(&mut others, |pilot| pilot.price.unwrap_or(f64::INFINITY));
            break;
        }
        leader = take_least(&mut others, handicap);
    }
    leader.passes = leader.passes.min((allowed / leader.kernel.cost()).ceil() as usize);
    Ok(leader)
}

fn take_least<'a>(pilots: &mut Vec<Pilot<'a>>, key: impl Fn(&Pilot<'a>) -> f64) -> Pilot<'a> {
    let least = (0..pilots.len()).min_by(|&a, &b| key(&pilots[a]).total_cmp(&key(&pilots[b])));
    pilots.remove(least.unwrap_or(0))
}
