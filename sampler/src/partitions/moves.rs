//! Moves of members. Each leaves invariant the distribution whose log weights are the graph's times `beta`.

use itertools::Itertools;
use smallvec::SmallVec;

use super::adjacency::Adjacency;
use super::groups::Group;
use super::jump::Jump;
use super::paths::{self, Step};
use super::state::State;
use super::walk::Walker;
use crate::path::PathSampler;
use crate::random::Random;

/// No allocation is proposed at longer log odds, so that every split can be merged again.
const LONGEST_ODDS: f64 = 16.0;
/// The log odds against the side to which a member has no link yet.
const UNLINKED_ODDS: f64 = 3.0;
/// About how often in a sweep a doubtful cluster, or pair of clusters, is tried for a split or a merge.
const TRIES: f64 = 8.0;
/// The share of those tries that even the most decided link gets.
const LEAST_DOUBT: f64 = 0.03;
/// Two clusters are proposed to merge with this chance, and else to be divided anew.
const MERGE_CHANCE: f64 = 0.7;
/// About how often in a sweep two clusters of rivals are divided anew.
const RIVAL_TRIES: usize = 2;
/// Beside groups, one visit in this many tries splits and merges.
const VISITS_PER_REGROUPING: usize = 8;
/// Unless it is slow, a group with more bonds than this is reseated in one sweep of that many.
const MANY_BONDS: usize = 4096;
const SWEEPS_PER_LARGE_GROUP: usize = 4;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moves {
    /// One variable at a time.
    Single,
    All,
    /// All, but every link between clusters counts as doubtful. It is quicker to a good world, and not invariant.
    Eager,
}

pub(super) struct Chain<'a> {
    pub state: State<'a>,
    pub random: Random,
    pub beta: f64,
    /// Members that a sweep visits again, once for each time that they are listed.
    pub focus: &'a [u32],
    /// The same for groups. Where there are any, they do most of the splitting and merging.
    pub groups: &'a [Group<'a>],
    /// Those that may be stuck, which are reseated again.
    pub slow_groups: &'a [Group<'a>],
    /// Those that also move with their paths.
    pub carried_groups: &'a [Group<'a>],
    pub jump: Option<&'a Jump>,
    pub walker: Walker,
    pub path_sampler: PathSampler,
    /// Those of one group, and each slot's place among them while they are found.
    pub seats: Vec<Seat>,
    seat_of: Vec<u32>,
    gains: Vec<f64>,
    /// While a cluster is divided: each member's side, and each census's count on either.
    sides: Vec<u32>,
    counts: Vec<[usize; 2]>,
}

/// A cluster that a group has bonds into, or the one in which it is alone.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub slot: u32,
    /// Of all those bonds.
    strength: f64,
    is_linked: bool,
}

/// One way to divide some members in two.
#[derive(Clone, Copy, Default)]
struct Division {
    /// The logarithm of the chance that it is proposed.
    chance: f64,
    /// The log weight of bonds and censuses that it loses.
    cut: f64,
}

