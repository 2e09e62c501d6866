//! Looks for modes of the variables that are not members, from the same `lures` as in a graph without partitions.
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
use crate::chains::lures::{self, COLD, CROWD, FREE_SWEEPS, Lure, SETTLING_SWEEPS, Settling, WATCHED_SWEEPS};
use crate::field::MarkovField;
use crate::lanes::LANES;
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop};
use crate::{Factor, Graph};

/// The other chains start scattered.
const MOST_FINDINGS: usize = LANES / 2;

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
    let is_crowded = |other: u32| adjacency.terms_of[other].len() >= CROWD || !adjacency.residues_of[other].is_empty();
    if !adjacency.others().any(|other| effort > 0 || is_crowded(other)) {
        return Ok(Vec::new());
    }
    let lures = match lures::all(&without_members(graph, adjacency), &adjacency.hubs(), random, stop) {
        // The chains will fail too, and name the graph's own factors.
        Err(Failure::Impossible { .. }) => Vec::new(),
        lures => lures?,
    };
    let lures = lures.into_iter().map(|lure| (lure, random.word())).collect_vec();
    let sent = lures.par_iter().map(|(lure, seed)| Scout::send(adjacency, lure, *seed, stop));
    let mut scouts = sent.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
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

impl Scout {
    /// `None` if it ends in no possible world.
    fn send(adjacency: &Adjacency, lure: &Lure, seed: u64, stop: Stop) -> Result<Option<Scout>, Failure> {
        let mut chain = Chain::new(adjacency, Random::new(seed, Stream::Search));
        scatter_others(&mut chain);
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
        betas.into_iter().try_for_each(|beta| settle(&mut chain, beta, Moves::Eager, SETTLING_SWEEPS / 2, stop))?;
        chain.state = State::of_world(adjacency, &chain.state.world());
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
