//! The commonest residue: a weight on one sum, such as a count, to which each variable adds its own part.

use itertools::Itertools;

use super::residue::{Score, Weight};
use super::{Interval, Node, Residue, enclose};
use crate::ragged::Ragged;

pub(crate) struct WeighedSum<'a> {
    pub constant: i128,
    /// For each variable, what each of its values adds.
    pub addends: Ragged<i128>,
    score: &'a Score,
}

impl<'a> WeighedSum<'a> {
    /// `None` if the residue has another form.
    pub fn new(residue: &'a Residue, sizes: &[usize]) -> Option<Self> {
        let scored =
            residue.scores.iter().zip(&residue.nodes).filter_map(|(score, node)| Some((score.as_deref()?, node)));
        let Ok((score, &Node::Sum(constant, ref terms))) = scored.exactly_one() else { return None };
        let mut addends = Ragged::filled(sizes.iter().copied(), 0i128);
        for &(coefficient, gate) in terms {
            let (position, cases) = match &residue.nodes[gate as usize] {
                Node::Lookup(input, cases) => (*input, Some(cases)),
                _ => (gate, None),
            };
            if position >= addends.len() {
                return None;
            }
            for (value, addend) in (0..).zip(&mut addends[position]) {
                *addend = addend.wrapping_add(coefficient.wrapping_mul(cases.map_or(value, |cases| cases.at(value))));
            }
        }
        Some(WeighedSum { constant, addends, score })
    }

    pub fn weight(&self, sum: i128) -> Weight {
        self.score.at(sum)
    }

    /// Of each variable's addends.
    pub fn ranges(&self) -> impl Iterator<Item = Interval> {
        self.addends.rows().map(|addends| enclose(addends.iter().copied()))
    }

    /// Of the sum.
    pub fn range(&self) -> Interval {
        let start = (self.constant, self.constant);
        self.ranges().fold(start, |sum, own| (sum.0.saturating_add(own.0), sum.1.saturating_add(own.1)))
    }
}
