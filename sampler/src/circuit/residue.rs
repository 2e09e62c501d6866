//! A finished circuit, and its value as variables change.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Sub};

use xxhash_rust::xxh3::Xxh3Default;

use super::{Cases, Interval, Node};
use crate::ragged::Ragged;

/// Up to this many readers of a gate are quicker to scan than to search.
const FEW_READERS: usize = 8;

/// A log weight that counts its infinite terms apart, so that they can be taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Weight {
    pub finite: f64,
    pub broken: i64,
}

impl Weight {
    pub(super) const BROKEN: Weight = Weight { finite: 0.0, broken: 1 };

    pub(super) fn finite(finite: f64) -> Weight {
        Weight { finite, broken: 0 }
    }

    pub fn is_possible(self) -> bool {
        self.broken == 0
    }

    pub fn log_weight(self) -> f64 {
        self.penalized(f64::NEG_INFINITY)
    }

    /// With this log weight for each broken constraint.
    #[inline(always)]
    pub fn penalized(self, penalty: f64) -> f64 {
        if self.is_possible() { self.finite } else { self.finite + penalty * self.broken as f64 }
    }
}

impl Add for Weight {
    type Output = Weight;

    fn add(self, other: Weight) -> Weight {
        Weight { finite: self.finite + other.finite, broken: self.broken + other.broken }
    }
}

impl Sub for Weight {
    type Output = Weight;

    fn sub(self, other: Weight) -> Weight {
        Weight { finite: self.finite - other.finite, broken: self.broken - other.broken }
    }
}

/// What a gate adds to the log weight, as a function of its value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Score {
    pub slope: f64,
    pub cases: Cases<Weight>,
}

impl Score {
    pub fn at(&self, value: i128) -> Weight {
        let weight = self.cases.at(value);
        // Converting from 128 bits is slow, and the compiler would do it before it looked at the slope.
        if self.slope == 0.0 {
            weight
        } else {
            weight + Weight::finite(self.slope * std::hint::black_box(value) as f64)
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == Score::default()
    }

    fn weights(&self) -> impl Iterator<Item = (i128, Weight)> {
        self.cases.listed.iter().copied().chain([(0, self.cases.otherwise)])
    }
}

/// A gate that reads another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Reader {
    /// A lookup is listed under each of its cases, and changes only as its input enters or leaves one.
    pub case: Option<i128>,
    pub gate: u32,
    pub coefficient: i128,
}

/// A log weight computed by a circuit. Its first gates are its variables.
#[derive(Clone, Debug, PartialEq)]
pub struct Residue {
    pub(super) nodes: Vec<Node>,
    pub(super) scores: Vec<Option<Box<Score>>>,
    /// For each gate, sorted by case.
    pub(super) readers: Ragged<Reader>,
    forbids: bool,
}

impl Residue {
    pub(super) fn new(nodes: Vec<Node>, scored: impl Iterator<Item = (u32, Score)>) -> Residue {
        let mut scores = vec![None; nodes.len()];
        scored.for_each(|(gate, score)| scores[gate as usize] = Some(Box::new(score)));
        let mut readers = Vec::new();
        for (gate, node) in (0..).zip(&nodes) {
            let mut read = |input, case, coefficient| readers.push((input, Reader { case, gate, coefficient }));
            match node {
                Node::Sum(_, terms) => terms.iter().for_each(|term| read(term.1, None, term.0)),
                Node::Lookup(input, cases) => cases.listed.iter().for_each(|case| read(*input, Some(case.0), 0)),
                _ => node.inputs().into_iter().for_each(|input| read(input, None, 0)),
            }
        }
        readers.sort_by_key(|reader| reader.1.case);
        let forbids = scores.iter().flatten().flat_map(|score| score.weights()).any(|case| !case.1.is_possible());
        Residue { readers: Ragged::grouped(nodes.len(), readers), nodes, scores, forbids }
    }

    /// A hash of the content, the same in every process.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        self.nodes.hash(&mut hasher);
        for (gate, score) in self.scores.iter().enumerate().filter_map(|(gate, score)| Some((gate, score.as_ref()?))) {
            (gate, score.slope.to_bits()).hash(&mut hasher);
            score.weights().for_each(|(case, weight)| (case, weight.finite.to_bits(), weight.broken).hash(&mut hasher));
        }
        hasher.finish()
    }

    /// The same circuit, with each finite log weight multiplied.
    pub(crate) fn scaled(&self, times: f64) -> Residue {
        let mut scaled = self.clone();
        for Score { slope, cases } in scaled.scores.iter_mut().flatten().map(|score| &mut **score) {
            let weights = cases.listed.iter_mut().map(|case| &mut case.1).chain([&mut cases.otherwise]);
            weights.map(|weight| &mut weight.finite).chain([slope]).for_each(|finite| *finite *= times);
        }
        scaled
    }

    /// Around each gate, if the variables have these sizes.
    pub(super) fn intervals(&self, sizes: &[usize]) -> Vec<Interval> {
        let mut intervals: Vec<Interval> = sizes.iter().map(|&size| (0, size as i128 - 1)).collect();
        for node in &self.nodes[sizes.len()..] {
            intervals.push(node.interval(&intervals));
        }
        intervals
    }

    /// Whether some value of some gate is impossible.
    pub fn forbids(&self) -> bool {
        self.forbids
    }

    /// The log weight when the variables have these values.
    pub fn log_weight(&self, values: &[u32]) -> f64 {
        Evaluation::new(self, |position| values[position]).weight.log_weight()
    }

    /// The log weight of every combination of values, row-major.
    pub(crate) fn tabulate(&self, sizes: &[usize]) -> Vec<f64> {
        let (mut evaluation, mut values) = (Evaluation::new(self, |_| 0), vec![0; sizes.len()]);
        let mut table = vec![evaluation.weight.log_weight()];
        while let Some(last) = (0..sizes.len()).rfind(|&position| values[position] + 1 < sizes[position]) {
            values[last] += 1;
            values[last + 1..].fill(0);
            (last..sizes.len()).for_each(|position| evaluation.set(position as u32, values[position] as u32));
            table.push(evaluation.weight.log_weight());
        }
        table
    }
}

