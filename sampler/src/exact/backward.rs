//! Gives values to eliminated variables, the last first, in all the worlds of a batch at once.
//!
//! Worlds that agree on a variable's parents form a *cell*, and share one conditional distribution. Most variables
//! have few cells, and most cells one likely value, so the work hardly depends on the number of worlds.

use marginalia_base::Mask;

use super::forward::{Bucket, Elimination};
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::random::Random;

/// A value that fewer worlds than this are expected to take is not worth a random mask.
const FEW_WORLDS: f64 = 5.0;

/// The values that a variable takes in a batch, each with its worlds.
pub(crate) type Spread = Vec<(u32, Mask)>;

impl Elimination<'_> {
    /// Completes the worlds that `kept` describes, and shows every variable to `visit`. Surplus spreads are ignored.
    pub fn draw(&self, kept: Vec<Spread>, random: &mut Random, visit: &mut dyn FnMut(u32, &Spread)) {
        let mut spreads = vec![Spread::new(); self.mrf.len() as usize];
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
                    splitter.begin(self.mrf.size(bucket.variable), spare.pop().unwrap_or_default());
                    let inputs = bucket.inputs.len();
                    for (chunk, worlds) in cells.worlds.chunks_mut(LANES).enumerate() {
                        let offsets = &cells.offsets[chunk * LANES * inputs..];
                        let offsets = |input| each(|cell| offsets[cell * inputs + input]);
                        bucket.score(&self.mrf, offsets, &mut splitter.weights);
                        splitter.split(worlds, random);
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
        let mut spreads = vec![Spread::new(); self.mrf.len() as usize];
        self.draw(kept, random, &mut |variable, spread| spreads[variable as usize] = spread.clone());
        spreads
    }

    /// Completes one world with the best value of each variable.
    pub fn maximize(&self, kept: &[u32]) -> Vec<u32> {
        let (mut world, mut scores) = (vec![0; self.mrf.len() as usize], Vec::new());
        self.kept.iter().zip(kept).for_each(|(&variable, &value)| world[variable as usize] = value);
        for bucket in self.buckets.iter().rev() {
            let inputs = &self.mrf.potentials[bucket.inputs.clone()];
            let offset =
                |scope: &[u32]| scope.iter().fold(0, |at, &x| at * self.mrf.size(x) + world[x as usize] as usize);
            bucket.score(&self.mrf, |input| [offset(&inputs[input].scope) as u32; LANES], &mut scores);
            world[bucket.variable as usize] = heaviest(&scores).0[0];
        }
        world
    }
}

/// In each lane, the value with the largest weight, and that weight.
#[inline(always)]
fn heaviest(weights: &[Lanes]) -> (Indices, Lanes) {
    let (mut values, mut largest) = ([0; LANES], weights[0]);
    for (value, weight) in (1..).zip(&weights[1..]) {
        values = each(|lane| if weight.0[lane] > largest.0[lane] { value } else { values[lane] });
        largest = weight.max(largest);
    }
    (values, largest)
}

#[derive(Default)]
struct Cells {
    worlds: Vec<Mask>,
    /// For each cell, an offset in each input; padded to whole lanes.
    offsets: Vec<u32>,
    coarse_worlds: Vec<Mask>,
    coarse_offsets: Vec<u32>,
    strides: Vec<u32>,
}

impl Cells {
    #[inline(always)]
    fn divide(&mut self, elimination: &Elimination, bucket: &Bucket, spreads: &[Spread]) {
        let inputs = &elimination.mrf.potentials[bucket.inputs.clone()];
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
            self.strides.extend(inputs.iter().map(|input| elimination.mrf.stride(&input.scope, parent) as u32));
            for (cell, offsets) in self.coarse_worlds.iter().zip(self.coarse_offsets.chunks_exact(inputs.len())) {
                for (value, worlds) in &spreads[parent as usize] {
                    let worlds = *cell & *worlds;
                    if !worlds.is_empty() {
                        self.worlds.push(worlds);
                        for (offset, stride) in offsets.iter().zip(&self.strides) {
                            self.offsets.push(offset + value * stride);
                        }
                    }
                }
            }
        }
        self.offsets.resize(self.worlds.len().next_multiple_of(LANES) * inputs.len(), 0);
    }
}

/// Deals the worlds of each cell out among one variable's values, sixteen cells at a time.
#[derive(Default)]
struct Splitter {
    weights: Vec<Lanes>,
    spread: Spread,
    /// Where each value is in `spread`.
    places: Vec<usize>,
}

impl Splitter {
    #[inline(always)]
    fn begin(&mut self, size: usize, spread: Spread) {
        self.spread = spread;
        self.spread.clear();
        self.places.clear();
        self.places.resize(size, usize::MAX);
    }

    /// Likely values take their share of a cell by a random mask; the worlds that are left draw one by one.
    #[inline(always)]
    fn split(&mut self, cells: &mut [Mask], random: &mut Random) {
        let Splitter { weights, spread, places } = self;
        let (mut values, largest) = heaviest(weights);
        let mut total = Lanes::ZERO;
        for weight in weights.iter_mut() {
            *weight = (*weight - largest).exp();
            total += *weight;
        }
        for (lane, worlds) in cells.iter_mut().enumerate() {
            let mut total = total.0[lane];
            loop {
                let value = values[lane] as usize;
                let weight = weights[value].0[lane];
                if f64::from(worlds.count()) * weight < FEW_WORLDS * total {
                    break;
                }
                weights[value].0[lane] = 0.0;
                let (mut others, mut next) = (0.0, (0, 0.0));
                for (value, weight) in (0..).zip(weights.iter()) {
                    others += weight.0[lane];
                    next = if weight.0[lane] > next.1 { (value, weight.0[lane]) } else { next };
                }
                let left = random.subset(*worlds, others / total);
                if left != *worlds {
                    *worlds_of(spread, places, value) |= *worlds ^ left;
                }
                (*worlds, total, values[lane]) = (left, others, next.0);
                if left.is_empty() {
                    break;
                }
            }
        }
        let mut total = Lanes::ZERO;
        for weight in weights.iter_mut() {
            total += *weight;
            *weight = total;
        }
        for (lane, worlds) in cells.iter().enumerate() {
            worlds.for_each(
                #[inline(always)]
                |world| {
                    let target = random.uniform() * total.0[lane];
                    worlds_of(spread, places, weights.partition_point(|sum| sum.0[lane] <= target)).insert(world);
                },
            );
        }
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
