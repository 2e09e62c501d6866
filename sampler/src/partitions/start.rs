//! Where chains begin: with every member alone, with too many together, or in a known world.

use itertools::Itertools;

use super::adjacency::Adjacency;
use super::chains::{SETTLING_WORLDS, advance};
use super::moves::{Chain, Moves};
use super::state::State;
use super::walk::Walker;
use crate::chains::lures::{COLD, SETTLING_SWEEPS};
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop};

/// The starts that a chain tries before it gives up on finding a possible world.
const STARTS: usize = 6;
/// A start with too many together follows every link that weighs more than this.
const WEAK: f64 = -1.0;
/// The power of the distribution for a hot start, under which a penalty still forbids.
const HOT: f64 = 1e-4;

/// Which members start together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gathering<'a> {
    Nothing,
    /// Those whose links allow it.
    Links,
    /// Those that come together in the cold, which leads to heavy partitions however few they are.
    Cold,
    /// Those that a census would like together, and then those whose links allow it.
    Everything,
    /// Any, as if only hard factors bore on them. Loose partitions may be many enough to outweigh a peak.
    Hot,
    /// As in a possible world, which gives the other variables too.
    World(&'a [u32]),
    /// Each of its clusters or not, by chance. If parts of the graph have phases of their own, these chains are left
    /// in mixtures that no jump knows, and disagree.
    Half(&'a [u32]),
}

impl Gathering<'_> {
    pub const SCATTERED: [Gathering<'static>; 5] =
        [Gathering::Nothing, Gathering::Links, Gathering::Cold, Gathering::Everything, Gathering::Hot];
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
        match (attempt, gathering) {
            (0, Gathering::World(world)) => {
                chain.state = State::of_world(adjacency, world);
                return Ok(Some(chain));
            }
            (0, Gathering::Half(world)) => {
                chain.state = State::of_world(adjacency, world);
                dissolve_half(&mut chain);
            }
            (0, Gathering::Cold) => settle(&mut chain, COLD, Moves::Eager, SETTLING_SWEEPS, stop)?,
            // Tables of pairs alone put no barrier around the partition in which all are apart.
            (0, Gathering::Hot) if adjacency.censuses.is_empty() && !adjacency.reads_members => {}
            (0, Gathering::Hot) => settle(&mut chain, HOT, Moves::Single, SETTLING_SWEEPS, stop)?,
            _ if (gathering == Gathering::Nothing) == attempt.is_multiple_of(2) => {}
            (0 | 1, _) => gather_likely(&mut chain, gathering),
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

/// Some sweeps under a power of the distribution.
pub(super) fn settle(chain: &mut Chain, beta: f64, moves: Moves, sweeps: usize, stop: Stop) -> Result<(), Failure> {
    chain.beta = beta;
    advance(chain, moves, sweeps, stop)?;
    chain.beta = 1.0;
    Ok(())
}

/// Gives each variable that is not a member a random value.
pub(super) fn scatter_others(Chain { state, random, .. }: &mut Chain) {
    let adjacency = state.adjacency;
    adjacency.others().for_each(|other| state.set(other, random.below(adjacency.priors[other].len()) as u32));
}

fn gather_likely(chain: &mut Chain, gathering: Gathering) {
    let adjacency = chain.state.adjacency;
    if gathering == Gathering::Everything {
        gather_censuses(chain);
    }
    gather(chain, |state, member| {
        let links = adjacency.links[member].iter();
        links.filter(|link| state.strength(link.pair) > WEAK).map(|link| link.other).collect()
    });
}

fn dissolve_half(Chain { state, random, .. }: &mut Chain) {
    for cluster in state.clusters.clone().into_iter().filter(|_| random.below(2) == 0) {
        for member in cluster.members.into_iter().skip(1) {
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
        // Chains that all began with the same members could all jump away, and never return to any others.
        let members = census.members.iter().copied().sorted_by_cached_key(|_| random.word()).collect_vec();
        for (at, &member) in members.iter().enumerate() {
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
                members[at..].iter().copied().filter(|&it| is_open[it as usize]).take(size).collect()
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
