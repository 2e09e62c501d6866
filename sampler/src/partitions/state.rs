//! One world: its clusters, its other variables, and the weights that a change to any of them would bring.

use smallvec::SmallVec;

use super::adjacency::Adjacency;
use super::paths;
use super::walk::Walker;
use crate::circuit::Evaluation;
use crate::ragged::Ragged;

/// A cluster lives in a *slot*, whose number means nothing.
#[derive(Clone, Default)]
pub(super) struct Cluster {
    pub members: SmallVec<[u32; 4]>,
    /// Censuses, and how many of each one's members it holds.
    counts: SmallVec<[(u32, u32); 2]>,
}

impl Cluster {
    pub fn count(&self, census: u32) -> usize {
        self.counts.iter().find(|count| count.0 == census).map_or(0, |count| count.1 as usize)
    }

    /// Returns the count before.
    fn recount(&mut self, census: u32, change: i32) -> usize {
        let before = self.count(census);
        self.counts.retain(|count| count.0 != census);
        self.counts.extend(Some((census, (before as i32 + change) as u32)).filter(|count| count.1 > 0));
        before
    }
}

#[derive(Clone)]
pub(super) struct State<'a> {
    pub adjacency: &'a Adjacency<'a>,
    /// That of a member is its cluster's slot.
    pub values: Vec<u32>,
    /// The log weight of each value of each variable, from its priors and terms, given all the others.
    pub fields: Ragged<f64>,
    pub clusters: Vec<Cluster>,
    pub residues: Vec<Evaluation<'a>>,
    /// The log weight, but for the tables along paths.
    pub score: f64,
    /// Each member's place in its cluster's list.
    places: Vec<u32>,
    /// Its slot, as far as the pairs' variables show.
    bonded: Vec<u32>,
    empty: Vec<u32>,
}

