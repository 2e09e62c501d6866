//! Finds possible worlds, or proves that there is none: backtracking over arc-consistent domains, with restarts.

mod domains;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;

pub(crate) use domains::Domains;

use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

/// A search that gives up blames at most this many factors.
const SUSPECTS: usize = 8;

pub(crate) struct Search<'a> {
    pub domains: Domains<'a>,
    /// How often each constraint has failed, and each variable been guessed just before a failure.
    failures: Vec<u32>,
    blame: Vec<u32>,
    /// The values that earlier worlds have taken.
    seen: Ragged<bool>,
}

impl<'a> Search<'a> {
    /// Removes the values that no guess is needed to rule out.
    pub fn new(domains: Domains<'a>) -> Result<Search<'a>, Failure> {
        let mut search = Search {
            failures: vec![0; domains.constraints.len()],
            blame: vec![0; domains.remaining.len()],
            seen: domains.allowed.like(false),
            domains,
        };
        match search.domains.propagate() {
            Ok(()) => Ok(search),
            Err(constraint) => {
                search.failures[constraint as usize] += 1;
                Err(search.proof(Vec::new()))
            }
        }
    }

    /// A possible world, found within `budget` work spent on dead ends. It takes the `wanted` values where it can.
    ///
    /// Failing a wish, a variable with a value that no earlier world took goes first and takes it. So successive worlds
    /// are scattered over the islands that hard factors make, however small some are.
    pub fn world(
        &mut self,
        wanted: impl Fn(u32) -> Option<usize>,
        budget: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<Vec<u32>, Failure> {
        let (root, mut wasted) = (self.domains.trail.len(), 0);
        let mut patience = 32;
        loop {
            let before = self.domains.work;
            let outcome = self.descend(&wanted, patience, random, stop);
            let first = |variable| self.domains.values(variable).next().unwrap_or(0) as u32;
            let world = (0..self.seen.len()).map(first).collect_vec();
            self.domains.undo(root);
            if outcome? {
                (0..).zip(&world).for_each(|(variable, &value)| self.seen[variable][value as usize] = true);
                return Ok(world);
            }
            wasted += self.domains.work - before + 16 * world.len();
            patience += patience / 2;
            if wasted > budget && patience > 256 {
                let suspects = (0..self.failures.len()).filter(|&constraint| self.failures[constraint] > 0);
                let (variables, factors) = self.name(suspects.k_largest_by_key(SUSPECTS, |&x| self.failures[x]));
                return Err(Failure::NotFound { variables, factors });
            }
        }
    }

    /// The same, with the `first` variables guessed before any other can rule out what is wanted of them.
    pub fn world_from(
        &mut self,
        first: &[u32],
        wanted: impl Fn(u32) -> Option<usize>,
        budget: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<Vec<u32>, Failure> {
        const LEAD: u32 = 1 << 30;
        first.iter().for_each(|&variable| self.blame[variable as usize] |= LEAD);
        let world = self.world(wanted, budget, random, stop);
        first.iter().for_each(|&variable| self.blame[variable as usize] &= !LEAD);
        world
    }

    /// Guesses until every variable has one value (true), or until `patience` guesses have failed (false).
    fn descend(
        &mut self,
        wanted: &impl Fn(u32) -> Option<usize>,
        mut patience: usize,
        random: &mut Random,
        stop: Stop,
    ) -> Result<bool, Failure> {
        // Guesses in force, each with the length of the trail before it.
        let mut guesses: Vec<(u32, usize, usize)> = Vec::new();
        let mut open: BinaryHeap<_> = (0..self.seen.len()).map(|variable| self.urgency(variable, random)).collect();
        let mut used = vec![false; self.failures.len()];
        for step in 0usize.. {
            let Some((.., variable)) = open.pop() else { break };
            if step % 1024 == 0 {
                poll(stop)?;
            }
            if self.domains.remaining[variable as usize] == 1 {
                continue;
            }
            let rank =
                |value: usize| (Some(value) == wanted(variable), !self.seen[variable][value], random.word(), value);
            let value = self.domains.values(variable).map(rank).max().map_or(0, |best| best.3);
            let mut mark = self.domains.trail.len();
            guesses.push((variable, value, mark));
            self.domains.retain(variable, None, |other| other == value);
            while let Err(constraint) = self.domains.propagate() {
                self.failures[constraint as usize] += 1;
                let guess = guesses.pop();
                let undone = &self.domains.trail[guess.map_or(mark, |guess| guess.2)..];
                undone.iter().filter_map(|removal| removal.reason).for_each(|reason| used[reason as usize] = true);
                let Some((variable, value, length)) = guess else { return Err(self.proof(used)) };
                self.blame[variable as usize] += 1;
                if patience == 0 {
                    return Ok(false);
                }
                open.extend(undone.iter().map(|removal| removal.variable).dedup().map(|x| self.urgency(x, random)));
                (patience, mark) = (patience - 1, length);
                self.domains.undo(length);
                self.domains.retain(variable, None, |other| other != value);
            }
            let narrowed = self.domains.trail[mark..].iter().map(|removal| removal.variable).dedup();
            open.extend(narrowed.filter(|&x| self.domains.remaining[x as usize] > 1).map(|x| self.urgency(x, random)));
        }
        Ok(true)
    }

    /// Troublesome variables come first, then those that guesses have narrowed, then those with something new to show.
    fn urgency(&self, variable: u32, random: &mut Random) -> (u32, Reverse<u32>, bool, u32, u32) {
        let (remaining, size) = (self.domains.remaining[variable as usize], self.seen[variable].len() as u32);
        let novel = self.domains.values(variable).any(|value| !self.seen[variable][value]);
        (self.blame[variable as usize], Reverse(remaining * 16 / size), novel, random.word() as u32, variable)
    }

    /// Names the constraints that failed or were `used` on the way, and those that had narrowed their variables.
    fn proof(&self, mut used: Vec<bool>) -> Failure {
        used.resize(self.failures.len(), false);
        used.iter_mut().zip(&self.failures).for_each(|(used, &failures)| *used |= failures > 0);
        let mut involved = vec![false; self.blame.len()];
        let involve = |involved: &mut [bool], constraint: usize| {
            self.domains.constraints[constraint].scope.iter().for_each(|&variable| involved[variable as usize] = true)
        };
        used.iter().positions(|&used| used).for_each(|constraint| involve(&mut involved, constraint));
        for removal in self.domains.trail.iter().rev() {
            if let Some(reason) = removal.reason.filter(|&x| involved[removal.variable as usize] && !used[x as usize]) {
                used[reason as usize] = true;
                involve(&mut involved, reason as usize);
            }
        }
        let (variables, factors) = self.name(used.iter().positions(|&used| used));
        Failure::Impossible { variables, factors }
    }

    fn name(&self, constraints: impl Iterator<Item = usize>) -> (Vec<u32>, Vec<usize>) {
        let constraints = constraints.map(|constraint| &self.domains.constraints[constraint]).collect_vec();
        let variables = constraints.iter().flat_map(|constraint| constraint.scope).copied().sorted_unstable().dedup();
        (variables.collect(), constraints.iter().map(|constraint| constraint.factor).collect())
    }
}
