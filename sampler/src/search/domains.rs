//! The values that hard factors leave to each variable, and why the others are gone.

use std::collections::VecDeque;

use itertools::Itertools;

use crate::circuit::Bounds;
use crate::field::MarkovField;
use crate::graph::forbids;
use crate::ragged::Ragged;
use crate::{Factor, Graph};

enum Rule<'a> {
    Table(&'a [f64]),
    Tally(&'a [f64]),
    Residue(Box<Bounds<'a>>),
}

/// A factor that forbids something.
pub(super) struct Constraint<'a> {
    /// Its position in the graph.
    pub factor: usize,
    pub scope: &'a [u32],
    rule: Rule<'a>,
}

/// A value that was removed, and the constraint that did it unless it was a guess.
#[derive(Clone, Copy)]
pub(super) struct Removal {
    pub variable: u32,
    value: u32,
    pub reason: Option<u32>,
}

pub(crate) struct Domains<'a> {
    pub allowed: Ragged<bool>,
    pub(super) remaining: Vec<u32>,
    pub(super) constraints: Vec<Constraint<'a>>,
    /// For each variable, its constraints and its position in each.
    pub(super) watchers: Ragged<(u32, u32)>,
    pub(super) trail: Vec<Removal>,
    queue: VecDeque<u32>,
    queued: Vec<bool>,
    supported: Vec<bool>,
    /// Roughly, the table entries examined.
    pub(super) work: usize,
}

