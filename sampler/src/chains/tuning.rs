//! Chooses the moves and the thinning by trying them.
//!
//! Each kernel is a contender with chains of its own. The one whose next trial is cheapest runs it, learns from it, and
//! lengthens its thinning, until one mixes or none can be afforded. So a graph that plain moves suit pays for no other.

use super::kernel::{Extra, Kernel, Run};
use super::mixing::Judge;
use super::moves::blocks::{Block, Experience};
use super::moves::clusters::Clusters;
use super::moves::tempering::Ladder;
use super::net::Net;
use super::record::{CHAIN_WORLDS, Record};
use super::state::State;
use crate::lanes::LANES;
use crate::random::Random;
use crate::request::{Failure, Stop};
use crate::{Proposal, Request};

/// At effort 0, a kept world may cost this many sweeps, or this many nanoseconds if that is more.
const SWEEPS_ALLOWED: f64 = 16.0;
const COST_ALLOWED: f64 = 2e5;
/// Tuning is quick to suspect: its false alarms only cost some thinning.
const FALSE_ALARMS: f64 = 0.05;
/// Up to this autocorrelation time, a trial tells the right thinning without another trial.
const PREDICTABLE: f64 = 3.0;
/// The lengths of the short runs between the first fits of the blocks.
const WARM_UP: [usize; 3] = [2, 8, 16];

pub(super) struct Contender<'a> {
    pub kernel: Kernel<'a>,
    pub run: Run<'a>,
    /// Passes between kept worlds.
    pub passes: usize,
    experience: Experience,
    /// The cost of one effective world in the latest trial.
    price: f64,
}

impl<'a> Contender<'a> {
    /// Burns in, fitting the blocks as it goes.
    pub fn new(
        kernel: Kernel<'a>,
        start: State<'a>,
        random: &mut Random,
        stop: Stop,
    ) -> Result<Contender<'a>, Failure> {
        let net = kernel.net;
        let mut beliefs = net.model.priors.clone();
        (0..beliefs.len()).for_each(|variable| beliefs[variable].fill(1.0 / net.model.size(variable) as f64));
        let experience = Experience { beliefs, counts: Vec::new() };
        let mut contender = Contender { kernel, run: Run::new(start), passes: 1, experience, price: f64::INFINITY };
        for worlds in WARM_UP {
            contender.kernel.advance(&mut contender.run, contender.kernel.steps_per_pass(), random, stop)?;
            let record = contender.observe(worlds, random, stop)?;
            contender.refit(&record, stop)?;
        }
        Ok(contender)
    }

    fn observe(&mut self, worlds: usize, random: &mut Random, stop: Stop) -> Result<Record, Failure> {
        let mut record = Record::new(self.kernel.net);
        self.experience.counts.clear();
        for world in 0..worlds {
            self.kernel.advance(&mut self.run, self.passes * self.kernel.steps_per_pass(), random, stop)?;
            record.keep(self.kernel.net, &self.run.state);
            if world % worlds.div_ceil(16) == 0 {
                self.experience.counts.push(self.run.state.counts.clone());
            }
        }
        Ok(record)
    }

    /// Beliefs remember a little of the scattered start, so that ties which hold all chains in one mode stay visible.
    fn refit(&mut self, record: &Record, stop: Stop) -> Result<(), Failure> {
        if self.kernel.proposal != Proposal::Auto {
            return Ok(());
        }
        for (belief, worlds) in self.experience.beliefs.items.iter_mut().zip(&record.worlds.items) {
            let share = f64::from(worlds.count()) / (record.len() * LANES) as f64;
            *belief = (0.1 * *belief + 0.9 * share).max(1e-5);
        }
        let blocks = Block::fit_all(self.kernel.net, &self.experience, stop)?;
        self.kernel.blocks = blocks.into_iter().map(|block| (block, 1)).collect();
        self.run.supplies.clear();
        if let Extra::Tempering(ladder) = &mut self.kernel.extra {
            ladder.adapt(&mut self.run.replicas);
        }
        Ok(())
    }

    fn cost(&self) -> f64 {
        self.passes as f64 * self.kernel.cost()
    }

    /// Runs a batch's worth, and adapts to it. Returns whether the kernel and the thinning are now known to do.
    fn trial(&mut self, random: &mut Random, stop: Stop) -> Result<bool, Failure> {
        let record = self.observe(CHAIN_WORLDS, random, stop)?;
        let judge = Judge::new(&record, FALSE_ALARMS);
        let mixing = judge.record(&record);
        self.price = self.cost()
            * mixing.time
            * if mixing.agree { 1.0 } else { self.passes.pow(2).max(64) as f64 / self.passes.pow(2) as f64 * 1e3 };
        let settled = mixing.agree && mixing.time <= PREDICTABLE;
        if !settled {
            self.refit(&record, stop)?;
        }
        self.passes = (self.passes as f64 * mixing.shortfall().min(4.0)).ceil() as usize;
        Ok(settled)
    }
}

pub(super) fn tune<'a>(
    net: &'a Net<'a>,
    start: &State<'a>,
    request: &Request,
    random: &mut Random,
) -> Result<Contender<'a>, Failure> {
    let (proposal, stop) = (request.options.proposal, request.stop);
    let mut plain = Contender::new(Kernel::new(net, proposal, Extra::Nothing), start.clone(), random, stop)?;
    if request.options.thinning.is_some() {
        return Ok(plain);
    }
    let allowed = (SWEEPS_ALLOWED * net.sweep_cost()).max(COST_ALLOWED) * 4f64.powi(request.effort as i32);
    plain.passes = 1 << request.effort;
    let (mut contenders, mut joined) = (vec![plain], 0);
    loop {
        let cheapest =
            (0..contenders.len()).min_by(|&a, &b| contenders[a].cost().total_cmp(&contenders[b].cost())).unwrap_or(0);
        let cost = contenders[cheapest].cost().min(allowed);
        // The costlier kernels join once the others' trials cost more than their first would.
        let entry = [8.0, 2.0 * Ladder::FIRST_SWEEPS].get(joined).map(|sweeps| sweeps * net.sweep_cost());
        if proposal == Proposal::Auto && contenders[0].price.is_finite() && entry.is_some_and(|entry| entry <= cost) {
            let extra = match joined {
                0 => Clusters::new(net).map(Extra::Clusters),
                _ => Some(Extra::Tempering(Box::new(Ladder::new(net)))),
            };
            if let Some(extra) = extra {
                contenders.push(Contender::new(Kernel::new(net, proposal, extra), start.clone(), random, stop)?);
            }
            joined += 1;
        } else if cost == allowed {
            break;
        } else if contenders[cheapest].trial(random, stop)? {
            contenders = vec![contenders.swap_remove(cheapest)];
            break;
        }
    }
    let best = (0..contenders.len()).min_by(|&a, &b| contenders[a].price.total_cmp(&contenders[b].price)).unwrap_or(0);
    let mut best = contenders.swap_remove(best);
    best.passes = best.passes.min((allowed / best.kernel.cost()).ceil() as usize);
    Ok(best)
}
