//! When to stop sampling, and how far the result may be trusted.

use std::time::Instant;

use marginalia_base::{BATCH_WORLDS, Progress, Result};
use marginalia_worlds::{Batch, Quality, Reads, Sampler};

use crate::Settings;
use crate::statement::Statement;

/// Batches are drawn together, which shares the work of preparing each component, up to about this many cells in all.
const CELLS_AT_ONCE: usize = 1 << 21;
const MOST_BATCHES_AT_ONCE: usize = 32;
/// Rounds start small and double, so the last overruns the time budget by little.
const FIRST_BATCHES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precision {
    pub worlds: u64,
    /// The smallest tolerance that the answer meets. Infinite if chains disagree, and zero if it is exact.
    pub tolerance: f64,
}

impl Precision {
    pub fn exact(settings: &Settings) -> Self {
        Precision { worlds: settings.worlds.unwrap_or(1), tolerance: 0.0 }
    }

    pub fn meets(&self, settings: &Settings) -> bool {
        self.tolerance <= settings.tolerance && (self.tolerance == 0.0 || self.worlds >= settings.worlds.unwrap_or(0))
    }

    pub fn worst(self, other: Precision) -> Precision {
        // An exact answer needed no worlds, so its count says nothing.
        let sampled = [self, other].into_iter().filter(|precision| precision.tolerance > 0.0);
        let worlds = sampled.map(|precision| precision.worlds).min().unwrap_or(self.worlds);
        Precision { worlds, tolerance: self.tolerance.max(other.tolerance) }
    }
}

/// What turns batches of worlds into estimates.
pub trait Estimator {
    fn add(&mut self, batch: Batch) -> Result<()>;

    /// The largest standard error of any row.
    fn largest_error(&self, quality: &Quality) -> f64;
}

/// Feeds the estimator until its answer meets the statement's settings, or the time budget is spent.
pub fn converge(statement: &Statement, reads: &Reads, estimator: &mut impl Estimator) -> Result<Quality> {
    let settings = statement.settings;
    let sampler = Sampler::new(statement, reads)?;
    let at_once = (CELLS_AT_ONCE / sampler.cells().max(1)).clamp(1, MOST_BATCHES_AT_ONCE);
    let mut wanted = settings.least_worlds();
    let mut quality = Quality::default();
    loop {
        let first = (quality.worlds / BATCH_WORLDS as u64) as u32;
        let count = if sampler.cells() == 0 {
            1
        } else {
            ((wanted - quality.worlds) as usize)
                .div_ceil(BATCH_WORLDS)
                .min(at_once)
                .min(first.max(FIRST_BATCHES) as usize)
        };
        for batch in statement.timed("sampling", || sampler.draw(first..first + count as u32))? {
            quality = quality.then(&batch.quality);
            statement.timed("evaluating worlds", || estimator.add(batch))?;
        }
        if quality.exact {
            statement.note(Precision::exact(settings));
            return Ok(quality);
        }
        let out_of_time = Instant::now() >= statement.deadline;
        if quality.worlds < wanted && !out_of_time {
            statement.control.progress(Progress { task: "worlds", done: quality.worlds, total: wanted });
            continue;
        }
        // Rows that were never seen, and ranges of counts, are covered by the bound of 1 / (2 √n) on any probability.
        let error = estimator.largest_error(&quality).max(0.5 / quality.effective_worlds.sqrt());
        if error <= settings.tolerance || !quality.agree || settings.worlds.is_some() || out_of_time {
            statement.note(Precision {
                worlds: quality.worlds,
                tolerance: if quality.agree { error } else { f64::INFINITY },
            });
            return Ok(quality);
        }
        wanted = (quality.worlds as f64 * (error / settings.tolerance).powi(2).min(4.0)) as u64 + 1;
    }
}
