//! A weighed sum, as a chain of partial sums that elimination can follow.

use itertools::Itertools;

use super::{WeighedSum, enclose};

/// A decision diagram: reading the variables in order leads from state 0 of the first layer to a weight.
pub(crate) struct Diagram {
    /// For each variable, in the order of its values.
    pub distinct_addends: Vec<Vec<i128>>,
    /// For each variable, each state before it and each of those addends, the state after it; `None` is a dead end.
    pub layers: Vec<Vec<Vec<Option<usize>>>>,
    /// The log weight of each last state.
    pub weights: Vec<f64>,
}

impl Diagram {
    /// `None` if there are more than `limit` steps between partial sums.
    pub fn new(weighed: &WeighedSum, mut limit: usize) -> Option<Diagram> {
        let addends = weighed.addends.rows().map(|own| own.iter().copied().unique().collect_vec()).collect_vec();
        let possible =
            |&sum: &i128| Some(weighed.weight(sum)).filter(|weight| weight.is_possible()).map(|weight| weight.finite);

        // Partial sums that are too high or too low to end well are dropped, so "exactly 3" takes linear time.
        let (constant, (least, most)) = (weighed.constant, weighed.range());
        let narrow = most.saturating_sub(least) < limit as i128;
        let (low, high) =
            if narrow { enclose((least..=most).filter(|sum| possible(sum).is_some())) } else { (least, most) };
        let (mut low, mut high) = (low.saturating_sub(most - constant), high.saturating_sub(least - constant));
        let mut sums = vec![vec![constant]];
        for (addends, range) in addends.iter().zip(weighed.ranges()) {
            let before = sums.last()?;
            limit = limit.checked_sub(before.len() * addends.len())?;
            (low, high) = (low.saturating_add(range.1), high.saturating_add(range.0));
            let shifted = addends.iter().map(|addend| before.iter().map(move |sum| sum.saturating_add(*addend)));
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
        states[0].map(|_| Diagram { distinct_addends: addends, layers, weights })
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
