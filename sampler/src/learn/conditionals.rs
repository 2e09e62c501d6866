//! A problem with partitions, as one without: its composite likelihood (Besag, 1975).
//!
//! The sum over all partitions is out of reach, and sampling it at every step is slow. So each member is fitted given
//! the true clusters of all the others. It becomes a variable whose values are the clusters that it could join, with
//! the features that joining each would add. The other variables are fitted given all the true clusters. Both are exact
//! conditionals of the model, so with enough data they give the weights that its likelihood would.
//!
//! A member of a large cluster prefers it to any other by far, which does not show that two clusters should stay apart.
//! So it is also fitted as if its own were not there, when it should be alone.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::DisjointSets;
use rayon::prelude::*;

use super::problem::{Features, Form, Partition, Problem};
use crate::circuit::Evaluation;
use crate::partitions::Walker;
use crate::ragged::Ragged;
use crate::request::{Stop, poll};
use crate::{Failure, Table};

const LARGEST_SMALL_CLUSTER: usize = 8;

pub(super) struct Conditionals {
    pub problem: Problem,
    /// Each member that could be elsewhere, and the variable that chooses its cluster.
    pub choosers: Vec<(u32, u32)>,
}

impl Problem {
    /// `None` if it has no partitions. Members with equal targets are in one cluster, as far as links join them.
    pub(super) fn conditionals(&self, stop: Stop) -> Result<Option<Conditionals>, Failure> {
        if self.partitions.is_empty() {
            return Ok(None);
        }
        let truth = Truth::new(self);
        (0..self.term_count() as u32).try_for_each(|term| truth.check(term))?;
        let members = (0..self.sizes.len() as u32).filter(|&variable| truth.is_member(variable));
        let members = members.filter(|&member| self.targets[member as usize].is_some()).collect_vec();
        let start = || (Walker::new(self.sizes.len()), HashMap::default());
        let choices = members.par_iter().map_init(start, |(walker, residues), &member| {
            poll(stop).map(|()| truth.choices(member, walker, residues))
        });
        let by_member = choices.collect::<Result<Vec<_>, _>>()?;
        let (mut choices, mut choosers) = (Vec::new(), Vec::new());
        for (&member, own) in members.iter().zip(by_member) {
            if let Some(own) = own.filter(|own| !own.is_empty()) {
                choosers.push((member, (self.sizes.len() + choices.len()) as u32));
                choices.extend(own);
            }
        }

        // A member stays a variable only for the residues that read it beside others, and is held at its true value.
        let mut fitted = Problem::new(
            self.sizes.iter().copied().chain(choices.iter().map(|choice| choice.given.len() as u32)).collect(),
            self.targets.iter().copied().chain(choices.iter().map(|_| Some(0))).collect(),
        );
        let variables = self.sizes.len() as u32..;
        for (variable, Choice { given, .. }) in variables.clone().zip(&choices) {
            if given.iter().any(|&weight| weight != 0.0) {
                fitted.add_given_table(Table::new(vec![given.len() as u32], given.clone()), &[variable]);
            }
        }
        let mut families = vec![Vec::new(); self.families().count() + 1];
        for term in
            (0..self.term_count() as u32).filter(|&term| !self.scopes[term].iter().all(|&it| truth.is_member(it)))
        {
            families[self.family_of(term)].push(term);
        }
        let mut copies = HashMap::default();
        for (terms, weights) in families.iter().zip([None].into_iter().chain(self.families().map(Some))) {
            terms.iter().for_each(|&term| truth.copy(term, &mut fitted, &mut copies));
            let Some(weights) = weights else { continue };
            for (variable, Choice { given, features }) in variables.clone().zip(&choices) {
                let own = features.iter().filter(|it| weights.contains(&(it.weight as usize))).copied().collect_vec();
                if !own.is_empty() {
                    let table = fitted.table(&[given.len() as u32], own);
                    fitted.add_table(table, &[variable]);
                }
            }
            fitted.end_family(weights.len());
        }
        Ok(Some(Conditionals { problem: fitted, choosers }))
    }
}

/// The places where a member could be, its true one first: their given log weights, and their features.
struct Choice {
    given: Vec<f64>,
    features: Vec<Features>,
}

