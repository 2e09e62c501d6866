//! Looks for modes from the same `lures` as in a graph without partitions, and at the peaks of residues that read members.
//!
//! Each scout settles, and is then watched for a few sweeps. It has found something new if it kept a value throughout
//! that no scout before it ever took.

use foldhash::HashSet;
use itertools::Itertools;
use rayon::prelude::*;

use super::adjacency::Adjacency;
use super::chains::advance;
use super::moves::{Chain, Moves};
use super::start::{scatter_others, settle};
use super::state::State;
use crate::chains::lures::{self, AIMS, COLD, CROWD, FREE_SWEEPS, Lure, SETTLING_SWEEPS, Settling, WATCHED_SWEEPS};
use crate::field::MarkovField;
use crate::lanes::LANES;
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop};
use crate::{Factor, Graph, Residue};

/// The other chains start scattered.
const MOST_FINDINGS: usize = LANES / 2;
/// The power of the distribution under which a chain climbs, and never steps down.
const FROZEN: f64 = 1000.0;
const CLIMBING_SWEEPS: usize = 16;

/// A variable and a value.
type Sighting = (u32, u32);

struct Scout {
    world: Vec<u32>,
    log_weight: f64,
    /// What it took while it was watched, and of that what it never left.
    taken: Vec<Sighting>,
    kept: Vec<Sighting>,
}

/// Possible worlds in unlike modes, the heaviest first. None where no mode could hide from scattered starts.
pub(super) fn explore(
    graph: &Graph,
    adjacency: &Adjacency,
    effort: u32,
    random: &mut Random,
    stop: Stop,
) -> Result<Vec<Vec<u32>>, Failure> {
    let is_crowded = |other: u32| adjacency.terms.degree(other) >= CROWD || !adjacency.residues_of[other].is_empty();
    let lures = match adjacency.others().any(|other| effort > 0 || is_crowded(other)) {
        true => lures::all(&without_members(graph, adjacency), &adjacency.hubs(), random, stop),
        false => Ok(Vec::new()),
    };
    // With no possible world the chains fail too, and name the graph's own factors.
    let lures = lures.or_else(|failure| if failure == Failure::Stopped { Err(failure) } else { Ok(Vec::new()) })?;
    let aims = std::iter::repeat_n(None, if adjacency.reads_members { AIMS } else { 0 });
    let send = |(lure, seed): (Option<Lure>, u64)| {
        let mut chain = Chain::new(adjacency, Random::new(seed, Stream::Search));
        let world = match lure {
            Some(lure) => follow(&mut chain, &lure, stop)?,
            None => climb(graph, adjacency, &mut chain.random, stop)?,
        };
        chain.state = State::of_world(adjacency, &world);
        Scout::watch(chain, stop)
    };
    let errands = lures.into_iter().map(Some).chain(aims).map(|lure| (lure, random.word())).collect_vec();
    let mut scouts = errands.into_par_iter().map(send).filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
    scouts.sort_by(|a, b| a.log_weight.total_cmp(&b.log_weight));

    let (mut worlds, mut known, mut next) = (Vec::new(), HashSet::default(), scouts.pop());
    while let Some(scout) = next.filter(|_| worlds.len() < MOST_FINDINGS) {
        worlds.push(scout.world);
        known.extend(scout.taken);
        let novelty = |scout: &Scout| scout.kept.iter().filter(|sighting| !known.contains(*sighting)).count();
        scouts.retain(|scout| novelty(scout) > 0);
        next = scouts.iter().map(novelty).position_max().map(|newest| scouts.remove(newest));
    }
    Ok(worlds)
}

/// The factors that read no member. Members stay, with one value each, so that variables keep their numbers.
fn without_members<'a>(graph: &Graph<'a>, adjacency: &Adjacency) -> MarkovField<'a> {
    let sizes = adjacency.priors.rows().take(graph.sizes.len()).map(|prior| prior.len().max(1) as u32).collect();
    let is_ordinary = |factor: &&Factor| factor.variables().iter().all(|&it| adjacency.places[it as usize].is_none());
    let factors = graph.factors.iter().filter(is_ordinary).filter(|factor| !factor.variables().is_empty());
    MarkovField::new(&Graph { sizes, factors: factors.copied().collect() })
}

/// Where a chain settles from a lure.
fn follow(chain: &mut Chain, lure: &Lure, stop: Stop) -> Result<Vec<u32>, Failure> {
    let adjacency = chain.state.adjacency;
    scatter_others(chain);
    for &(variable, value) in lure.wanted.iter().filter(|wish| adjacency.places[wish.0 as usize].is_none()) {
        chain.state.set(variable, value);
        if lure.settling == Settling::Held {
            chain.state.hold(variable);
        }
    }
    // Members have no values to wish for. Only cold brings them round to a partition that is heavy but narrow.
    let betas = match lure.settling {
        Settling::Free => [1.0, 1.0],
        Settling::Held => [COLD, 1.0],
        Settling::Cold => [COLD, COLD],
    };
    betas.into_iter().try_for_each(|beta| settle(chain, beta, Moves::Eager, SETTLING_SWEEPS / 2, stop))?;
    Ok(chain.state.world())
}

/// A world at a peak of every residue, by a cold chain that feels only their slopes.
fn climb(graph: &Graph, adjacency: &Adjacency, random: &mut Random, stop: Stop) -> Result<Vec<u32>, Failure> {
    let size = |&variable: &u32| match adjacency.places[variable as usize] {
        Some((_, position)) => position as usize + 1,
        None => adjacency.priors[variable].len(),
    };
    let slope = |(scope, residue): &(&[u32], &Residue)| residue.aimed(&scope.iter().map(size).collect_vec(), random);
    let slopes = adjacency.residues.iter().map(slope).collect_vec();
    let partitions = graph.factors.iter().copied().filter(|factor| matches!(factor, Factor::Partition { .. }));
    let residues =
        adjacency.residues.iter().zip(&slopes).map(|(it, residue)| Factor::Residue { variables: it.0, residue });
    let adjacency =
        Adjacency::new(&Graph { sizes: graph.sizes.clone(), factors: partitions.chain(residues).collect() }, false);
    let mut chain = Chain::new(&adjacency, Random::new(random.word(), Stream::Search));
    scatter_others(&mut chain);
    settle(&mut chain, FROZEN, Moves::Eager, CLIMBING_SWEEPS, stop)?;
    Ok(chain.state.world())
}

impl Scout {
    /// `None` if it ends in no possible world.
    fn watch(mut chain: Chain, stop: Stop) -> Result<Option<Scout>, Failure> {
        advance(&mut chain, Moves::Eager, FREE_SWEEPS, stop)?;

        let mut sightings = Vec::new();
        for _ in 0..WATCHED_SWEEPS {
            advance(&mut chain, Moves::All, 1, stop)?;
            sightings.extend((0..).zip(chain.state.world()));
        }
        let counts = sightings.into_iter().sorted_unstable().dedup_with_count().collect_vec();
        Ok(chain.state.is_possible().then(|| Scout {
            world: chain.state.world(),
            log_weight: chain.state.log_weight(),
            taken: counts.iter().map(|it| it.1).collect(),
            kept: counts.iter().filter(|it| it.0 == WATCHED_SWEEPS).map(|it| it.1).collect(),
        }))
    }
}
