//! What a residue can still come to while some of its variables are undecided.

use std::collections::BTreeSet;

use super::residue::Weight;
use super::{Interval, Node, Residue, enclose, multiply};

/// An interval around every gate. They are points, and so exact, once every variable has one value left.
pub(crate) struct Bounds<'a> {
    residue: &'a Residue,
    intervals: Vec<Interval>,
    /// For each sum, the interval that its inputs now give it.
    sums: Vec<Interval>,
    stale: BTreeSet<u32>,
    /// How many gates have only forbidden values left.
    broken: usize,
}

impl<'a> Bounds<'a> {
    pub fn new(residue: &'a Residue, sizes: &[usize]) -> Bounds<'a> {
        let intervals = residue.intervals(sizes);
        let mut bounds = Bounds { residue, sums: intervals.clone(), intervals, stale: BTreeSet::new(), broken: 0 };
        bounds.broken = (0..residue.nodes.len()).filter(|&gate| bounds.is_broken(gate)).count();
        bounds
    }

    /// False only if every world within the bounds is forbidden.
    pub fn may_hold(&self) -> bool {
        self.broken == 0
    }

    /// Notes the values that a variable may now take, of which there is at least one.
    pub fn update(&mut self, position: u32, allowed: &[bool]) {
        let values = (0..).zip(allowed).filter(|value| *value.1).map(|value| value.0);
        self.assign(position, enclose(values.clone()));
        self.stale.extend(self.residue.readers[position].iter().map(|reader| reader.gate));
        while let Some(gate) = self.stale.pop_first() {
            let interval = match &self.residue.nodes[gate as usize] {
                Node::Lookup(input, cases) if *input == position => enclose(values.clone().map(|x| cases.at(x))),
                Node::Sum(..) => self.sums[gate as usize],
                node => node.interval(&self.intervals),
            };
            self.assign(gate, interval);
        }
    }

    fn assign(&mut self, gate: u32, new: Interval) {
        let old = self.intervals[gate as usize];
        if old == new {
            return;
        }
        self.broken -= usize::from(self.is_broken(gate as usize));
        self.intervals[gate as usize] = new;
        self.broken += usize::from(self.is_broken(gate as usize));
        for reader in &self.residue.readers[gate] {
            let [old, new] = [old, new].map(|interval| multiply((reader.coefficient, reader.coefficient), interval));
            let (low, high) = &mut self.sums[reader.gate as usize];
            *low = low.wrapping_add(new.0.wrapping_sub(old.0));
            *high = high.wrapping_add(new.1.wrapping_sub(old.1));
            self.stale.insert(reader.gate);
        }
    }

    fn is_broken(&self, gate: usize) -> bool {
        let score = self.residue.scores[gate].as_ref();
        score.is_some_and(|score| !score.cases.within(self.intervals[gate]).any(Weight::is_possible))
    }
}
