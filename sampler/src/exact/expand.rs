//! Rewrites tallies and residues as tables, so that their variables can be eliminated.

use itertools::Itertools;

use super::order::KEPT_ENTRIES;
use crate::Residue;
use crate::circuit::Diagram;
use crate::model::Model;

/// What it costs to evaluate a residue once, or to take a step between partial sums, in entries of a bucket.
const EVALUATION: usize = 32;
/// A residue with more combinations of values than this is better followed by its partial sums.
const TABULATED: usize = 1 << 12;

/// The same distribution in tables alone, perhaps with new variables after the old, unless eliminating them would
/// plainly cost more than `budget` entries.
pub(crate) fn expand<'a>(model: &Model<'a>, budget: usize) -> Option<Model<'a>> {
    let mut budget = budget.min(KEPT_ENTRIES);
    for tally in &model.tallies {
        budget = budget.checked_sub(model.volume(&tally.members).max(tally.members.len().pow(2)))?;
    }
    let mut tables = Model { potentials: model.potentials.clone(), ..Model::with_priors(model.priors.clone()) };
    for tally in &model.tallies {
        tally.members.iter().array_combinations().for_each(|[&a, &b]| tables.add(&[a, b], tally.weights.into()));
    }
    for (variables, residue) in &model.residues {
        if model.volume(variables) <= TABULATED || unroll(&mut tables, variables, residue, &mut budget).is_none() {
            budget = budget.checked_sub(model.volume(variables).saturating_mul(EVALUATION))?;
            tables.add(variables, residue.tabulate(&model.sizes(variables)).into());
        }
    }
    Some(tables)
}

/// Adds a variable for each partial sum, and a table that allows only the right step from each to the next.
fn unroll(model: &mut Model, variables: &[u32], residue: &Residue, budget: &mut usize) -> Option<()> {
    let Diagram { layers, weights } = Diagram::new(residue, &model.sizes(variables), *budget / EVALUATION)?;
    let widths = layers.iter().map(Vec::len).chain([weights.len()]).collect_vec();
    *budget =
        budget.checked_sub(layers.iter().zip(&widths[1..]).map(|(x, width)| x.len() * x[0].len() * width).sum())?;
    let first = model.len();
    widths[..layers.len()].iter().for_each(|&width| model.priors.push(vec![0.0; width]));
    model.priors.push(weights);
    for ((before, &variable), layer) in (first..).zip(variables).zip(layers) {
        let steps = layer.into_iter().flatten().cartesian_product(0..model.size(before + 1));
        let table = steps.map(|(next, state)| if next == Some(state) { 0.0 } else { f64::NEG_INFINITY });
        model.add(&[before, variable, before + 1], table.collect());
    }
    Some(())
}
