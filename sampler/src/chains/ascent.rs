//! Climbs to a peak of all residues at once. A peak may be a great many worlds, of which this finds a random one.

use itertools::Itertools;

use crate::Residue;
use crate::circuit::{Bounds, Evaluation};
use crate::field::MarkovField;
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

const SWEEPS: usize = 4;

/// For each variable, its residues and its place in each.
type Readers = Ragged<(usize, u32)>;

/// Each variable that a residue reads, with its value.
pub(super) fn climb(mrf: &MarkovField, random: &mut Random, stop: Stop) -> Result<Vec<(u32, u32)>, Failure> {
    let scopes = || mrf.residues.iter().map(|residue| &residue.0);
    let read = scopes().enumerate().flat_map(|(at, scope)| (0..).zip(scope).map(move |(place, &x)| (x, (at, place))));
    let readers = Ragged::grouped(mrf.len() as usize, read);
    let variables = (0..mrf.len()).filter(|&variable| !readers[variable].is_empty()).collect_vec();
    let slopes = mrf.residues.iter().map(|(scope, residue)| residue.aimed(&mrf.sizes(scope), random)).collect_vec();

    let mut values = first_guess(mrf, &slopes, &readers, random, stop)?;
    let evaluation = |(slope, scope): (_, &Vec<u32>)| Evaluation::new(slope, |at| values[scope[at] as usize]);
    let mut evaluations = slopes.iter().zip(scopes()).map(evaluation).collect_vec();
    for _ in 0..SWEEPS {
        if evaluations.iter().all(|evaluation| evaluation.weight.is_possible()) {
            break;
        }
        for &variable in variables.iter().sorted_by_cached_key(|_| random.word()) {
            poll(stop)?;
            let mut weights = vec![0.0; mrf.size(variable)];
            for &(residue, place) in &readers[variable] {
                evaluations[residue].survey(place, weights.len(), |value, weight| weights[value] += weight.finite);
            }
            let best = (0..weights.len()).max_by_key(|&value| (weights[value] as i64, random.word())).unwrap_or(0);
            values[variable as usize] = best as u32;
            readers[variable].iter().for_each(|&(residue, place)| evaluations[residue].set(place, best as u32));
        }
    }
    Ok(variables.into_iter().map(|variable| (variable, values[variable as usize])).collect())
}

/// Each variable in turn takes a random value that leaves its peaks within reach. Sweeps alone would mend a long chain
/// of conditions only in patches.
fn first_guess(
    mrf: &MarkovField,
    slopes: &[Residue],
    readers: &Readers,
    random: &mut Random,
    stop: Stop,
) -> Result<Vec<u32>, Failure> {
    let bounds = slopes.iter().zip(&mrf.residues).map(|(slope, (scope, _))| Bounds::new(slope, &mrf.sizes(scope)));
    let mut bounds = bounds.collect_vec();
    let guess = |variable: u32| {
        poll(stop)?;
        let size = mrf.size(variable);
        let open = readers[variable].iter().filter(|reader| bounds[reader.0].may_hold()).collect_vec();
        let holds = |value: &usize| {
            let allowed = (0..size).map(|other| other == *value).collect_vec();
            open.iter().for_each(|&&(residue, place)| bounds[residue].update(place, &allowed));
            open.iter().all(|reader| bounds[reader.0].may_hold())
        };
        let first = random.below(size);
        Ok((first..size).chain(0..first).find(holds).unwrap_or(first) as u32)
    };
    (0..mrf.len()).map(guess).collect()
}
