//! Probabilities and their standard errors.
//!
//! A probability is the share of worlds that hold the row. Its variance is `τ p (1 - p) / n`, where `τ` is how many
//! kept worlds are worth one independent world. For exact draws `τ` is 1. Otherwise it comes from *batch means*: how
//! much the row's count varies between stretches of 32 neighbouring worlds. One row's figure is noisy, so rows share a
//! pooled one, except those whose own is too large to be noise.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use marginalia_algebra::{Chunk, Consolidated, Counts, Weight, take_columns};
use marginalia_base::{BATCH_WORLDS, Mask, Result, in_parallel};
use marginalia_worlds::Quality;
use multiversion::multiversion;
use rayon::prelude::*;

use crate::outliers::Outliers;

pub const STRETCH_WORLDS: f64 = 32.0;
pub const STRETCHES: usize = BATCH_WORLDS / STRETCH_WORLDS as usize;
/// After the first batch, no more are traced once there are this many rows in all the traces.
const MOST_TRACED: usize = 1 << 16;
/// From here on, stretches are too short to show all of a row's autocorrelation.
const STICKY: f64 = 8.0;

#[derive(Clone, Copy, Default)]
struct Frequency {
    worlds: u64,
    /// The sum over stretches of the squared count.
    squares: u64,
    /// Whether some batch has shown that it is in every possible world.
    is_certain: bool,
}

impl Frequency {
    fn of(counts: &Counts) -> Self {
        let (worlds, squares) = match counts {
            Counts::Few([_]) => (1, 1),
            Counts::Borrowed(worlds) => count_stretches(worlds),
            _ => count_stretches(&counts.support()),
        };
        Frequency { worlds, squares, is_certain: counts.is_certain() }
    }

    fn add(&mut self, more: Frequency) {
        self.worlds += more.worlds;
        self.squares += more.squares;
        self.is_certain |= more.is_certain;
    }

    fn sums(&self) -> Sums {
        let hits = u128::from(self.worlds);
        Sums { hits, squared_hits: hits * hits, squares: self.squares.into() }
    }
}

/// Over some rows. They are integers, so that the order of the rows changes no digit.
#[derive(Default)]
struct Sums {
    hits: u128,
    squared_hits: u128,
    squares: u128,
}

impl Sums {
    fn plus(self, more: Sums) -> Sums {
        Sums {
            hits: self.hits + more.hits,
            squared_hits: self.squared_hits + more.squared_hits,
            squares: self.squares + more.squares,
        }
    }

    /// The sum of those of the rows.
    fn variances(&self, worlds: u64) -> Variances {
        let stretches = worlds / STRETCH_WORLDS as u64;
        let between = (self.squares * u128::from(stretches) - self.squared_hits) as f64;
        let within = (self.hits * u128::from(worlds) - self.squared_hits) as f64;
        Variances {
            seen: between / (stretches as f64 * (stretches as f64 - 1.0)),
            independent: STRETCH_WORLDS * within / (worlds as f64).powi(2),
        }
    }
}

/// The variance of a row's count in a stretch: as it was seen, and as it would be if worlds were independent.
struct Variances {
    seen: f64,
    independent: f64,
}

#[inline(always)]
fn stretches(worlds: &Mask) -> impl Iterator<Item = u32> {
    worlds.0.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]).map(u32::count_ones)
}

/// Of one batch: for each row that was known by then, its count in each stretch.
pub type Trace = Arc<[[u8; STRETCHES]]>;

#[multiversion(targets("x86_64+avx2+popcnt"))]
fn count_stretches(worlds: &Mask) -> (u64, u64) {
    let (sum, squares) = stretches(worlds).fold((0, 0), |(sum, squares), count| (sum + count, squares + count * count));
    (sum.into(), squares.into())
}

/// The rows seen so far, and how often.
pub struct Frequencies {
    rows: Consolidated<Frequency>,
    /// Whether to keep a trace of the next batch, for the sake of a mean's own `τ`.
    pub is_tracing: bool,
    traces: Vec<Trace>,
    pub outliers: Option<Arc<Outliers>>,
}

impl Frequencies {
    pub fn new(types: &[DataType]) -> Self {
        Frequencies { rows: Consolidated::new(types), is_tracing: false, traces: Vec::new(), outliers: None }
    }

    pub fn len(&self) -> usize {
        self.rows.values.len()
    }

    /// The distinct rows of one batch.
    pub fn add(&mut self, columns: &[ArrayRef], counts: &[Counts]) -> Result<()> {
        let numbers = self.rows.merge(columns, counts.iter().map(Frequency::of), |first| first, Frequency::add)?;
        self.trace(numbers.into_iter().zip(counts));
        Ok(())
    }

