//! One kernel with chains of its own, learning from them how to move and how much to thin.

use super::kernel::{Kernel, Run};
use super::mixing::{Judge, Mixing};
use super::moves::blocks::Block;
use super::moves::experience::Experience;
use super::record::{CHAIN_WORLDS, Record};
use super::state::State;
use crate::Proposal;
use crate::random::Random;
use crate::request::{Failure, Stop};

/// Tuning is quick to suspect: its false alarms only cost some thinning.
const FALSE_ALARMS: f64 = 0.05;
/// Up to this autocorrelation time, a trial tells the right thinning without another trial.
const PREDICTABLE: f64 = 3.0;
/// The most by which one trial multiplies the thinning, or the repeats of a block.
const GROWTH: f64 = 4.0;
/// A block that is still slow after this many proposals a step needs the rest of the graph to move too.
const MOST_REPEATS: usize = 8;
/// So does one that is accepted less often than this.
const LEAST_ACCEPTANCE: f64 = 0.05;
const WARM_UP_WORLDS: usize = 8;
const WARM_UP_ROUNDS: usize = 10;
const BURN_IN_WORLDS: usize = 10;

pub(super) struct Contender<'a> {
    pub kernel: Kernel<'a>,
    pub run: Run<'a>,
    /// Passes between kept worlds.
    pub passes: usize,
    /// The cost of an effective world in the latest trial, if its chains agreed.
    pub price: Option<f64>,
    experience: Experience,
    start: State<'a>,
    /// For each variable, how often its smallest block should be proposed in a step.
    repeats: Vec<usize>,
}

impl<'a> Contender<'a> {
    /// Burns in by short runs, with a fit of the blocks after each, for as long as chains need rescuing.
    pub fn new(kernel: Kernel<'a>, start: State<'a>, random: &mut Random, stop: Stop) -> Result<Self, Failure> {
        let (experience, repeats) = (Experience::default(), vec![1; start.values.len()]);
        let mut contender =
            Contender { kernel, run: Run::new(start.clone()), start, passes: 1, price: None, experience, repeats };
        for round in 0..if contender.kernel.proposal == Proposal::Auto { WARM_UP_ROUNDS } else { 0 } {
            contender.kernel.advance(&mut contender.run, 1, random, stop)?;
            let record = contender.observe(if round == 0 { 1 } else { WARM_UP_WORLDS }, random, stop)?;
            contender.refit(&record, stop)?;
            if contender.kernel.rescue(&mut contender.run, random) || round == 0 {
                contender.experience.counts.clear();
            } else {
                break;
            }
        }
        Ok(contender)
    }

    /// Steps between kept worlds.
    pub fn thinning(&self) -> usize {
        self.passes * self.kernel.steps_per_pass()
    }

    /// The cost of the next trial, and twice as much for every time that chains stayed apart.
    pub fn handicap(&self) -> f64 {
        self.cost() * self.experience.reach() as f64
    }

    /// Roughly the nanoseconds of one kept world from each chain.
    pub fn cost(&self) -> f64 {
        self.passes as f64 * self.kernel.cost()
    }

    /// Runs a batch's worth, and adapts to it. Returns whether the kernel and the thinning are now known to do.
    pub fn trial(&mut self, random: &mut Random, stop: Stop) -> Result<bool, Failure> {
        // Only a kernel that can bring scattered chains together can be trusted to take them apart again, as often as
        // the lighter modes deserve. It may not lean on what earlier kernels did.
        self.run.state = self.start.clone();
        let steps = BURN_IN_WORLDS * self.thinning();
        self.kernel.burn_in(&mut self.run, steps, random, stop)?;
        let record = self.observe(CHAIN_WORLDS, random, stop)?;
        let judge = Judge::new(&record.worlds.items, FALSE_ALARMS);
        let mixing @ Mixing { time, agree } = judge.record(&record);
        self.price = agree.then_some(self.cost() * time);
        let settled = agree && time <= PREDICTABLE;
        // Other variables are often slow only because a block is, so they wait for the next trial if there is one.
        let rest = self.repeat_slow_blocks(&record, &judge).map(|rest| if settled { rest } else { 1.0 });
        self.passes = grow(self.passes, rest.unwrap_or(mixing.shortfall()));
        if !settled {
            self.experience.disappointed = true;
            self.experience.disagreements += u32::from(!agree);
            self.refit(&record, stop)?;
        }
        Ok(settled)
    }

    fn observe(&mut self, worlds: usize, random: &mut Random, stop: Stop) -> Result<Record, Failure> {
        let (mut record, thinning) = (Record::new(self.kernel.net), self.thinning());
        for world in 0..worlds {
            self.kernel.advance(&mut self.run, thinning, random, stop)?;
            record.keep(self.kernel.net, &self.run.state);
            if world % worlds.div_ceil(16) == 0 {
                self.experience.counts.push(self.run.state.counts.clone());
            }
        }
        Ok(record)
    }

    fn refit(&mut self, record: &Record, stop: Stop) -> Result<(), Failure> {
        if self.kernel.proposal == Proposal::Auto {
            self.experience.learn(self.kernel.net, record);
            let blocks = Block::fit_all(self.kernel.net, &self.experience, stop)?;
            self.kernel.adapt(blocks, &mut self.run);
            self.assign_repeats();
        }
        Ok(())
    }

    /// Spends steps where the autocorrelation is. If any block gets more, returns the shortfall of all other variables.
    fn repeat_slow_blocks(&mut self, record: &Record, judge: &Judge) -> Option<f64> {
        let mut shortfalls: Vec<f64> = record.worlds.rows().map(|worlds| judge.all(worlds).shortfall()).collect();
        let (mut helped, mut rest) = (false, 1.0);
        for (block, supply) in self.kernel.blocks.iter().zip(&self.run.supplies) {
            for &variable in &block.variables {
                let shortfall = std::mem::replace(&mut shortfalls[variable as usize], 1.0);
                if block.repeats >= MOST_REPEATS || supply.acceptance() < LEAST_ACCEPTANCE {
                    rest = shortfall.max(rest);
                } else if shortfall > 1.0 {
                    (self.repeats[variable as usize], helped) = (grow(block.repeats, shortfall), true);
                }
            }
        }
        self.assign_repeats();
        helped.then(|| shortfalls.into_iter().fold(rest, f64::max))
    }

    fn assign_repeats(&mut self) {
        let mut unserved = self.repeats.clone();
        for block in &mut self.kernel.blocks {
            let wishes = block.variables.iter().map(|&variable| std::mem::replace(&mut unserved[variable as usize], 1));
            block.repeats = wishes.max().unwrap_or(1);
        }
    }
}

fn grow(count: usize, shortfall: f64) -> usize {
    (count as f64 * shortfall.min(GROWTH)).ceil() as usize
}
