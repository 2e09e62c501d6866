//! Rewrites tallies and residues as tables, so that their variables can be eliminated.

use itertools::Itertools;

use super::order::KEPT_ENTRIES;
use crate::model::Model;

/// What it costs to evaluate a residue once, in entries of a bucket.
const EVALUATION: usize = 32;

/// The same distribution in tables alone, unless eliminating them would plainly cost more than `budget` entries.
pub(crate) fn expand<'a>(model: &Model<'a>, budget: usize) -> Option<Model<'a>> {
    let cliques = model.tallies.iter().map(|tally| model.volume(&tally.members).max(tally.members.len().pow(2)));
    let tables = model.residues.iter().map(|residue| model.volume(&residue.0).saturating_mul(EVALUATION));
    if cliques.chain(tables).fold(0, usize::saturating_add) > budget.min(KEPT_ENTRIES) {
        return None;
    }
    let mut tables = Model { potentials: model.potentials.clone(), ..Model::with_priors(model.priors.clone()) };
    for tally in &model.tallies {
        tally.members.iter().array_combinations().for_each(|[&a, &b]| tables.add(&[a, b], tally.weights.into()));
    }
    for (variables, residue) in &model.residues {
        tables.add(variables, residue.tabulate(&model.sizes(variables)).into());
    }
    Some(tables)
}
