//! When to stop sampling.

use std::ops::Range;
use std::time::Instant;

use marginalia_base::{BATCH_WORLDS, Progress, Result};
use marginalia_worlds::{Batch, Quality, Reads};

use crate::context::QueryContext;
use crate::precision::Precision;

/// Batches are drawn together, which shares the work of preparing each component, up to about this many cells in all.
const CELLS_AT_ONCE: usize = 1 << 21;
const MOST_BATCHES_AT_ONCE: usize = 32;
/// Rounds start small and double, so the last overruns the time budget by little.
const FIRST_BATCHES: u32 = 4;

/// What turns batches of worlds into estimates.
pub trait Estimator {
    fn add(&mut self, batch: Batch) -> Result<()>;

    /// Has workers add these batches, or as many as time allows. `None` if they must be drawn here.
    fn delegate(&mut self, _batches: Range<u32>) -> Result<Option<Vec<Quality>>> {
        Ok(None)
    }

    /// The largest standard error of any row, or of any mean as a share of its scale. Infinite if more worlds are of no use.
    fn largest_error(&mut self, quality: &Quality) -> Result<f64>;
}

/// Feeds the estimator until its answer meets the query's settings, or the time budget is spent.
pub fn converge(context: &QueryContext, reads: &Reads, estimator: &mut impl Estimator) -> Result<Quality> {
    let (settings, worlds) = (context.settings, context.worlds()?);
    let cells = worlds.cells_drawn(reads, context.control())?;
    let at_once = (CELLS_AT_ONCE / cells.max(1)).clamp(1, MOST_BATCHES_AT_ONCE);
    let mut wanted = settings.least_worlds();
    let mut quality = Quality::default();
    loop {
        let first = (quality.worlds / BATCH_WORLDS as u64) as u32;
        let count = if cells == 0 {
            1
        } else {
            ((wanted - quality.worlds) as usize)
                .div_ceil(BATCH_WORLDS)
                .min(at_once)
                .min(first.max(FIRST_BATCHES) as usize)
        };
        let batches = first..first + count as u32;
        if let Some(added) = estimator.delegate(batches.clone())? {
            quality = added.iter().fold(quality, |all, next| all.then(next));
        } else {
            for batch in
                context.timed("sampling", || worlds.draws(reads, settings.source(), batches, context.budget))?
            {
                quality = quality.then(&batch.quality);
                context.timed("evaluating worlds", || estimator.add(batch))?;
            }
        }
        if quality.exact {
            context.note(Precision::exact(settings));
            return Ok(quality);
        }
        let out_of_time = Instant::now() >= context.budget.deadline;
        if quality.worlds < wanted && !out_of_time {
            context.control().progress(Progress { task: "worlds", done: quality.worlds, total: wanted });
            continue;
        }
        // Rows that were never seen, and ranges of counts, are covered by the bound of 1 / (2 √n) on any probability.
        let error = estimator.largest_error(&quality)?.max(0.5 / quality.effective_worlds.sqrt());
        let error = if quality.agree { error } else { f64::INFINITY };
        if error <= settings.tolerance || error.is_infinite() || settings.worlds.is_some() || out_of_time {
            context.note(Precision { worlds: quality.worlds, tolerance: error });
            return Ok(quality);
        }
        wanted = (quality.worlds as f64 * (error / settings.tolerance).powi(2).min(4.0)) as u64 + 1;
    }
}
