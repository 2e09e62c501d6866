//! A slope towards one of a residue's peaks, where its own weights may have none.
//!
//! Each gate that has weights is given a *goal*, and passes on to its inputs what follows from that for them. A world
//! then weighs minus the sum of the gates' distances from their goals.

use itertools::Itertools;

use super::residue::{Score, Weight};
use super::{Cases, Interval, Node, Residue, multiply};
use crate::random::Random;

/// A gate with more values than this has no slope of its own.
const WIDEST: u128 = 1 << 16;

impl Residue {
    /// A residue of the same variables, which have these sizes. It is 0 at the peak. Elsewhere it is broken,
    /// and its finite part is the slope.
    pub(crate) fn aimed(&self, sizes: &[usize], random: &mut Random) -> Residue {
        let intervals = self.intervals(sizes);
        let (mut goals, mut scores) = (vec![None; self.nodes.len()], Vec::new());
        for (gate, node) in self.nodes.iter().enumerate().skip(sizes.len()).rev() {
            let own = || peak(self.scores[gate].as_ref()?, intervals[gate], random);
            let Some(goal) = goals[gate].or_else(own) else { continue };
            for (input, wanted) in implied(node, goal, &intervals, random) {
                goals[input as usize].get_or_insert(wanted);
            }
            let (low, high) = intervals[gate];
            if high.abs_diff(low) <= WIDEST {
                let weight = |distance: u128| Weight { finite: -(distance as f64), broken: (distance > 0).into() };
                let listed = (low..=high).map(|x| (x, weight(x.abs_diff(x.clamp(goal.0, goal.1))))).collect();
                scores.push((gate as u32, Score { slope: 0.0, cases: Cases { listed, otherwise: Weight::default() } }));
            }
        }
        Residue::new(self.nodes.clone(), scores.into_iter())
    }
}

/// Goals for a gate's inputs.
fn implied(node: &Node, goal: Interval, intervals: &[Interval], random: &mut Random) -> Vec<(u32, Interval)> {
    match node {
        Node::Sum(_, terms) => {
            let (low, high) = node.interval(intervals);
            let at_end = |&(coefficient, input): &(i128, u32), is_high: bool| {
                let (least, most) = intervals[input as usize];
                (input, if (coefficient > 0) == is_high { (most, most) } else { (least, least) })
            };
            match goal {
                (_, most) if most == low => terms.iter().map(|term| at_end(term, false)).collect(),
                (least, _) if least == high => terms.iter().map(|term| at_end(term, true)).collect(),
                // One term may be enough, as for `EXISTS`, or for the alternatives of a `max`.
                (least, most) => {
                    let span = |&(coefficient, input): &(i128, u32)| {
                        let (least, most) = multiply((coefficient, coefficient), intervals[input as usize]);
                        most.saturating_sub(least)
                    };
                    let is_enough = |term: &_| least > low && (least..=most).contains(&low.saturating_add(span(term)));
                    let enough = terms.iter().copied().filter(is_enough).collect_vec();
                    Vec::from_iter(enough.get(random.below(enough.len())).map(|term| at_end(term, true)))
                }
            }
        }
        &Node::Product(left, right) if goal.0 > 0 || goal.1 < 0 => {
            let from_zero = [left, right].into_iter().filter(|&input| intervals[input as usize].0 == 0);
            from_zero.map(|input| (input, (1, intervals[input as usize].1.max(1)))).collect()
        }
        Node::Lookup(input, cases) => {
            let meets = |argument: i128| (goal.0..=goal.1).contains(&cases.at(argument));
            let runs = runs(cases, intervals[*input as usize], meets).into_iter().filter(|run| meets(run.0));
            runs.exactly_one().into_iter().map(|run| (*input, run)).collect()
        }
        _ => Vec::new(),
    }
}

/// Cuts an interval where a function changes, which it does only around the cases.
fn runs<T, R: PartialEq>(cases: &Cases<T>, (low, high): Interval, function: impl Fn(i128) -> R) -> Vec<Interval> {
    let listed = cases.listed.iter().flat_map(|case| [-1, 0, 1].map(|step| case.0.saturating_add(step)));
    let arguments = listed.chain([low, high]).filter(|argument| (low..=high).contains(argument)).sorted().collect_vec();
    arguments.chunk_by(|&a, &b| function(a) == function(b)).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// As often the highest as any local one, which may hold more worlds.
fn peak(score: &Score, interval: Interval, random: &mut Random) -> Option<Interval> {
    let weight = |argument: i128| score.at(argument).log_weight();
    let runs = runs(&score.cases, interval, weight);
    let is_peak = |&at: &usize| {
        let mut around = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|other| runs.get(other));
        runs.len() > 1 && around.all(|other| weight(other.0) < weight(runs[at].0))
    };
    let mut peaks = (0..runs.len()).filter(is_peak).map(|at| runs[at]).collect_vec();
    if random.below(2) == 0 {
        peaks = peaks.into_iter().max_set_by(|a, b| weight(a.0).total_cmp(&weight(b.0)));
    }
    peaks.get(random.below(peaks.len())).copied()
}
