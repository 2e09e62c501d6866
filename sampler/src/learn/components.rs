//! The connected parts of a problem, each of which adds its own share to the likelihood.

use foldhash::HashMap;
use itertools::Itertools;

use super::problem::{Form, Problem};
use crate::field::Scope;
use crate::ragged::Ragged;
use crate::request::Stop;
use crate::{Factor, Failure, Graph, Residue, Table, check};

#[derive(Default)]
pub(super) struct Component {
    /// Both ascend.
    pub variables: Vec<u32>,
    pub terms: Vec<u32>,
    /// Whether some variable has no target.
    pub is_partial: bool,
}

impl Problem {
    /// Those with a target; the others have a likelihood of 1. Fails if given factors rule the targets out.
    pub(super) fn components(&self, stop: Stop) -> Result<Vec<Component>, Failure> {
        let mut parts = self.connected();
        let (mut numbers, mut components) = (vec![usize::MAX; self.sizes.len()], Vec::new());
        for (term, scope) in (0..).zip(self.scopes.rows()) {
            let number = &mut numbers[parts.root(scope[0]) as usize];
            if *number == usize::MAX {
                *number = components.len();
                components.push(Component::default());
            }
            components[*number].terms.push(term);
        }
        for (variable, target) in (0..).zip(&self.targets) {
            if let Some(component) = components.get_mut(numbers[parts.root(variable) as usize]) {
                component.variables.push(variable);
                component.is_partial |= target.is_none();
            }
        }
        components
            .retain(|component| component.variables.iter().any(|&variable| self.targets[variable as usize].is_some()));
        components.sort_by_key(|component| component.variables[0]);
        components.iter().try_for_each(|component| component.check_targets(self, stop))?;
        Ok(components)
    }
}

impl Component {
    fn check_targets(&self, problem: &Problem, stop: Stop) -> Result<(), Failure> {
        let target = |variable: u32| problem.targets[variable as usize];
        let allows = |term: u32| match problem.forms[term as usize] {
            Form::Table(table) if problem.scopes[term].iter().all(|&variable| target(variable).is_some()) => {
                let entry = problem.entry(&problem.scopes[term], |variable| target(variable).unwrap_or(0));
                problem.tables[table as usize]
                    .given
                    .as_ref()
                    .is_some_and(|given| given.log_weights()[entry].is_finite())
            }
            _ => false,
        };
        let doubtful = self.terms.iter().copied().filter(|&term| problem.forbids(term) && !allows(term)).collect_vec();
        if doubtful.is_empty() {
            return Ok(());
        }
        let local = Local::new(problem, self, doubtful, &[], &[]);
        check(&local.graph(true), stop).map_err(|failure| local.translate(failure))
    }
}

/// Some terms of a component under some weights, as the sampler takes them.
pub(super) struct Local<'a> {
    problem: &'a Problem,
    pub component: &'a Component,
    pub terms: Vec<u32>,
    /// Each term's variables, numbered within the component.
    pub scopes: Ragged<u32>,
    tables: HashMap<u32, Table>,
    residues: HashMap<u32, Residue>,
    /// For each variable with a target, a table that allows nothing else.
    clamps: Vec<(Scope, Table)>,
}

impl<'a> Local<'a> {
    pub fn new(
        problem: &'a Problem,
        component: &'a Component,
        terms: Vec<u32>,
        weights: &[f32],
        scores: &[f32],
    ) -> Self {
        let place = |variable: &u32| component.variables.partition_point(|other| other < variable) as u32;
        let scopes = Ragged::from_rows(terms.iter().map(|&term| problem.scopes[term].iter().map(place)));
        let (mut tables, mut residues) = (HashMap::default(), HashMap::default());
        for &term in &terms {
            match problem.forms[term as usize] {
                Form::Table(number) | Form::Tally(number) => {
                    let table = &problem.tables[number as usize];
                    if table.given.is_none() {
                        let log_weights = || scores[table.entries.clone()].iter().map(|&score| score.into()).collect();
                        tables.entry(number).or_insert_with(|| Table::new(table.shape.to_vec(), log_weights()));
                    }
                }
                Form::Residue(number) => {
                    if let (residue, Some(weight)) = &problem.residues[number as usize] {
                        residues.insert(number, residue.scaled(weights[*weight as usize].into()));
                    }
                }
            }
        }
        let clamp = |(place, &variable): (u32, &u32)| {
            let (size, target) = (problem.sizes[variable as usize], problem.targets[variable as usize]?);
            Some((Scope::from_slice(&[place]), Table::only(size, target)))
        };
        let clamps = (0..).zip(&component.variables).filter_map(clamp).collect();
        Local { problem, component, terms, scopes, tables, residues, clamps }
    }

    pub fn graph(&self, clamped: bool) -> Graph<'_> {
        let problem = self.problem;
        let table =
            |number: u32| problem.tables[number as usize].given.as_deref().unwrap_or_else(|| &self.tables[&number]);
        let factors =
            self.terms.iter().zip(self.scopes.rows()).map(|(&term, variables)| match problem.forms[term as usize] {
                Form::Table(number) => Factor::Table { variables, table: table(number) },
                Form::Tally(number) => Factor::Tally { variables, table: table(number) },
                Form::Residue(number) => Factor::Residue {
                    variables,
                    residue: self.residues.get(&number).unwrap_or(&problem.residues[number as usize].0),
                },
            });
        let clamps =
            self.clamps.iter().filter(|_| clamped).map(|(variables, table)| Factor::Table { variables, table });
        let sizes = self.component.variables.iter().map(|&variable| problem.sizes[variable as usize]).collect();
        Graph { sizes, factors: factors.chain(clamps).collect() }
    }

    /// From the graph's numbers to the problem's.
    pub fn translate(&self, mut failure: Failure) -> Failure {
        if let Failure::Impossible { variables, factors } | Failure::NotFound { variables, factors } = &mut failure {
            variables.iter_mut().for_each(|variable| *variable = self.component.variables[*variable as usize]);
            *factors = factors.iter().filter_map(|&factor| Some(*self.terms.get(factor)? as usize)).collect();
        }
        failure
    }
}
