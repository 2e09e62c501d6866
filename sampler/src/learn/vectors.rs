//! Arithmetic on long vectors. Sums are taken in a fixed order, and so are the same on any number of threads.

use rayon::prelude::*;

use crate::lanes::{LANES, each, vectorized};

const TASK: usize = 1 << 15;
/// Fewer are done sooner than another thread wakes.
const TASKS_PER_THREAD: usize = 16;

/// Adds `scale` times the first `length` numbers of `from` to those of `to`.
#[inline(always)]
pub(super) fn add_scaled(to: &mut [f32], from: &[f32], length: u32, scale: f32) {
    match (to.first_chunk_mut::<LANES>(), from.first_chunk::<LANES>()) {
        (Some(to), Some(from)) if length as usize <= LANES => {
            *to = each(|lane| to[lane] + if (lane as u32) < length { scale * from[lane] } else { 0.0 });
        }
        _ => to.iter_mut().zip(&from[..length as usize]).for_each(|(to, from)| *to += scale * from),
    }
}

/// The pieces of a slice that end at these places.
pub(super) fn split<T>(mut items: &mut [T], ends: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    let mut start = 0;
    ends.map(|end| items.split_off_mut(..end - std::mem::replace(&mut start, end)).expect("the ends ascend")).collect()
}

/// Replaces each number of `target` by the first result of `step`, which sees it and its like in each of `others`, and
/// returns the sum of the second results. Their length is a multiple of [`LANES`].
pub(super) fn sweep<const N: usize>(
    target: &mut [f32],
    others: [&[f32]; N],
    step: impl Fn(f32, [f32; N]) -> (f32, f32) + Sync,
) -> f64 {
    let task = |(task, target): (usize, &mut [f32])| {
        let target = target.as_chunks_mut::<LANES>().0;
        let others = others.map(|other| &other[task * TASK..].as_chunks::<LANES>().0[..target.len()]);
        vectorized(
            #[inline(always)]
            || {
                let mut sums = [0.0; LANES];
                for (at, target) in target.iter_mut().enumerate() {
                    let (old, rows): (_, [[f32; LANES]; N]) = (*target, std::array::from_fn(|other| others[other][at]));
                    let step = |lane: usize| step(old[lane], std::array::from_fn(|other| rows[other][lane]));
                    (*target, sums) = (each(|lane| step(lane).0), each(|lane| sums[lane] + step(lane).1));
                }
                sums.into_iter().map(f64::from).sum::<f64>()
            },
        )
    };
    target
        .par_chunks_mut(TASK)
        .enumerate()
        .with_min_len(TASKS_PER_THREAD)
        .map(task)
        .collect::<Vec<f64>>()
        .into_iter()
        .sum()
}
