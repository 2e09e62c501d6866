//! Moves from one mode straight to another. The Metropolis-Hastings rule weighs the modes: a chain leaves a light one
//! at once, and visits heavy ones as often as they deserve. A poor proposal costs rejections, never accuracy.

use itertools::Itertools;

use super::local;
use crate::chains::adjacency::{Adjacency, Terms};
use crate::chains::state::State;
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::ragged::Ragged;
use crate::random::Random;

/// The share of a mode's worlds that its [`Likeness`] leaves for values that were not seen.
const UNSEEN: f64 = 1e-3;

/// A mode, as if its variables were independent.
pub struct Likeness {
    chances: Ragged<f64>,
    log_chances: Ragged<f64>,
}

impl Likeness {
    /// From numbers that are in proportion to the chances of each variable's values.
    pub fn new(mut chances: Ragged<f64>) -> Likeness {
        let floor = UNSEEN / chances.items.len() as f64;
        for variable in 0..chances.len() {
            let row = &mut chances[variable];
            let (total, size) = (row.iter().sum::<f64>(), row.len() as f64);
            row.iter_mut().for_each(|chance| *chance = (*chance / total + floor) / (1.0 + size * floor));
        }
        let mut log_chances = chances.clone();
        log_chances.items.iter_mut().for_each(|chance| *chance = chance.ln());
        Likeness { chances, log_chances }
    }

    /// The log chance of each chain's world.
    pub fn score(&self, values: &[Indices]) -> Lanes {
        vectorized(
            #[inline(always)]
            || {
                let mut total = Lanes::ZERO;
                for (row, values) in self.log_chances.rows().zip(values) {
                    total += Lanes::gather(row, values);
                }
                total
            },
        )
    }

    /// For each variable, the squared distance between its chances here and there.
    pub fn distances(&self, other: &Likeness) -> impl Iterator<Item = f64> {
        let rows = self.chances.rows().zip(other.chances.rows());
        rows.map(|(own, other)| own.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum())
    }

    /// The value at a point from 0 to 1.
    pub fn draw(&self, variable: u32, mut point: f64) -> u32 {
        let row = &self.chances[variable];
        let reaches = |chance: &f64| {
            point -= chance;
            point < 0.0
        };
        row.iter().position(reaches).unwrap_or(row.len() - 1) as u32
    }
}

pub enum Jump {
    /// Proposes a whole world from a mixture of known modes, each with the logarithm of its share.
    Modes { modes: Vec<(f64, Likeness)>, terms: Terms },
    /// Gives a variable that sways many others a random value, and redraws those to suit it.
    Hub { hub: u32, neighbours: Vec<u32>, terms: Terms },
}

impl Jump {
    pub fn among(adjacency: &Adjacency, modes: Vec<(f64, Likeness)>) -> Jump {
        Jump::Modes { modes, terms: adjacency.terms(0..adjacency.mrf.len()) }
    }

    pub fn of_hub(adjacency: &Adjacency, hub: u32) -> Jump {
        let scopes = adjacency.edges[hub].iter().map(|edge| &adjacency.mrf.potentials[edge.potential as usize].scope);
        let neighbours = scopes.flatten().copied().filter(|&other| other != hub).sorted().dedup().collect_vec();
        Jump::Hub { hub, terms: adjacency.terms(neighbours.iter().copied().chain([hub])), neighbours }
    }

    /// Roughly the nanoseconds of a step.
    pub fn cost(&self, adjacency: &Adjacency) -> f64 {
        match self {
            Jump::Modes { modes, .. } => {
                adjacency.sweep_cost() + (8 * modes.len() * adjacency.mrf.len() as usize) as f64
            }
            Jump::Hub { neighbours, .. } => 3.0 * neighbours.iter().map(|&x| adjacency.update_cost(x)).sum::<f64>(),
        }
    }

    pub fn step(&self, state: &mut State, adjacency: &Adjacency, random: &mut Random) {
        vectorized(
            #[inline(always)]
            || match self {
                Jump::Modes { modes, terms } => change_mode(state, adjacency, modes, terms, random),
                Jump::Hub { hub, neighbours, terms } => change_hub(state, adjacency, *hub, neighbours, terms, random),
            },
        )
    }
}

#[inline(always)]
fn change_mode(
    state: &mut State,
    adjacency: &Adjacency,
    modes: &[(f64, Likeness)],
    terms: &Terms,
    random: &mut Random,
) {
    let chosen = each(|_| random.choose(&mut modes.iter().map(|mode| mode.0).collect_vec()));
    let draw = |&variable: &u32| {
        let points = random.uniforms();
        each(|lane| modes[chosen[lane]].1.draw(variable, points.0[lane]))
    };
    let mut proposed = terms.priors.iter().map(draw).collect_vec();
    state.attempt(
        adjacency,
        &terms.priors,
        &mut proposed,
        #[inline(always)]
        |state| {
            let chances = modes.iter().map(|(share, likeness)| likeness.score(&state.values) + *share).collect_vec();
            state.score(adjacency, terms) - Lanes::log_sum(&chances)
        },
        #[inline(always)]
        |gain| random.accept(gain),
    );
}

/// The way back is the same move from the new world, so its chance is that of a sweep which restores the old values.
#[inline(always)]
fn change_hub(
    state: &mut State,
    adjacency: &Adjacency,
    hub: u32,
    neighbours: &[u32],
    terms: &Terms,
    random: &mut Random,
) {
    let values_of = |state: &State| terms.priors.iter().map(|&variable| state.values[variable as usize]).collect_vec();
    let (old, mut gain) = (values_of(state), Lanes::ZERO - state.score(adjacency, terms));
    let (mut scores, mut sums) = (Vec::new(), Vec::new());
    state.set(adjacency, hub, local::any_values(adjacency, hub, random));
    for &variable in neighbours {
        state.conditional(adjacency, variable, &mut scores);
        sums.clone_from(&scores);
        let values = local::choose(&mut sums, Lanes::splat(1.0), random);
        gain = gain - log_chance(&scores, values);
        state.set(adjacency, variable, values);
    }
    gain += state.score(adjacency, terms);
    let new = values_of(state);
    state.set(adjacency, hub, old[neighbours.len()]);
    for (&variable, &values) in neighbours.iter().zip(&old) {
        state.conditional(adjacency, variable, &mut scores);
        gain += log_chance(&scores, values);
        state.set(adjacency, variable, values);
    }
    let accepted = random.accept(gain);
    for (&variable, (new, old)) in terms.priors.iter().zip(new.iter().zip(&old)) {
        state.set(adjacency, variable, each(|lane| if accepted[lane] { new[lane] } else { old[lane] }));
    }
}

/// NaN, which is never accepted, where no value is possible.
#[inline(always)]
pub fn log_chance(scores: &[Lanes], values: [u32; LANES]) -> Lanes {
    Lanes(each(|lane| scores[values[lane] as usize].0[lane])) - Lanes::log_sum(scores)
}
