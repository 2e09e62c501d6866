//! A factor graph whose log weights are linear in the weights to learn.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::DisjointSets;
use rayon::prelude::*;

use super::vectors::{add_scaled, split};
use crate::field::Scope;
use crate::lanes::{LANES, vectorized};
use crate::ragged::Ragged;
use crate::{Factor, Residue, Table};

/// Tables are scored in tasks of this many.
const TABLES_PER_TASK: usize = 2048;

/// Consecutive entries of a table, to which consecutive weights add, each times `scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Features {
    pub entry: u32,
    pub weight: u32,
    pub length: u32,
    pub scale: f32,
}

/// As [`Factor`], by the number of a table or a residue. Over members, a table is a pair and a tally is a census.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Table(u32),
    Tally(u32),
    Residue(u32),
}

pub(super) struct Linear {
    pub shape: Scope,
    /// Its place among the entries of all tables.
    pub entries: Range<usize>,
    /// Log weights that are not learned. A table that has them has no features.
    pub given: Option<Box<Table>>,
    /// From the least of those that are finite to the largest.
    pub given_range: f64,
}

pub(super) struct Partition {
    pub members: Vec<u32>,
    pub links: Option<Vec<[u32; 2]>>,
}

#[derive(Default)]
pub struct Problem {
    pub(super) sizes: Vec<u32>,
    /// All the targets, and those that are not held out.
    pub(super) truth: Vec<Option<u32>>,
    pub(super) targets: Vec<Option<u32>>,
    pub(super) forms: Vec<Form>,
    pub(super) scopes: Ragged<u32>,
    pub(super) tables: Vec<Linear>,
    pub(super) features: Ragged<Features>,
    /// Each with the weight that multiplies it, unless it is given.
    pub(super) residues: Vec<(Residue, Option<u32>)>,
    pub(super) partitions: Vec<Partition>,
    /// The first table and the first weight of each family, and then the numbers of all.
    families: Vec<(usize, usize)>,
    pub(super) weights: usize,
}

impl Problem {
    /// A variable without a target is summed out. A member's target is any name of its true cluster.
    pub fn new(sizes: Vec<u32>, targets: Vec<Option<u32>>) -> Problem {
        assert_eq!(sizes.len(), targets.len());
        Problem { sizes, truth: targets.clone(), targets, families: vec![(0, 0)], ..Problem::default() }
    }

    /// Hides the targets of these variables, in place of any that were hidden. Such a member is not fitted, but it
    /// stays in its true cluster as a place where others could be.
    pub fn hold_out(&mut self, variables: impl IntoIterator<Item = u32>) {
        self.targets.clone_from(&self.truth);
        variables.into_iter().for_each(|variable| self.targets[variable as usize] = None);
    }

    /// For each variable, the first of those that must be held out with it: those of its true cluster if it is a
    /// member, and else those that terms connect it to.
    pub fn ties(&self) -> Vec<u32> {
        let mut ties = self.connected().into_roots();
        for Partition { members, .. } in &self.partitions {
            let mut firsts = HashMap::default();
            for &member in members {
                ties[member as usize] = *firsts.entry(self.truth[member as usize]).or_insert(member);
            }
        }
        ties
    }

    pub(super) fn connected(&self) -> DisjointSets {
        let mut parts = DisjointSets::new(self.sizes.len());
        self.scopes.rows().for_each(|scope| scope[1..].iter().for_each(|&other| parts.join(scope[0], other)));
        parts
    }

    /// Terms are numbered as they are added, and a [`Failure`](crate::Failure) names them so.
    pub fn term_count(&self) -> usize {
        self.forms.len()
    }

