//! Random bits, a mask's worth at a time.

use marginalia_base::Mask;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::lanes::{LANES, Lanes, each};

/// SplitMix64: each word is a hash of a counter, so sixteen are as quick to make as one.
pub(crate) struct Random {
    counter: u64,
}

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
pub(crate) fn mix(counter: u64) -> u64 {
    let mixed = (counter ^ counter >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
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
        Random { counter: xxh3_64_with_seed(&stream.to_le_bytes(), seed) }
    }

    #[inline(always)]
    fn words(&mut self) -> [u64; LANES] {
        let first = self.counter.wrapping_add(INCREMENT);
        self.counter = self.counter.wrapping_add(INCREMENT.wrapping_mul(LANES as u64));
        each(|lane| mix(first.wrapping_add(INCREMENT.wrapping_mul(lane as u64))))
    }

    #[inline(always)]
    pub fn word(&mut self) -> u64 {
        self.counter = self.counter.wrapping_add(INCREMENT);
        mix(self.counter)
    }

    #[inline(always)]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    #[inline(always)]
    pub fn uniform(&mut self) -> f64 {
        fraction(self.word())
    }

    /// In `(0, 1)`.
    pub fn open(&mut self) -> f64 {
        self.uniform().max(f64::EPSILON)
    }

    /// A position, with a chance in proportion to the exponential of its log weight. It overwrites them.
    pub fn choose(&mut self, log_weights: &mut [f64]) -> usize {
        let (largest, mut total) = (log_weights.iter().copied().fold(f64::MIN, f64::max), 0.0);
        for weight in &mut *log_weights {
            // Most are too light to change the sum, and need no exponential.
            total += match *weight - largest {
                0.0 => 1.0,
                ..-40.0 => 0.0,
                gap => gap.exp(),
            };
            *weight = total;
        }
        let point = self.uniform() * total;
        log_weights.iter().position(|&reached| point < reached).unwrap_or(0)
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
