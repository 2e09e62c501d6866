//! The worlds that chains keep.

use marginalia_base::{BATCH_WORLDS, Mask};

use super::adjacency::{Adjacency, Terms};
use super::state::State;
use crate::exact::Spread;
use crate::lanes::{LANES, Lanes, each, vectorized};
use crate::ragged::Ragged;

/// Each chain fills one word of a mask, in time order.
pub const CHAIN_WORLDS: usize = BATCH_WORLDS / LANES;
/// The first few values have their total over all variables traced.
const TRACED_VALUES: usize = 12;

pub struct Record {
    /// For each value of each variable, the worlds that have it.
    pub worlds: Ragged<Mask>,
    /// Statistics of whole worlds, which show slow drifts that no one variable does: the log weight, and then totals.
    traces: Vec<Vec<Lanes>>,
    everything: Terms,
}

impl Record {
    pub fn new(adjacency: &Adjacency) -> Record {
        let values = adjacency.mrf.priors.rows().map(<[f64]>::len).max().unwrap_or(0);
        let traces = vec![Vec::new(); 1 + values.min(TRACED_VALUES)];
        Record {
            worlds: adjacency.mrf.priors.like(Mask::NONE),
            traces,
            everything: adjacency.terms(0..adjacency.mrf.len()),
        }
    }

    /// The number of worlds kept from each chain.
    pub fn len(&self) -> usize {
        self.traces[0].len()
    }

    pub fn keep(&mut self, adjacency: &Adjacency, state: &State) {
        let time = self.len();
        let mut totals = [[0u32; LANES]; TRACED_VALUES];
        vectorized(
            #[inline(always)]
            || {
                for (variable, values) in (0..).zip(&state.values) {
                    for (value, worlds) in self.worlds[variable].iter_mut().enumerate() {
                        let taken = each(|lane| u32::from(values[lane] == value as u32));
                        *worlds |= Mask(each(|lane| u64::from(taken[lane]) << time));
                        if let Some(total) = totals.get_mut(value) {
                            *total = each(|lane| total[lane] + taken[lane]);
                        }
                    }
                }
                self.traces[0].push(state.score(adjacency, &self.everything));
            },
        );
        self.traces[1..].iter_mut().zip(totals).for_each(|(trace, total)| trace.push(Lanes(total.map(f64::from))));
    }

    /// For each traced statistic, the worlds in which it is above its median.
    pub fn collective(&self) -> impl Iterator<Item = Mask> {
        self.traces.iter().map(|trace| above_median(trace))
    }
}

pub fn above_median(trace: &[Lanes]) -> Mask {
    let mut all: Vec<f64> = trace.iter().flat_map(|lanes| lanes.0).collect();
    let middle = all.len() / 2;
    // The margin keeps rounding errors from passing for differences.
    let median = *all.select_nth_unstable_by(middle, f64::total_cmp).1 + 1e-4;
    Mask(each(|lane| trace.iter().rev().fold(0, |word, lanes| word << 1 | u64::from(lanes.0[lane] > median))))
}

pub(super) fn spreads(worlds: &Ragged<Mask>) -> Vec<Spread> {
    worlds.rows().map(|masks| (0..).zip(masks.iter().copied()).filter(|value| !value.1.is_empty()).collect()).collect()
}