    pub fn add_given<'a>(&mut self, factors: impl Iterator<Item = Factor<'a>>) {
        let mut known: HashMap<*const Table, u32> = HashMap::default();
        for factor in factors {
            let mut number = |table: &Table| {
                *known.entry(table).or_insert_with(|| self.push_table(table.shape(), Some(Box::new(table.clone())), []))
            };
            match factor {
                Factor::Table { variables, table } | Factor::Pair { variables, table } => {
                    let table = number(table);
                    self.add_table(table, variables)
                }
                Factor::Tally { variables, table } => {
                    let table = number(table);
                    self.add_tally(table, variables)
                }
                Factor::Residue { variables, residue } => self.add_residue(residue.clone(), None, variables),
                Factor::Census { variables, table } => {
                    let table = number(table);
                    self.add_census(table, variables)
                }
                Factor::Partition { variables, links } => {
                    self.partitions.push(Partition { members: variables.to_vec(), links: links.map(<[_]>::to_vec) })
                }
            }
        }
    }

    pub(super) fn add_given_table(&mut self, table: Table, variables: &[u32]) {
        self.add_given([Factor::Table { variables, table: &table }].into_iter());
    }

    /// The number of the next family's first weight.
    pub fn weight_count(&self) -> usize {
        self.weights
    }

    /// Ends a family: the tables since the last one, and the `weights` new weights, which no other table may use.
    pub fn end_family(&mut self, weights: usize) {
        self.weights += weights;
        self.families.push((self.tables.len(), self.weights));
    }

    /// The weights of each family.
    pub(super) fn families(&self) -> impl Iterator<Item = Range<usize>> {
        self.families.windows(2).map(|bounds| bounds[0].1..bounds[1].1)
    }

    /// Counted from 1. A given term is in family 0.
    pub(super) fn family_of(&self, term: u32) -> usize {
        match self.forms[term as usize] {
            Form::Table(table) | Form::Tally(table) if self.tables[table as usize].given.is_some() => 0,
            Form::Table(table) | Form::Tally(table) => self.families.partition_point(|it| it.0 <= table as usize),
            Form::Residue(residue) => self.residues[residue as usize]
                .1
                .map_or(0, |weight| self.families.partition_point(|it| it.1 <= weight as usize)),
        }
    }

    /// A new table of some entries of another problem's. `None` if they all weigh nothing.
    pub(super) fn part_of(&mut self, other: &Problem, table: u32, shape: &[u32], entries: Range<usize>) -> Option<u32> {
        let given = other.tables[table as usize].given.as_ref().map(|it| &it.log_weights()[entries.clone()]);
        let given = given.map(|weights| Box::new(Table::new(shape.to_vec(), weights.to_vec())));
        let (start, end) = (entries.start as u32, entries.end as u32);
        let features = other.features[table].iter().filter_map(|run| {
            let (first, last) = (run.entry.max(start), (run.entry + run.length).min(end));
            let weight = run.weight + first - run.entry;
            (first < last).then(|| Features { entry: first - start, weight, length: last - first, ..*run })
        });
        let features = features.collect_vec();
        (given.is_some() || !features.is_empty()).then(|| self.push_table(shape, given, features))
    }

    /// The given log weight of a table's entry, and the weights that add to it, with their scales.
    pub(super) fn at(&self, table: u32, entry: usize) -> (f64, impl Iterator<Item = (u32, f32)>) {
        let features = self.features[table].iter().filter_map(move |run| {
            let offset = (entry as u32).wrapping_sub(run.entry);
            (offset < run.length).then(|| (run.weight + offset, run.scale))
        });
        (self.tables[table as usize].given.as_ref().map_or(0.0, |given| given.log_weights()[entry]), features)
    }

    /// A new table, for terms to share.
    pub fn table(&mut self, shape: &[u32], features: impl IntoIterator<Item = Features>) -> u32 {
        self.push_table(shape, None, features)
    }

    pub fn features(&self, table: u32) -> &[Features] {
        &self.features[table]
    }

    /// The variables are distinct.
    pub fn add_table(&mut self, table: u32, variables: &[u32]) {
        self.push(Form::Table(table), variables);
    }

    /// Applies a symmetric table to every pair of the variables.
    pub fn add_tally(&mut self, table: u32, variables: &[u32]) {
        match variables.len() {
            0 | 1 => {}
            2 => self.push(Form::Table(table), variables),
            _ => self.push(Form::Tally(table), variables),
        }
    }

    pub fn add_census(&mut self, table: u32, members: &[u32]) {
        self.push(Form::Tally(table), members);
    }

    pub fn add_residue(&mut self, residue: Residue, weight: Option<u32>, variables: &[u32]) {
        self.residues.push((residue, weight));
        self.push(Form::Residue(self.residues.len() as u32 - 1), variables);
    }

    fn push(&mut self, form: Form, variables: &[u32]) {
        self.forms.push(form);
        self.scopes.push(variables.iter().copied());
    }

    fn push_table(
        &mut self,
        shape: &[u32],
        given: Option<Box<Table>>,
        features: impl IntoIterator<Item = Features>,
    ) -> u32 {
        let (start, volume) = (self.entry_count(), shape.iter().map(|&size| size as usize).product::<usize>());
        let finite = given.iter().flat_map(|given| given.log_weights()).filter(|weight| weight.is_finite());
        let given_range = finite.minmax().into_option().map_or(0.0, |(least, largest)| largest - least);
        self.tables.push(Linear { shape: shape.into(), entries: start..start + volume, given, given_range });
        self.features.push(features);
        self.tables.len() as u32 - 1
    }

    pub(super) fn entry_count(&self) -> usize {
        self.tables.last().map_or(0, |table| table.entries.end)
    }

    /// A number for each entry of each table, and room to read a whole vector at the last.
    pub(super) fn zero_entries(&self) -> Vec<f32> {
        vec![0.0; self.entry_count() + LANES]
    }

    pub(super) fn entries(&self, table: u32) -> Range<usize> {
        self.tables[table as usize].entries.clone()
    }

    /// The entry of a table that some values select, counted from its first.
    #[inline(always)]
    pub(super) fn entry(&self, variables: &[u32], value: impl Fn(u32) -> u32) -> usize {
        variables
            .iter()
            .fold(0, |entry, &variable| entry * self.sizes[variable as usize] as usize + value(variable) as usize)
    }

    /// Visits each table with its part of `entries`, in parallel. The part goes on to the end of its task's tables.
    pub(super) fn for_each_table(&self, entries: &mut [f32], visit: impl Fn(u32, &mut [f32]) + Sync) {
        let ends = self.tables.chunks(TABLES_PER_TASK).map(|tables| tables[tables.len() - 1].entries.end);
        split(entries, ends).into_par_iter().enumerate().for_each(|(task, entries)| {
            let tables = task * TABLES_PER_TASK..self.tables.len().min((task + 1) * TABLES_PER_TASK);
            let first = self.tables[tables.start].entries.start;
            entries.fill(0.0);
            vectorized(
                #[inline(always)]
                || {
                    for table in tables {
                        visit(table as u32, &mut entries[self.tables[table].entries.start - first..]);
                    }
                },
            );
        });
    }

    /// The log weight of each entry of each table.
    pub(super) fn score(&self, weights: &[f32], scores: &mut [f32]) {
        self.for_each_table(
            scores,
            #[inline(always)]
            |table, scores| self.score_table(table, weights, scores),
        );
    }

    /// The same for one table, into zeros.
    #[inline(always)]
    pub(super) fn score_table(&self, table: u32, weights: &[f32], scores: &mut [f32]) {
        if let Some(given) = &self.tables[table as usize].given {
            let largest = given.log_weights().iter().fold(f64::MIN, |largest, &weight| largest.max(weight));
            scores.iter_mut().zip(given.log_weights()).for_each(|(score, weight)| *score = (weight - largest) as f32);
        }
        for &Features { entry, weight, length, scale } in &self.features[table] {
            add_scaled(&mut scores[entry as usize..], &weights[weight as usize..], length, scale);
        }
    }

    /// The transpose of [`Problem::score`]: adds to each weight's sum the counts of its entries, times a `power` of
    /// their scales.
    pub(super) fn count_features(&self, counts: &[f32], power: i32, sums: &mut [f32]) {
        let families = split(sums, self.families[1..].iter().map(|family| family.1));
        families.into_par_iter().zip(self.families.par_windows(2)).for_each(|(sums, bounds)| {
            vectorized(
                #[inline(always)]
                || {
                    for table in bounds[0].0..bounds[1].0 {
                        let counts = &counts[self.tables[table].entries.start..];
                        for &Features { entry, weight, length, scale } in &self.features[table as u32] {
                            let scale = if power == 1 { scale } else { scale.powi(power) };
                            add_scaled(
                                &mut sums[weight as usize - bounds[0].1..],
                                &counts[entry as usize..],
                                length,
                                scale,
                            );
                        }
                    }
                },
            )
        });
    }

    pub(super) fn has_target(&self, term: u32) -> bool {
        self.scopes[term].iter().any(|&variable| self.targets[variable as usize].is_some())
    }

    pub(super) fn forbids(&self, term: u32) -> bool {
        match self.forms[term as usize] {
            Form::Table(table) | Form::Tally(table) => {
                self.tables[table as usize].given.as_deref().is_some_and(Table::forbids)
            }
            Form::Residue(residue) => self.residues[residue as usize].0.forbids(),
        }
    }
}
