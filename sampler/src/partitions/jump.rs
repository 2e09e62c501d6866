//! A move between two phases, such as many small clusters and one that holds everyone. No split or merge crosses that.
//!
//! Each phase has an *anchor*: a partition that is typical of it. A proposal is one sweep from an anchor, in which every
//! member is seated anew, and the way back is a sweep from the other anchor. The Metropolis-Hastings rule then weighs
//! the phases.

use itertools::Itertools;

use super::adjacency::Adjacency;
use super::groups::Group;
use super::moves::Chain;
use super::state::State;
use crate::path::log_sum;
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop, poll};

/// Proposals that show whether the jump is ever accepted.
const TRIALS: usize = 16;
/// A sweep costs the square of the members.
const MOST_MEMBERS: usize = 2048;
/// Gains are compared in these steps, so that rounding errors break no tie.
const ALIKE: f64 = 1e-3;
const UNSEATED: u32 = u32::MAX;

pub(super) struct Jump {
    /// The slot of each member, in their order.
    anchors: [Vec<u32>; 2],
}

impl Jump {
    pub fn between(anchors: [Vec<u32>; 2]) -> Jump {
        Jump { anchors }
    }

    /// Between the phases of two worlds. `None` if it moves neither.
    pub fn new(
        adjacency: &Adjacency,
        worlds: [&[u32]; 2],
        random: &mut Random,
        stop: Stop,
    ) -> Result<Option<Jump>, Failure> {
        if adjacency.members().count() > MOST_MEMBERS {
            return Ok(None);
        }
        let mut chains = worlds.map(|it| Chain::in_world(adjacency, it, Random::new(random.word(), Stream::Search)));
        let jump = Jump::between(chains.each_ref().map(|chain| slots(&chain.state)));
        for trial in 0..TRIALS {
            poll(stop)?;
            let chain = &mut chains[trial % 2];
            if jump.leave(chain, trial % 2) {
                return Ok(Some(jump));
            }
            adjacency.members().for_each(|member| chain.reseat(member));
        }
        Ok(None)
    }

    pub fn step(&self, chain: &mut Chain) {
        let phase = chain.random.below(2);
        self.leave(chain, phase);
    }

    /// Returns whether the chain, taken to be in one phase, went to the other.
    fn leave(&self, chain: &mut Chain, phase: usize) -> bool {
        let (old, before) = (slots(&chain.state), chain.state.score);
        let back = sweep(chain, &self.anchors[phase], Some(&old));
        let is_accepted = back > f64::NEG_INFINITY && {
            let forth = sweep(chain, &self.anchors[1 - phase], None);
            chain.random.uniform().ln() < chain.beta * (chain.state.score - before) + back - forth
                && chain.state.is_connected(&mut chain.walker)
        };
        if !is_accepted {
            restore(&mut chain.state, &old);
        }
        is_accepted
    }
}

fn slots(state: &State) -> Vec<u32> {
    state.adjacency.members().map(|member| state.slot(member)).collect()
}

fn restore(state: &mut State, slots: &[u32]) {
    state.relocate(&mut state.adjacency.members().zip(slots.iter().copied()).collect_vec());
}

/// Seats each member in turn, from the anchor, and returns the log chance of the result. Given a `goal`, it leads there.
///
/// A member joins a cluster that holds an earlier one, or else *opens* one. All the ways to open one count as a single
/// choice, which takes the heaviest. So just one series of choices leads to each partition.
fn sweep(chain: &mut Chain, anchor: &[u32], goal: Option<&[u32]>) -> f64 {
    let (adjacency, count) = (chain.state.adjacency, chain.state.clusters.len());
    restore(&mut chain.state, anchor);
    // Whether each slot holds a member that is seated, and the slot that stands for each of the goal's.
    let (mut is_taken, mut slot_of_goal) = (vec![false; count], vec![UNSEATED; count]);
    let (mut bonds, mut log_chance) = (vec![0.0; count], 0.0);
    for (at, member) in adjacency.members().enumerate() {
        let (seats, group) = (seats(chain, member), Group::of_one(adjacency, &member));
        let state = &chain.state;
        adjacency.bonds[member].iter().for_each(|it| bonds[state.slot(it.other) as usize] += state.strength(it.pair));
        let gains = seats.iter().map(|&slot| chain.gain(group, slot, bonds[slot as usize])).collect_vec();
        adjacency.bonds[member].iter().for_each(|bond| bonds[chain.state.slot(bond.other) as usize] = 0.0);

        let opens = |seat: &usize| !is_taken[seats[*seat] as usize];
        let opened = (0..seats.len()).filter(opens).max_by_key(|&seat| (gains[seat] / ALIKE).round() as i64);
        let opened = opened.expect("it can always be alone");
        let chosen = match goal.map(|goal| slot_of_goal[goal[at] as usize]) {
            None => chain.random.choose(&mut gains.clone()),
            Some(UNSEATED) => opened,
            Some(slot) if let Some(seat) = seats.iter().position(|&seat| seat == slot) => seat,
            Some(_) => return f64::NEG_INFINITY,
        };
        let (own, slot) = if opens(&chosen) {
            (log_sum((0..seats.len()).filter(opens).map(|seat| gains[seat])), seats[opened])
        } else {
            (gains[chosen], seats[chosen])
        };
        log_chance += own - log_sum(gains.iter().copied());
        chain.state.relocate(&mut [(member, slot)]);
        is_taken[slot as usize] = true;
        goal.into_iter().for_each(|goal| slot_of_goal[goal[at] as usize] = slot);
    }
    log_chance
}

/// Where a member may sit, in an order that does not depend on the numbers of slots: alone, or with another member.
fn seats(chain: &Chain, member: u32) -> Vec<u32> {
    let (state, adjacency) = (&chain.state, chain.state.adjacency);
    let (block, _) = adjacency.places[member as usize].expect("it is a member");
    let others = match adjacency.is_linked(member) {
        true => &adjacency.links(member).collect_vec(),
        false => adjacency.blocks[block as usize].members,
    };
    let mut is_listed = vec![false; state.clusters.len()];
    let slots = others.iter().filter(|&&other| other != member).map(|&other| state.slot(other));
    let slots = slots.filter(|&slot| !std::mem::replace(&mut is_listed[slot as usize], true));
    [chain.lone_slot(&[member])].into_iter().chain(slots).collect()
}
