//! Where chains begin.

use super::adjacency::Adjacency;
use super::growth::largest_rigid_group;
use super::lures::CROWD;
use super::moves::jump::Jump;
use super::scouts::{self, Findings};
use super::state::State;
use crate::field::MarkovField;
use crate::lanes::LANES;
use crate::random::Random;
use crate::request::{Failure, Stop};
use crate::search::{Domains, Search};

/// The work that may be wasted at effort 0 in the search for a world. The first gets more, as nothing works without it.
const WORK: usize = 1 << 22;
const FIRST_SHARE: usize = 16;
/// The lanes that start with every variable at the same value: the first eight always, and the rest if there are more values.
const CORNERS: [usize; 12] = [1, 3, 5, 7, 9, 11, 13, 15, 2, 6, 10, 14];

pub(super) struct Start<'a> {
    pub state: State<'a>,
    /// False if possible worlds were so hard to find that chains share one. Their agreement then shows nothing.
    pub scattered: bool,
    /// Between the modes that scouts found.
    pub jumps: Vec<Jump>,
}

impl<'a> Start<'a> {
    /// Possible worlds that lie far apart: some random, and some with every variable near the same value. Where a mode
    /// could hide from those, scouts look further.
    pub fn new(adjacency: &Adjacency<'a>, effort: u32, random: &mut Random, stop: Stop) -> Result<Start<'a>, Failure> {
        let mut search = Search::new(Domains::of_field(adjacency.mrf))?;
        let mut worlds = scatter(adjacency.mrf, &mut search, effort, random, stop)?;
        let (scattered, mut jumps) = (worlds.len() == LANES, Vec::new());
        if scattered && (effort > 0 || may_hide_modes(adjacency)) {
            Findings { worlds, jumps } =
                scouts::explore(adjacency, (&mut search, work(effort)), &worlds, effort, random, stop)?;
        }
        Ok(Start { state: State::of_worlds(adjacency, &worlds), scattered, jumps })
    }
}

fn work(effort: u32) -> usize {
    WORK << (2 * effort.min(4))
}

/// A possible world for each lane, or fewer if they are hard to find.
pub(super) fn scatter(
    mrf: &MarkovField,
    search: &mut Search,
    effort: u32,
    random: &mut Random,
    stop: Stop,
) -> Result<Vec<Vec<u32>>, Failure> {
    let mut worlds = vec![search.world(|_| None, FIRST_SHARE * work(effort), random, stop)?];
    for lane in 1..LANES {
        let corner = CORNERS.iter().position(|&corner| corner == lane);
        let wanted = |variable| {
            let size = mrf.size(variable);
            let corner = corner.filter(|&corner| corner < size.max(LANES / 2))?;
            Some(if size > CORNERS.len() { corner * size / CORNERS.len() } else { corner % size })
        };
        match search.world(wanted, work(effort), random, stop) {
            Err(Failure::NotFound { .. }) => break,
            world => worlds.push(world?),
        }
    }
    Ok(worlds)
}

/// The modes of tallies that like agreement, with few values and few tables around them, lie at the corners.
fn may_hide_modes(adjacency: &Adjacency) -> bool {
    let mrf = adjacency.mrf;
    let is_crowded = |variable: u32| {
        let scopes = adjacency.edges[variable].iter().map(|edge| &mrf.potentials[edge.potential as usize].scope);
        // Several factors often tie the same two variables.
        let mut around: Vec<u32> = scopes.flatten().copied().collect();
        around.sort_unstable();
        around.dedup();
        around.len() > CROWD
    };
    let has_other_modes = |(tally, members): (u32, &[u32])| {
        members.len() > CROWD && (adjacency.classes(tally).repels || mrf.size(members[0]) > CORNERS.len())
    };
    mrf.tallies.is_empty()
        || !mrf.residues.is_empty()
        || (0..).zip(mrf.tallies.iter().map(|tally| &tally.members[..])).any(has_other_modes)
        || (0..mrf.len()).any(is_crowded)
        || largest_rigid_group(mrf) > CROWD
}