    fn trace<'a>(&mut self, rows: impl Iterator<Item = (u32, &'a Counts<'a>)>) {
        if self.is_tracing && self.traces.len() * self.len() < MOST_TRACED {
            let mut trace = vec![[0; STRETCHES]; self.len()];
            for (row, counts) in rows {
                let worlds = counts.support();
                trace[row as usize].iter_mut().zip(stretches(&worlds)).for_each(|(slot, count)| *slot = count as u8);
            }
            self.traces.push(trace.into());
        }
    }

    /// Notes rows of a batch that may come again, in `open`. Sharing one index among all batches hashes each row once.
    pub fn gather<'a>(&mut self, rows: Chunk<Counts<'a>>, open: &mut Vec<Counts<'a>>) -> Result<()> {
        let numbers = self.rows.merge(&rows.columns, 0..rows.len(), |_| Frequency::default(), |_, _| ())?;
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
        self.trace((0..).zip(&open));
        let seen = self.rows.values.iter_mut().zip(open).filter(|(_, counts)| !counts.is_zero());
        seen.for_each(|(frequency, counts)| frequency.add(Frequency::of(&counts)));
    }

    /// Each row's `τ`, from its [`Variances`]:
    ///
    /// ```text
    /// own    = seen / independent
    /// pooled = max(1, Σ seen / Σ independent)      over all rows
    /// τ      = own if own > pooled · noise, and else pooled
    /// ```
    ///
    /// Where stretches cannot show `τ`, it is at least what the chains' diagnosis says: worlds over effective worlds.
    pub fn estimates(&self, quality: &Quality) -> impl Iterator<Item = Estimate> {
        let (quality, worlds) = (*quality, quality.worlds as f64);
        let pooled = if quality.independent { 1.0 } else { self.pooled_inflation(quality.worlds) };
        let seen = self.rows.values.iter().filter(|frequency| frequency.worlds > 0).count();
        let noise = largest_chance_ratio(worlds / STRETCH_WORLDS - 1.0, seen);
        let diagnosed = worlds / quality.effective_worlds;
        let inflation = move |frequency: &Frequency| {
            if quality.exact || frequency.is_certain && frequency.worlds == quality.worlds {
                return 0.0;
            }
            let Variances { seen, independent } = frequency.sums().variances(quality.worlds);
            let never_changed = independent == 0.0;
            let stands_out = !quality.independent && !never_changed && seen / independent > pooled * noise;
            let measured = if stands_out { seen / independent } else { pooled };
            if never_changed || measured > STICKY { measured.max(diagnosed) } else { measured }
        };
        let estimate = move |frequency| Estimate {
            inflation: inflation(frequency),
            hits: frequency.worlds,
            worlds: quality.worlds,
        };
        self.rows.values.iter().map(estimate)
    }

    fn pooled_inflation(&self, worlds: u64) -> f64 {
        let sums = self.rows.values.iter().map(Frequency::sums).fold(Sums::default(), Sums::plus);
        let Variances { seen, independent } = sums.variances(worlds);
        if independent > 0.0 { f64::max(seen / independent, 1.0) } else { 1.0 }
    }

    pub fn columns(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows.columns()
    }

    pub fn so_far(&mut self, quality: &Quality) -> Result<Estimates> {
        let unseen =
            Estimate { hits: 0, worlds: quality.worlds, inflation: quality.worlds as f64 / quality.effective_worlds };
        Ok(Estimates {
            columns: self.columns()?,
            rows: self.estimates(quality).collect(),
            unseen,
            traces: self.traces.clone(),
            outliers: self.outliers.clone(),
        })
    }
}

/// The ratio of variances, χ²/dof, that chance alone rarely passes in any of `rows` rows.
///
/// Its cube root is nearly normal, with variance `2 / (9 dof)` (Wilson and Hilferty, 1931), and the largest of `n`
/// normal deviates is about `√(2 ln n)`.
fn largest_chance_ratio(degrees_of_freedom: f64, rows: usize) -> f64 {
    const MARGIN: f64 = 1.5;
    let variance = 2.0 / (9.0 * degrees_of_freedom);
    let deviations = (2.0 * (rows.max(1) as f64).ln()).sqrt() + MARGIN;
    (1.0 - variance + deviations * variance.sqrt()).powi(3)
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
    /// That of a row which no world held.
    pub unseen: Estimate,
    /// Of the first few batches, if any.
    pub traces: Vec<Trace>,
    pub outliers: Option<Arc<Outliers>>,
}

impl Estimates {
    /// With the rows in the order of their values.
    pub fn sorted(self) -> Result<Estimates> {
        let fields = self.columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let values = RowConverter::new(fields)?.convert_columns(&self.columns)?;
        // Most comparisons end within the first bytes, and then follow no pointer.
        let start = |row: &[u8]| u128::from_be_bytes(std::array::from_fn(|at| row.get(at).copied().unwrap_or(0)));
        let mut order: Vec<_> =
            values.iter().zip(0u32..).map(|(row, at)| (start(row.data()), row.data(), at)).collect();
        if order.len() < 2 {
            return Ok(self);
        }
        in_parallel(|| order.par_sort_unstable());
        let order: Vec<u32> = order.into_iter().map(|(.., at)| at).collect();
        let stretches = |trace: &Trace, row: u32| trace.get(row as usize).copied().unwrap_or([0; STRETCHES]);
        Ok(Estimates {
            rows: order.iter().map(|&row| self.rows[row as usize]).collect(),
            traces: self.traces.iter().map(|trace| order.iter().map(|&row| stretches(trace, row)).collect()).collect(),
            columns: take_columns(&self.columns, order)?,
            ..self
        })
    }
}