impl Choice {
    /// From what each other place gains over the true one. `None` if there is no other.
    fn among(others: &[Sum]) -> Option<Choice> {
        let features = (1..).zip(others).flat_map(|(entry, sum)| {
            let weights = sum.weights.iter().filter(|(_, scale)| **scale != 0.0);
            weights.map(move |(&weight, &scale)| Features { entry, weight, length: 1, scale })
        });
        let given = [0.0].into_iter().chain(others.iter().map(|sum| sum.given)).collect();
        (!others.is_empty()).then(|| Choice { given, features: features.collect() })
    }
}

/// A log weight: a given part, and multiples of the weights.
#[derive(Default)]
struct Sum {
    given: f64,
    weights: BTreeMap<u32, f32>,
}

impl Sum {
    fn add(&mut self, other: &Sum, sign: f32) {
        self.given += f64::from(sign) * other.given;
        other.weights.iter().for_each(|(&weight, scale)| *self.weights.entry(weight).or_default() += sign * scale);
    }
}

/// By term, as they are in the true world.
type Residues<'a> = HashMap<u32, Evaluation<'a>>;

struct Truth<'a> {
    problem: &'a Problem,
    /// For each member: its partition and its position there, and the first member of its cluster.
    places: Vec<Option<(u32, u32)>>,
    firsts: Vec<u32>,
    /// Under their first members, by position.
    clusters: Ragged<u32>,
    links: Ragged<u32>,
    terms: Ragged<u32>,
    /// By a census's term and a cluster's first member.
    counts: HashMap<(u32, u32), usize>,
}

impl<'a> Truth<'a> {
    fn new(problem: &'a Problem) -> Self {
        let count = problem.sizes.len();
        let (mut places, mut sets, mut links) = (vec![None; count], DisjointSets::new(count), Vec::new());
        let (mut members, mut firsts, mut seen) = (Vec::new(), vec![0; count], HashMap::default());
        for (partition, Partition { members: scope, links: own_links }) in (0..).zip(&problem.partitions) {
            let target = |member: u32| problem.truth[member as usize];
            for &link in own_links.iter().flatten() {
                let [a, b] = link.map(|at| scope[at as usize]);
                links.extend([(a, b), (b, a)]);
                if target(a) == target(b) {
                    sets.join(a, b);
                }
            }
            for (position, &member) in (0..).zip(scope) {
                let name = if own_links.is_some() { Some(sets.root(member)) } else { target(member) };
                firsts[member as usize] = *seen.entry((partition, name)).or_insert(member);
                places[member as usize] = Some((partition, position));
                members.push((firsts[member as usize], member));
            }
        }
        let scopes = (0..).zip(problem.scopes.rows()).flat_map(|(term, scope)| scope.iter().map(move |&it| (it, term)));
        let terms = Ragged::grouped(count, scopes.filter(|&(variable, _)| places[variable as usize].is_some()));
        let mut counts = HashMap::default();
        for &(first, member) in &members {
            let censuses = terms[member].iter().filter(|&&it| matches!(problem.forms[it as usize], Form::Tally(_)));
            censuses.for_each(|&census| *counts.entry((census, first)).or_default() += 1);
        }
        links.sort_unstable();
        let (clusters, links) = (Ragged::grouped(count, members), Ragged::grouped(count, links));
        Truth { problem, places, firsts, clusters, links, terms, counts }
    }

    fn is_member(&self, variable: u32) -> bool {
        self.places[variable as usize].is_some()
    }

    fn first(&self, member: u32) -> u32 {
        self.firsts[member as usize]
    }

    fn position(&self, member: u32) -> u32 {
        self.places[member as usize].map_or(0, |(_, position)| position)
    }

    fn value(&self, variable: u32) -> Option<u32> {
        match self.is_member(variable) {
            true => Some(self.position(self.first(variable))),
            false => self.problem.targets[variable as usize],
        }
    }

    /// The entry of a pair's table at which its other variables are true. `None` if one has no target.
    fn pair_entry(&self, scope: &[u32], together: bool) -> Option<usize> {
        let entry = |entry, &it: &u32| Some(entry * self.problem.sizes[it as usize] + self.value(it)?);
        scope[2..].iter().try_fold(u32::from(together), entry).map(|entry| entry as usize)
    }

