//! Chooses the kernel and the thinning by trying them.
//!
//! Of the kernels in the contest, the one whose next trial is cheapest runs it, until one mixes or none can be afforded.
//! Costlier kernels join only when the others have become as costly, so a graph that plain moves suit pays for no other.

use super::contender::Contender;
use super::kernel::{Extra, Kernel};
use super::moves::clusters::Clusters;
use super::moves::tempering::Ladder;
use super::net::Net;
use super::state::State;
use crate::random::Random;
use crate::request::Failure;
use crate::{Proposal, Request};

/// At effort 0, a kept world may cost this many sweeps, or this many nanoseconds if that is more.
const SWEEPS_ALLOWED: f64 = 16.0;
const COST_ALLOWED: f64 = 2e5;

/// A kernel that may join, and about what its first trial costs, in sweeps.
type Entrant<'a> = (f64, fn(&Net<'a>) -> Option<Extra<'a>>);

pub(super) fn tune<'a>(
    net: &'a Net<'a>,
    start: &State<'a>,
    request: &Request,
    random: &mut Random,
) -> Result<Contender<'a>, Failure> {
    let Request { options, effort, stop, .. } = *request;
    let enter = |extra, random: &mut Random| {
        Contender::new(Kernel::new(net, options.proposal, extra), start.clone(), random, stop)
    };
    let mut plain = enter(Extra::Nothing, random)?;
    if options.thinning.is_some() {
        return Ok(plain);
    }
    // More effort is asked for after a batch fails, which its trial may not have foretold.
    plain.passes = 1 << effort;
    let sweep = net.sweep_cost();
    let allowed = (SWEEPS_ALLOWED * sweep).max(COST_ALLOWED) * 4f64.powi(effort as i32);
    let entrants: [Entrant; 2] = [
        (8.0, |net| Clusters::new(net).map(Extra::Clusters)),
        (48.0, |net| Some(Extra::Tempering(Ladder::new(net).into()))),
    ];
    let mut entrants = entrants.into_iter().filter(|_| options.proposal == Proposal::Auto).peekable();

    let (mut leader, mut others) = (plain, Vec::new());
    while !leader.trial(random, stop)? {
        others.push(leader);
        let handicap =
            |contender: &Contender| if contender.cost() < allowed { contender.handicap() } else { f64::INFINITY };
        while let Some((_, extra)) =
            entrants.next_if(|x| x.0 * sweep <= others.iter().map(handicap).fold(allowed, f64::min))
        {
            others.extend(extra(net).map(|extra| enter(extra, random)).transpose()?);
        }
        if others.iter().all(|contender| contender.cost() >= allowed) {
            leader = take_least(&mut others, |contender| contender.price.unwrap_or(f64::INFINITY));
            break;
        }
        leader = take_least(&mut others, handicap);
    }
    leader.passes = leader.passes.min((allowed / leader.kernel.cost()).ceil() as usize);
    Ok(leader)
}

fn take_least<'a>(contenders: &mut Vec<Contender<'a>>, key: impl Fn(&Contender<'a>) -> f64) -> Contender<'a> {
    let least = (0..contenders.len()).min_by(|&a, &b| key(&contenders[a]).total_cmp(&key(&contenders[b])));
    contenders.remove(least.unwrap_or(0))
}
