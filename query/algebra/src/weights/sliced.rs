//! A counter for each world of a batch, stored by binary digit, so that one vector instruction adds to hundreds.

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{BATCH_WORLDS, Mask};
use multiversion::multiversion;

/// A world's count is `base + Σ 2^i [world ∈ planes[i]]`.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Sliced {
    pub base: i128,
    pub planes: Vec<Mask>,
}

impl Sliced {
    pub fn add(&mut self, worlds: &Mask, scale: i128) {
        // Planes only grow: -[w ∈ S] = -1 + [w ∉ S].
        let worlds = if scale < 0 { !*worlds } else { *worlds };
        self.base += scale.min(0);
        let mut digits = scale.unsigned_abs();
        while digits != 0 {
            ripple(&mut self.planes, &worlds, digits.trailing_zeros() as usize);
            digits &= digits - 1;
        }
    }

    pub fn add_each(&mut self, counts: &[u32; BATCH_WORLDS]) {
        let digits = u32::BITS - counts.iter().fold(0, |all, count| all | count).leading_zeros();
        (0..digits).for_each(|digit| ripple(&mut self.planes, &plane(counts, digit), digit as usize));
    }

    #[inline]
    pub fn increment(&mut self, world: usize) {
        let (word, bit) = (world / 64, 1 << (world % 64));
        for plane in &mut self.planes {
            plane.0[word] ^= bit;
            if plane.0[word] & bit != 0 {
                return;
            }
        }
        let mut carry = Mask::NONE;
        carry.insert(world);
        self.planes.push(carry);
    }

    pub fn get(&self, world: usize) -> i128 {
        self.base + self.planes.iter().rev().fold(0, |count, plane| count << 1 | i128::from(plane.contains(world)))
    }

    pub fn zeros(&self) -> Mask {
        let wanted = -self.base;
        if wanted < 0 || wanted >> self.planes.len() != 0 {
            return Mask::NONE;
        }
        let agreeing = |(digit, plane): (usize, &Mask)| if wanted >> digit & 1 == 1 { *plane } else { !*plane };
        self.planes.iter().enumerate().map(agreeing).fold(Mask::ALL, |zeros, plane| zeros & plane)
    }

    /// Moves the smallest count into `base`, so that additions which cancel leave no planes behind.
    pub fn normalize(&mut self) {
        let (mut smallest, mut least) = (Mask::ALL, 0i128);
        for plane in self.planes.iter().rev() {
            let without = smallest & !*plane;
            least = least << 1 | i128::from(without.is_empty());
            if !without.is_empty() {
                smallest = without;
            }
        }
        let mut borrow = Mask::NONE;
        for (digit, plane) in self.planes.iter_mut().enumerate() {
            (*plane, borrow) = match least >> digit & 1 {
                0 => (*plane ^ borrow, !*plane & borrow),
                _ => (!(*plane ^ borrow), !*plane | borrow),
            };
        }
        self.base += least;
        while self.planes.pop_if(|plane| plane.is_empty()).is_some() {}
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn ripple(planes: &mut Vec<Mask>, worlds: &Mask, digit: usize) {
    if planes.len() < digit {
        planes.resize(digit, Mask::NONE);
    }
    let mut carry = *worlds;
    for plane in &mut planes[digit..] {
        (*plane, carry) = (*plane ^ carry, *plane & carry);
        if carry.is_empty() {
            return;
        }
    }
    planes.push(carry);
}

/// The worlds whose count has this binary digit.
#[multiversion(targets("x86_64+avx2"))]
fn plane(counts: &[u32; BATCH_WORLDS], digit: u32) -> Mask {
    let mut plane = Mask::NONE;
    for (word, [low, high]) in plane.0.iter_mut().zip(counts.as_chunks::<32>().0.as_chunks().0) {
        let bits = |counts: &[u32; 32]| (0..32).fold(0, |bits, at| bits | (counts[at] >> digit & 1) << at);
        *word = u64::from(bits(low)) | u64::from(bits(high)) << 32;
    }
    plane
}