    /// Fails if a given factor over members rules the truth out.
    fn check(&self, term: u32) -> Result<(), Failure> {
        let (scope, mut sum) = (&self.problem.scopes[term], Sum::default());
        match self.problem.forms[term as usize] {
            _ if !self.problem.forbids(term) => {}
            Form::Table(table) if self.is_member(scope[0]) => {
                let entry = self.pair_entry(scope, self.first(scope[0]) == self.first(scope[1]));
                entry.into_iter().for_each(|entry| self.add_entry(&mut sum, table, entry, 1.0));
            }
            Form::Tally(table) if self.is_member(scope[0]) => {
                scope.iter().for_each(|&it| self.add_entry(&mut sum, table, self.counts[&(term, self.first(it))], 1.0))
            }
            Form::Residue(residue) => {
                let values: Option<Vec<u32>> = scope.iter().map(|&variable| self.value(variable)).collect();
                sum.given = values.map_or(0.0, |values| self.problem.residues[residue as usize].0.log_weight(&values));
            }
            _ => {}
        }
        let impossible = || Failure::Impossible { variables: scope.to_vec(), factors: vec![term as usize] };
        sum.given.is_finite().then_some(()).ok_or_else(impossible)
    }

    fn add_entry(&self, sum: &mut Sum, table: u32, entry: usize, sign: f32) {
        let (given, features) = self.problem.at(table, entry);
        sum.given += f64::from(sign) * given;
        features.for_each(|(weight, scale)| *sum.weights.entry(weight).or_default() += sign * scale);
    }

    /// Which cluster a member is in, and maybe which it would be in without its own. `None` if it cannot leave that.
    fn choices(&self, member: u32, walker: &mut Walker, residues: &mut Residues<'a>) -> Option<Vec<Choice>> {
        let (problem, own, (partition, _)) = (self.problem, self.first(member), self.places[member as usize]?);
        let partition = &problem.partitions[partition as usize];
        let is_linked = partition.links.is_some();
        let linked = |it: u32| self.links[it].iter().copied().filter(move |&other| self.first(other) == own);
        if is_linked && !walker.can_spare(&[member], linked) {
            return None;
        }
        let near = if is_linked { &self.links[member] } else { &partition.members[..] };
        let others =
            near.iter().map(|&other| self.first(other)).filter(|&first| first != own).sorted_unstable().dedup();
        // Clusters by their first members, and `None` for a new one.
        let places = [Some(own)].into_iter().chain((self.clusters[own].len() > 1).then_some(None));
        let places = places.chain(others.map(Some)).collect_vec();

        // What leaving its cluster changes, and then what joining each of the others does.
        let mut sums = places.iter().map(|_| Sum::default()).collect_vec();
        for &term in &self.terms[member] {
            let scope = &problem.scopes[term];
            let mut change = |at: usize, table, from, to| {
                self.add_entry(&mut sums[at], table, to, 1.0);
                self.add_entry(&mut sums[at], table, from, -1.0);
            };
            match problem.forms[term as usize] {
                Form::Table(table) => {
                    let first = self.first(scope[usize::from(scope[0] == member)]);
                    let entries = self.pair_entry(scope, false).zip(self.pair_entry(scope, true));
                    match (places.iter().position(|&place| place == Some(first)), entries) {
                        (Some(0), Some((apart, together))) => change(0, table, together, apart),
                        (Some(at), Some((apart, together))) => change(at, table, apart, together),
                        _ => {}
                    }
                }
                Form::Tally(table) => {
                    for (at, place) in places.iter().enumerate() {
                        let count = place.and_then(|first| self.counts.get(&(term, first))).map_or(0, |count| *count);
                        change(at, table, count, if at == 0 { count - 1 } else { count + 1 });
                    }
                }
                Form::Residue(_) => {}
            }
        }
        let left = sums.remove(0);
        for (sum, &place) in sums.iter_mut().zip(&places[1..]) {
            sum.add(&left, 1.0);
            self.add_residues(sum, member, place, residues);
        }
        let mut choices = Vec::from_iter(Choice::among(&sums));
        if let Some((alone, others)) = sums.split_first_mut()
            && self.clusters[own].len() > LARGEST_SMALL_CLUSTER
            && alone.given.is_finite()
        {
            others.iter_mut().for_each(|sum| sum.add(alone, -1.0));
            choices.extend(Choice::among(others));
        }
        Some(choices)
    }

