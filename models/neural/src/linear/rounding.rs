//! Rows of floats as rows of bytes, each with a scale of its own, so that no result depends on the rest of its batch.
//!
//! A few of BERT's features are tens of times larger than the rest, and rounding would wipe the rest out. So weights
//! and inputs are first rotated by one orthogonal `R`, which spreads each feature over many, and `w · x = R w · R x`.
//!
//! The bytes are as large as sums of 16 bits allow. Of each *span* of a row, one *lane* sums the products of the first
//! two bytes of each *step*, and another the rest. By Cauchy and Schwarz, a lane's sum is at most the product of its
//! two lengths, so each is kept under `√2¹⁵`. Every processor then computes the same sums, exactly.

use std::array::from_fn;

use itertools::izip;
use multiversion::multiversion;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub const SPAN: usize = 64;
pub const STEP: usize = 4;
/// The kernels want one side unsigned, so this stands for 0.
pub const ZERO: u8 = 128;
const LARGEST: f32 = 127.0;
/// `√2¹⁵`, less the `½ √(SPAN / 2)` that rounding may add.
const LONGEST_LANE: f32 = 178.0;
/// A feature is spread over at most 2 to this power others.
const MOST_ROUNDS: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Inputs,
    /// Two neighbours also add up to at most 128, or their products with two inputs of 255 would saturate.
    Weights,
}

pub struct Rounded {
    /// Rows of [`Rotation::width`], with [`ZERO`] added.
    pub bytes: Vec<u8>,
    /// That of a row is not a number if any of its values is not.
    pub scales: Vec<f32>,
}

/// Random signs, and then the Walsh-Hadamard transform. Without the signs, a row's mean would gather in one feature.
pub struct Rotation {
    /// Each is divided by √2 for each round, which keeps lengths.
    signs: Vec<f32>,
    rounds: u32,
}

impl Rotation {
    pub fn new(features: usize) -> Self {
        let rounds = features.next_multiple_of(SPAN).trailing_zeros().min(MOST_ROUNDS);
        let (size, mut random) = (0.5f32.powi(rounds as i32).sqrt(), Xoshiro256PlusPlus::seed_from_u64(0));
        Rotation { signs: (0..features).map(|_| if random.random() { size } else { -size }).collect(), rounds }
    }

    /// A row is padded with zeros to whole spans.
    pub fn width(&self) -> usize {
        self.signs.len().next_multiple_of(SPAN)
    }

    pub fn round(&self, rows: &[f32], side: Side) -> Rounded {
        let (features, width) = (self.signs.len(), self.width());
        let mut bytes = vec![0; rows.len() / features * width];
        let (mut rotated, mut spare) = (vec![0.0; width], vec![0.0; width]);
        let round_row = |(row, bytes): (&[f32], &mut [u8])| {
            multiply(row, &self.signs, &mut rotated);
            rotated[features..].fill(0.0);
            for _ in 0..self.rounds {
                butterflies(&rotated, &mut spare);
                std::mem::swap(&mut rotated, &mut spare);
            }
            to_bytes(&rotated, side, bytes)
        };
        let scales = rows.chunks(features).zip(bytes.chunks_mut(width)).map(round_row).collect();
        Rounded { bytes, scales }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn multiply(row: &[f32], factors: &[f32], products: &mut [f32]) {
    for (product, (value, factor)) in products.iter_mut().zip(row.iter().zip(factors)) {
        *product = value * factor;
    }
}

/// The sums of neighbours, and then their differences. In this order, Pease's, every round is the same loop.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn butterflies(row: &[f32], next: &mut [f32]) {
    let (sums, differences) = next.split_at_mut(row.len() / 2);
    for (([first, second], sum), difference) in row.as_chunks().0.iter().zip(sums).zip(differences) {
        (*sum, *difference) = (first + second, first - second);
    }
}

/// Returns the scale.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn to_bytes(row: &[f32], side: Side, bytes: &mut [u8]) -> f32 {
    // Floats from 2²³ on are whole, so adding this rounds a value, and leaves it in the lowest bits.
    const ROUNDER: f32 = (1 << 23) as f32 + ZERO as f32;
    let pairs = row.as_chunks().0.iter().map(|[first, second]| first + second);
    let largest_pair = if side == Side::Weights { largest(pairs) } else { 0.0 };
    let longest_lane = largest(row.as_chunks().0.iter().flat_map(squared_lanes)).sqrt();
    let limits = [largest(row.iter().copied()) / LARGEST, largest_pair / LARGEST, longest_lane / LONGEST_LANE];
    let scale = largest(limits.into_iter());
    let inverse = scale.max(f32::MIN_POSITIVE).recip();
    for (byte, value) in bytes.iter_mut().zip(row) {
        *byte = (value * inverse + ROUNDER).to_bits() as u8;
    }
    scale
}

#[inline(always)]
fn squared_lanes(span: &[f32; SPAN]) -> [f32; 2] {
    let mut squares = [0.0; 2 * STEP];
    for values in span.as_chunks::<{ 2 * STEP }>().0 {
        izip!(&mut squares, values).for_each(|(square, value)| *square += value * value);
    }
    let step: [f32; STEP] = from_fn(|at| squares[at] + squares[at + STEP]);
    [step[0] + step[1], step[2] + step[3]]
}

/// Without their signs, floats are ordered as their bits are, and NaN comes last.
#[inline(always)]
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    f32::from_bits(values.fold(0, |largest, value| largest.max(value.abs().to_bits())))
}