impl<'a> Domains<'a> {
    pub fn of_graph(graph: &Graph<'a>) -> Domains<'a> {
        let allowed = Ragged::filled(graph.sizes.iter().map(|&size| size as usize), true);
        let constraints = graph.factors.iter().enumerate().filter(|x| x.1.forbids()).map(|(index, factor)| {
            let rule = match *factor {
                Factor::Table { table, .. } => Rule::Table(table.log_weights()),
                Factor::Tally { table, .. } => Rule::Tally(table.log_weights()),
                Factor::Residue { variables, residue } => Rule::Residue(
                    Bounds::new(residue, &variables.iter().map(|&x| allowed[x].len()).collect_vec()).into(),
                ),
                _ => unreachable!("it has no partitions"),
            };
            Constraint { factor: index, scope: factor.variables(), rule }
        });
        let constraints = constraints.collect();
        Domains::new(allowed, constraints)
    }

    /// The constraints of a field no longer know their factors.
    pub fn of_field(mrf: &'a MarkovField) -> Domains<'a> {
        let tables =
            mrf.potentials.iter().filter(|x| forbids(&x.weights)).map(|x| (&x.scope[..], Rule::Table(&x.weights)));
        let tallies =
            mrf.tallies.iter().filter(|x| forbids(x.weights)).map(|x| (&x.members[..], Rule::Tally(x.weights)));
        let residues = mrf.residues.iter().filter(|x| x.1.forbids());
        let residues = residues.map(|x| (&x.0[..], Rule::Residue(Bounds::new(x.1, &mrf.sizes(&x.0)).into())));
        let constraints =
            tables.chain(tallies).chain(residues).map(|(scope, rule)| Constraint { factor: 0, scope, rule });
        let mut domains = Domains::new(mrf.priors.like(true), constraints.collect());
        for (variable, prior) in (0..).zip(mrf.priors.rows()) {
            domains.retain(variable, None, |value| prior[value] > f64::NEG_INFINITY);
        }
        domains
    }

    fn new(allowed: Ragged<bool>, constraints: Vec<Constraint<'a>>) -> Domains<'a> {
        let watchers = (0..)
            .zip(&constraints)
            .flat_map(|(index, x)| x.scope.iter().zip(0..).map(move |(&v, at)| (v, (index, at))));
        Domains {
            remaining: allowed.rows().map(|values| values.len() as u32).collect(),
            watchers: Ragged::grouped(allowed.len() as usize, watchers),
            trail: Vec::new(),
            queue: (0..constraints.len() as u32).collect(),
            queued: vec![true; constraints.len()],
            supported: Vec::new(),
            work: 0,
            allowed,
            constraints,
        }
    }

    pub(super) fn values(&self, variable: u32) -> impl Iterator<Item = usize> {
        self.allowed[variable].iter().positions(|&allowed| allowed)
    }

    /// Removes the values that fail `keep`. If that is all of them, it removes none and returns false.
    pub(super) fn retain(&mut self, variable: u32, reason: Option<u32>, keep: impl Fn(usize) -> bool) -> bool {
        if !self.values(variable).any(&keep) {
            return false;
        }
        let before = self.trail.len();
        for (value, allowed) in self.allowed[variable].iter_mut().enumerate() {
            if *allowed && !keep(value) {
                *allowed = false;
                self.trail.push(Removal { variable, value: value as u32, reason });
            }
        }
        if self.trail.len() > before {
            self.remaining[variable as usize] -= (self.trail.len() - before) as u32;
            self.update_bounds(variable);
            for &(constraint, _) in &self.watchers[variable] {
                if !std::mem::replace(&mut self.queued[constraint as usize], true) {
                    self.queue.push_back(constraint);
                }
            }
        }
        true
    }

    /// Takes back all but the first `length` removals.
    pub(super) fn undo(&mut self, length: usize) {
        for removals in self.trail.split_off(length).chunk_by(|a, b| a.variable == b.variable) {
            let variable = removals[0].variable;
            removals.iter().for_each(|removal| self.allowed[variable][removal.value as usize] = true);
            self.remaining[variable as usize] += removals.len() as u32;
            self.update_bounds(variable);
        }
    }

    fn update_bounds(&mut self, variable: u32) {
        for &(constraint, position) in &self.watchers[variable] {
            if let Rule::Residue(bounds) = &mut self.constraints[constraint as usize].rule {
                bounds.update(position, &self.allowed[variable]);
                self.work += 64;
            }
        }
    }

    /// Removes values until every constraint supports all that are left, or returns one that cannot hold.
    pub(super) fn propagate(&mut self) -> Result<(), u32> {
        while let Some(constraint) = self.queue.pop_front() {
            self.queued[constraint as usize] = false;
            let scope = self.constraints[constraint as usize].scope;
            let holds = match &self.constraints[constraint as usize].rule {
                Rule::Table(weights) => self.revise_table(constraint, scope, weights),
                Rule::Tally(weights) => self.revise_tally(constraint, scope, weights),
                Rule::Residue(bounds) => bounds.may_hold(),
            };
            if !holds {
                self.queue.drain(..).for_each(|constraint| self.queued[constraint as usize] = false);
                return Err(constraint);
            }
        }
        Ok(())
    }

    fn revise_table(&mut self, constraint: u32, scope: &[u32], weights: &[f64]) -> bool {
        let mut supported = std::mem::take(&mut self.supported);
        supported.clear();
        supported.resize(scope.iter().map(|&variable| self.allowed[variable].len()).sum(), false);
        self.work += 16 + weights.len();
        let mut holds = self.support(scope, weights, &mut supported);
        let mut start = 0;
        for &variable in scope {
            holds = holds && self.retain(variable, Some(constraint), |value| supported[start + value]);
            start += self.allowed[variable].len();
        }
        self.supported = supported;
        holds
    }

    /// Marks, for one variable after another, the values in some possible entry. Returns whether there is one.
    fn support(&self, scope: &[u32], weights: &[f64], supported: &mut [bool]) -> bool {
        let Some((&variable, later)) = scope.split_first() else { return weights[0] > f64::NEG_INFINITY };
        let (own, others) = supported.split_at_mut(self.allowed[variable].len());
        let mut any = false;
        if later.is_empty() {
            for ((own, &allowed), &weight) in own.iter_mut().zip(&self.allowed[variable]).zip(weights) {
                let possible = allowed & (weight > f64::NEG_INFINITY);
                (*own, any) = (*own | possible, any | possible);
            }
            return any;
        }
        let stride = weights.len() / own.len();
        for value in self.values(variable) {
            let possible = self.support(later, &weights[value * stride..][..stride], others);
            own[value] |= possible;
            any |= possible;
        }
        any
    }

    /// Each value that some member has settled on removes its enemies from the other members.
    fn revise_tally(&mut self, constraint: u32, members: &[u32], weights: &[f64]) -> bool {
        let size = weights.len().isqrt();
        let settled = members.iter().filter(|&&member| self.remaining[member as usize] == 1);
        let settled = settled.flat_map(|&member| self.values(member).map(move |value| (value, member)));
        let settled = settled.sorted_unstable().dedup_by(|a, b| a.0 == b.0).collect_vec();
        self.work += members.len() * size * (1 + settled.len());
        settled.into_iter().cartesian_product(members).all(|((value, owner), &member)| {
            member == owner || self.retain(member, Some(constraint), |x| weights[value * size + x] > f64::NEG_INFINITY)
        })
    }
}
