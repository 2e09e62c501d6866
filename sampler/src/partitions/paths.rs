//! The variables that are not members, redrawn a path at a time, given all else. Along a sequence of labels, that
//! shifts a boundary or relabels a whole run in one move.

use super::net::{Term, owners};
use super::state::State;
use crate::ragged::Ragged;
use crate::random::Random;

/// A sum of scaled weights below this may have lost its largest term to underflow.
const TINY: f64 = 1e-200;

/// A variable of a path. Its tables with the one before it are all that ties it to any earlier one.
pub(super) struct Step {
    variable: u32,
    /// The sum of those tables, by its own value and then that of the one before.
    link: Vec<f64>,
    /// The exponential of `link` less `largest`.
    scaled: Vec<f64>,
    largest: f64,
}

/// Cuts the first `count` variables into paths, and takes the tables along them out of `terms`.
pub(super) fn cut(
    terms: &mut Vec<Term>,
    priors: &Ragged<f64>,
    count: usize,
    residues_of: &Ragged<(u32, u32)>,
    penalty: f64,
    long_paths: bool,
) -> Vec<Vec<Step>> {
    let terms_of = owners(priors.len() as usize, terms.iter().map(|term| &term.scope[..]));
    // For each term and then each residue, the number of paths when it was last met.
    let mut met = vec![0; terms.len() + residues_of.items.len()];
    let (mut paths, mut taken) = (Vec::<Vec<Step>>::new(), vec![false; terms.len()]);
    for variable in (0..count as u32).filter(|&variable| !priors[variable].is_empty()) {
        let residues = residues_of[variable].iter().map(|&(residue, _)| terms.len() + residue as usize);
        let factors = terms_of[variable].iter().map(|&term| term as usize).chain(residues);
        let before = paths.last().and_then(|path| path.last()).map_or(variable, |step| step.variable);
        let mut shared: Vec<usize> =
            factors.clone().filter(|&it| !paths.is_empty() && met[it] == paths.len()).collect();
        let is_link = |&it: &usize| terms.get(it).is_some_and(|it| it.scope.len() == 2 && it.scope.contains(&before));
        if !long_paths || shared.is_empty() || !shared.iter().all(is_link) {
            paths.push(Vec::new());
            shared.clear();
        }
        let (size, width) = (priors[variable].len(), if shared.is_empty() { 1 } else { priors[before].len() });
        let mut link = vec![0.0; size * width];
        for term in shared {
            let Term { scope, weights } = &terms[term];
            let place = |at: usize| if scope[0] == variable { at } else { at % width * size + at / width };
            link.iter_mut().enumerate().for_each(|(at, sum)| *sum += weights[place(at)].max(penalty));
            taken[term] = true;
        }
        factors.for_each(|it| met[it] = paths.len());
        let largest = largest(&link);
        let scaled = link.iter().map(|weight| (weight - largest).exp()).collect();
        paths.last_mut().expect("one was begun").push(Step { variable, link, scaled, largest });
    }
    let mut taken = taken.into_iter();
    terms.retain(|_| taken.next() == Some(false));
    paths
}

/// Of the tables along all paths.
pub(super) fn log_weight(state: &State) -> f64 {
    let value = |step: &Step| state.values[step.variable as usize] as usize;
    let pairs = state.net.paths.iter().flat_map(|path| path.windows(2));
    pairs.map(|it| it[1].link[value(&it[1]) * state.fields[it[0].variable].len() + value(&it[0])]).sum()
}

/// Room to work in.
#[derive(Default)]
pub(super) struct Filter {
    /// For each step, the log weight of the path so far by its value.
    forward: Vec<f64>,
    weights: Vec<f64>,
}

impl Filter {
    /// Filters forward and draws backward, with all log weights times `beta`.
    pub fn redraw(&mut self, state: &mut State, path: &[Step], beta: f64, random: &mut Random) {
        let Filter { forward, weights } = self;
        forward.clear();
        forward.push(0.0);
        let mut before = 0..1;
        for Step { variable, link, scaled, largest: offset } in path {
            let top = largest(&forward[before.clone()]);
            weights.clear();
            weights.extend(forward[before.clone()].iter().map(|weight| (weight - top).exp()));
            for (value, field) in state.fields[*variable].iter().enumerate() {
                let row = value * before.len()..(value + 1) * before.len();
                let sum: f64 = scaled[row.clone()].iter().zip(&*weights).map(|(a, b)| a * b).sum();
                let arriving = match beta == 1.0 && sum > TINY {
                    true => top + offset + sum.ln(),
                    false => log_sum(link[row].iter().zip(&forward[before.clone()]).map(|(a, b)| beta * a + b)),
                };
                forward.push(arriving + beta * field);
            }
            before = before.end..forward.len();
            for &(residue, position) in &state.net.residues_of[*variable] {
                state.residues[residue as usize].survey(position, before.len(), |value, weight| {
                    forward[before.start + value] += beta * weight.penalized(state.net.penalty)
                });
            }
        }
        let mut later: Option<(&Step, usize)> = None;
        for step in path.iter().rev() {
            let start = forward.len() - state.fields[step.variable].len();
            let own = &mut forward[start..];
            if let Some((later, value)) = later {
                let link = &later.link[value * own.len()..];
                own.iter_mut().zip(link).for_each(|(weight, link)| *weight += beta * link);
            }
            let value = random.choose(own);
            state.set(step.variable, value as u32);
            forward.truncate(start);
            later = Some((step, value));
        }
    }
}

fn largest(weights: &[f64]) -> f64 {
    weights.iter().copied().fold(f64::MIN, f64::max)
}

fn log_sum(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = weights.clone().fold(f64::MIN, f64::max);
    largest + weights.map(|weight| (weight - largest).exp()).sum::<f64>().ln()
}
