//! Graphs in which some variables, the *members*, are the rows of a [`Factor::Partition`].
//!
//! A member has no small domain, so nothing is eliminated. A graph with few worlds is `enumerated`. Any other is
//! sampled by `chains`, which `start` scattered or where `scouts` ended. Their `state` holds the clusters that exist, and
//! is changed by `moves` of members and of `groups`, by a `jump` of them all, by `paths` of the other variables, and by
//! a `carry` of members with their paths.

mod adjacency;
mod carry;
mod chains;
mod enumerated;
mod groups;
mod jump;
mod moves;
mod paths;
mod scouts;
mod start;
mod state;
mod terms;
#[cfg(test)]
mod tests;
mod walk;

use marginalia_base::DisjointSets;

use self::adjacency::Adjacency;
use self::enumerated::Worlds;
use self::state::State;
pub(crate) use self::walk::Walker;
use crate::exact::Spread;
use crate::random::{Random, Stream};
use crate::request::{EXACT, Failure, Stop, poll};
use crate::{Diagnosis, Factor, Graph, Proposal, Request, Sink};

/// At effort 0, up to this many worlds are listed: about what chains would cost.
const FEW_WORLDS: f64 = 25_000.0;
/// Each level of effort up to this lists four times as many.
const FULL_EFFORT: u32 = 3;

type Emit<'a> = dyn FnMut(usize, u32, &Spread) + 'a;
/// `None` if no possible world was found.
type Drawn = Result<Option<Vec<Diagnosis>>, Failure>;

pub(crate) fn draw(graph: &Graph, request: &Request, sink: &mut Sink) -> Result<Vec<Diagnosis>, Failure> {
    list_or(graph, request, sink, |adjacency, emit| chains::draw(graph, adjacency, request, emit))
}

pub(crate) fn draft(graph: &Graph, request: &Request, sink: &mut Sink) -> Result<Vec<Diagnosis>, Failure> {
    list_or(graph, request, sink, |adjacency, emit| chains::draft(adjacency, request, emit))
}

fn list_or(
    graph: &Graph,
    request: &Request,
    sink: &mut Sink,
    by_chains: impl FnOnce(&Adjacency, &mut Emit) -> Drawn,
) -> Result<Vec<Diagnosis>, Failure> {
    let emit = &mut |index: usize, variable: u32, spread: &Spread| {
        spread.iter().for_each(|(value, worlds)| sink(index, variable, *value, worlds))
    };
    let adjacency = Adjacency::new(graph, request.options.proposal == Proposal::Auto);
    let most = FEW_WORLDS * f64::from(4u32.pow(request.effort.min(FULL_EFFORT)));
    let listed = (request.options.proposal == Proposal::Auto).then(|| Worlds::list(&adjacency, most)).flatten();
    let Some(worlds) = listed else {
        return by_chains(&adjacency, emit)?.ok_or_else(|| failure(graph, false));
    };
    if worlds.is_empty() {
        return Err(failure(graph, true));
    }
    let batch = |(index, &batch): (usize, &u32)| {
        poll(request.stop)?;
        let mut random = Random::new(request.seed, Stream::Batch(batch));
        worlds.draw(&mut random, &mut |variable, spread| emit(index, variable, spread));
        Ok(EXACT)
    };
    request.batches.iter().enumerate().map(batch).collect()
}

pub(crate) fn likeliest(graph: &Graph, seed: u64, stop: Stop) -> Result<Vec<u32>, Failure> {
    let adjacency = Adjacency::new(graph, true);
    match Worlds::list(&adjacency, FEW_WORLDS) {
        Some(worlds) => worlds.likeliest().ok_or_else(|| failure(graph, true)),
        None => chains::anneal(&adjacency, seed, stop)?.ok_or_else(|| failure(graph, false)),
    }
}

pub(crate) fn check(graph: &Graph, stop: Stop) -> Result<(), Failure> {
    let adjacency = Adjacency::new(graph, true);
    if State::new(&adjacency).is_possible() {
        return Ok(());
    }
    match Worlds::list(&adjacency, FEW_WORLDS) {
        Some(worlds) if worlds.is_empty() => Err(failure(graph, true)),
        Some(_) => Ok(()),
        None => contradiction(graph)
            .map_or_else(|| chains::find(&adjacency, stop)?.ok_or_else(|| failure(graph, false)), Err),
    }
}

fn failure(graph: &Graph, proved: bool) -> Failure {
    let factors: Vec<usize> = (0..graph.factors.len()).filter(|&at| graph.factors[at].forbids()).collect();
    let variables = factors.iter().flat_map(|&at| graph.factors[at].variables()).copied().collect();
    if proved { Failure::Impossible { variables, factors } } else { Failure::NotFound { variables, factors } }
}

/// A factor that forbids what follows from the pairs that must be together.
fn contradiction(graph: &Graph) -> Option<Failure> {
    let (mut sets, mut factors) = (DisjointSets::new(graph.sizes.len()), Vec::new());
    for (at, factor) in graph.factors.iter().enumerate() {
        if let Factor::Pair { variables: &[a, b], table } = *factor
            && table.log_weights()[0] == f64::NEG_INFINITY
        {
            sets.join(a, b);
            factors.push(at);
        }
    }
    let roots = sets.into_roots();
    graph.factors.iter().enumerate().find_map(|(at, factor)| {
        let (variables, weights) = match *factor {
            Factor::Pair { variables: variables @ [_, _], table } => (variables, &table.log_weights()[1..]),
            Factor::Census { variables, table } => (variables, table.log_weights().get(2..)?),
            _ => return None,
        };
        // From this many of the variables on, no cluster is allowed.
        let too_many = 2 + weights.iter().rposition(|weight| weight.is_finite()).map_or(0, |last| last + 1);
        let mut variables = variables.to_vec();
        variables.sort_by_key(|&variable| roots[variable as usize]);
        let mut bound = variables.chunk_by(|&a, &b| roots[a as usize] == roots[b as usize]);
        let variables = bound.find(|bound| bound.len() >= too_many)?.to_vec();
        Some(Failure::Impossible { variables, factors: [&factors[..], &[at]].concat() })
    })
}
