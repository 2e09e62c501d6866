//! The variables that are not members, redrawn a path at a time, given all else. Along a sequence of labels, that
//! shifts a boundary or relabels a whole run in one move.

use super::adjacency::{Term, owners};
use super::state::State;
use crate::path::{PathSampler, Transition};
use crate::ragged::Ragged;
use crate::random::Random;

/// A variable of a path. Its tables with the one before it are all that ties it to any earlier one.
pub(super) struct Step {
    pub variable: u32,
    /// The sum of those tables.
    transition: Transition,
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
        paths.last_mut().expect("one was begun").push(Step { variable, transition: Transition::new(link) });
    }
    let mut taken = taken.into_iter();
    terms.retain(|_| taken.next() == Some(false));
    paths
}

/// Of the tables along all paths.
pub(super) fn log_weight(state: &State) -> f64 {
    let value = |step: &Step| state.values[step.variable as usize] as usize;
    let pairs = state.adjacency.paths.iter().flat_map(|path| path.windows(2));
    pairs
        .map(|it| it[1].transition.log_weights[value(&it[1]) * state.fields[it[0].variable].len() + value(&it[0])])
        .sum()
}

/// With all log weights times `beta`.
pub(super) fn redraw(sampler: &mut PathSampler, state: &mut State, path: &[Step], beta: f64, random: &mut Random) {
    let adjacency = state.adjacency;
    for Step { variable, transition } in path {
        let weights = sampler.extend(transition, beta);
        weights.iter_mut().zip(&state.fields[*variable]).for_each(|(weight, own)| *weight += beta * own);
        for &(residue, position) in &adjacency.residues_of[*variable] {
            state.residues[residue as usize].survey(position, weights.len(), |value, weight| {
                weights[value] += beta * weight.penalized(adjacency.penalty)
            });
        }
    }
    sampler.draw(|place| &path[place].transition, beta, random, |place, value| state.set(path[place].variable, value));
}
