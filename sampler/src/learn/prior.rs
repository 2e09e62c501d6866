//! What is known of the weights before a fit: a normal distribution about the weights that the model has.
//!
//! Its precision is diagonal, and grows with the unlabelled terms that a weight bears on. So a common feature moves
//! little for a few targets, and a rare one moves freely.
//!
//! People do not choose corrections at random, and a model whose errors alone are labelled seems always wrong. Such a
//! choice shows as a gap between how often the weights are right about the targets and how often they expect to be.
//! With `n` and `q` the sums of a feature's count and of its square, where all values are equally likely:
//!
//! ```text
//! precision = 2 l2 + q · min(LEAST_STIFFNESS + BY_GAP · gap², BY_COUNT · n)
//! ```
//!
//! The constants were chosen by the F1 of fields for named entities, after corrections of several kinds.

use super::problem::{Form, Problem};
use super::vectors::sweep;
use super::{Options, predict};
use crate::Failure;
use crate::lanes::LANES;
use crate::request::Stop;

const LEAST_STIFFNESS: f32 = 0.05;
const BY_GAP: f32 = 30.0;
const BY_COUNT: f32 = 0.2;
/// More unlabelled variables than this hold the weights no tighter.
const MOST_VARIABLES: f32 = 20_000.0;

pub struct Prior {
    weights: Vec<f32>,
    pub(super) precisions: Vec<f32>,
}

impl Prior {
    pub fn new(problem: &Problem, mut weights: Vec<f32>, options: &Options, stop: Stop) -> Result<Prior, Failure> {
        let predictions = predict(problem, &[&weights], options, stop)?.into_iter().flatten().flatten();
        let surprises: Vec<f32> = predictions.map(|it| it.confidence - f32::from(it.is_right)).collect();
        let gap = surprises.iter().sum::<f32>() / surprises.len().max(1) as f32;
        let stiffness = LEAST_STIFFNESS + BY_GAP * gap * gap;

        let unlabelled =
            problem.sizes.iter().zip(&problem.targets).filter(|&(&size, target)| size > 1 && target.is_none());
        let share = (MOST_VARIABLES / unlabelled.count() as f32).min(1.0);
        let terms = || (0..problem.term_count() as u32).filter(|&term| !problem.has_target(term));
        let [counts, squares] = [0, 2].map(|power| mean_counts(problem, terms(), power));
        let precision = |(count, square): (&f32, &f32)| {
            2.0 * options.l2 as f32 + share * square * stiffness.min(BY_COUNT * share * count)
        };
        weights.resize(counts.len(), 0.0);
        Ok(Prior { weights, precisions: counts.iter().zip(&squares).map(precision).collect() })
    }

    /// Its weights, with those of a fit added.
    pub fn shifted(&self, shifts: &[f32]) -> Vec<f32> {
        let mut weights = self.weights.clone();
        sweep(&mut weights, [shifts], |weight, [shift]| (weight + shift, 0.0));
        weights
    }
}

/// For each weight, about how often these terms count it if all values are equally likely, times a `power` of its scale.
pub(super) fn mean_counts(problem: &Problem, terms: impl Iterator<Item = u32>, power: i32) -> Vec<f32> {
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
    problem.count_features(&counts, power, &mut sums);
    sums
}
