//! What is known of the weights before a fit: a normal distribution about the weights that the model has.
//!
//! Its precision is diagonal, and grows with the unlabelled terms that a weight bears on. So a common feature hardly
//! moves for a few targets, and a rare one moves freely. People do not choose corrections at random: a model whose
//! errors alone are labelled seems always wrong, and only the rows that they left alone say otherwise.

use super::problem::{Form, Problem};
use super::vectors::sweep;
use crate::lanes::LANES;

/// What a count adds to a weight's precision, as a multiple of its mean under zero weights. It is far more than the
/// count's variance, since the many features of a row move together, which a diagonal cannot show.
const STIFFNESS: f32 = 2.0;
/// More unlabelled variables than this hold the weights no tighter.
const MOST_VARIABLES: f32 = 20_000.0;

pub struct Prior {
    weights: Vec<f32>,
    pub(super) precisions: Vec<f32>,
}

impl Prior {
    pub fn new(problem: &Problem, mut weights: Vec<f32>, l2: f64) -> Prior {
        let unlabelled =
            problem.sizes.iter().zip(&problem.targets).filter(|&(&size, target)| size > 1 && target.is_none());
        let stiffness = STIFFNESS * (MOST_VARIABLES / unlabelled.count() as f32).min(1.0);
        let counts =
            squared_counts(problem, (0..problem.term_count() as u32).filter(|&term| !problem.has_target(term)));
        weights.resize(counts.len(), 0.0);
        Prior { weights, precisions: counts.iter().map(|count| 2.0 * l2 as f32 + stiffness * count).collect() }
    }

    /// Its weights, with those of a fit added.
    pub fn shifted(&self, shifts: &[f32]) -> Vec<f32> {
        let mut weights = self.weights.clone();
        sweep(&mut weights, [shifts], |weight, [shift]| (weight + shift, 0.0));
        weights
    }
}

/// For each weight, about the sum over these terms of its feature's mean square, with all values equally likely.
pub(super) fn squared_counts(problem: &Problem, terms: impl Iterator<Item = u32>) -> Vec<f32> {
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
    sums
}
