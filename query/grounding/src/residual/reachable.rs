//! The tuples of values that some formulas can take together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use marginalia_base::{Code, Control, Error, Result};

use super::enumeration::enumerate;
use super::lineage::{Atom, Lineage, Values};

/// The factor's weight is computed for each tuple, so their number is bounded.
const MOST_TUPLES: usize = 1 << 18;
const MOST_NUMBERS: usize = 1 << 23;

/// Places in a tuple, and what to add there.
type Amounts = Vec<(usize, i128)>;
/// What one cell or derived number may add.
type Alternatives = Vec<Amounts>;

/// In order. Exact for sums over cells, and for any formulas over few cells. Otherwise derived numbers are taken as
/// independent, so some tuples may be in no world.
pub fn reachable(formulas: &[Lineage], control: &Control) -> Result<Vec<Vec<i128>>> {
    if let Some(tuples) = enumerate(formulas) {
        return Ok(tuples);
    }
    let start: Vec<i128> = formulas.iter().map(|formula| formula.constant).collect();
    let choices = choices(formulas)?;
    let amounts = |alternatives: &Alternatives| -> BTreeSet<i128> {
        alternatives.iter().map(|added| added.iter().map(|(_, amount)| amount).sum()).collect()
    };
    // A count of n cells reaches each number from 0 to n, which needs no search.
    let varying: Vec<usize> = (0..formulas.len()).filter(|&at| !formulas[at].terms.is_empty()).collect();
    if let [place] = varying[..] {
        let interval = choices.iter().map(amounts).try_fold((0, 0), |(least, most), amounts| {
            let (first, last) = (*amounts.first()?, *amounts.last()?);
            (last - first < amounts.len() as i128).then_some((least + first, most + last))
        });
        if let Some((least, most)) = interval.filter(|(least, most)| most - least < MOST_NUMBERS as i128 / 4) {
            return Ok((least..=most).map(|amount| added(&start, &[(place, amount)])).collect());
        }
    }
    let (mut tuples, mut work) = (BTreeSet::from([start]), 0);
    for alternatives in &choices {
        work += tuples.len() * alternatives.len() * formulas.len();
        if tuples.len() > MOST_TUPLES || work > 8 * MOST_NUMBERS {
            return Err(too_many());
        }
        control.check()?;
        tuples = tuples.iter().flat_map(|tuple| alternatives.iter().map(|amounts| added(tuple, amounts))).collect();
    }
    Ok(tuples.into_iter().collect())
}

fn added(tuple: &[i128], amounts: &[(usize, i128)]) -> Vec<i128> {
    let mut sum = tuple.to_vec();
    amounts.iter().for_each(|&(place, amount)| sum[place] += amount);
    sum
}

fn choices(formulas: &[Lineage]) -> Result<Vec<Alternatives>> {
    let mut cells: BTreeMap<(u32, u32), BTreeMap<u32, Amounts>> = BTreeMap::new();
    let mut derived = HashMap::default();
    for (place, formula) in formulas.iter().enumerate() {
        for (times, atom) in &formula.terms {
            match atom {
                Atom::Is { cell, size, value } => cells.entry((*cell, *size)).or_default().entry(*value).or_default(),
                Atom::Derived(number) => &mut derived.entry(Arc::as_ptr(number)).or_insert((number, Vec::new())).1,
            }
            .push((place, *times));
        }
    }
    let mut choices: Vec<Alternatives> = Vec::new();
    for ((_, size), values) in cells {
        let other_value = (values.len() < size as usize).then(Vec::new);
        choices.push(values.into_values().chain(other_value).collect());
    }
    for (number, uses) in derived.into_values() {
        let values: Vec<i128> = match &number.values {
            Values::Listed(values) => values.clone(),
            Values::UpTo(largest) if *largest < MOST_TUPLES as i128 => (0..=*largest).collect(),
            Values::UpTo(_) => return Err(too_many()),
        };
        choices.push(
            values.iter().map(|value| uses.iter().map(|(place, times)| (*place, times * value)).collect()).collect(),
        );
    }
    Ok(choices)
}

fn too_many() -> Error {
    let message = format!(
        "an aggregate, window or recursion in it has more than about {MOST_TUPLES} possible results for one group"
    );
    Code::PROGRAM_LIMIT_EXCEEDED
        .error(message)
        .with_hint("Make the groups smaller, round what is summed, or select a weight for each row.")
}
