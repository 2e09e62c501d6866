//! The entry points, which take a graph down the ladder: prune, eliminate what is cheap, and run chains on the rest.

use marginalia_base::Mask;

use crate::exact::{Combine, Elimination, Spread, expand, order};
use crate::field::MarkovField;
use crate::graph::forbids;
use crate::ragged::Ragged;
use crate::random::{Random, Stream};
use crate::request::{DRAFT, EXACT, Failure, Stop, poll};
use crate::search::{Domains, Search};
use crate::{Diagnosis, Factor, Graph, Proposal, Request, chains, partitions};

/// At effort 0, elimination may cost this many bucket entries for each variable: about what chains would.
const ENTRIES_PER_VARIABLE: usize = 1 << 15;
/// Or this many times more. A tally's modes are known in advance, but chains may overlook one that tables make.
const WITHOUT_TALLIES: usize = 8;
/// Times the scale of the effort, the largest bucket in which a variable is eliminated for the sake of the chains.
const SOFTENING_BUCKET: usize = 512;
/// The work that [`check`] may waste on dead ends.
const CHECK_WORK: usize = 1 << 24;
/// The effort at which elimination reaches its limit of memory, for a graph of any size.
const FULL_EFFORT: u32 = 6;

/// Gets a batch's index in the request, a variable, a value and the worlds in which the variable has it: once for every
/// value that is taken at all, in no particular order.
pub type Sink<'a> = dyn FnMut(usize, u32, u32, &Mask) + 'a;

/// [`draw`] or [`draft`].
pub type Draw = fn(&Graph, &Request, &mut Sink) -> Result<Vec<Diagnosis>, Failure>;

/// Draws batches of worlds. `sink` gets nothing before a failure to find a possible world.
pub fn draw(graph: &Graph, request: &Request, sink: &mut Sink) -> Result<Vec<Diagnosis>, Failure> {
    if graph.has_partitions() {
        return partitions::draw(graph, request, sink);
    }
    let eliminate = request.options.proposal == Proposal::Auto;
    with_fallback(graph, request.effort, request.stop, |effort| {
        let combine = (eliminate || effort > request.effort).then_some(Combine::Sum);
        let (reduction, core) = Reduction::new(graph, combine, Some(effort), request.stop)?;
        let mut emit = |index: usize, core: Vec<Spread>, random: &mut Random| reduction.emit(index, core, random, sink);
        if core.len() > 0 {
            return chains::draw(core, request, &mut emit);
        }
        let batches = request.batches.iter().enumerate().map(|(index, &batch)| {
            poll(request.stop)?;
            emit(index, Vec::new(), &mut Random::new(request.seed, Stream::Batch(batch)));
            Ok(EXACT)
        });
        batches.collect()
    })
}

/// As [`draw`], in about the time of a few sweeps, whatever the request's effort and thinning. Trees are drawn exactly.
/// Of anything else the worlds are possible, and the diagnosis says that they are no more than that.
pub fn draft(graph: &Graph, request: &Request, sink: &mut Sink) -> Result<Vec<Diagnosis>, Failure> {
    if graph.has_partitions() {
        return partitions::draft(graph, request, sink);
    }
    let combine = (request.options.proposal == Proposal::Auto).then_some(Combine::Sum);
    with_fallback(graph, FULL_EFFORT, request.stop, |_| {
        let (reduction, core) = Reduction::new(graph, combine, None, request.stop)?;
        let batches = request.batches.iter().enumerate().map(|(index, &batch)| {
            poll(request.stop)?;
            let (random, is_exact) = (&mut Random::new(request.seed, Stream::Batch(batch)), core.len() == 0);
            let core = if is_exact { Vec::new() } else { chains::draft(&core, random, request.stop)? };
            reduction.emit(index, core, random, sink);
            Ok(if is_exact { EXACT } else { DRAFT })
        });
        batches.collect()
    })
}

/// The most probable world where elimination is cheap, and otherwise the best that annealing finds.
pub fn likeliest(graph: &Graph, seed: u64, stop: Stop) -> Result<Vec<u32>, Failure> {
    if graph.has_partitions() {
        return partitions::likeliest(graph, seed, stop);
    }
    with_fallback(graph, 1, stop, |effort| {
        let (reduction, core) = Reduction::new(graph, Some(Combine::Max), Some(effort), stop)?;
        let core = if core.len() > 0 {
            chains::anneal(core, &mut Random::new(seed, Stream::Search), stop)?
        } else {
            Vec::new()
        };
        let world = reduction.stages.iter().rev().fold(core, |kept, stage| stage.maximize(&kept));
        Ok((0..).zip(world).map(|(variable, value)| reduction.value(variable, value)).collect())
    })
}

