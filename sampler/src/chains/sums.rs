//! A weighed sum of few values as a table, which all the chains read at once. A circuit would be run for each in turn.

use crate::Residue;
use crate::circuit::WeighedSum;
use crate::lanes::{Indices, Lanes, each};
use crate::ragged::Ragged;

/// Of steps, and of weights: a table then takes a few times the room of its circuit, however many a component has.
const MOST_ENTRIES_PER_VARIABLE: usize = 256;

pub struct SumTable {
    /// For each variable, how much more each value adds than its least does. Their sum is an offset in `weights`.
    steps: Ragged<u32>,
    weights: Vec<f64>,
}

impl SumTable {
    /// `broken` is the log weight of a broken constraint.
    pub fn new(residue: &Residue, sizes: &[usize], broken: f64) -> Option<SumTable> {
        let most_entries = (MOST_ENTRIES_PER_VARIABLE * sizes.len()).min(i32::MAX as usize);
        if sizes.iter().sum::<usize>() > most_entries {
            return None;
        }
        let sum = WeighedSum::new(residue, sizes)?;
        let (least, most) = sum.range();
        most.checked_sub(least).filter(|&width| width < most_entries as i128)?;
        let steps = sum.addends.rows().zip(sum.ranges());
        let steps = steps.map(|(addends, (least, _))| addends.iter().map(move |addend| (addend - least) as u32));
        let weights = (least..=most).map(|total| sum.weight(total).penalized(broken)).collect();
        Some(SumTable { steps: Ragged::from_rows(steps), weights })
    }

    /// What a variable adds to each chain's offset.
    #[inline(always)]
    pub fn steps(&self, position: u32, values: &Indices) -> Indices {
        let steps = &self.steps[position];
        each(|lane| steps[values[lane] as usize])
    }

    #[inline(always)]
    pub fn read(&self, offsets: &Indices) -> Lanes {
        Lanes::gather(&self.weights, offsets)
    }

    /// Adds the weight that each of a variable's values would give, in place of those that it has.
    #[inline(always)]
    pub fn add_to(&self, scores: &mut [Lanes], position: u32, values: &Indices, offsets: &Indices) {
        let own = self.steps(position, values);
        let (others, mut last, mut weight) = (each(|lane| offsets[lane] - own[lane]), None, Lanes::ZERO);
        for (score, &step) in scores.iter_mut().zip(&self.steps[position]) {
            if last.replace(step) != Some(step) {
                weight = Lanes::gather(&self.weights[step as usize..], &others);
            }
            *score += weight;
        }
    }
}
