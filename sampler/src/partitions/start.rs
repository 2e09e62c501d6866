//! Where chains begin: with every member alone, or with too many together.

use itertools::Itertools;

use super::adjacency::Adjacency;
use super::chains::{SETTLING_WORLDS, advance};
use super::moves::{Chain, Moves};
use super::state::State;
use super::walk::Walker;
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop};

/// The starts that a chain tries before it gives up on finding a possible world.
const STARTS: usize = 6;
/// A start with too many together follows every link that weighs more than this.
const WEAK: f64 = -1.0;
/// A hub has this many times the terms of the average variable.
const HUB_LEAD: usize = 4;

/// Which members start together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gathering {
    Nothing,
    /// Those whose links allow it.
    Links,
    /// Those that a census would like together, and then those.
    Everything,
    /// Each of those clusters or not, by chance. If parts of the graph have phases of their own, these chains are
    /// left in mixtures that no jump knows, and disagree.
    Half,
}

impl Gathering {
    pub fn of_chain(number: usize, has_jump: bool) -> Gathering {
        match number % 4 {
            0 => Gathering::Nothing,
            1 | 2 if has_jump => Gathering::Half,
            1 => Gathering::Links,
            2 => Gathering::Nothing,
            _ => Gathering::Everything,
        }
    }
}

/// A chain in a possible world, after at least `sweeps` sweeps. Factors that are broken drive the search.
pub(super) fn start<'a>(
    adjacency: &'a Adjacency,
    gathering: Gathering,
    seed: u64,
    sweeps: usize,
    stop: Stop,
) -> Result<Option<Chain<'a>>, Failure> {
    let mut chain = Chain::new(adjacency, Random::new(seed, Stream::Search));
    for attempt in 0..STARTS {
        scatter_others(&mut chain);
        let is_alone = (gathering == Gathering::Nothing) == attempt.is_multiple_of(2);
        match attempt {
            _ if is_alone => {}
            0 | 1 => gather_likely(&mut chain, gathering),
            // Two members that must be together may be far apart.
            _ => {
                let mut walker = Walker::new(adjacency.len() as usize);
                gather(&mut chain, |_, member| walker.walk(&[member], |it| adjacency.links(it), |_| false).to_vec())
            }
        }
        advance(&mut chain, Moves::Eager, sweeps, stop)?;
        for _ in 0..SETTLING_WORLDS << attempt {
            if chain.state.is_possible() {
                return Ok(Some(chain));
            }
            advance(&mut chain, Moves::Eager, 1, stop)?;
        }
        chain.state = State::new(adjacency);
    }
    Ok(None)
}

/// Gives each variable that is not a member a random value. Hubs keep theirs while the others come round to them.
fn scatter_others(chain: &mut Chain) {
    let adjacency = chain.state.adjacency;
    let others = (0..adjacency.len()).filter(|&variable| !adjacency.priors[variable].is_empty()).collect_vec();
    others.iter().for_each(|&other| chain.state.set(other, chain.random.below(adjacency.priors[other].len()) as u32));
    let terms: usize = others.iter().map(|&other| adjacency.terms_of[other].len()).sum();
    let is_hub = |variable: u32| adjacency.terms_of[variable].len() * others.len() > HUB_LEAD * terms;
    if others.iter().copied().any(is_hub) {
        let paths = adjacency.paths.iter().filter(|path| !path.iter().any(|step| is_hub(step.variable)));
        paths.for_each(|path| chain.redraw(path));
    }
}

fn gather_likely(chain: &mut Chain, gathering: Gathering) {
    let adjacency = chain.state.adjacency;
    if matches!(gathering, Gathering::Everything | Gathering::Half) {
        gather_censuses(chain);
    }
    gather(chain, |state, member| {
        let links = adjacency.links[member].iter();
        links.filter(|link| state.strength(link.pair) > WEAK).map(|link| link.other).collect()
    });
    let Chain { state, random, .. } = chain;
    for slot in (0..state.clusters.len()).filter(|_| gathering == Gathering::Half && random.below(2) == 0) {
        for member in state.clusters[slot].members.clone().into_iter().skip(1) {
            state.relocate(&mut [(member, state.empty_slot())]);
        }
    }
}

/// Makes clusters of the size that each census likes best, and keeps those that are heavier than their members alone.
fn gather_censuses(Chain { state, random, walker, .. }: &mut Chain) {
    let adjacency = state.adjacency;
    let mut is_open = vec![false; adjacency.len() as usize];
    let first = random.below(adjacency.censuses.len());
    for census in adjacency.censuses[first..].iter().chain(&adjacency.censuses[..first]) {
        let each = |size: &usize| census.weights[*size] / *size as f64;
        let sizes = (1..=census.members.len()).rev();
        let Some(size @ 2..) = sizes.max_by(|a, b| each(a).total_cmp(&each(b))) else { continue };
        census.members.iter().for_each(|&member| is_open[member as usize] = is_alone(state, member));
        for (at, &member) in census.members.iter().enumerate() {
            if !is_open[member as usize] {
                continue;
            }
            let followers: Vec<u32> = if adjacency.is_linked(member) {
                let (open_links, mut room) = (|it| adjacency.links(it).filter(|&it| is_open[it as usize]), size);
                let is_last = |_| {
                    room -= 1;
                    room == 0
                };
                walker.walk(&[member], open_links, is_last).to_vec()
            } else {
                census.members[at..].iter().copied().filter(|&it| is_open[it as usize]).take(size).collect()
            };
            followers.iter().for_each(|&it| is_open[it as usize] = false);
            let (before, mut changes) =
                (state.score, followers.iter().map(|&it| (it, state.slot(member))).collect_vec());
            state.relocate(&mut changes);
            if state.score < before {
                state.relocate(&mut changes);
            }
        }
    }
}

/// Each member that is still alone, from a random one on, takes those of its `followers` that are.
fn gather(Chain { state, random, .. }: &mut Chain, mut followers: impl FnMut(&State, u32) -> Vec<u32>) {
    let mut members = state.adjacency.members().collect_vec();
    let first = random.below(members.len());
    members.rotate_left(first);
    for member in members {
        if is_alone(state, member) {
            let alone = followers(state, member).into_iter().filter(|&it| is_alone(state, it));
            state.relocate(&mut alone.map(|it| (it, state.slot(member))).collect_vec());
        }
    }
}

fn is_alone(state: &State, member: u32) -> bool {
    state.clusters[state.slot(member) as usize].members.len() == 1
}