/// A quick, bounded search for one possible world. It costs nothing if no factor forbids anything.
pub fn check(graph: &Graph, stop: Stop) -> Result<(), Failure> {
    if !graph.factors.iter().any(Factor::forbids) {
        return Ok(());
    }
    if graph.has_partitions() {
        return partitions::check(graph, stop);
    }
    let random = &mut Random::new(0, Stream::Search);
    Search::new(Domains::of_graph(graph))?.world(|_| None, CHECK_WORK, random, stop).map(drop)
}

/// Where search finds no world to start from, elimination gets its full effort. Failures in a reduced field no longer
/// know their factors, so a search of the graph itself names them.
fn with_fallback<T>(
    graph: &Graph,
    effort: u32,
    stop: Stop,
    mut work: impl FnMut(u32) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let failure = match work(effort) {
        Err(Failure::NotFound { .. }) if effort < FULL_EFFORT => work(FULL_EFFORT),
        outcome => outcome,
    };
    let proved = match failure {
        Ok(_) | Err(Failure::Stopped) => return failure,
        Err(failure) => matches!(failure, Failure::Impossible { .. }),
    };
    let (variables, factors) = match check(graph, stop) {
        Err(Failure::NotFound { variables, factors }) if !proved => (variables, factors),
        Err(failure @ (Failure::Stopped | Failure::Impossible { .. })) => return Err(failure),
        _ => (
            (0..graph.sizes.len() as u32).collect(),
            (0..graph.factors.len()).filter(|&x| graph.factors[x].forbids()).collect(),
        ),
    };
    Err(if proved { Failure::Impossible { variables, factors } } else { Failure::NotFound { variables, factors } })
}

/// All that was taken out of a graph to leave its core, and so the way back from the core's worlds to the graph's.
struct Reduction<'a> {
    /// If impossible values were dropped, the graph's number for each that is left.
    values: Option<Ragged<u32>>,
    stages: Vec<Elimination<'a>>,
    variables: u32,
}

impl<'a> Reduction<'a> {
    /// Also returns the core. Without `combine`, nothing is eliminated, and without any `effort` only trees and paths.
    fn new(
        graph: &Graph<'a>,
        combine: Option<Combine>,
        effort: Option<u32>,
        stop: Stop,
    ) -> Result<(Self, MarkovField<'a>), Failure> {
        let mut mrf = MarkovField::new(graph);
        let mut reduction = Reduction { values: None, stages: Vec::new(), variables: mrf.len() };
        if graph.factors.iter().any(Factor::forbids) {
            reduction.values = Some(mrf.prune(&Search::new(Domains::of_graph(graph))?.domains.allowed));
        }
        let Some(combine) = combine else { return Ok((reduction, mrf)) };
        let mut eliminate = |mrf: MarkovField<'a>, order: &[u32]| {
            let (stage, rest) = Elimination::new(mrf, order, combine, stop)?;
            reduction.stages.push(stage);
            Ok(rest)
        };
        let order = order::thin(&mrf);
        let mut core = eliminate(mrf, &order)?;
        let Some(effort) = effort else { return Ok((reduction, core)) };
        let scale = 4usize.pow(effort.min(FULL_EFFORT + 2));
        let caution = if core.tallies.is_empty() { WITHOUT_TALLIES } else { 1 };
        let budget = caution * scale * ENTRIES_PER_VARIABLE * (core.len() as usize + 16);
        if core.len() > 0
            && let Some(tables) = expand(&core, budget)
            && let Some(order) = order::complete(&tables, budget, scale, stop)?
        {
            core = eliminate(tables, &order)?;
        } else if effort > 0 && core.potentials.iter().any(|potential| forbids(&potential.weights)) {
            // Chains can hardly cross a hard table, but summing out some of its variables softens it.
            let order = order::partial(&core, SOFTENING_BUCKET * scale.min(64), stop)?;
            core = eliminate(core, &order)?;
        }
        Ok((reduction, core))
    }

    fn value(&self, variable: u32, value: u32) -> u32 {
        self.values.as_ref().map_or(value, |values| values[variable][value as usize])
    }

    /// Completes one batch, given the core's worlds.
    fn emit(&self, index: usize, core: Vec<Spread>, random: &mut Random, sink: &mut Sink) {
        let visit = &mut |variable: u32, spread: &Spread| {
            spread.iter().for_each(|(value, worlds)| sink(index, variable, self.value(variable, *value), worlds))
        };
        let Some((first, later)) = self.stages.split_first() else {
            return (0..self.variables).zip(&core).for_each(|(variable, spread)| visit(variable, spread));
        };
        let kept = later.iter().rev().fold(core, |kept, stage| stage.complete(kept, random));
        first.draw(kept, random, visit);
    }
}
