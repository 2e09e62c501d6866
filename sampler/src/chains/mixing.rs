//! Judges how well chains mix, from the worlds that they kept.
//!
//! A statistic is a set of worlds: a mask with one word for each chain. Independent worlds would show no correlation
//! between neighbouring bits, and no more variance among runs of 8 or 64 bits than a binomial has. A graph has up to
//! millions of statistics, so an excess counts only if chance would seldom give it to any of them.

use marginalia_base::{BATCH_WORLDS, Mask};

use super::record::{CHAIN_WORLDS, Record};
use crate::lanes::{LANES, vectorized};

const WORLDS: f64 = BATCH_WORLDS as f64;
const RUN: usize = 8;
/// Added to each statistic's variance: a rare event's counts are far from normal, and its error is small anyway.
const VARIANCE_FLOOR: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Mixing {
    /// The integrated autocorrelation time, in kept worlds; 1 unless it is measurably more.
    pub time: f64,
    pub agree: bool,
}

impl Mixing {
    pub const PERFECT: Mixing = Mixing { time: 1.0, agree: true };

    pub fn worst(self, other: Mixing) -> Mixing {
        Mixing { time: self.time.max(other.time), agree: self.agree && other.agree }
    }

    /// By how much to multiply the thinning to leave a correlation of 0.05, if correlations decay geometrically.
    pub fn shortfall(self) -> f64 {
        (0.05f64.ln() / ((self.time - 1.0) / (self.time + 1.0)).ln()).max(1.0)
    }
}

/// The least excesses that count.
pub struct Judge {
    correlation: f64,
    runs: f64,
    chains: f64,
}

impl Judge {
    /// Independent worlds fail this judge's tests of these statistics with a probability of about `false_alarms`.
    pub fn new(statistics: &[Mask], false_alarms: f64) -> Judge {
        let varying = statistics.iter().filter(|worlds| Judge::watches(worlds)).count();
        let deviations = (2.0 * ((varying + 4) as f64 / false_alarms).ln()).sqrt() - 0.4;
        // Wilson and Hilferty's quantile of a variance ratio.
        let ratio = |groups: usize| {
            let variance = 2.0 / (9 * (groups - 1)) as f64;
            (1.0 - variance + deviations * variance.sqrt()).powi(3)
        };
        Judge { correlation: deviations / WORLDS.sqrt(), runs: ratio(BATCH_WORLDS / RUN), chains: ratio(LANES) }
    }

    /// Whether a statistic varies enough to show anything.
    #[inline(always)]
    pub fn watches(worlds: &Mask) -> bool {
        (4..=BATCH_WORLDS as u32 - 4).contains(&worlds.count())
    }

    pub(super) fn record(&self, record: &Record) -> Mixing {
        self.all(&record.worlds.items).worst(self.all(&record.collective().collect::<Vec<_>>()))
    }

    pub fn all(&self, statistics: &[Mask]) -> Mixing {
        vectorized(
            #[inline(always)]
            || {
                let mut worst = Mixing::PERFECT;
                for worlds in statistics {
                    if Judge::watches(worlds) {
                        worst = worst.worst(self.one(worlds));
                    }
                }
                worst
            },
        )
    }

    /// Whether two batches, with this autocorrelation time, could be estimates of the same share.
    pub fn alike(&self, first: &Mask, second: &Mask, time: f64) -> bool {
        let [first, second] = [first, second].map(|worlds| f64::from(worlds.count()) / WORLDS);
        let variance = first * (1.0 - first) + second * (1.0 - second) + VARIANCE_FLOOR;
        (first - second).abs() <= self.correlation * (variance * time).sqrt()
    }

    #[inline(always)]
    fn one(&self, worlds: &Mask) -> Mixing {
        let (mut changes, mut run_squares, mut chain_squares) = (0, 0, 0);
        for word in worlds.0 {
            changes += ((word ^ word >> 1) << 1).count_ones();
            chain_squares += word.count_ones().pow(2);
            for run in word.to_le_bytes() {
                run_squares += run.count_ones().pow(2);
            }
        }
        let mean = f64::from(worlds.count()) / WORLDS;
        let variance = mean * (1.0 - mean);
        let relative = |estimate: f64| (estimate + VARIANCE_FLOOR) / (variance + VARIANCE_FLOOR);
        // The variance of the means of groups, times their length: the variance of one world, if they are independent.
        let grouped = |squares: u32, length: usize| {
            (f64::from(squares) / length as f64 - WORLDS * mean * mean) / (BATCH_WORLDS / length - 1) as f64
        };
        let correlation = 1.0 - relative(f64::from(changes) / (2 * (BATCH_WORLDS - LANES)) as f64);
        let (runs, chains) = (relative(grouped(run_squares, RUN)), relative(grouped(chain_squares, CHAIN_WORLDS)));
        let within_chains = (127.0 * runs - 15.0 * chains) / 112.0;

        let measurable = correlation > self.correlation || runs > self.runs || chains > self.chains;
        let slow = if chains > self.chains.min(2.0 * runs) { chains } else { runs };
        let time = if measurable { ((1.0 + correlation) / (1.0 - correlation)).max(slow) } else { 1.0 };
        Mixing { time, agree: chains <= self.chains * within_chains.max(1.0) }
    }
}
