//! Every world of a small graph, and exact draws among them.

use itertools::Itertools;
use marginalia_base::Mask;

use super::adjacency::Adjacency;
use super::state::State;
use super::walk::Walker;
use crate::exact::Spread;
use crate::random::Random;

pub(super) struct Worlds {
    variables: usize,
    /// Their values, one world after another.
    values: Vec<u32>,
    /// From the likeliest down: each one's number, and its chance given that it is none of those before.
    ranked: Vec<(usize, f64)>,
}

impl Worlds {
    /// `None` if there may be more than `most`.
    pub fn list(adjacency: &Adjacency, most: f64) -> Option<Worlds> {
        let sizes = adjacency.priors.rows().take(adjacency.len() as usize).map(|values| values.len().max(1) as f64);
        if adjacency.blocks.iter().map(|block| bell(block.members.len())).chain(sizes).product::<f64>() > most {
            return None;
        }
        let (walker, mut weights, mut values) = (&mut Walker::new(adjacency.len() as usize), Vec::new(), Vec::new());
        let mut state = State::new(adjacency);
        let members =
            adjacency.blocks.iter().flat_map(|block| (0..block.members.len()).map(|at| &block.members[..=at]));
        let others = (0..adjacency.len()).filter(|&variable| !adjacency.priors[variable].is_empty()).collect_vec();
        each_partition(&mut state, &members.collect_vec(), &mut |state| {
            if state.is_connected(walker) {
                each_value(state, &others, &mut |state| {
                    if state.is_possible() {
                        weights.push(state.log_weight());
                        values.extend(state.world());
                    }
                });
            }
        });
        let mut ranked = weights.into_iter().enumerate().sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
        let (largest, mut rest) = (ranked.first().map_or(0.0, |world| world.1), f64::MIN_POSITIVE);
        for (_, weight) in ranked.iter_mut().rev() {
            let own = (*weight - largest).exp();
            rest += own;
            *weight = own / rest;
        }
        Some(Worlds { variables: adjacency.len() as usize, values, ranked })
    }

    pub fn is_empty(&self) -> bool {
        self.ranked.is_empty()
    }

    pub fn likeliest(&self) -> Option<Vec<u32>> {
        Some(self.world(self.ranked.first()?.0).to_vec())
    }

    pub fn draw(&self, random: &mut Random, emit: &mut dyn FnMut(u32, &Spread)) {
        let (mut spreads, mut rest) = (vec![Spread::new(); self.variables], Mask::ALL);
        for &(world, chance) in &self.ranked {
            let drawn = if chance < 1.0 { random.subset(rest, chance) } else { rest };
            for (spread, &value) in spreads.iter_mut().zip(self.world(world)).filter(|_| !drawn.is_empty()) {
                match spread.iter_mut().find(|taken| taken.0 == value) {
                    Some(taken) => taken.1 |= drawn,
                    None => spread.push((value, drawn)),
                }
            }
            rest ^= drawn;
            if rest.is_empty() {
                break;
            }
        }
        (0..).zip(&spreads).for_each(|(variable, spread)| emit(variable, spread));
    }

    fn world(&self, number: usize) -> &[u32] {
        &self.values[number * self.variables..][..self.variables]
    }
}

/// Each member, the last of its list, stays alone or joins the cluster of an earlier one.
fn each_partition(state: &mut State, members: &[&[u32]], visit: &mut dyn FnMut(&mut State)) {
    let Some((&&[ref earlier @ .., member], rest)) = members.split_first() else { return visit(state) };
    each_partition(state, rest, visit);
    let mut has_joined = false;
    for &other in earlier {
        let slot = state.slot(other);
        if earlier.iter().find(|&&first| state.slot(first) == slot) == Some(&other) {
            state.relocate(&mut [(member, slot)]);
            each_partition(state, rest, visit);
            has_joined = true;
        }
    }
    if has_joined {
        state.relocate(&mut [(member, state.empty_slot())]);
    }
}

fn each_value(state: &mut State, variables: &[u32], visit: &mut dyn FnMut(&mut State)) {
    let Some((&variable, rest)) = variables.split_first() else { return visit(state) };
    for value in 0..state.fields[variable].len() as u32 {
        state.set(variable, value);
        each_value(state, rest, visit);
    }
}

/// The number of partitions of a set, by Bell's triangle. Past 14 members it stays at 190 million.
fn bell(size: usize) -> f64 {
    let mut row = [1.0; 14];
    for length in 1..size.min(row.len()) {
        let mut sum = row[length - 1];
        for entry in &mut row[..=length] {
            sum += std::mem::replace(entry, sum);
        }
    }
    row[size.clamp(1, row.len()) - 1]
}
