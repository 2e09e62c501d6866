//! A choice of moves, and chains that run under it.

use super::moves::blocks::{Block, Supply};
use super::moves::clusters::Clusters;
use super::moves::local;
use super::moves::tempering::{Ladder, Replicas};
use super::net::Net;
use super::state::State;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};
use crate::{Method, Proposal};

/// Roughly the nanoseconds of work between polls of `stop`.
const POLL_COST: f64 = 1e6;

const SETTLING_SWEEPS: usize = 6;

/// What one step does, besides a sweep and the blocks.
pub(super) enum Extra<'a> {
    Nothing,
    Clusters(Clusters),
    Tempering(Box<Ladder<'a>>),
}

pub(super) struct Kernel<'a> {
    pub net: &'a Net<'a>,
    pub proposal: Proposal,
    pub blocks: Vec<Block<'a>>,
    pub extra: Extra<'a>,
    sweep_cost: f64,
}

/// Sixteen chains under way.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub state: State<'a>,
    pub replicas: Replicas<'a>,
    /// One for each block.
    pub supplies: Vec<Supply>,
    /// The variable that a single-site step updates next.
    pub cursor: usize,
}

impl<'a> Run<'a> {
    pub fn new(state: State<'a>) -> Run<'a> {
        Run { state, replicas: Replicas::default(), supplies: Vec::new(), cursor: 0 }
    }
}

impl<'a> Kernel<'a> {
    pub fn new(net: &'a Net<'a>, proposal: Proposal, extra: Extra<'a>) -> Kernel<'a> {
        Kernel { net, proposal, blocks: Vec::new(), extra, sweep_cost: net.sweep_cost() }
    }

    pub fn method(&self) -> Method {
        match (self.proposal, &self.extra) {
            (Proposal::Auto, Extra::Tempering(_)) => Method::Tempering,
            (Proposal::Auto, _) => Method::Blocks,
            _ => Method::SingleSite,
        }
    }

    /// The steps in which every variable is visited once.
    pub fn steps_per_pass(&self) -> usize {
        if self.proposal == Proposal::Auto { 1 } else { self.net.model.len() as usize }
    }

    /// Roughly the nanoseconds of a pass.
    pub fn cost(&self) -> f64 {
        let extra = match &self.extra {
            Extra::Nothing => 0.0,
            Extra::Clusters(clusters) => clusters.cost(),
            Extra::Tempering(ladder) => ladder.sweeps() * self.sweep_cost,
        };
        self.sweep_cost + self.blocks.iter().map(Block::cost).sum::<f64>() + extra
    }

    pub fn advance(&self, run: &mut Run<'a>, mut steps: usize, random: &mut Random, stop: Stop) -> Result<(), Failure> {
        let (net, count) = (self.net, self.net.model.len() as usize);
        let steps_per_poll = (POLL_COST / self.cost() * self.steps_per_pass() as f64) as usize + 1;
        while steps > 0 {
            poll(stop)?;
            let stretch = steps.min(steps_per_poll);
            let variables = (0..count as u32).cycle().skip(run.cursor).take(stretch);
            match self.proposal {
                Proposal::Auto => (0..stretch).for_each(|_| self.step(run, random)),
                Proposal::Gibbs => local::gibbs(&mut run.state, net, variables, 1.0, random),
                Proposal::Metropolis => local::metropolis(&mut run.state, net, variables, random),
            }
            (run.cursor, steps) = ((run.cursor + stretch) % count, steps - stretch);
        }
        Ok(())
    }

    /// Takes new blocks, and respaces the ladder if there is one.
    pub fn adapt(&mut self, blocks: Vec<Block<'a>>, run: &mut Run<'a>) {
        self.blocks = blocks;
        run.supplies.clear();
        if let Extra::Tempering(ladder) = &mut self.extra {
            ladder.adapt(&mut run.replicas);
        }
    }

    /// Lifts chains out of hopeless worlds, and returns whether there were any. It belongs to burn-in only.
    pub fn rescue(&self, run: &mut Run<'a>, random: &mut Random) -> bool {
        run.supplies.resize_with(self.blocks.len(), Supply::default);
        let mut rescued = false;
        for (block, supply) in self.blocks.iter().zip(&mut run.supplies) {
            rescued |= block.rescue(&mut run.state, self.net, supply, random);
        }
        rescued
    }

    /// Runs from a scattered start, with a few rescues on the way.
    pub fn burn_in(&self, run: &mut Run<'a>, steps: usize, random: &mut Random, stop: Stop) -> Result<(), Failure> {
        // Blocks would take all chains to the same place. First each finds a mode of its own, and if that is heavier, it stays.
        for _ in 0..if self.blocks.is_empty() { 0 } else { SETTLING_SWEEPS } {
            local::sweep(&mut run.state, self.net, 1.0, random);
        }
        for _ in 0..3 {
            self.advance(run, steps / 5, random, stop)?;
            self.rescue(run, random);
        }
        self.advance(run, steps - steps / 5 * 3, random, stop)
    }

    fn step(&self, run: &mut Run<'a>, random: &mut Random) {
        run.supplies.resize_with(self.blocks.len(), Supply::default);
        for (block, supply) in self.blocks.iter().zip(&mut run.supplies) {
            (0..block.repeats).for_each(|_| block.step(&mut run.state, self.net, supply, random));
        }
        match &self.extra {
            Extra::Nothing => {}
            Extra::Clusters(clusters) => clusters.step(&mut run.state, random),
            Extra::Tempering(ladder) => ladder.step(&mut run.state, self.net, &mut run.replicas, random),
        }
        local::sweep(&mut run.state, self.net, 1.0, random);
    }
}
