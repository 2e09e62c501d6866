//! Gives values to eliminated variables, the last first, in all the worlds of a batch at once.
//!
//! Worlds that agree on a variable's parents form a *cell*, and share one conditional distribution. Most variables
//! have few cells, and most cells one likely value, so the work hardly depends on the number of worlds.

use super::forward::{Bucket, Elimination};
use crate::Mask;
use crate::lanes::{LANES, Lanes, vectorized};
use crate::random::Random;

/// A value that fewer worlds than this are expected to take is not worth a random mask.
const FEW_WORLDS: f64 = 5.0;

/// The values that a variable takes in a batch, each with its worlds.
pub(crate) type Spread = Vec<(u32, Mask)>;

impl Elimination<'_> {
    /// Completes the worlds that `kept` describes, and shows every variable to `visit`.
    pub fn draw(&self, kept: Vec<Spread>, random: &mut Random, visit: &mut dyn FnMut(u32, &Spread)) {
        let mut spreads = vec![Spread::new(); self.model.len() as usize];
        for (&variable, spread) in self.kept.iter().zip(kept) {
            visit(variable, &spread);
            spreads[variable as usize] = spread;
        }
        // A spread is recycled after its last child, so a long chain stays in the processor's cache.
        let (mut children, mut spare) = (vec![0u32; spreads.len()], Vec::<Spread>::new());
        self.buckets.iter().flat_map(|bucket| &bucket.parents).for_each(|&parent| children[parent as usize] += 1);
        let (mut cells, mut splitter) = (Cells::default(), Splitter::default());
        vectorized(
            #[inline(always)]
            || {
                for bucket in self.buckets.iter().rev() {
                    cells.divide(self, bucket, &spreads);
                    splitter.begin(self.model.size(bucket.variable), spare.pop().unwrap_or_default());
                    for (cell, worlds) in cells.worlds.iter().enumerate() {
                        let offsets = &cells.offsets[cell * bucket.inputs.len()..];
                        self.conditional(bucket, offsets, splitter.weights.as_flattened_mut());
                        splitter.split(*worlds, random);
                    }
                    visit(bucket.variable, &splitter.spread);
                    spreads[bucket.variable as usize] = std::mem::take(&mut splitter.spread);
                    bucket.parents.iter().for_each(|&parent| children[parent as usize] -= 1);
                    for &variable in bucket.parents.iter().chain([&bucket.variable]) {
                        if children[variable as usize] == 0 {
                            spare.push(std::mem::take(&mut spreads[variable as usize]));
                        }
                    }
                }
            },
        );
    }

    /// Completes the worlds that `kept` describes.
    pub fn complete(&self, kept: Vec<Spread>, random: &mut Random) -> Vec<Spread> {
        let mut spreads = vec![Spread::new(); self.model.len() as usize];
        self.draw(kept, random, &mut |variable, spread| spreads[variable as usize] = spread.clone());
        spreads
    }

    /// Completes one world with the best value of each variable.
    pub fn maximize(&self, kept: &[u32]) -> Vec<u32> {
        let mut world = vec![0; self.model.len() as usize];
        self.kept.iter().zip(kept).for_each(|(&variable, &value)| world[variable as usize] = value);
        for bucket in self.buckets.iter().rev() {
            let inputs = &self.model.potentials[bucket.inputs.clone()];
            let offset =
                |scope: &[u32]| scope.iter().fold(0, |at, &x| at * self.model.size(x) + world[x as usize] as usize);
            let offsets: Vec<usize> = inputs.iter().map(|input| offset(&input.scope)).collect();
            let mut scores = vec![0.0; self.model.size(bucket.variable)];
            self.conditional(bucket, &offsets, &mut scores);
            world[bucket.variable as usize] = heaviest(&scores) as u32;
        }
        world
    }

    /// Writes the log weight of each value, where the parents select these offsets in the bucket's inputs.
    #[inline(always)]
    fn conditional(&self, bucket: &Bucket, offsets: &[usize], scores: &mut [f64]) {
        let prior = &self.model.priors[bucket.variable];
        let scores = &mut scores[..prior.len()];
        scores.copy_from_slice(prior);
        for (input, &offset) in self.model.potentials[bucket.inputs.clone()].iter().zip(offsets) {
            let stride = self.model.stride(&input.scope, bucket.variable);
            let weights = &input.weights[offset..];
            scores.iter_mut().enumerate().for_each(|(value, score)| *score += weights[value * stride]);
        }
    }
}

