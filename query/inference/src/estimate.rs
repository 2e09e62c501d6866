//! Probabilities and their standard errors.
//!
//! A probability is the share of worlds that hold the row. Its variance is `τ p (1 - p) / n`, where `τ` is how many
//! kept worlds are worth one independent world. For exact draws `τ` is 1. Otherwise it comes from *batch means*: how
//! much the row's count varies between blocks of 32 neighbouring worlds. One row's figure is noisy, so rows share a
//! pooled one, except those whose own is too large to be noise.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use marginalia_planner::tables::Summation;
use marginalia_base::{BATCH_WORLDS, Mask, Result};
use marginalia_algebra::{Chunk, Consolidated, Counts, Weight, take_columns};
use multiversion::multiversion;
use marginalia_worlds::Quality;

use crate::statement::conform;
use crate::statistics;

const BLOCK_WORLDS: f64 = 32.0;
/// From here on, blocks are too short to show all of a row's autocorrelation.
const STICKY: f64 = 8.0;

#[derive(Clone, Copy, Default)]
struct Tally {
    worlds: u64,
    /// The sum over blocks of the squared count.
    squares: u64,
    /// The worlds of the batches in which it was known to be in every possible world.
    certain_worlds: u64,
}

impl Tally {
    fn of(counts: &Counts) -> Self {
        let (worlds, squares) = match counts {
            Counts::Few([_]) => (1, 1),
            Counts::Borrowed(worlds) => count_blocks(worlds),
            _ => count_blocks(&counts.support()),
        };
        Tally { worlds, squares, certain_worlds: if counts.is_certain() { BATCH_WORLDS as u64 } else { 0 } }
    }

    fn add(&mut self, more: Tally) {
        self.worlds += more.worlds;
        self.squares += more.squares;
        self.certain_worlds += more.certain_worlds;
    }

    /// The variance of a block's count as it was seen, and as it would be for independent worlds.
    fn variances(&self, worlds: f64) -> (f64, f64) {
        let (blocks, share) = (worlds / BLOCK_WORLDS, self.worlds as f64 / worlds);
        (
            (self.squares as f64 - (self.worlds as f64).powi(2) / blocks) / (blocks - 1.0),
            BLOCK_WORLDS * share * (1.0 - share),
        )
    }
}

#[multiversion(targets("x86_64+avx2+popcnt"))]
fn count_blocks(worlds: &Mask) -> (u64, u64) {
    let blocks = worlds.0.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]).map(u32::count_ones);
    let (sum, squares) = blocks.fold((0, 0), |(sum, squares), count| (sum + count, squares + count * count));
    (sum.into(), squares.into())
}

/// The rows seen so far, and how often.
pub struct Tallies(Consolidated<Tally>);

impl Tallies {
    pub fn new(types: &[DataType]) -> Self {
        Tallies(Consolidated::new(types))
    }

    pub fn len(&self) -> usize {
        self.0.values.len()
    }

    /// The distinct rows of one batch.
    pub fn add(&mut self, columns: &[ArrayRef], counts: &[Counts]) -> Result<()> {
        self.0.merge(columns, counts.iter().map(Tally::of), |first| first, Tally::add).map(drop)
    }

    /// Notes rows of a batch that may come again, in `open`. Sharing one index among all batches hashes each row once.
    pub fn gather<'a>(&mut self, rows: Chunk<Counts<'a>>, open: &mut Vec<Counts<'a>>) -> Result<()> {
        let numbers = self.0.merge(&rows.columns, 0..rows.len(), |_| Tally::default(), |_, _| ())?;
        open.resize(self.len(), Counts::constant(0));
        for (number, counts) in numbers.into_iter().zip(rows.weights) {
            match &mut open[number as usize] {
                unseen @ Counts::Same { count: 0, .. } => *unseen = counts,
                seen => seen.unite(&counts),
            }
        }
        Ok(())
    }

    /// Ends the batch.
    pub fn close(&mut self, open: Vec<Counts>) {
        let seen = self.0.values.iter_mut().zip(open).filter(|(_, counts)| !counts.is_zero());
        seen.for_each(|(tally, counts)| tally.add(Tally::of(&counts)));
    }

    pub fn estimates(&self, quality: &Quality) -> impl Iterator<Item = Estimate> {
        let (quality, worlds) = (*quality, quality.worlds as f64);
        let variances = self.0.values.iter().filter(|_| !quality.independent).map(|tally| tally.variances(worlds));
        let (seen, expected) = variances.fold((0.0, 0.0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
        let pooled = if expected > 0.0 { (seen / expected).max(1.0) } else { 1.0 };
        // The quantile of χ²/dof (Wilson and Hilferty) that chance alone rarely passes among this many rows.
        let spread = 2.0 / (9.0 * (worlds / BLOCK_WORLDS - 1.0));
        let deviations = (2.0 * (self.len().max(1) as f64).ln()).sqrt() + 1.5;
        let noise = (1.0 - spread + deviations * spread.sqrt()).powi(3);
        self.0.values.iter().map(move |tally| {
            let (seen, expected) = tally.variances(worlds);
            let own = if quality.independent || expected == 0.0 { 0.0 } else { seen / expected };
            let inflation = match if own > pooled * noise { own } else { pooled } {
                _ if quality.exact || tally.certain_worlds == quality.worlds => 0.0,
                // A row that never changed shows nothing of how slowly it might.
                inflation if inflation > STICKY || expected == 0.0 => inflation.max(worlds / quality.effective_worlds),
                inflation => inflation,
            };
            Estimate { hits: tally.worlds, worlds: quality.worlds, inflation }
        })
    }

    pub fn finish(mut self, quality: &Quality) -> Result<Estimates> {
        Ok(Estimates { columns: self.0.columns()?, rows: self.estimates(quality).collect() })
    }
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub hits: u64,
    pub worlds: u64,
    /// `τ`, or zero if the probability is exact.
    pub inflation: f64,
}

impl Estimate {
    pub fn probability(&self) -> f64 {
        self.hits as f64 / self.worlds as f64
    }

    /// Two more worlds with the row and two without (Agresti and Coull) keep it honest near 0 and 1.
    pub fn error(&self) -> f64 {
        let effective = self.worlds as f64 / self.inflation;
        let share = (self.probability() * effective + 2.0) / (effective + 4.0);
        if self.inflation == 0.0 { 0.0 } else { (share * (1.0 - share) / effective).sqrt() }
    }
}

pub struct Estimates {
    pub columns: Vec<ArrayRef>,
    pub rows: Vec<Estimate>,
}

impl Estimates {
    /// The most probable rows come first.
    pub fn into_answer(self, summation: &Summation, schema: &SchemaRef) -> Result<RecordBatch> {
        let Estimates { mut columns, rows } =
            if summation.statistics.is_empty() { self } else { statistics::by_group(self, summation)? };
        columns.truncate(summation.keys + summation.statistics.len());
        let seen = rows.iter().zip(0u64..).filter(|(row, _)| row.hits > 0);
        let mut order: Vec<u64> = seen.map(|(row, number)| (row.worlds - row.hits) << 32 | number).collect();
        order.sort_unstable();
        let order: Vec<u32> = order.into_iter().map(|key| key as u32).collect();
        let floats = |value: fn(&Estimate) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(order.iter().map(|&row| value(&rows[row as usize]))))
        };
        let (estimates, count) = (vec![floats(Estimate::probability), floats(Estimate::error)], order.len());
        conform(&[take_columns(&columns, order)?, estimates].concat(), count, schema)
    }
}
