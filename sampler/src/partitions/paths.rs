//! The variables that are not members, redrawn a path at a time, given all else. Along a sequence of labels, that
//! shifts a boundary or relabels a whole run in one move.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::adjacency::owners;
use super::state::State;
use super::terms::Term;
use crate::path::{PathSampler, Transition};
use crate::ragged::Ragged;
use crate::random::Random;

/// A variable of a path. Its tables with the one before it are all that ties it to any earlier one.
pub(super) struct Step {
    pub variable: u32,
    /// The sum of those tables. Steps share equal ones, which keeps them in the processor's cache.
    transition: Arc<Transition>,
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
    let mut transitions = HashMap::default();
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
        let bits = link.iter().map(|weight| weight.to_bits()).collect_vec();
        let transition = transitions.entry(bits).or_insert_with(|| Arc::new(Transition::new(link))).clone();
        paths.last_mut().expect("one was begun").push(Step { variable, transition });
    }
    let mut taken = taken.into_iter();
    terms.retain(|_| taken.next() == Some(false));
    paths
}

/// For each member, the paths that it *owns*: those that bear on its pairs, on no others, and on no residue. `ends` gives
/// the members of a pair.
pub(super) fn owned(
    paths: &[Vec<Step>],
    terms: &[Term],
    count: usize,
    residues_of: &Ragged<(u32, u32)>,
    ends: impl Fn(u32) -> Option<[u32; 2]>,
) -> Ragged<u32> {
    let (mut path_of, mut owners) = (vec![0; count], vec![None; paths.len()]);
    for (number, path) in paths.iter().enumerate() {
        path.iter().for_each(|step| path_of[step.variable as usize] = number);
        if path.iter().any(|step| !residues_of[step.variable].is_empty()) {
            owners[number] = Some([None; 2]);
        }
    }
    for (scope, ends) in terms.iter().filter_map(|term| Some((&term.scope, ends(term.scope[0])?))) {
        for &variable in &scope[1..] {
            let common = owners[path_of[variable as usize]].get_or_insert(ends.map(Some));
            *common = common.map(|member| member.filter(|member| ends.contains(member)));
        }
    }
    let each = |(path, owners): (u32, Option<[Option<u32>; 2]>)| {
        owners.into_iter().flatten().flatten().map(move |it| (it, path))
    };
    Ragged::grouped(count, (0..).zip(owners).flat_map(each))
}

/// Of the tables along a path.
pub(super) fn log_weight(state: &State, path: &[Step]) -> f64 {
    let value = |step: &Step| state.values[step.variable as usize] as usize;
    let entry = |it: &[Step]| value(&it[1]) * state.fields[it[0].variable].len() + value(&it[0]);
    path.windows(2).map(|it| it[1].transition.log_weights[entry(it)]).sum()
}

/// With all log weights times `beta`. Returns the [`log_sum`].
pub(super) fn redraw(
    sampler: &mut PathSampler,
    state: &mut State,
    path: &[Step],
    beta: f64,
    random: &mut Random,
) -> f64 {
    filter(sampler, state, path, beta);
    sampler.draw(|place| &path[place].transition, beta, random, |place, value| state.set(path[place].variable, value))
}

/// The logarithm of the sum of the weights of all a path's values, given all else.
pub(super) fn log_sum(sampler: &mut PathSampler, state: &mut State, path: &[Step], beta: f64) -> f64 {
    filter(sampler, state, path, beta);
    sampler.sum()
}

/// The term of that sum for the values that it has, before `beta`, if no residue reads it.
pub(super) fn log_term(state: &State, path: &[Step]) -> f64 {
    let fields = path.iter().map(|step| state.fields[step.variable][state.values[step.variable as usize] as usize]);
    fields.sum::<f64>() + log_weight(state, path)
}

#[inline]
fn filter(sampler: &mut PathSampler, state: &mut State, path: &[Step], beta: f64) {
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
}
