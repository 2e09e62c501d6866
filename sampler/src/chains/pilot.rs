//! A pilot run: one kernel with chains of its own, from which it learns how to move and how much to thin.

use super::batch;
use super::kernel::{Chains, Kernel};
use super::mixing::Judge;
use super::moves::history::History;
use super::moves::joint::JointMove;
use super::record::{CHAIN_WORLDS, Record};
use super::state::State;
use crate::Proposal;
use crate::random::Random;
use crate::request::{Failure, Stop};

/// Tuning is quick to suspect: its false alarms only cost some thinning.
const FALSE_ALARMS: f64 = 0.05;
/// Up to this autocorrelation time, a trial tells the right thinning without another trial.
const PREDICTABLE: f64 = 3.0;
/// The most by which one trial multiplies the thinning, or the repeats of a joint move.
const GROWTH: f64 = 4.0;
/// A joint move that is still slow after this many proposals a step needs the rest of the graph to move too.
const MOST_REPEATS: usize = 8;
/// So does one that is accepted less often than this.
const LEAST_ACCEPTANCE: f64 = 0.05;
const WARM_UP_WORLDS: usize = 8;
const WARM_UP_ROUNDS: usize = 10;
const BURN_IN_WORLDS: usize = 10;

pub(super) struct Pilot<'a> {
    pub kernel: Kernel<'a>,
    pub chains: Chains<'a>,
    /// Passes between kept worlds.
    pub passes: usize,
    /// The cost of an effective world in the latest trial, if its chains agreed.
    pub price: Option<f64>,
    /// Whether the latest trial's chains, from scattered starts, stayed apart beyond any doubt.
    pub is_stuck: bool,
    history: History,
    start: State<'a>,
    /// For each variable, how often its smallest joint move should be proposed in a step.
    repeats: Vec<usize>,
}

impl<'a> Pilot<'a> {
    /// Burns in by short runs, with a fit of the joint moves after each, for as long as chains need rescuing.
    pub fn new(kernel: Kernel<'a>, start: State<'a>, random: &mut Random, stop: Stop) -> Result<Self, Failure> {
        let (history, repeats) = (History::default(), vec![1; start.values.len()]);
        let mut pilot = Pilot {
            kernel,
            chains: Chains::new(start.clone()),
            start,
            passes: 1,
            price: None,
            is_stuck: false,
            history,
            repeats,
        };
        for round in 0..if pilot.kernel.proposal == Proposal::Auto { WARM_UP_ROUNDS } else { 0 } {
            pilot.kernel.advance(&mut pilot.chains, 1, random, stop)?;
            let record = pilot.observe(if round == 0 { 1 } else { WARM_UP_WORLDS }, random, stop)?;
            pilot.refit(&record, stop)?;
            if pilot.kernel.rescue(&mut pilot.chains, random) || round == 0 {
                pilot.history.counts.clear();
            } else {
                break;
            }
        }
        Ok(pilot)
    }

    /// Steps between kept worlds.
    pub fn thinning(&self) -> usize {
        self.passes * self.kernel.steps_per_pass()
    }

    /// The cost of the next trial, and twice as much for every time that chains stayed apart.
    pub fn handicap(&self) -> f64 {
        self.cost() * self.history.reach() as f64
    }

    /// Roughly the nanoseconds of one kept world from each chain.
    pub fn cost(&self) -> f64 {
        self.passes as f64 * self.kernel.cost()
    }