/// The value of every gate in one world.
#[derive(Clone)]
pub(crate) struct Evaluation<'a> {
    residue: &'a Residue,
    values: Vec<i128>,
    pub weight: Weight,
    /// Gates whose inputs changed, each with an amount to add if it is a sum.
    stale: BinaryHeap<(Reverse<u32>, i128)>,
}

impl<'a> Evaluation<'a> {
    pub fn new(residue: &'a Residue, value_at: impl Fn(usize) -> u32) -> Evaluation<'a> {
        let (mut values, mut weight) = (Vec::<i128>::with_capacity(residue.nodes.len()), Weight::default());
        for (node, score) in residue.nodes.iter().zip(&residue.scores) {
            let value = match node {
                Node::Constant(value) => *value,
                Node::Variable(position) => value_at(*position as usize).into(),
                Node::Sum(constant, terms) => terms
                    .iter()
                    .fold(*constant, |sum, term| sum.wrapping_add(term.0.wrapping_mul(values[term.1 as usize]))),
                Node::Product(left, right) => values[*left as usize].wrapping_mul(values[*right as usize]),
                Node::Lookup(input, cases) => cases.at(values[*input as usize]),
            };
            weight = score.as_ref().map_or(weight, |score| weight + score.at(value));
            values.push(value);
        }
        Evaluation { residue, values, weight, stale: BinaryHeap::new() }
    }

    /// Changes one variable, and visits only the gates whose inputs change with it.
    pub fn set(&mut self, position: u32, value: u32) {
        self.assign(position, value.into());
        while let Some((Reverse(gate), mut added)) = self.stale.pop() {
            while let Some(&(_, more)) = self.stale.peek().filter(|next| next.0.0 == gate) {
                added = added.wrapping_add(more);
                self.stale.pop();
            }
            let value = match &self.residue.nodes[gate as usize] {
                Node::Product(left, right) => self.values[*left as usize].wrapping_mul(self.values[*right as usize]),
                Node::Lookup(input, cases) => cases.at(self.values[*input as usize]),
                _ => self.values[gate as usize].wrapping_add(added),
            };
            self.assign(gate, value);
        }
    }

    /// Shows `visit` the weight that each of a variable's values would give.
    pub fn survey(&mut self, position: u32, size: usize, mut visit: impl FnMut(usize, Weight)) {
        let current = self.values[position as usize] as usize;
        let readers = &self.residue.readers[position];
        let read_whole =
            self.residue.scores[position as usize].is_some() || readers.first().is_some_and(|x| x.case.is_none());
        // The values that no lookup lists all weigh the same.
        let mut unlisted = None;
        for value in (current..size).chain(0..current) {
            let listed = read_whole || readers.binary_search_by_key(&Some(value as i128), |reader| reader.case).is_ok();
            let weight = unlisted.filter(|_| !listed).unwrap_or_else(|| {
                self.set(position, value as u32);
                self.weight
            });
            unlisted = if listed { unlisted } else { Some(weight) };
            visit(value, weight);
        }
        self.set(position, current as u32);
    }

    fn assign(&mut self, gate: u32, new: i128) {
        let old = std::mem::replace(&mut self.values[gate as usize], new);
        if old == new {
            return;
        }
        if let Some(score) = &self.residue.scores[gate as usize] {
            self.weight = self.weight + (score.at(new) - score.at(old));
        }
        let readers = &self.residue.readers[gate];
        let mut wake = |reader: &Reader| {
            self.stale.push((Reverse(reader.gate), reader.coefficient.wrapping_mul(new.wrapping_sub(old))))
        };
        if readers.len() <= FEW_READERS {
            return readers
                .iter()
                .filter(|reader| reader.case.is_none_or(|case| case == old || case == new))
                .for_each(wake);
        }
        for case in [None, Some(old), Some(new)] {
            let from = &readers[readers.partition_point(|reader| reader.case < case)..];
            from.iter().take_while(|reader| reader.case == case).for_each(&mut wake);
        }
    }
}
