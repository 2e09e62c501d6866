//! What is known of the weights before a fit: a normal distribution about the weights that the model has.
//!
//! It is Laplace's approximation, with a diagonal precision, to a fit of rows like the problem's own, labelled or not.
//! So a weight that bears on many rows hardly moves for a few targets, and one that bears on few moves freely.

use super::problem::{Form, Problem};
use super::vectors::sweep;
use crate::lanes::LANES;

/// A guess at a count's variance under good weights, as a share of its mean under zero weights.
const VARIANCE: f32 = 0.02;
/// The weights are trusted as if they had been fitted to at most this many variables.
const MOST_VARIABLES: f32 = 20_000.0;

pub struct Prior {
    weights: Vec<f32>,
    pub(super) precisions: Vec<f32>,
}

impl Prior {
    pub fn new(problem: &Problem, mut weights: Vec<f32>, l2: f64) -> Prior {
        let variables = problem.sizes.iter().filter(|&&size| size > 1).count();
        let share = (MOST_VARIABLES / variables as f32).min(1.0);
        let curvatures = curvatures(problem, 0..problem.term_count() as u32);
        weights.resize(curvatures.len(), 0.0);
        Prior { weights, precisions: curvatures.iter().map(|curvature| 2.0 * l2 as f32 + share * curvature).collect() }
    }

    /// Its weights, with those of a fit added.
    pub fn shifted(&self, shifts: &[f32]) -> Vec<f32> {
        let mut weights = self.weights.clone();
        sweep(&mut weights, [shifts], |weight, [shift]| (weight + shift, 0.0));
        weights
    }
}

/// For each weight, a guess at the curvature that these terms give the log likelihood along it.
pub(super) fn curvatures(problem: &Problem, terms: impl Iterator<Item = u32>) -> Vec<f32> {
    let (mut uses, mut sums) = (vec![0.0; problem.tables.len()], vec![0.0; problem.weights.next_multiple_of(LANES)]);
    for term in terms {
        let count = problem.scopes[term].len() as f32;
        match problem.forms[term as usize] {
            Form::Table(table) => uses[table as usize] += 1.0,
            Form::Tally(table) => uses[table as usize] += count * count,
            Form::Residue(residue) => {
                problem.residues[residue as usize].1.into_iter().for_each(|weight| sums[weight as usize] += 1.0)
            }
        }
    }
    let mut counts = problem.zero_entries();
    for (table, uses) in problem.tables.iter().zip(uses) {
        counts[table.entries.clone()].fill(uses / table.entries.len() as f32);
    }
    problem.count_features(&counts, 2, &mut sums);
    sums.iter_mut().for_each(|sum| *sum *= VARIANCE);
    sums
}