    /// Runs a batch's worth, and adapts to it. Returns whether the kernel and the thinning are now known to do.
    ///
    /// If the correlation of kept worlds decays as `ρᵏ`, the autocorrelation time is `τ = (1 + ρ) / (1 - ρ)`, and
    /// thinning by `ln 0.05 / ln ρ` times more leaves a correlation of 0.05. That is the *shortfall*. An effective
    /// world costs `τ` kept ones, which is the pilot's price.
    pub fn trial(&mut self, random: &mut Random, stop: Stop) -> Result<bool, Failure> {
        // Only a kernel that can bring scattered chains together can be trusted to take them apart again, as often as
        // the lighter modes deserve. So each trial starts afresh, and leans on nothing that earlier kernels did.
        self.chains.state = self.start.clone();
        let burn_in = BURN_IN_WORLDS * self.thinning();
        self.kernel.burn_in(&mut self.chains, burn_in, random, stop)?;
        let record = self.observe(CHAIN_WORLDS, random, stop)?;

        let judge = Judge::new(&record.worlds.items, FALSE_ALARMS);
        let mixing = judge.record(&record);
        let is_settled = mixing.agree && mixing.time <= PREDICTABLE;
        self.is_stuck = !mixing.agree && !Judge::new(&record.worlds.items, batch::FALSE_ALARMS).record(&record).agree;
        self.price = mixing.agree.then_some(self.cost() * mixing.time);

        let shortfall = match self.repeat_slow_joints(&record, &judge) {
            None => mixing.shortfall(),
            Some(of_other_variables) if is_settled => of_other_variables,
            // They are often slow only because a joint move is, which the next trial will show.
            Some(_) => 1.0,
        };
        self.passes = grow(self.passes, shortfall);
        if !is_settled {
            self.history.has_failed = true;
            self.history.disagreements += u32::from(!mixing.agree);
            self.refit(&record, stop)?;
        }
        Ok(is_settled)
    }

    fn observe(&mut self, worlds: usize, random: &mut Random, stop: Stop) -> Result<Record, Failure> {
        let (mut record, thinning) = (Record::new(self.kernel.adjacency), self.thinning());
        for world in 0..worlds {
            self.kernel.advance(&mut self.chains, thinning, random, stop)?;
            record.keep(self.kernel.adjacency, &self.chains.state);
            if world % worlds.div_ceil(16) == 0 {
                self.history.counts.push(self.chains.state.counts.clone());
            }
        }
        Ok(record)
    }

    fn refit(&mut self, record: &Record, stop: Stop) -> Result<(), Failure> {
        if self.kernel.proposal == Proposal::Auto {
            self.history.learn(self.kernel.adjacency, record);
            let joints = JointMove::fit_all(self.kernel.adjacency, &self.history, stop)?;
            self.kernel.adapt(joints, &mut self.chains);
            self.assign_repeats();
        }
        Ok(())
    }

    /// Spends steps where the autocorrelation is. If any joint move gets more, returns the shortfall of all other variables.
    fn repeat_slow_joints(&mut self, record: &Record, judge: &Judge) -> Option<f64> {
        let mut shortfalls: Vec<f64> = record.worlds.rows().map(|worlds| judge.all(worlds).shortfall()).collect();
        let (mut helped, mut rest) = (false, 1.0);
        for (joint, supply) in self.kernel.joints.iter().zip(&self.chains.supplies) {
            for &variable in &joint.variables {
                let shortfall = std::mem::replace(&mut shortfalls[variable as usize], 1.0);
                if joint.repeats >= MOST_REPEATS || supply.acceptance() < LEAST_ACCEPTANCE {
                    rest = shortfall.max(rest);
                } else if shortfall > 1.0 {
                    (self.repeats[variable as usize], helped) = (grow(joint.repeats, shortfall), true);
                }
            }
        }
        self.assign_repeats();
        helped.then(|| shortfalls.into_iter().fold(rest, f64::max))
    }

    fn assign_repeats(&mut self) {
        let mut unserved = self.repeats.clone();
        for joint in &mut self.kernel.joints {
            let wishes = joint.variables.iter().map(|&variable| std::mem::replace(&mut unserved[variable as usize], 1));
            joint.repeats = wishes.max().unwrap_or(1);
        }
    }
}

fn grow(count: usize, shortfall: f64) -> usize {
    (count as f64 * shortfall.min(GROWTH)).ceil() as usize
}