impl<'a> Chain<'a> {
    pub fn new(adjacency: &'a Adjacency<'a>, random: Random) -> Chain<'a> {
        let (state, count) = (State::new(adjacency), adjacency.len() as usize);
        let (path_sampler, seats, gains) = Default::default();
        Chain {
            seat_of: vec![NONE; state.clusters.len()],
            sides: vec![NONE; count],
            counts: vec![[0; 2]; adjacency.censuses.len()],
            walker: Walker::new(count),
            beta: 1.0,
            focus: &[],
            groups: &[],
            slow_groups: &[],
            carried_groups: &[],
            jump: None,
            state,
            random,
            path_sampler,
            seats,
            gains,
        }
    }

    pub fn in_world(adjacency: &'a Adjacency<'a>, world: &[u32], random: Random) -> Chain<'a> {
        let mut chain = Chain::new(adjacency, random);
        chain.state.enter(world);
        chain
    }

    pub fn sweep(&mut self, moves: Moves) {
        let adjacency = self.state.adjacency;
        adjacency.paths.iter().for_each(|path| _ = self.redraw(path));
        for member in adjacency.members().chain(self.focus.iter().copied()) {
            self.reseat(member);
            if !adjacency.is_linked(member) {
                self.wander(member);
            }
            if moves != Moves::Single && (self.groups.is_empty() || self.random.below(VISITS_PER_REGROUPING) == 0) {
                self.regroup(member, moves == Moves::Eager);
            }
        }
        for &group in self.groups {
            if group.bonds.len() <= MANY_BONDS || self.random.below(SWEEPS_PER_LARGE_GROUP) == 0 {
                self.reseat_group(group);
            }
        }
        self.slow_groups.iter().for_each(|&group| self.reseat_group(group));
        self.carried_groups.iter().for_each(|&group| self.carry(group));
        if moves != Moves::Single {
            self.focus.iter().for_each(|member| self.carry(Group::of_one(adjacency, member)));
        }
        if let Some(jump) = self.jump {
            jump.step(self);
        }
    }

    pub fn redraw(&mut self, path: &[Step]) -> f64 {
        paths::redraw(&mut self.path_sampler, &mut self.state, path, self.beta, &mut self.random)
    }

    /// Tries splits and merges around a member, most of all across links that weigh little either way. The chance of a
    /// try hangs only on what it leaves as it is: other variables, and the union of the two clusters.
    pub fn regroup(&mut self, member: u32, is_eager: bool) {
        let adjacency = self.state.adjacency;
        let links = &adjacency.links[member];
        for link in &links[..links.partition_point(|link| link.other < member)] {
            let (size, is_apart) =
                (self.union_size(member, link.other), self.state.slot(member) != self.state.slot(link.other));
            let doubt = if is_eager && is_apart { 1.0 } else { 1.0 / (1.0 + self.state.strength(link.pair).powi(2)) };
            if self.random.uniform() * ((size * size.min(links.len())) as f64) < TRIES * (doubt + LEAST_DOUBT) {
                self.split_or_merge(member, link.other, MERGE_CHANCE);
            }
        }
        // Rivals trade the members that lie between them.
        if let Some(rival) = adjacency.rival(member, &mut self.random)
            && self.state.slot(rival) != self.state.slot(member)
            && self.random.below(self.union_size(member, rival)) < RIVAL_TRIES
        {
            self.split_or_merge(member, rival, 0.0);
        }
        if let Some(partner) = (!adjacency.is_linked(member)).then(|| adjacency.partner(member, &mut self.random))
            && partner != member
            && self.random.below(self.union_size(member, partner)) == 0
        {
            self.split_or_merge(member, partner, MERGE_CHANCE);
        }
    }

    #[inline]
    fn union_size(&self, a: u32, b: u32) -> usize {
        let size = |member| self.state.clusters[self.state.slot(member) as usize].members.len();
        if self.state.slot(a) == self.state.slot(b) { size(a) } else { size(a) + size(b) }
    }

    pub fn reseat(&mut self, member: u32) {
        self.reseat_group(Group::of_one(self.state.adjacency, &member));
    }

    /// Gibbs: given that a group is together, and how the others are clustered, it is alone or joins a cluster that it
    /// has a link to.
    #[inline]
    pub fn reseat_group(&mut self, group: Group) {
        if !self.find_seats(group) {
            return;
        }
        self.gains.clear();
        for at in 0..self.seats.len() {
            let gain = self.gain(group, self.seats[at].slot, self.seats[at].strength);
            self.gains.push(gain);
        }
        let to = self.seats[self.random.choose(&mut self.gains)].slot;
        if to != self.state.slot(group.members[0]) && self.can_leave(group) {
            self.state.relocate(&mut changes(group, to));
        }
    }

    /// False unless the group is together in one of them. Without links it may be elsewhere, and could not return there.
    #[inline]
    pub fn find_seats(&mut self, group: Group) -> bool {
        let from = self.state.slot(group.members[0]);
        if group.members[1..].iter().any(|&member| self.state.slot(member) != from) {
            return false;
        }
        let lone = self.lone_slot(group.members);
        let Chain { state, seats, seat_of, .. } = self;
        seats.clear();
        seats.push(Seat { slot: lone, strength: 0.0, is_linked: true });
        for bond in group.bonds {
            let slot = state.slot(bond.other);
            let place = &mut seat_of[slot as usize];
            if *place == NONE {
                *place = seats.len() as u32;
                seats.push(Seat { slot, strength: 0.0, is_linked: false });
            }
            let seat = &mut seats[*place as usize];
            seat.strength += state.strength(bond.pair);
            seat.is_linked |= bond.is_link;
        }
        seats.iter().for_each(|seat| seat_of[seat.slot as usize] = NONE);
        seats.retain(|seat| seat.is_linked);
        seats.iter().any(|seat| seat.slot == from)
    }

    /// Whether its cluster would stay connected.
    pub fn can_leave(&mut self, group: Group) -> bool {
        !self.state.adjacency.is_linked(group.members[0])
            || self.walker.can_spare(group.members, |it| self.state.linked(it))
    }

    /// Metropolis-Hastings where there are no links: to be alone, or to join a partner's cluster, with even chances.
    pub fn wander(&mut self, member: u32) {
        let (adjacency, from, lone) = (self.state.adjacency, self.state.slot(member), self.lone_slot(&[member]));
        let partner = adjacency.partner(member, &mut self.random);
        let to = if self.random.below(2) == 0 { lone } else { self.state.slot(partner) };
        if to == from {
            return;
        }
        let [old, new] = [from, to].map(|slot| {
            let (state, censuses) = (&self.state, &adjacency.censuses_of[member]);
            let share = |&census: &u32| {
                let others = state.clusters[slot as usize].count(census) - usize::from(slot == from);
                others as f64 / (adjacency.censuses[census as usize].members.len() * censuses.len()) as f64
            };
            let chance: f64 = if slot == lone { 1.0 } else { censuses.iter().map(share).sum() };
            let bonds = adjacency.bonds[member].iter().filter(|bond| state.slot(bond.other) == slot);
            let bonds = bonds.map(|bond| state.strength(bond.pair)).sum();
            self.gain(Group::of_one(adjacency, &member), slot, bonds) - chance.ln()
        });
        if self.random.uniform().ln() < new - old {
            self.state.relocate(&mut [(member, to)]);
        }
    }

    /// Sequentially allocated split and merge (Dahl, 2003). If two anchors share a cluster, it is split between them.
    /// Otherwise their clusters are merged, with `merge_chance`, or else divided anew.
    ///
    /// Metropolis-Hastings accepts if `ln u < β · gain + ln q(old | new) - ln q(new | old)`, for a uniform `u`. The
    /// chance `q` of proposing the merged cluster is `merge_chance`. That of a division is the chance of its
    /// allocation, times `1 - merge_chance` if it comes from another division, in which case that cancels.
    fn split_or_merge(&mut self, first: u32, second: u32, merge_chance: f64) {
        let adjacency = self.state.adjacency;
        let (first_slot, second_slot) = (self.state.slot(first), self.state.slot(second));
        let splits = first_slot == second_slot;
        let merges = !splits && self.random.uniform() < merge_chance;
        let (merged, threshold) = (Division { chance: merge_chance.ln(), cut: 0.0 }, self.random.uniform().ln());
        // Most merges would fail even if the way back were certain, and need no allocation to show it.
        if merges
            && !adjacency.reads_members
            && self.beta * self.state.merging_gain([first_slot, second_slot]) - merged.chance <= threshold
        {
            return;
        }
        let order = self.allocation_order(first, second);
        let old = if splits { merged } else { self.divide(&order, Some(second_slot)) };
        let new = if merges { merged } else { self.divide(&order, None) };
        let least_gain = (threshold - (old.chance - new.chance)) / self.beta;

        // The gain of bonds and censuses is known by now. That of a residue shows only once the members have moved.
        let may_gain_enough = adjacency.reads_members || old.cut - new.cut > least_gain;
        if may_gain_enough && (merges || !adjacency.is_linked(first) || self.are_sides_connected(&order)) {
            let second_side = match () {
                () if splits => self.state.empty_slot(),
                () if merges => first_slot,
                () => second_slot,
            };
            let slot = |member: u32| if self.sides[member as usize] == 0 { first_slot } else { second_side };
            let mut changes: Vec<_> = order.iter().map(|&member| (member, slot(member))).collect();
            let before = self.state.score;
            self.state.relocate(&mut changes);
            if adjacency.reads_members && self.state.score - before <= least_gain {
                self.state.relocate(&mut changes);
            }
        }
        order.iter().for_each(|&member| self.sides[member as usize] = NONE);
    }

    /// The anchors, and then the rest of their clusters. It depends only on the union, so the way back has the same.
    fn allocation_order(&mut self, first: u32, second: u32) -> Vec<u32> {
        let (adjacency, slots) = (self.state.adjacency, [self.state.slot(first), self.state.slot(second)]);
        if adjacency.is_linked(first) {
            let inside = |member| adjacency.links(member).filter(|&other| slots.contains(&self.state.slot(other)));
            return self.walker.walk(&[first, second], inside, |_| false).to_vec();
        }
        let clusters = slots.into_iter().dedup().map(|slot| &self.state.clusters[slot as usize].members);
        let mut order: Vec<u32> = clusters.flatten().copied().collect();
        order.sort_unstable_by_key(|&member| (member != first, member != second, member));
        order
    }

    /// Allots each member in turn to the side of the first or of the second, by its ties to those allotted before it.
    /// Given the second's slot, it follows the division that there is.
    fn divide(&mut self, order: &[u32], second: Option<u32>) -> Division {
        let (adjacency, mut division) = (self.state.adjacency, Division::default());
        for &member in order {
            self.sides[member as usize] = NONE;
            adjacency.censuses_of[member].iter().for_each(|&census| self.counts[census as usize] = [0; 2]);
        }
        for (at, &member) in order.iter().enumerate() {
            let (mut pulls, mut linked) = ([0.0; 2], [false; 2]);
            for bond in &adjacency.bonds[member] {
                if let side @ (0 | 1) = self.sides[bond.other as usize] as usize {
                    pulls[side] += self.state.strength(bond.pair);
                    linked[side] |= bond.is_link;
                }
            }
            let mut whole = pulls[0] + pulls[1];
            for &census in &adjacency.censuses_of[member] {
                let (weights, counts) = (&adjacency.censuses[census as usize].weights, self.counts[census as usize]);
                let step = |count: usize| weights[count + 1] - weights[count];
                pulls = [0, 1].map(|side| pulls[side] + step(counts[side]));
                whole += step(counts[0] + counts[1]);
            }
            let mut side = at;
            if at >= 2 {
                let odds = self.beta * (pulls[1] - pulls[0]);
                let odds = odds + UNLINKED_ODDS * (f64::from(linked[1]) - f64::from(linked[0]));
                let chance = 1.0 / (1.0 + (-odds.clamp(-LONGEST_ODDS, LONGEST_ODDS)).exp());
                side = second.map_or_else(|| self.random.uniform() < chance, |it| self.state.slot(member) == it).into();
                division.chance += [1.0 - chance, chance][side].ln();
            }
            division.cut += whole - pulls[side];
            self.sides[member as usize] = side as u32;
            adjacency.censuses_of[member].iter().for_each(|&census| self.counts[census as usize][side] += 1);
        }
        division
    }

    fn are_sides_connected(&mut self, order: &[u32]) -> bool {
        let (adjacency, sides) = (self.state.adjacency, &self.sides);
        let own_side = |it: u32| adjacency.links(it).filter(move |&other| sides[other as usize] == sides[it as usize]);
        self.walker.walk(&order[..2], own_side, |_| false).len() == order.len()
    }

    /// Where some members of one cluster would be alone.
    pub fn lone_slot(&self, members: &[u32]) -> u32 {
        let slot = self.state.slot(members[0]);
        if self.state.clusters[slot as usize].members.len() == members.len() { slot } else { self.state.empty_slot() }
    }

    /// The log weight with the group in a slot, up to a constant, given the strength of its bonds into that.
    #[inline]
    pub fn gain(&mut self, group: Group, slot: u32, bonds: f64) -> f64 {
        let (adjacency, state) = (self.state.adjacency, &mut self.state);
        if adjacency.reads_members {
            let (before, mut changes) = (state.score, changes(group, slot));
            state.relocate(&mut changes);
            let gain = state.score - before;
            state.relocate(&mut changes);
            return self.beta * gain;
        }
        let step = |own: &[u32]| {
            let present = if slot == state.slot(group.members[0]) { own.len() } else { 0 };
            let others = state.clusters[slot as usize].count(own[0]) - present;
            let weights = &adjacency.censuses[own[0] as usize].weights;
            weights[others + own.len()] - weights[others]
        };
        self.beta * (bonds + group.censuses.chunk_by(u32::eq).map(step).sum::<f64>())
    }
}

fn changes(group: Group, slot: u32) -> SmallVec<[(u32, u32); 4]> {
    group.members.iter().map(|&member| (member, slot)).collect()
}
