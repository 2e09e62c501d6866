//! A component's share of the gradient, from drawn worlds. They are exact draws wherever elimination is cheap.

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, Mask};

use super::components::{Component, Local};
use super::problem::{Form, Problem};
use crate::circuit::Evaluation;
use crate::ragged::Ragged;
use crate::request::Stop;
use crate::{Failure, Options, Request, draw};

/// Expected counts less those under the targets.
#[derive(Default)]
pub(super) struct Excess {
    /// By table, for each of its entries.
    pub tables: HashMap<u32, Vec<f64>>,
    /// For the weights of residues.
    pub weights: Vec<(u32, f64)>,
    pub disagree: bool,
}

/// Each step draws from the same seed, so that its gradient differs from the last by little but the weights.
pub(super) struct Sampler<'a> {
    pub problem: &'a Problem,
    pub weights: &'a [f32],
    pub scores: &'a [f32],
    pub seed: u64,
    pub batches: u32,
    pub stop: Stop<'a>,
}

impl Sampler<'_> {
    pub fn local<'a>(&'a self, component: &'a Component) -> Local<'a> {
        Local::new(self.problem, component, component.terms.clone(), self.weights, self.scores)
    }

    fn no_worlds(&self, component: &Component) -> Ragged<Mask> {
        Ragged::filled(component.variables.iter().map(|&it| self.problem.sizes[it as usize] as usize), Mask::NONE)
    }

    /// For each batch, the worlds of each value of each variable; and whether the chains agreed.
    pub fn draw(&self, local: &Local, clamped: bool) -> Result<(Vec<Ragged<Mask>>, bool), Failure> {
        let seed = self.seed ^ u64::from(local.component.variables[0]) << 32;
        let batches = (0..self.batches).collect_vec();
        let request = Request { options: Options::default(), seed, effort: 0, batches: &batches, stop: self.stop };
        let mut drawn = vec![self.no_worlds(local.component); batches.len()];
        let diagnoses = draw(&local.graph(clamped), &request, &mut |batch, variable, value, worlds| {
            drawn[batch][variable][value as usize] = *worlds
        })
        .map_err(|failure| local.translate(failure))?;
        Ok((drawn, diagnoses.iter().all(|diagnosis| diagnosis.agree)))
    }

    pub fn add(&self, component: &Component, excess: &mut Excess) -> Result<(), Failure> {
        let local = self.local(component);
        let mut count_drawn = |clamped: bool, sign: f64| {
            let (drawn, agree) = self.draw(&local, clamped)?;
            excess.disagree |= !agree;
            drawn.iter().for_each(|masks| self.count(&local, masks, BATCH_WORLDS, sign / drawn.len() as f64, excess));
            Ok(())
        };
        count_drawn(false, 1.0)?;
        if component.is_partial {
            return count_drawn(true, -1.0);
        }
        let mut masks = self.no_worlds(component);
        for (place, &variable) in (0..).zip(&component.variables) {
            masks[place][self.problem.targets[variable as usize].expect("it is not partial") as usize].insert(0);
        }
        self.count(&local, &masks, 1, -1.0, excess);
        Ok(())
    }

    /// Adds `share` times the mean counts in the first `worlds` worlds.
    fn count(&self, local: &Local, masks: &Ragged<Mask>, worlds: usize, share: f64, excess: &mut Excess) {
        let (problem, share) = (self.problem, share / worlds as f64);
        for (&term, scope) in local.terms.iter().zip(local.scopes.rows()) {
            match problem.forms[term as usize] {
                Form::Table(table) | Form::Tally(table) if problem.features[table].is_empty() => {}
                form @ (Form::Table(table) | Form::Tally(table)) => {
                    let counts = excess.tables.entry(table).or_insert_with(|| vec![0.0; problem.entries(table).len()]);
                    if form == Form::Table(table) {
                        count_entries(masks, scope, Mask::ALL, share, counts)
                    } else {
                        count_pairs(masks, scope, share, counts)
                    }
                }
                Form::Residue(residue) => {
                    let (residue, Some(weight)) = &problem.residues[residue as usize] else { continue };
                    let mut values = vec![0; BATCH_WORLDS * scope.len()];
                    for_each_value(masks, scope, |position, value, world| {
                        values[world * scope.len() + position] = value as u32
                    });
                    let (mut evaluation, mut total) = (Evaluation::new(residue, |_| 0), 0.0);
                    for world in values.chunks(scope.len()).take(worlds) {
                        (0..).zip(world).for_each(|(position, &value)| evaluation.set(position, value));
                        total += evaluation.weight.finite;
                    }
                    excess.weights.push((*weight, share * total));
                }
            }
        }
    }
}

fn count_entries(masks: &Ragged<Mask>, scope: &[u32], worlds: Mask, share: f64, counts: &mut [f64]) {
    let Some((&first, rest)) = scope.split_first() else { return counts[0] += share * f64::from(worlds.count()) };
    let stride = counts.len() / masks[first].len();
    for (&mask, counts) in masks[first].iter().zip(counts.chunks_mut(stride)) {
        if !(worlds & mask).is_empty() {
            count_entries(masks, rest, worlds & mask, share, counts);
        }
    }
}

/// The table is symmetric, so each pair may count half in either order.
fn count_pairs(masks: &Ragged<Mask>, members: &[u32], share: f64, counts: &mut [f64]) {
    let size = masks[members[0]].len();
    let mut tallies = vec![0.0; BATCH_WORLDS * size];
    for_each_value(masks, members, |_, value, world| tallies[world * size + value] += 1.0);
    for tally in tallies.chunks(size) {
        for (value, &many) in tally.iter().enumerate().filter(|(_, many)| **many > 0.0) {
            counts[value * size..]
                .iter_mut()
                .zip(tally)
                .for_each(|(count, others)| *count += share * many * others / 2.0);
            counts[value * size + value] -= share * many / 2.0;
        }
    }
}

/// Visits each variable's position in the scope, with its value in each world.
fn for_each_value(masks: &Ragged<Mask>, scope: &[u32], mut visit: impl FnMut(usize, usize, usize)) {
    for (position, &variable) in scope.iter().enumerate() {
        for (value, worlds) in masks[variable].iter().enumerate() {
            worlds.for_each(|world| visit(position, value, world));
        }
    }
}
