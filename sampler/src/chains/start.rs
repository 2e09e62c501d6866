//! Where chains begin.

use super::net::Net;
use super::state::State;
use crate::lanes::{LANES, each};
use crate::random::Random;
use crate::request::{Failure, Stop};
use crate::search::{Domains, Search};

/// The work that may be wasted in the search for a first world, and at effort 0 for each of the others.
const FIRST_WORK: usize = 1 << 28;
const LATER_WORK: usize = 1 << 22;
const CORNERS: usize = LANES / 2;

pub(super) struct Start<'a> {
    pub state: State<'a>,
    /// False if possible worlds were so hard to find that chains share one. Their agreement then shows nothing.
    pub scattered: bool,
}

impl<'a> Start<'a> {
    /// Possible worlds that lie far apart: half of them random, and half with every variable near the same value.
    pub fn new(net: &Net<'a>, effort: u32, random: &mut Random, stop: Stop) -> Result<Start<'a>, Failure> {
        let mut search = Search::new(Domains::of_model(net.model))?;
        let mut worlds = vec![search.world(|_| None, FIRST_WORK, random, stop)?];
        for lane in 1..LANES {
            let corner = |size: usize| if size > CORNERS { lane / 2 * size / CORNERS } else { lane / 2 % size };
            let wanted = |variable| (lane % 2 == 1).then(|| corner(net.model.size(variable)));
            match search.world(wanted, LATER_WORK << (2 * effort.min(8)), random, stop) {
                Err(Failure::NotFound { .. }) => break,
                world => worlds.push(world?),
            }
        }
        let values = (0..worlds[0].len()).map(|variable| each(|lane| worlds[lane % worlds.len()][variable]));
        Ok(Start { state: State::new(net, values.collect()), scattered: worlds.len() == LANES })
    }
}
