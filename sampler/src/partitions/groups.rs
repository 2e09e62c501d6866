//! *Groups*: sets of members that are reseated as one, such as a cluster, or the half of one that may be another thing.
//!
//! Any fixed list of them leaves the distribution invariant. The useful ones are learned from worlds: their clusters,
//! and the parts in which the clusters of two worlds overlap. So whatever two chains disagree on becomes a move.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::adjacency::{Adjacency, Bond};
use super::walk::Walker;
use crate::ragged::Ragged;

/// All groups together may have this many times the bonds and members of the graph.
const MOST_SWEEPS: usize = 4;

/// Its links connect it, if its block has any.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    /// They ascend.
    pub members: &'a [u32],
    /// To members outside it.
    pub bonds: &'a [Bond],
    /// In order, each once for each member that it counts.
    pub censuses: &'a [u32],
}

impl<'a> Group<'a> {
    #[inline]
    pub fn of_one(adjacency: &'a Adjacency, member: &'a u32) -> Group<'a> {
        let (bonds, censuses) = (&adjacency.bonds[*member], &adjacency.censuses_of[*member]);
        Group { members: std::slice::from_ref(member), bonds, censuses }
    }
}

/// How often each set of two or more members has been seen.
#[derive(Clone, Default)]
pub(super) struct Sightings(HashMap<Vec<u32>, usize>);

impl Sightings {
    /// Each world is compared with itself and with the next.
    pub fn add(&mut self, adjacency: &Adjacency, worlds: &[Vec<u32>]) {
        let pairs = worlds.iter().circular_tuple_windows().flat_map(|(own, next)| [(own, own), (own, next)]);
        for ((first, second), block) in pairs.cartesian_product(&adjacency.blocks) {
            let clusters = |member: &u32| (first[*member as usize], second[*member as usize]);
            let members = block.members.iter().copied().sorted_unstable_by_key(|it| (clusters(it), *it)).collect_vec();
            for part in members.chunk_by(|a, b| clusters(a) == clusters(b)).filter(|part| part.len() > 1) {
                match self.0.get_mut(part) {
                    Some(count) => *count += 1,
                    None => drop(self.0.insert(part.to_vec(), 1)),
                }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Groups {
    members: Ragged<u32>,
    bonds: Ragged<Bond>,
    censuses: Ragged<u32>,
}

impl Groups {
    /// The commonest first, as far as they are affordable.
    pub fn new(adjacency: &Adjacency, Sightings(sightings): &Sightings) -> Groups {
        let (mut groups, mut walker) = (Groups::default(), Walker::new(adjacency.len() as usize));
        let most_work = MOST_SWEEPS * (adjacency.bonds.items.len() + adjacency.members().count());
        for (members, _) in sightings.iter().sorted_unstable_by_key(|&(members, count)| (Reverse(count), members)) {
            if groups.bonds.items.len() + groups.members.items.len() > most_work {
                break;
            }
            let is_inside = |member: &u32| members.binary_search(member).is_ok();
            let inner_links = |member| adjacency.links(member).filter(is_inside);
            if adjacency.is_linked(members[0])
                && walker.walk(&members[..1], inner_links, |_| false).len() < members.len()
            {
                continue;
            }
            let bonds = members.iter().flat_map(|&member| &adjacency.bonds[member]);
            groups.bonds.push(bonds.copied().filter(|bond| !is_inside(&bond.other)));
            groups.censuses.push(members.iter().flat_map(|&member| &adjacency.censuses_of[member]).copied().sorted());
            groups.members.push(members.iter().copied());
        }
        groups
    }

    pub fn iter(&self) -> impl Iterator<Item = Group<'_>> {
        (0..self.members.len()).map(|at| Group {
            members: &self.members[at],
            bonds: &self.bonds[at],
            censuses: &self.censuses[at],
        })
    }
}
