//! Arithmetic on sixteen numbers at once: sixteen chains, or sixteen entries of a table.
//!
//! Everything here is a plain loop that the compiler turns into vector instructions when it is inlined into
//! [`vectorized`]. No operation is fused or reordered, so every processor computes the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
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
    let mut lanes = [T::default(); LANES];
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = make(lane);
    }
    lanes
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Lanes(pub [f64; LANES]);

/// Adding this rounds a small number to an integer, and leaves that integer in the low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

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

    /// Adds to the score of each value its entry in a table, whose other axes each lane has fixed by an offset.
    #[inline(always)]
    pub fn add_rows(scores: &mut [Lanes], table: &[f64], offsets: &Indices, stride: usize) {
        for (value, score) in scores.iter_mut().enumerate() {
            *score += Lanes::gather(&table[value * stride..], offsets);
        }
    }

    #[inline(always)]
    fn map(self, function: impl Fn(f64) -> f64) -> Lanes {
        Lanes(each(|lane| function(self.0[lane])))
    }

    /// `other` where `self` is NaN.
    #[inline(always)]
    pub fn max(self, other: Lanes) -> Lanes {
        Lanes(each(|lane| if self.0[lane] > other.0[lane] { self.0[lane] } else { other.0[lane] }))
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        self.0.iter().sum()
    }

    /// To nine digits, for numbers up to 700. Below -700, and for NaN, it is 0.
    #[inline(always)]
    pub fn exp(self) -> Lanes {
        let rounded = self * LOG2_E + ROUNDER;
        let rest = self - (rounded - ROUNDER) * LN_2;
        let terms = [1. / 40320., 1. / 5040., 1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];
        let power = rest.polynomial(terms) * rounded.map(|x| f64::from_bits(x.to_bits().wrapping_add(1023) << 52));
        Lanes(each(|lane| if self.0[lane] > -700.0 { power.0[lane] } else { 0.0 }))
    }

    /// To ten digits, for positive numbers. For 0 it is about -709.
    #[inline(always)]
    pub fn ln(self) -> Lanes {
        let exponent = |x: f64| (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
        let mantissa = self.map(|x| f64::from_bits((x.to_bits() + 1f64.to_bits()).wrapping_sub(exponent(x) << 52)));
        let exponent = self.map(|x| f64::from_bits(ROUNDER.to_bits() + exponent(x))) - (ROUNDER + 1023.0);
        let ratio = (mantissa - 1.0) / (mantissa + 1.0);
        exponent * LN_2 + ratio * (ratio * ratio).polynomial([2. / 11., 2. / 9., 2. / 7., 2. / 5., 2. / 3., 2.])
    }

    /// The highest power comes first.
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f64; N]) -> Lanes {
        let mut total = Lanes::splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            total = total * self + coefficient;
        }
        total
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for step in -6990..6990 {
            let x = f64::from(step) * 0.1001;
            assert!((Lanes::splat(x).exp().0[0] / x.exp() - 1.0).abs() < 1e-9, "exp {x}");
            assert!((Lanes::splat(x.exp()).ln().0[0] - x).abs() < 1e-10, "ln of exp {x}");
        }
        let impossible = [Lanes::splat(f64::NEG_INFINITY); 2];
        assert_eq!(impossible[0].exp().0[0], 0.0);
        assert_eq!(Lanes::log_sum(&impossible).0[0], f64::NEG_INFINITY);
    }
}
