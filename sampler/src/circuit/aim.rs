//! Values of a residue's variables that aim at one of its peaks, for a circuit of any size.
//!
//! Each gate that has weights is given a *goal*, and passes goals on to its inputs, by chance where there is a choice.
//! Nothing is taken back, so where gates share inputs the peak may be missed.

use itertools::Itertools;

use super::residue::Score;
use super::{Cases, Interval, Node, Residue, multiply};
use crate::random::Random;

impl Residue {
    /// For each of its variables, which have these sizes, a value if the peak needs one.
    pub(crate) fn aim(&self, sizes: &[usize], random: &mut Random) -> Vec<Option<u32>> {
        let mut intervals: Vec<Interval> = sizes.iter().map(|&size| (0, size as i128 - 1)).collect();
        self.nodes[sizes.len()..].iter().for_each(|node| intervals.push(node.interval(&intervals)));
        let mut goals = vec![None; self.nodes.len()];
        for (gate, node) in self.nodes.iter().enumerate().skip(sizes.len()).rev() {
            let own = || peak(self.scores[gate].as_ref()?, intervals[gate], random);
            let Some(goal) = goals[gate].or_else(own) else { continue };
            match node {
                Node::Constant(_) | Node::Variable(_) => {}
                Node::Sum(constant, terms) => {
                    share_out(goal.saturating_sub(*constant), terms, &intervals, &mut goals, random)
                }
                &Node::Product(left, right) => {
                    let ends = |input: u32| <[i128; 2]>::from(intervals[input as usize]);
                    let pairs = ends(left).into_iter().cartesian_product(ends(right));
                    let nearest = pairs.min_set_by_key(|(a, b)| a.saturating_mul(*b).abs_diff(goal));
                    let (a, b) = nearest[random.below(nearest.len())];
                    goals[left as usize].get_or_insert(a);
                    goals[right as usize].get_or_insert(b);
                }
                Node::Lookup(input, cases) => {
                    let arguments = arguments(cases, intervals[*input as usize], random);
                    let nearest = arguments.into_iter().min_set_by_key(|&argument| cases.at(argument).abs_diff(goal));
                    // "Equal to this" goes before "anything but that".
                    if nearest.len() == 1 || goals[*input as usize].is_none() {
                        goals[*input as usize] = Some(nearest[random.below(nearest.len())]);
                    }
                }
            }
        }
        let value = |(goal, (low, high)): (Option<i128>, Interval)| Some(goal?.clamp(low, high) as u32);
        goals.into_iter().zip(intervals).take(sizes.len()).map(value).collect()
    }
}

/// Those of an interval at which a function may change, and one at random.
fn arguments<T>(cases: &Cases<T>, (low, high): Interval, random: &mut Random) -> Vec<i128> {
    let listed = cases.listed.iter().flat_map(|case| [-1, 0, 1].map(|step| case.0.saturating_add(step)));
    let any = low.saturating_add((random.uniform() * (high.abs_diff(low) as f64 + 1.0)) as i128);
    listed.chain([low, high, any]).filter(|argument| (low..=high).contains(argument)).sorted().dedup().collect()
}

/// As often the highest as any local one, which may hold more worlds.
fn peak(score: &Score, interval: Interval, random: &mut Random) -> Option<i128> {
    let weight = |argument: i128| score.at(argument).log_weight();
    let is_peak = |&argument: &i128| {
        let around = [-1, 1].map(|step| weight(argument.saturating_add(step).clamp(interval.0, interval.1)));
        weight(argument) >= around[0].max(around[1]) && weight(argument) > around[0].min(around[1])
    };
    let mut peaks = arguments(&score.cases, interval, random).into_iter().filter(is_peak).collect_vec();
    if random.below(2) == 0 {
        peaks = peaks.into_iter().max_set_by(|&a, &b| weight(a).total_cmp(&weight(b)));
    }
    peaks.get(random.below(peaks.len())).copied()
}

/// Takes random terms of a sum from their least to their most, until it reaches the goal.
fn share_out(
    goal: i128,
    terms: &[(i128, u32)],
    intervals: &[Interval],
    goals: &mut [Option<i128>],
    random: &mut Random,
) {
    let interval =
        |&(coefficient, input): &(i128, u32)| multiply((coefficient, coefficient), intervals[input as usize]);
    let mut missing = terms.iter().fold(goal, |missing, term| missing.saturating_sub(interval(term).0));
    for term in terms.iter().sorted_by_cached_key(|_| random.word()) {
        let (least, most) = interval(term);
        let value = least.saturating_add(missing).clamp(least, most);
        missing = missing.saturating_sub(value.saturating_sub(least));
        goals[term.1 as usize].get_or_insert(value.checked_div(term.0).unwrap_or(0));
    }
}