impl<'a> State<'a> {
    /// Every member is alone, and every other variable is 0.
    pub fn new(adjacency: &'a Adjacency<'a>) -> State<'a> {
        let (mut values, mut clusters) = (vec![0; adjacency.priors.len() as usize], Vec::new());
        for member in adjacency.members() {
            values[member as usize] = clusters.len() as u32;
            let counts = adjacency.censuses_of[member].iter().map(|&census| (census, 1)).collect();
            clusters.push(Cluster { members: [member][..].into(), counts });
        }
        let empty = vec![clusters.len() as u32];
        clusters.push(Cluster::default());
        let evaluation = |&(scope, residue): &(&[u32], _)| {
            Evaluation::new(residue, |at| adjacency.places[scope[at] as usize].map_or(0, |(_, position)| position))
        };
        let residues: Vec<Evaluation> = adjacency.residues.iter().map(evaluation).collect();
        let score = adjacency.terms.first_score
            + adjacency.censuses.iter().map(|census| census.weights[1] * census.members.len() as f64).sum::<f64>()
            + residues.iter().map(|residue| residue.weight.penalized(adjacency.penalty)).sum::<f64>();
        let (fields, places) = (adjacency.terms.first_fields.clone(), vec![0; adjacency.len() as usize]);
        let bonded = values[..adjacency.len() as usize].to_vec();
        State { adjacency, values, fields, clusters, residues, score, places, bonded, empty }
    }

    pub fn of_world(adjacency: &'a Adjacency<'a>, world: &[u32]) -> State<'a> {
        let mut state = State::new(adjacency);
        state.enter(world);
        state
    }

    /// From a state in which every member is alone.
    pub fn enter(&mut self, world: &[u32]) {
        let adjacency = self.adjacency;
        adjacency.others().for_each(|other| self.set(other, world[other as usize]));
        for block in &adjacency.blocks {
            let with_first = |&member: &u32| (member, self.slot(block.members[world[member as usize] as usize]));
            self.relocate(&mut block.members.iter().map(with_first).collect::<Vec<_>>());
        }
    }

    /// From now on, a variable that is not a member keeps its value.
    pub fn hold(&mut self, variable: u32) {
        let others = (0..).zip(&mut self.fields[variable]).filter(|field| field.0 != self.values[variable as usize]);
        others.for_each(|(_, weight)| *weight = f64::NEG_INFINITY);
    }

    pub fn log_weight(&self) -> f64 {
        self.score + self.adjacency.paths.iter().map(|path| paths::log_weight(self, path)).sum::<f64>()
    }

    pub fn is_possible(&self) -> bool {
        self.log_weight() > self.adjacency.penalty / 2.0
    }

    /// The value of each of the graph's variables.
    pub fn world(&self) -> Vec<u32> {
        let mut world = self.values[..self.adjacency.len() as usize].to_vec();
        for members in self.clusters.iter().map(|cluster| &cluster.members) {
            let first = self.first_position(members);
            members.iter().for_each(|&member| world[member as usize] = first);
        }
        world
    }

    #[inline]
    pub fn slot(&self, member: u32) -> u32 {
        self.values[member as usize]
    }

    /// There is always one.
    pub fn empty_slot(&self) -> u32 {
        self.empty[self.empty.len() - 1]
    }

    /// The members of its cluster that this one is linked to.
    pub fn linked(&self, member: u32) -> impl Iterator<Item = u32> {
        self.adjacency.links(member).filter(move |&other| self.slot(other) == self.slot(member))
    }

    /// What a pair gains by sharing a cluster.
    #[inline]
    pub fn strength(&self, pair: u32) -> f64 {
        // The pairs come last, with two values each.
        let field = &self.fields.items[self.fields.items.len() - 2 * (self.values.len() - pair as usize)..];
        field[1] - field[0]
    }

    /// What bonds and censuses would gain if two clusters were one.
    pub fn merging_gain(&self, mut slots: [u32; 2]) -> f64 {
        slots.sort_by_key(|&slot| self.clusters[slot as usize].members.len());
        let [smaller, larger] = slots.map(|slot| &self.clusters[slot as usize]);
        let bonds = smaller.members.iter().flat_map(|&member| &self.adjacency.bonds[member]);
        let bonds = bonds.filter(|bond| self.slot(bond.other) == slots[1]).map(|bond| self.strength(bond.pair));
        let censuses = smaller.counts.iter().map(|&(census, own)| {
            let (weights, others) = (&self.adjacency.censuses[census as usize].weights, larger.count(census));
            weights[own as usize + others] - weights[own as usize] - weights[others]
        });
        bonds.chain(censuses).sum()
    }

    /// Whether links hold every cluster together that needs them to.
    pub fn is_connected(&self, walker: &mut Walker) -> bool {
        self.clusters.iter().map(|cluster| &cluster.members[..]).all(|members| {
            members.len() < 2
                || !self.adjacency.is_linked(members[0])
                || walker.walk(&members[..1], |member| self.linked(member), |_| false).len() == members.len()
        })
    }

    /// Changes a variable that is not a member.
    pub fn set(&mut self, variable: u32, value: u32) {
        let (adjacency, old) = (self.adjacency, self.values[variable as usize]);
        if old == value {
            return;
        }
        self.score += self.fields[variable][value as usize] - self.fields[variable][old as usize];
        adjacency.terms.set(&mut self.fields, &mut self.values, variable, value);
        self.show_residues(variable, value);
    }

    /// Puts members in other slots, and leaves in `changes` what undoes that.
    pub fn relocate(&mut self, changes: &mut [(u32, u32)]) {
        let mut slots = SmallVec::<[u32; 4]>::new();
        for (member, slot) in &mut *changes {
            let from = self.slot(*member);
            if from != *slot {
                self.shift(*member, from, *slot);
                slots.extend([from, *slot].into_iter().filter(|_| self.adjacency.reads_members));
            }
            *slot = from;
        }
        changes.iter().for_each(|&(member, _)| self.rebond(member));
        changes.iter().for_each(|&(member, _)| self.bonded[member as usize] = self.slot(member));
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            let members = self.clusters[slot as usize].members.clone();
            let first = self.first_position(&members);
            members.into_iter().for_each(|member| self.show_residues(member, first));
        }
    }

    fn shift(&mut self, member: u32, from: u32, to: u32) {
        let adjacency = self.adjacency;
        for &census in &adjacency.censuses_of[member] {
            let weights = &adjacency.censuses[census as usize].weights;
            let left = self.clusters[from as usize].recount(census, -1);
            let joined = self.clusters[to as usize].recount(census, 1);
            self.score += (weights[left - 1] - weights[left]) + (weights[joined + 1] - weights[joined]);
        }
        if self.clusters[to as usize].members.is_empty() {
            self.empty.remove(self.empty.iter().rposition(|&slot| slot == to).expect("it is listed"));
        }
        let (old, place) = (&mut self.clusters[from as usize].members, self.places[member as usize]);
        old.swap_remove(place as usize);
        match old.get(place as usize) {
            Some(&moved) => self.places[moved as usize] = place,
            None => self.empty.extend(old.is_empty().then_some(from)),
        }
        let new = &mut self.clusters[to as usize].members;
        (self.values[member as usize], self.places[member as usize]) = (to, new.len() as u32);
        new.push(member);
    }

    /// Only once all have moved, so that the pairs within a group stay as they are.
    fn rebond(&mut self, member: u32) {
        let (from, to) = (self.bonded[member as usize], self.slot(member));
        for bond in self.adjacency.bonds[member].iter().filter(|_| from != to) {
            let is_together = self.slot(bond.other) == to;
            if is_together != (self.bonded[bond.other as usize] == from) {
                self.set(bond.pair, is_together.into());
            }
        }
    }

    fn first_position(&self, members: &[u32]) -> u32 {
        members.iter().filter_map(|&member| Some(self.adjacency.places[member as usize]?.1)).min().unwrap_or(0)
    }

    fn show_residues(&mut self, variable: u32, value: u32) {
        for &(residue, position) in &self.adjacency.residues_of[variable] {
            let residue = &mut self.residues[residue as usize];
            let before = residue.weight;
            residue.set(position, value);
            self.score += (residue.weight - before).penalized(self.adjacency.penalty);
        }
    }
}
