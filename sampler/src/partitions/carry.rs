//! A move of members together with the paths that they own.
//!
//! A member's path may suit only the cluster that it is in, so that neither can change first. Here some members leave
//! their cluster, or join one if they are alone, and their paths are redrawn in turn, as one Metropolis-Hastings
//! proposal. The way back redraws the paths in the same order.

use itertools::Itertools;

use super::groups::Group;
use super::moves::Chain;
use super::paths::{self, Step};

/// A group of up to this many is tried at each visit, and a larger one in inverse proportion to its size.
const FEW_MEMBERS: usize = 8;

impl Chain<'_> {
    pub fn carry(&mut self, group: Group) {
        let (adjacency, from) = (self.state.adjacency, self.state.slot(group.members[0]));
        let owned = group.members.iter().flat_map(|&member| &adjacency.paths_of[member]);
        if owned.clone().next().is_none()
            || self.random.below(group.members.len()) >= FEW_MEMBERS
            || !self.find_seats(group)
        {
            return;
        }
        // The first seat is the lone one. There is one way to it, and one from it to each of the others.
        let (lone, others) = (self.seats[0].slot, self.seats.len() - 1);
        if others == 0 || !self.can_leave(group) {
            return;
        }
        let (to, log_ways) = match lone == from {
            true => (self.seats[1 + self.random.below(others)].slot, (others as f64).ln()),
            false => (lone, -(others as f64).ln()),
        };
        let paths = owned.unique().map(|&path| &adjacency.paths[path as usize][..]).collect_vec();
        let (old, before) = (self.values(&paths), self.log_weight(&paths));
        let mut changes = group.members.iter().map(|&member| (member, to)).collect_vec();
        self.state.relocate(&mut changes);
        let forth = self.visit(&paths, |chain, at| chain.redraw(paths[at]));
        let (new, after) = (self.values(&paths), self.log_weight(&paths));
        self.state.relocate(&mut changes);
        let back = self.visit(&paths, |chain, at| {
            chain.set(paths[at], &old[at]);
            paths::log_sum(&mut chain.path_sampler, &mut chain.state, paths[at], chain.beta)
        });
        if self.random.uniform().ln() < self.beta * (after - before) + back - forth + log_ways {
            self.state.relocate(&mut changes);
            paths.iter().zip(&new).for_each(|(path, values)| self.set(path, values));
        }
    }

    /// Changes each path in turn, and gives the log chance that redrawing would have done the same. `change` gives the
    /// path's log sum.
    fn visit(&mut self, paths: &[&[Step]], change: impl Fn(&mut Self, usize) -> f64) -> f64 {
        let log_chance = |at: usize| {
            let log_sum = change(self, at);
            self.beta * paths::log_term(&self.state, paths[at]) - log_sum
        };
        (0..paths.len()).map(log_chance).sum()
    }

    fn values(&self, paths: &[&[Step]]) -> Vec<Vec<u32>> {
        let values = |path: &&[Step]| path.iter().map(|step| self.state.values[step.variable as usize]).collect();
        paths.iter().map(values).collect()
    }

    fn set(&mut self, path: &[Step], values: &[u32]) {
        path.iter().zip(values).for_each(|(step, &value)| self.state.set(step.variable, value));
    }

    /// But for the tables along all other paths.
    fn log_weight(&self, paths: &[&[Step]]) -> f64 {
        self.state.score + paths.iter().map(|path| paths::log_weight(&self.state, path)).sum::<f64>()
    }
}
