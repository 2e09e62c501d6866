//! A residue that weighs one sum, as a chain of partial sums that elimination can follow.

use itertools::Itertools;

use super::{Node, Residue, enclose};

/// A decision diagram: reading the variables in order leads from state 0 of the first layer to a weight.
pub(crate) struct Diagram {
    /// For each variable, each state before it and each of its values, the state after it; `None` is a dead end.
    pub layers: Vec<Vec<Vec<Option<usize>>>>,
    /// The log weight of each last state.
    pub weights: Vec<f64>,
}

impl Diagram {
    /// `None` if the residue has another form, or more than `limit` steps between partial sums.
    pub fn new(residue: &Residue, sizes: &[usize], mut limit: usize) -> Option<Diagram> {
        let scored =
            residue.scores.iter().zip(&residue.nodes).filter_map(|(score, node)| Some((score.as_ref()?, node)));
        let Ok((score, Node::Sum(constant, terms))) = scored.exactly_one() else { return None };
        let mut addends = sizes.iter().map(|&size| vec![0i128; size]).collect_vec();
        for &(coefficient, gate) in terms {
            let (position, cases) = match &residue.nodes[gate as usize] {
                Node::Lookup(input, cases) => (*input, Some(cases)),
                _ => (gate, None),
            };
            for (value, addend) in (0..).zip(addends.get_mut(position as usize)?) {
                *addend = addend.wrapping_add(coefficient.wrapping_mul(cases.map_or(value, |cases| cases.at(value))));
            }
        }

        let possible =
            |&sum: &i128| Some(score.at(sum)).filter(|weight| weight.is_possible()).map(|weight| weight.finite);

        // Partial sums that are too high or too low to end well are dropped, so "exactly 3" takes linear time.
        let ranges = addends.iter().map(|addends| enclose(addends.iter().copied())).collect_vec();
        let (least, most) =
            ranges.iter().fold((*constant, *constant), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)));
        let narrow = most.saturating_sub(least) < limit as i128;
        let (low, high) =
            if narrow { enclose((least..=most).filter(|sum| possible(sum).is_some())) } else { (least, most) };
        let (mut low, mut high) = (low.saturating_sub(most - constant), high.saturating_sub(least - constant));
        let mut sums = vec![vec![*constant]];
        for (addends, range) in addends.iter().zip(ranges) {
            let before = sums.last()?;
            limit = limit.checked_sub(before.len() * addends.len())?;
            (low, high) = (low.saturating_add(range.1), high.saturating_add(range.0));
            let shifted =
                addends.iter().unique().map(|addend| before.iter().map(move |sum| sum.saturating_add(*addend)));
            sums.push(shifted.kmerge().dedup().filter(|sum| (low..=high).contains(sum)).collect());
        }

        // From the end backwards, partial sums with the same future become one state: "at least 3" needs only four.
        let mut after = sums.pop()?;
        let (mut states, weights) = merge(after.iter().map(possible));
        let mut layers = Vec::new();
        for (before, addends) in sums.into_iter().zip(&addends).rev() {
            let next = |sum: i128| after.binary_search(&sum).ok().and_then(|at| states[at]);
            let futures =
                before.iter().map(|sum| addends.iter().map(|addend| next(sum.saturating_add(*addend))).collect_vec());
            let (merged, layer) = merge(futures.map(|future| future.iter().any(Option::is_some).then_some(future)));
            (after, states) = (before, merged);
            layers.push(layer);
        }
        layers.reverse();
        states[0].map(|_| Diagram { layers, weights })
    }
}

/// Numbers the runs of equal futures, and lists one of each.
fn merge<T: PartialEq>(futures: impl Iterator<Item = Option<T>>) -> (Vec<Option<usize>>, Vec<T>) {
    let mut distinct = Vec::new();
    let states = futures.map(|future| {
        let future = future?;
        if distinct.last() != Some(&future) {
            distinct.push(future);
        }
        Some(distinct.len() - 1)
    });
    (states.collect(), distinct)
}
