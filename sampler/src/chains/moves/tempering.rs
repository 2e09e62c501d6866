//! Parallel tempering, for barriers that no move was made for.
//!
//! Beside each chain run hotter ones, which sample the distribution raised to powers down to 0, and may break hard
//! constraints. Neighbouring rungs offer to trade worlds, the even pairs and the odd ones by turns, so a world keeps
//! its direction along the ladder. The rungs are spaced to make all trades equally likely.

use itertools::Itertools;

use super::local;
use crate::chains::adjacency::{Adjacency, Terms};
use crate::chains::state::State;
use crate::lanes::{LANES, vectorized};
use crate::random::Random;

const FIRST_RUNGS: usize = 12;
const MOST_RUNGS: usize = 128;
/// As good as 0, but it leaves a forbidden value forbidden.
const HOTTEST: f64 = 1e-30;

pub struct Ladder<'a> {
    soft: Adjacency<'a>,
    terms: Terms,
    /// The power of each rung, from 1 down.
    coldness: Vec<f64>,
}

/// The chains on every rung but the coldest.
#[derive(Clone, Default)]
pub struct Replicas<'a> {
    states: Vec<State<'a>>,
    /// For each rung, the share of trades with the next colder one that were refused, summed over the offers.
    refusals: Vec<f64>,
    steps: usize,
}

impl<'a> Ladder<'a> {
    pub fn new(adjacency: &Adjacency<'a>) -> Ladder<'a> {
        let coldness = (0..FIRST_RUNGS as i32).map(|rung| 0.6f64.powi(rung)).chain([HOTTEST]).collect();
        Ladder { soft: adjacency.softened(), terms: adjacency.terms(0..adjacency.mrf.len()), coldness }
    }

    pub fn sweeps(&self) -> f64 {
        (self.coldness.len() - 1) as f64 * 1.5
    }

    /// Moves the hot chains, and offers trades.
    pub fn step(&self, cold: &mut State<'a>, adjacency: &Adjacency, replicas: &mut Replicas<'a>, random: &mut Random) {
        let Replicas { states, refusals, steps } = replicas;
        states.resize_with(self.coldness.len() - 1, || cold.clone());
        refusals.resize(states.len(), 0.0);
        for (state, &coldness) in states.iter_mut().zip(&self.coldness[1..]) {
            local::sweep(state, &self.soft, coldness, random);
        }
        for rung in (*steps % 2..states.len()).step_by(2) {
            let (before, from) = states.split_at_mut(rung);
            // The coldest rung takes no world that breaks a constraint, and scores the others as the softened graph does.
            let (colder, adjacency) = before.last_mut().map_or((&mut *cold, adjacency), |state| (state, &self.soft));
            vectorized(
                #[inline(always)]
                || {
                    let gain = from[0].score(adjacency, &self.terms) - colder.score(adjacency, &self.terms);
                    let accepted = random.accept(gain * (self.coldness[rung] - self.coldness[rung + 1]));
                    colder.exchange(&mut from[0], accepted);
                    refusals[rung] += accepted.iter().filter(|&&accepted| !accepted).count() as f64 / LANES as f64;
                },
            );
        }
        *steps += 1;
    }

    /// Respaces the rungs so that each trade is refused a little less than half of the time.
    pub fn adapt(&mut self, replicas: &mut Replicas<'a>) {
        let rates =
            replicas.refusals.iter().map(|refusals| 2.0 * refusals / replicas.steps as f64 + 1e-3).collect_vec();
        let barrier: f64 = rates.iter().sum();
        let rungs = ((2.5 * barrier) as usize + 2).min(MOST_RUNGS);
        let (mut coldness, mut states) = (vec![1.0], Vec::new());
        let (mut old, mut passed) = (0, 0.0);
        for rung in 1..=rungs {
            let target = barrier * rung as f64 / rungs as f64;
            while old + 1 < rates.len() && passed + rates[old] < target {
                (passed, old) = (passed + rates[old], old + 1);
            }
            let (from, to) = (self.coldness[old], self.coldness[old + 1]);
            coldness.push(if rung < rungs { from + (to - from) * (target - passed) / rates[old] } else { HOTTEST });
            states.push(replicas.states[old].clone());
        }
        self.coldness = coldness;
        *replicas = Replicas { states, ..Replicas::default() };
    }
}
