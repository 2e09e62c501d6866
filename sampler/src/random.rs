//! Random bits, a mask's worth at a time.

use std::hint::black_box;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Mask;
use crate::lanes::{LANES, Lanes, each};

/// Sixteen xoshiro256++ generators side by side.
#[repr(C, align(64))]
pub(crate) struct Random {
    state: [[u64; LANES]; 4],
    spare: [u64; LANES],
    spent: usize,
}

/// The uses of one seed, which share no random numbers.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Batch(u32),
    /// At some effort.
    Tuning(u32),
    Search,
}

impl Random {
    pub fn new(seed: u64, stream: Stream) -> Random {
        let stream = match stream {
            Stream::Batch(batch) => u64::from(batch),
            Stream::Tuning(effort) => 1 << 32 | u64::from(effort),
            Stream::Search => 2 << 32,
        };
        let mut counter = xxh3_64_with_seed(&stream.to_le_bytes(), seed);
        let mut split_mix = |_| {
            counter = counter.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (counter ^ counter >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            mixed ^ mixed >> 31
        };
        Random { state: [(); 4].map(|()| each(&mut split_mix)), spare: [0; LANES], spent: LANES }
    }

    #[inline(always)]
    fn words(&mut self) -> [u64; LANES] {
        let [a, b, c, d] = black_box(&mut self.state);
        let words = each(|lane| a[lane].wrapping_add(d[lane]).rotate_left(23).wrapping_add(a[lane]));
        let shifted = each(|lane| b[lane] << 17);
        *c = each(|lane| c[lane] ^ a[lane]);
        *d = each(|lane| d[lane] ^ b[lane]);
        *b = each(|lane| b[lane] ^ c[lane]);
        *a = each(|lane| a[lane] ^ d[lane]);
        *c = each(|lane| c[lane] ^ shifted[lane]);
        *d = each(|lane| d[lane].rotate_left(45));
        words
    }

    #[inline(always)]
    pub fn word(&mut self) -> u64 {
        if self.spent >= LANES {
            (self.spare, self.spent) = (self.words(), 0);
        }
        self.spent += 1;
        self.spare[self.spent - 1]
    }

    #[inline(always)]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    #[inline(always)]
    pub fn uniform(&mut self) -> f64 {
        fraction(self.word())
    }

    #[inline(always)]
    pub fn uniforms(&mut self) -> Lanes {
        let words = self.words();
        Lanes(each(|lane| fraction(words[lane])))
    }

    /// In each lane, true with probability `exp(log_ratio)`, or 1 if that is more. NaN gives false.
    #[inline(always)]
    pub fn accept(&mut self, log_ratio: Lanes) -> [bool; LANES] {
        let threshold = self.uniforms().ln();
        each(|lane| threshold.0[lane] < log_ratio.0[lane])
    }

    /// Keeps each of the worlds independently, with probability `chance`.
    ///
    /// Every world compares a uniform number with `chance`, one binary digit at a time. Each digit settles half of
    /// the worlds that are left, so 1,024 of them need about eleven.
    #[inline(always)]
    pub fn subset(&mut self, worlds: Mask, chance: f64) -> Mask {
        let mut digits = (chance * 2f64.powi(64)) as u64;
        let (mut kept, mut tied) = (Mask::NONE, worlds);
        while digits != 0 && !tied.is_empty() {
            for _ in 0..4 {
                let settled = tied & Mask(self.words());
                kept |= settled & Mask([(digits as i64 >> 63) as u64; LANES]);
                tied ^= settled;
                digits <<= 1;
            }
        }
        kept
    }
}

/// In `[0, 1)`.
#[inline(always)]
fn fraction(word: u64) -> f64 {
    f64::from_bits(1f64.to_bits() | word >> 12) - 1.0
}