    /// What the residues gain if the member moves. They read the position of each cluster's first member.
    fn add_residues(&self, sum: &mut Sum, member: u32, to: Option<u32>, residues: &mut Residues<'a>) {
        let problem = self.problem;
        if problem.residues.is_empty() {
            return;
        }
        let left = self.clusters[self.first(member)].iter().copied().filter(|&other| other != member).collect_vec();
        let joined = to.into_iter().flat_map(|first| &self.clusters[first]).copied().chain([member]).collect_vec();
        let mut changes: BTreeMap<u32, Vec<(u32, u32)>> = BTreeMap::new();
        for cluster in [left, joined] {
            let first = cluster.iter().map(|&it| self.position(it)).min().unwrap_or(0);
            for &it in cluster.iter().filter(|&&it| self.value(it) != Some(first)) {
                self.terms[it].iter().for_each(|&term| changes.entry(term).or_default().push((it, first)));
            }
        }
        for (term, changes) in changes {
            let (Form::Residue(number), scope) = (problem.forms[term as usize], &problem.scopes[term]) else {
                continue;
            };
            if scope.iter().any(|&variable| self.value(variable).is_none()) {
                continue;
            }
            let (residue, weight) = &problem.residues[number as usize];
            let value = |variable: u32| self.value(variable).unwrap_or(0);
            let evaluation = residues.entry(term).or_insert_with(|| Evaluation::new(residue, |at| value(scope[at])));
            let place = |variable: u32| scope.iter().position(|&it| it == variable).expect("it reads it") as u32;
            let before = evaluation.weight;
            changes.iter().for_each(|&(variable, first)| evaluation.set(place(variable), first));
            let gain = (evaluation.weight - before).log_weight();
            changes.iter().for_each(|&(variable, _)| evaluation.set(place(variable), value(variable)));
            match weight {
                Some(weight) => *sum.weights.entry(*weight).or_default() += gain as f32,
                None => sum.given += gain,
            }
        }
    }

    /// Adds a term over other variables, given the true clusters. `copies` are by table and its first entry.
    fn copy(&self, term: u32, fitted: &mut Problem, copies: &mut HashMap<(u32, usize), Option<u32>>) {
        let (problem, scope) = (self.problem, &self.problem.scopes[term]);
        let mut copy = |table: u32, axes: usize, half: bool| {
            let shape = &problem.tables[table as usize].shape[axes..];
            let volume: usize = shape.iter().map(|&size| size as usize).product();
            let entries = usize::from(half) * volume..(usize::from(half) + 1) * volume;
            *copies.entry((table, entries.start)).or_insert_with(|| fitted.part_of(problem, table, shape, entries))
        };
        match problem.forms[term as usize] {
            Form::Table(table) if self.is_member(scope[0]) => {
                let table = copy(table, 1, self.first(scope[0]) == self.first(scope[1]));
                table.into_iter().for_each(|table| fitted.add_table(table, &scope[2..]))
            }
            Form::Table(table) => copy(table, 0, false).into_iter().for_each(|table| fitted.add_table(table, scope)),
            Form::Tally(table) => copy(table, 0, false).into_iter().for_each(|table| fitted.add_tally(table, scope)),
            Form::Residue(residue) => {
                for (member, value) in
                    scope.iter().filter(|&&it| self.is_member(it)).filter_map(|&it| Some((it, self.value(it)?)))
                {
                    (fitted.sizes[member as usize], fitted.targets[member as usize]) = (value + 1, Some(value));
                    fitted.add_given_table(Table::only(value + 1, value), &[member]);
                }
                let (residue, weight) = problem.residues[residue as usize].clone();
                fitted.add_residue(residue, weight, scope)
            }
        }
    }
}
