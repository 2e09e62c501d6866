//! Arithmetic on sixteen numbers at once: sixteen chains, or sixteen entries of a table.
//!
//! Everything here is a plain loop that the compiler turns into vector instructions when it is inlined into
//! [`vectorized`]. No operation is fused or reordered, so every processor computes the same bits.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, AddAssign, Div, Mul, Sub};

pub(crate) const LANES: usize = 16;

/// A value or an offset for each lane.
pub(crate) type Indices = [u32; LANES];

/// Runs `work`, which must be `#[inline(always)]`, with the widest instructions that this processor has.
#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vpopcntdq+bmi1+bmi2+popcnt",
    "x86_64+avx2+bmi1+bmi2+popcnt"
))]
pub(crate) fn vectorized<R, F: FnOnce() -> R>(work: F) -> R {
    work()
}

/// [`std::array::from_fn`], certain to be inlined.
#[inline(always)]
pub(crate) fn each<T: Copy + Default>(mut make: impl FnMut(usize) -> T) -> [T; LANES] {
    // This keeps the compiler from vectorising an enclosing loop instead, with a gather for every lane.
    std::hint::black_box(());
    let mut lanes = [T::default(); LANES];
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = make(lane);
    }
    lanes
}

/// As [`each`], but worked out in full before what follows, which would else set the width of its vectors.
#[inline(always)]
pub(crate) fn staged<T: Copy + Default>(make: impl FnMut(usize) -> T) -> [T; LANES] {
    let mut lanes = each(make);
    std::hint::black_box(&mut lanes);
    lanes
}

/// A bit for each lane that passes.
#[inline(always)]
pub(crate) fn passing(test: impl Fn(usize) -> bool) -> u16 {
    staged(|lane| if test(lane) { 1u32 << lane } else { 0 }).iter().fold(0, |all, bit| all | bit) as u16
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Lanes(pub [f64; LANES]);

impl Lanes {
    pub const ZERO: Lanes = Lanes::splat(0.0);

    #[inline(always)]
    pub const fn splat(number: f64) -> Lanes {
        Lanes([number; LANES])
    }

    #[inline(always)]
    pub fn gather(table: &[f64], offsets: &Indices) -> Lanes {
        Lanes(each(|lane| table[offsets[lane] as usize]))
    }

    /// Starts every lane from the same score for each value.
    #[inline(always)]
    pub fn set_rows(scores: &mut Vec<Lanes>, row: &[f64]) {
        scores.resize(row.len(), Lanes::ZERO);
        for (score, &weight) in scores.iter_mut().zip(row) {
            *score = Lanes(each(|_| weight));
        }
    }

    /// Adds to the score of each value its entry in a table, whose other axes each lane has fixed by an offset.
    #[inline(always)]
    pub fn add_rows(scores: &mut [Lanes], table: &[f64], offsets: &Indices, stride: usize, floor: f64) {
        for (value, score) in scores.iter_mut().enumerate() {
            *score += Lanes::gather(&table[value * stride..], offsets).max(Lanes::splat(floor));
        }
    }

    #[inline(always)]
    fn map(self, function: impl Fn(f64) -> f64) -> Lanes {
        Lanes(each(
            #[inline(always)]
            |lane| function(self.0[lane]),
        ))
    }

    /// `other` where `self` is NaN.
    #[inline(always)]
    pub fn max(self, other: Lanes) -> Lanes {
        Lanes(each(|lane| if self.0[lane] > other.0[lane] { self.0[lane] } else { other.0[lane] }))
    }

    /// To seven digits, for numbers up to 0. Below -80, and for NaN, it is 0.
    #[inline(always)]
    pub fn exp(self) -> Lanes {
        let twos = staged(|lane| (self.0[lane] * LOG2_E) as f32);
        let powers = staged(
            #[inline(always)]
            |lane| {
                // Adding this rounds a small number to an integer, and leaves that integer in the low bits.
                const ROUNDER: f32 = (3 << 22) as f32;
                let rounded = twos[lane] + ROUNDER;
                let rest = twos[lane] - (rounded - ROUNDER);
                let square = rest * rest;
                let low = 1.0 + rest * LN_2 as f32 + square * (0.240_226_48 + rest * 0.055_503_325);
                let high = 0.009_618_437 + rest * 0.001_339_887_4 + square * 0.000_153_533_62;
                let power = (low + square * square * high) * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
                if twos[lane] > -116.0 { power } else { 0.0 }
            },
        );
        Lanes(each(|lane| f64::from(powers[lane])))
    }

    /// To seven places, for numbers from 1e-30 to 1e30. For 0 it is about -88.
    #[inline(always)]
    pub fn ln(self) -> Lanes {
        self.map(
            #[inline(always)]
            |x| {
                let bits = (x as f32).to_bits() as i32;
                let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
                let mantissa = f32::from_bits((bits - (exponent << 23)) as u32);
                let ratio = (mantissa - 1.0) / (mantissa + 1.0);
                let square = ratio * ratio;
                let series = 2.0 + square * (2. / 3. + square * (2. / 5. + square * (2. / 7. + square * (2. / 9.))));
                f64::from(exponent) * LN_2 + f64::from(ratio * series)
            },
        )
    }

    #[inline(always)]
    pub fn largest(scores: &[Lanes]) -> Lanes {
        let mut largest = Lanes::splat(f64::NEG_INFINITY);
        for score in scores {
            largest = score.max(largest);
        }
        largest
    }

    /// The logarithm of the sum of the exponentials.
    #[inline(always)]
    pub fn log_sum(scores: &[Lanes]) -> Lanes {
        let (largest, mut total) = (Lanes::largest(scores), Lanes::ZERO);
        for &score in scores {
            total += (score - largest).exp();
        }
        largest + total.ln()
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Lanes {
            type Output = Lanes;

            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                Lanes(each(|lane| self.0[lane].$method(other.0[lane])))
            }
        }

        impl $operator<f64> for Lanes {
            type Output = Lanes;

            #[inline(always)]
            fn $method(self, other: f64) -> Lanes {
                self.$method(Lanes::splat(other))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Lanes) {
        *self = *self + other;
        // A running total that stays in registers gets split among vectors of every width.
        std::hint::black_box(self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for x in (0..6000).map(|step| f64::from(step) * -0.01001) {
            assert!((Lanes::splat(x).exp().0[0] / x.exp() - 1.0).abs() < 2e-7 * (1.0 - x), "exp {x}");
            assert!([x, -x].iter().all(|&x| (Lanes::splat(x.exp()).ln().0[0] - x).abs() < 2e-7), "ln of exp {x}");
        }
        let impossible = [Lanes::splat(f64::NEG_INFINITY); 2];
        assert_eq!(impossible[0].exp().0[0], 0.0);
        assert_eq!(Lanes::log_sum(&impossible).0[0], f64::NEG_INFINITY);
    }
}