#[inline(always)]
fn heaviest(weights: &[f64]) -> usize {
    let mut best = (0, weights[0]);
    for (value, &weight) in weights.iter().enumerate() {
        best = if weight > best.1 { (value, weight) } else { best };
    }
    best.0
}

#[derive(Default)]
struct Cells {
    worlds: Vec<Mask>,
    /// For each cell, an offset in each input.
    offsets: Vec<usize>,
    coarse_worlds: Vec<Mask>,
    coarse_offsets: Vec<usize>,
    strides: Vec<usize>,
}

impl Cells {
    #[inline(always)]
    fn divide(&mut self, elimination: &Elimination, bucket: &Bucket, spreads: &[Spread]) {
        let inputs = &elimination.model.potentials[bucket.inputs.clone()];
        self.worlds.clear();
        self.worlds.push(Mask::ALL);
        self.offsets.clear();
        self.offsets.resize(inputs.len(), 0);
        for &parent in &bucket.parents {
            std::mem::swap(&mut self.worlds, &mut self.coarse_worlds);
            std::mem::swap(&mut self.offsets, &mut self.coarse_offsets);
            self.worlds.clear();
            self.offsets.clear();
            self.strides.clear();
            self.strides.extend(inputs.iter().map(|input| elimination.model.stride(&input.scope, parent)));
            for (cell, offsets) in self.coarse_worlds.iter().zip(self.coarse_offsets.chunks_exact(inputs.len())) {
                for (value, worlds) in &spreads[parent as usize] {
                    let worlds = *cell & *worlds;
                    if !worlds.is_empty() {
                        self.worlds.push(worlds);
                        for (offset, stride) in offsets.iter().zip(&self.strides) {
                            self.offsets.push(offset + *value as usize * stride);
                        }
                    }
                }
            }
        }
    }
}

/// Deals the worlds of each cell out among one variable's values.
#[derive(Default)]
struct Splitter {
    size: usize,
    weights: Vec<[f64; LANES]>,
    spread: Spread,
    /// Where each value is in `spread`.
    places: Vec<usize>,
}

impl Splitter {
    #[inline(always)]
    fn begin(&mut self, size: usize, mut spread: Spread) {
        spread.clear();
        (self.size, self.spread) = (size, spread);
        self.weights.resize(size.div_ceil(LANES), [0.0; LANES]);
        self.places.clear();
        self.places.resize(size, usize::MAX);
    }

    /// Likely values take their share of the worlds by a random mask; the worlds that are left draw one by one.
    #[inline(always)]
    fn split(&mut self, mut worlds: Mask, random: &mut Random) {
        let Splitter { size, weights, spread, places } = self;
        let mut value = heaviest(&weights.as_flattened()[..*size]);
        let largest = weights.as_flattened()[value];
        for chunk in weights.iter_mut() {
            *chunk = (Lanes(*chunk) - largest).exp().0;
        }
        let weights = &mut weights.as_flattened_mut()[..*size];
        loop {
            let weight = std::mem::take(&mut weights[value]);
            let others: f64 = weights.iter().sum();
            if others > 0.0 && f64::from(worlds.count()) * weight < FEW_WORLDS * (weight + others) {
                weights[value] = weight;
                break;
            }
            let left = random.subset(worlds, others / (weight + others));
            if left != worlds {
                *worlds_of(spread, places, value) |= worlds ^ left;
            }
            if left.is_empty() {
                return;
            }
            (worlds, value) = (left, heaviest(weights));
        }
        let mut total = 0.0;
        for weight in weights.iter_mut() {
            total += *weight;
            *weight = total;
        }
        worlds.for_each(
            #[inline(always)]
            |world| {
                let target = random.uniform() * total;
                worlds_of(spread, places, weights.partition_point(|&sum| sum <= target)).insert(world);
            },
        );
    }
}

#[inline(always)]
fn worlds_of<'a>(spread: &'a mut Spread, places: &mut [usize], value: usize) -> &'a mut Mask {
    if places[value] == usize::MAX {
        places[value] = spread.len();
        spread.push((value as u32, Mask::NONE));
    }
    &mut spread[places[value]].1
}
