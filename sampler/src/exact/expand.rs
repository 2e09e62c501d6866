//! Rewrites tallies and residues as tables, so that their variables can be eliminated.

use itertools::{Itertools, izip};

use super::order::KEPT_ENTRIES;
use crate::Residue;
use crate::circuit::{Diagram, WeighedSum};
use crate::field::MarkovField;

/// What it costs to evaluate a residue once, or to take a step between partial sums, in entries of a bucket.
const EVALUATION: usize = 32;
/// A residue with more combinations of values than this is better followed by its partial sums.
const TABULATED: usize = 1 << 12;

/// The same distribution in tables alone, perhaps with new variables after the old, unless eliminating them would
/// plainly cost more than `budget` entries.
pub(crate) fn expand<'a>(mrf: &MarkovField<'a>, budget: usize) -> Option<MarkovField<'a>> {
    let mut budget = budget.min(KEPT_ENTRIES);
    for tally in &mrf.tallies {
        budget = budget.checked_sub(mrf.volume(&tally.members).max(tally.members.len().pow(2)))?;
    }
    let mut tables = MarkovField { potentials: mrf.potentials.clone(), ..MarkovField::with_priors(mrf.priors.clone()) };
    for tally in &mrf.tallies {
        tally.members.iter().array_combinations().for_each(|[&a, &b]| tables.add(&[a, b], tally.weights.into()));
    }
    for (variables, residue) in &mrf.residues {
        if mrf.volume(variables) <= TABULATED || unroll(&mut tables, variables, residue, &mut budget).is_none() {
            budget = budget.checked_sub(mrf.volume(variables).saturating_mul(EVALUATION))?;
            tables.add(variables, residue.tabulate(&mrf.sizes(variables)).into());
        }
    }
    Some(tables)
}

/// Adds a variable for each partial sum, and a table that allows only the right step from each to the next.
fn unroll(mrf: &mut MarkovField, variables: &[u32], residue: &Residue, budget: &mut usize) -> Option<()> {
    let sum = WeighedSum::new(residue, &mrf.sizes(variables))?;
    let Diagram { distinct_addends, layers, weights } = Diagram::new(&sum, *budget / EVALUATION)?;
    let widths = layers.iter().map(Vec::len).chain([weights.len()]).collect_vec();
    let step_entries: usize = layers.iter().zip(&widths[1..]).map(|(x, width)| x.len() * x[0].len() * width).sum();
    let sharing = sum.addends.rows().zip(&distinct_addends).filter(|(own, distinct)| distinct.len() < own.len());
    let addend_entries: usize = sharing.map(|(own, distinct)| own.len() * distinct.len()).sum();
    *budget = budget.checked_sub(step_entries + addend_entries)?;
    let first = mrf.len();
    widths[..layers.len()].iter().for_each(|&width| mrf.priors.push(vec![0.0; width]));
    mrf.priors.push(weights);
    let only_if = |holds: bool| if holds { 0.0 } else { f64::NEG_INFINITY };
    for (before, &variable, layer, own, distinct) in
        izip!(first.., variables, layers, sum.addends.rows(), distinct_addends)
    {
        // Values that add the same share their steps, through a variable for the addend.
        let addend = if distinct.len() == own.len() { variable } else { mrf.len() };
        if addend != variable {
            mrf.priors.push(vec![0.0; distinct.len()]);
            mrf.add(
                &[variable, addend],
                own.iter().cartesian_product(&distinct).map(|(a, b)| only_if(a == b)).collect(),
            );
        }
        let steps = layer.into_iter().flatten().cartesian_product(0..mrf.size(before + 1));
        mrf.add(&[before, addend, before + 1], steps.map(|(next, state)| only_if(next == Some(state))).collect());
    }
    Some(())
}
