//! A choice of moves, and chains that run under it.

use super::adjacency::Adjacency;
use super::moves::joint::{JointMove, Supply};
use super::moves::jump::Jump;
use super::moves::local;
use super::moves::swendsen_wang::SwendsenWang;
use super::moves::tempering::{Ladder, Replicas};
use super::state::State;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};
use crate::{Method, Proposal};

/// Roughly the nanoseconds of work between polls of `stop`.
const POLL_COST: f64 = 1e6;

const SETTLING_SWEEPS: usize = 6;

/// What one step does, besides a sweep, the joint moves and the jumps.
pub(super) enum Extra<'a> {
    Nothing,
    SwendsenWang(SwendsenWang),
    Tempering(Box<Ladder<'a>>),
}

pub(super) struct Kernel<'a> {
    pub adjacency: &'a Adjacency<'a>,
    pub proposal: Proposal,
    pub joints: Vec<JointMove<'a>>,
    pub jumps: &'a [Jump],
    pub extra: Extra<'a>,
    sweep_cost: f64,
}

/// Sixteen chains under way.
#[derive(Clone)]
pub(super) struct Chains<'a> {
    pub state: State<'a>,
    pub replicas: Replicas<'a>,
    /// One for each joint move.
    pub supplies: Vec<Supply>,
    /// The variable that a single-site step updates next.
    pub cursor: usize,
}

impl<'a> Chains<'a> {
    pub fn new(state: State<'a>) -> Chains<'a> {
        Chains { state, replicas: Replicas::default(), supplies: Vec::new(), cursor: 0 }
    }
}

impl<'a> Kernel<'a> {
    pub fn new(adjacency: &'a Adjacency<'a>, proposal: Proposal, jumps: &'a [Jump], extra: Extra<'a>) -> Kernel<'a> {
        let jumps = if proposal == Proposal::Auto { jumps } else { &[] };
        Kernel { adjacency, proposal, joints: Vec::new(), jumps, extra, sweep_cost: adjacency.sweep_cost() }
    }

    pub fn method(&self) -> Method {
        match (self.proposal, &self.extra) {
            (Proposal::Auto, Extra::Tempering(_)) => Method::Tempering,
            (Proposal::Auto, _) => Method::Joint,
            _ => Method::SingleSite,
        }
    }

    /// The steps in which every variable is visited once.
    pub fn steps_per_pass(&self) -> usize {
        if self.proposal == Proposal::Auto { 1 } else { self.adjacency.mrf.len() as usize }
    }

    /// Roughly the nanoseconds of a pass.
    pub fn cost(&self) -> f64 {
        let extra = match &self.extra {
            Extra::Nothing => 0.0,
            Extra::SwendsenWang(clusters) => clusters.cost(),
            Extra::Tempering(ladder) => ladder.sweeps() * self.sweep_cost,
        };
        let jumps: f64 = self.jumps.iter().map(|jump| jump.cost(self.adjacency)).sum();
        self.sweep_cost + self.joints.iter().map(JointMove::cost).sum::<f64>() + jumps + extra
    }

    pub fn advance(
        &self,
        chains: &mut Chains<'a>,
        mut steps: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<(), Failure> {
        let (adjacency, count) = (self.adjacency, self.adjacency.mrf.len() as usize);
        let steps_per_poll = (POLL_COST / self.cost() * self.steps_per_pass() as f64) as usize + 1;
        while steps > 0 {
            poll(stop)?;
            let stretch = steps.min(steps_per_poll);
            let variables = (0..count as u32).cycle().skip(chains.cursor).take(stretch);
            match self.proposal {
                Proposal::Auto => (0..stretch).for_each(|_| self.step(chains, random)),
                Proposal::Gibbs => local::gibbs(&mut chains.state, adjacency, variables, 1.0, random),
                Proposal::Metropolis => local::metropolis(&mut chains.state, adjacency, variables, random),
            }
            (chains.cursor, steps) = ((chains.cursor + stretch) % count, steps - stretch);
        }
        Ok(())
    }

    /// Takes new joint moves, and respaces the ladder if there is one.
    pub fn adapt(&mut self, joints: Vec<JointMove<'a>>, chains: &mut Chains<'a>) {
        self.joints = joints;
        chains.supplies.clear();
        if let Extra::Tempering(ladder) = &mut self.extra {
            ladder.adapt(&mut chains.replicas);
        }
    }

    /// Lifts chains out of hopeless worlds, and returns whether there were any. It belongs to burn-in only.
    pub fn rescue(&self, chains: &mut Chains<'a>, random: &mut Random) -> bool {
        chains.supplies.resize_with(self.joints.len(), Supply::default);
        let mut rescued = false;
        for (joint, supply) in self.joints.iter().zip(&mut chains.supplies) {
            rescued |= joint.rescue(&mut chains.state, self.adjacency, supply, random);
        }
        rescued
    }

    /// Runs from a scattered start, with a few rescues on the way.
    pub fn burn_in(
        &self,
        chains: &mut Chains<'a>,
        steps: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<(), Failure> {
        // Joint moves would take all chains to the same place. First each finds a mode of its own, and if that is heavier, it stays.
        for _ in 0..if self.joints.is_empty() { 0 } else { SETTLING_SWEEPS } {
            local::sweep(&mut chains.state, self.adjacency, 1.0, random);
        }
        for _ in 0..3 {
            self.advance(chains, steps / 5, random, stop)?;
            self.rescue(chains, random);
        }
        self.advance(chains, steps - steps / 5 * 3, random, stop)
    }

    fn step(&self, chains: &mut Chains<'a>, random: &mut Random) {
        chains.supplies.resize_with(self.joints.len(), Supply::default);
        for (joint, supply) in self.joints.iter().zip(&mut chains.supplies) {
            (0..joint.repeats).for_each(|_| joint.step(&mut chains.state, self.adjacency, supply, random));
        }
        self.jumps.iter().for_each(|jump| jump.step(&mut chains.state, self.adjacency, random));
        match &self.extra {
            Extra::Nothing => {}
            Extra::SwendsenWang(clusters) => clusters.step(&mut chains.state, random),
            Extra::Tempering(ladder) => ladder.step(&mut chains.state, self.adjacency, &mut chains.replicas, random),
        }
        local::sweep(&mut chains.state, self.adjacency, 1.0, random);
    }
}
