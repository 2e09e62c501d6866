//! Sums variables out, one bucket at a time.

use std::ops::Range;

use crate::field::{MarkovField, Potential, Scope};
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::request::{Failure, Stop, poll};

/// How the values of an eliminated variable combine.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Combine {
    Sum,
    Max,
}

pub(super) struct Bucket {
    pub variable: u32,
    /// Sorted.
    pub parents: Scope,
    /// Among the elimination's potentials. With the variable's prior, they are all that still read it.
    pub inputs: Range<usize>,
}

impl Bucket {
    /// Sets `scores` to the log weight of each value, where the parents select these `offsets` in each input.
    #[inline(always)]
    pub fn score(&self, mrf: &MarkovField, offsets: impl Fn(usize) -> Indices, scores: &mut Vec<Lanes>) {
        Lanes::set_rows(scores, &mrf.priors[self.variable]);
        for (index, input) in mrf.potentials[self.inputs.clone()].iter().enumerate() {
            Lanes::add_rows(
                scores,
                &input.weights,
                &offsets(index),
                mrf.stride(&input.scope, self.variable),
                f64::NEG_INFINITY,
            );
        }
    }
}

/// The distribution of each eliminated variable given its parents.
pub(crate) struct Elimination<'a> {
    pub(super) mrf: MarkovField<'a>,
    pub(super) buckets: Vec<Bucket>,
    /// The variables that remain: their numbers here, by their numbers in the remaining model.
    pub kept: Vec<u32>,
}

impl<'a> Elimination<'a> {
    /// Eliminates the variables of `order`, none of them pinned, and returns the field of the others too. If no world
    /// is possible, it may find that out, but not why.
    pub fn new(
        mut mrf: MarkovField<'a>,
        order: &[u32],
        combine: Combine,
        stop: Stop,
    ) -> Result<(Self, MarkovField<'a>), Failure> {
        let mut ranks = vec![order.len(); mrf.len() as usize];
        order.iter().enumerate().for_each(|(rank, &variable)| ranks[variable as usize] = rank);
        let mut waiting = Waiting::new(order.len() + 1, mrf.potentials.len());
        let rank_of = |potential: &Potential| potential.scope.iter().map(|&x| ranks[x as usize]).min().unwrap_or(0);
        mrf.potentials.drain(..).for_each(|potential| waiting.push(rank_of(&potential), potential));

        let (mut buckets, mut scratch) = (Vec::with_capacity(order.len()), Scratch::default());
        for (rank, &variable) in order.iter().enumerate() {
            let start = mrf.potentials.len();
            mrf.potentials.extend(waiting.take(rank));
            let mut parents = Scope::new();
            mrf.potentials[start..].iter().for_each(|input| parents.extend_from_slice(&input.scope));
            parents.retain(|parent| *parent != variable);
            parents.sort_unstable();
            parents.dedup();
            normalize(&mut mrf.priors[variable])?;
            let bucket = Bucket { variable, parents, inputs: start..mrf.potentials.len() };
            if !bucket.parents.is_empty() {
                vectorized(
                    #[inline(always)]
                    || scratch.send(&mrf, &bucket, combine, stop),
                )?;
            }
            if let [parent] = bucket.parents[..] {
                mrf.add_prior(parent, &scratch.message);
            } else if !bucket.parents.is_empty() {
                let message =
                    Potential { scope: bucket.parents.clone(), weights: std::mem::take(&mut scratch.message).into() };
                waiting.push(rank_of(&message), message);
            }
            buckets.push(bucket);
        }

        let kept: Vec<u32> = (0..mrf.len()).filter(|&variable| ranks[variable as usize] == order.len()).collect();
        kept.iter().try_for_each(|&variable| normalize(&mut mrf.priors[variable]))?;
        let rest = mrf.split_off(&kept, waiting.take(order.len()).collect());
        Ok((Elimination { mrf, buckets, kept }, rest))
    }
}

