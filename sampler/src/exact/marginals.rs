//! Each variable's exact distribution. In a tree `P(x) = Σ P(x | parent) P(parent)`, from the root down. The worlds of a
//! small graph are listed.

use itertools::Itertools;

use super::{Combine, Elimination, order};
use crate::Graph;
use crate::field::MarkovField;
use crate::lanes::{LANES, Lanes, each, vectorized};
use crate::ragged::Ragged;
use crate::request::Stop;

/// The probability of each value of each variable, in order. `None` unless the graph has a possible world, and is a
/// tree or has at most `most_worlds` worlds.
pub fn marginals(graph: &Graph, most_worlds: usize, stop: Stop) -> Option<Vec<f64>> {
    if graph.has_partitions() {
        return None;
    }
    of_tree(graph, stop).or_else(|| by_listing(graph, most_worlds))
}

fn by_listing(graph: &Graph, most_worlds: usize) -> Option<Vec<f64>> {
    let sizes = graph.sizes.iter().map(|&size| size as usize);
    sizes.clone().try_fold(1usize, usize::checked_mul).filter(|&worlds| worlds <= most_worlds)?;
    let worlds = graph.sizes.iter().map(|&size| 0..size).multi_cartesian_product();
    let weights = worlds.clone().map(|world| graph.log_weight(&world)).collect_vec();
    let largest = weights.iter().copied().reduce(f64::max).filter(|largest| largest.is_finite())?;
    let total: f64 = weights.iter().map(|weight| (weight - largest).exp()).sum();
    let mut marginals = Ragged::filled(sizes, 0.0);
    for (world, weight) in worlds.zip(weights) {
        let chance = (weight - largest).exp() / total;
        (0..).zip(world).for_each(|(variable, value)| marginals[variable][value as usize] += chance);
    }
    Some(marginals.items)
}

fn of_tree(graph: &Graph, stop: Stop) -> Option<Vec<f64>> {
    let mrf = MarkovField::new(graph);
    let order = order::thin(&mrf);
    if order.len() < graph.sizes.len() {
        return None;
    }
    let (Elimination { mrf, buckets, .. }, _) = Elimination::new(mrf, &order, Combine::Sum, stop).ok()?;
    if buckets.iter().any(|bucket| bucket.parents.len() > 1) {
        return None;
    }
    let (mut marginals, mut scores, mut above) = (mrf.priors.like(0.0), Vec::new(), Vec::new());
    vectorized(
        #[inline(always)]
        || {
            for bucket in buckets.iter().rev() {
                let (parent, inputs) = (bucket.parents.first().copied(), &mrf.potentials[bucket.inputs.clone()]);
                above.clear();
                above.extend_from_slice(parent.map_or(&[1.0], |parent| &marginals[parent]));
                for (first, chances) in (0..).step_by(LANES).zip(above.chunks(LANES)) {
                    let offsets = |input: usize| {
                        let stride = parent.map_or(0, |parent| mrf.stride(&inputs[input].scope, parent));
                        each(|lane| ((first + lane.min(chances.len() - 1)) * stride) as u32)
                    };
                    bucket.score(&mrf, offsets, &mut scores);
                    let total = Lanes::log_sum(&scores);
                    for (marginal, &score) in marginals[bucket.variable].iter_mut().zip(&scores) {
                        *marginal += chances.iter().zip((score - total).exp().0).map(|(a, b)| a * b).sum::<f64>();
                    }
                }
                // Rounding would otherwise add up along a chain.
                let total: f64 = marginals[bucket.variable].iter().sum();
                marginals[bucket.variable].iter_mut().for_each(|marginal| *marginal /= total);
            }
        },
    );
    Some(marginals.items)
}
