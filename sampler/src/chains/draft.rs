//! Worlds for a caller who is out of time: one from each chain, after a few sweeps.

use itertools::Itertools;
use marginalia_base::Mask;

use super::adjacency::Adjacency;
use super::moves::local;
use super::start;
use super::state::State;
use crate::exact::Spread;
use crate::field::MarkovField;
use crate::lanes::{Indices, each};
use crate::random::Random;
use crate::request::{Failure, Stop, poll};
use crate::search::{Domains, Search};

const SWEEPS: usize = 8;

pub(crate) fn draft(mrf: &MarkovField, random: &mut Random, stop: Stop) -> Result<Vec<Spread>, Failure> {
    let (adjacency, mut search) = (Adjacency::new(mrf), Search::new(Domains::of_field(mrf))?);
    let mut state = State::of_worlds(&adjacency, &start::scatter(mrf, &mut search, 0, random, stop)?);
    for _ in 0..SWEEPS {
        poll(stop)?;
        local::sweep(&mut state, &adjacency, 1.0, random);
    }
    Ok(spreads_of_chains(&state.values))
}

/// A batch in which each chain repeats one world.
pub(crate) fn spreads_of_chains(values: &[Indices]) -> Vec<Spread> {
    let worlds = |values: &Indices, value: u32| Mask(each(|lane| if values[lane] == value { u64::MAX } else { 0 }));
    let spread = |values: &Indices| values.iter().sorted().dedup().map(|&x| (x, worlds(values, x))).collect();
    values.iter().map(spread).collect()
}