/// Shifts log weights so that the largest is 0.
fn normalize(weights: &mut [f64]) -> Result<(), Failure> {
    let largest = weights.iter().fold(f64::NEG_INFINITY, |largest, &x| if x > largest { x } else { largest });
    if largest == f64::NEG_INFINITY {
        return Err(Failure::Impossible { variables: Vec::new(), factors: Vec::new() });
    }
    weights.iter_mut().for_each(|weight| *weight -= largest);
    Ok(())
}

/// A linked list of potentials for each bucket.
struct Waiting<'a> {
    heads: Vec<usize>,
    links: Vec<Option<(Potential<'a>, usize)>>,
}

impl<'a> Waiting<'a> {
    fn new(buckets: usize, potentials: usize) -> Waiting<'a> {
        Waiting { heads: vec![usize::MAX; buckets], links: Vec::with_capacity(potentials) }
    }

    fn push(&mut self, bucket: usize, potential: Potential<'a>) {
        let next = std::mem::replace(&mut self.heads[bucket], self.links.len());
        self.links.push(Some((potential, next)));
    }

    fn take(&mut self, bucket: usize) -> impl Iterator<Item = Potential<'a>> {
        std::iter::from_fn(move || {
            let (potential, next) = self.links.get_mut(self.heads[bucket])?.take()?;
            self.heads[bucket] = next;
            Some(potential)
        })
    }
}

#[derive(Default)]
struct Scratch {
    message: Vec<f64>,
    /// For each input in turn, where each combination of the leading parents starts, and of the trailing ones.
    outer: Vec<u32>,
    inner: Vec<u32>,
    scores: Vec<Lanes>,
    /// Entries since `stop` was polled.
    unpolled: usize,
}

impl Scratch {
    /// Fills `message` with the bucket's total for each combination of its parents, sixteen at a time.
    #[inline(always)]
    fn send(&mut self, mrf: &MarkovField, bucket: &Bucket, combine: Combine, stop: Stop) -> Result<(), Failure> {
        let (inputs, prior) = (&mrf.potentials[bucket.inputs.clone()], &mrf.priors[bucket.variable]);
        let split = (0..bucket.parents.len()).rfind(|&at| mrf.volume(&bucket.parents[at..]) >= 256).unwrap_or(0);
        let (leading, trailing) = bucket.parents.split_at(split);
        let (rows, columns) = (mrf.volume(leading), mrf.volume(trailing));
        let padded = columns.next_multiple_of(LANES);
        self.outer.clear();
        self.inner.clear();
        for (index, input) in inputs.iter().enumerate() {
            push_offsets(mrf, &input.scope, leading, &mut self.outer);
            push_offsets(mrf, &input.scope, trailing, &mut self.inner);
            self.inner.resize((index + 1) * padded, 0);
        }

        self.message.clear();
        self.message.reserve_exact(rows * columns + LANES);
        for row in 0..rows {
            for column in (0..columns).step_by(LANES) {
                let offsets = |input: usize| {
                    let (outer, inner) =
                        (self.outer[input * rows + row], &self.inner[input * padded + column..][..LANES]);
                    each(|lane| outer + inner[lane])
                };
                bucket.score(mrf, offsets, &mut self.scores);
                let total = match combine {
                    Combine::Sum => Lanes::log_sum(&self.scores),
                    Combine::Max => Lanes::largest(&self.scores),
                };
                self.message.extend_from_slice(&total.0);
            }
            self.message.truncate((row + 1) * columns);
            self.unpolled += columns * prior.len();
            if self.unpolled > 1 << 20 {
                self.unpolled = 0;
                poll(stop)?;
            }
        }
        Ok(())
    }
}

/// Appends the offset, in a table over `scope`, of each combination of the values of `variables`, row-major.
#[inline(always)]
fn push_offsets(mrf: &MarkovField, scope: &[u32], variables: &[u32], offsets: &mut Vec<u32>) {
    let start = offsets.len();
    offsets.push(0);
    for &variable in variables.iter().rev() {
        let (stride, end) = (mrf.stride(scope, variable) as u32, offsets.len());
        for value in 1..mrf.size(variable) as u32 {
            for at in start..end {
                offsets.push(offsets[at] + value * stride);
            }
        }
    }
}
