//! A counter for each world of a batch, stored by binary digit, so that one vector instruction adds to hundreds.

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::Mask;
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
