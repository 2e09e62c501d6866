//! Where chains begin.

use super::adjacency::Adjacency;
use super::state::State;
use crate::lanes::{LANES, each};
use crate::random::Random;
use crate::request::{Failure, Stop};
use crate::search::{Domains, Search};

/// The work that may be wasted at effort 0 in the search for a world. The first gets more, as nothing works without it.
const WORK: usize = 1 << 22;
const FIRST_SHARE: usize = 16;
const CORNERS: usize = LANES / 2;

pub(super) struct Start<'a> {
    pub state: State<'a>,
    /// False if possible worlds were so hard to find that chains share one. Their agreement then shows nothing.
    pub scattered: bool,
}

impl<'a> Start<'a> {
    /// Possible worlds that lie far apart: half of them random, and half with every variable near the same value.
    pub fn new(adjacency: &Adjacency<'a>, effort: u32, random: &mut Random, stop: Stop) -> Result<Start<'a>, Failure> {
        let mut search = Search::new(Domains::of_field(adjacency.mrf))?;
        let work = WORK << (2 * effort.min(4));
        let mut worlds = vec![search.world(|_| None, FIRST_SHARE * work, random, stop)?];
        for lane in 1..LANES {
            let corner = |size: usize| if size > CORNERS { lane / 2 * size / CORNERS } else { lane / 2 % size };
            let wanted = |variable| (lane % 2 == 1).then(|| corner(adjacency.mrf.size(variable)));
            match search.world(wanted, work, random, stop) {
                Err(Failure::NotFound { .. }) => break,
                world => worlds.push(world?),
            }
        }
        let values = (0..worlds[0].len()).map(|variable| each(|lane| worlds[lane % worlds.len()][variable]));
        Ok(Start { state: State::new(adjacency, values.collect()), scattered: worlds.len() == LANES })
    }
}
