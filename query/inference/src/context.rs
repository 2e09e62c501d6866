//! What one running query works with, and what it notes of its own work.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use datafusion::common::ScalarValue;
use marginalia_base::{Control, Error, Result};
use marginalia_dialect::Query;
use marginalia_planner::Executor;
use marginalia_sampler::calibration::ModelError;
use marginalia_worlds::calibration::Basis;
use marginalia_worlds::{Budget, Reads, Worlds};

use crate::precision::Precision;
use crate::rows::Answer;
use crate::settings::Settings;

/// A materialized view's answer, and its precision if it was sampled.
#[derive(Clone)]
pub struct ViewAnswer {
    pub answer: Arc<Answer>,
    pub precision: Option<Precision>,
}

/// The materialized views of a query's snapshot. They are computed by queries in turn, which is why this is a trait.
pub trait Views {
    /// Waits until the view meets the reader's tolerance, or the deadline has passed.
    fn read(&self, name: &str, settings: &Settings, budget: Budget) -> Result<ViewAnswer>;

    /// The most precise answer so far, and the error of the last attempt if that failed.
    fn progress(&self, name: &str) -> (Option<ViewAnswer>, Option<Error>);
}

pub struct QueryContext<'a> {
    pub query: &'a Query,
    pub parameters: &'a [ScalarValue],
    pub settings: &'a Settings,
    pub budget: Budget<'a>,
    pub executor: &'a Arc<Executor>,
    /// The snapshot's own, whatever the query's `GIVEN`.
    pub stored_worlds: &'a Worlds,
    pub views: &'a dyn Views,
    pub rows_evaluated: &'a AtomicU64,
    pub notes: Notes,
}

#[derive(Default)]
pub struct Notes {
    /// Of the least precise table that was computed.
    pub precision: Cell<Option<Precision>>,
    /// The weakest of those of the columns that were read.
    pub calibration: Cell<Option<Basis>>,
    /// For `EXPLAIN ANALYZE`.
    pub timings: RefCell<Vec<(&'static str, Duration)>>,
    given_worlds: OnceCell<Worlds>,
}

impl QueryContext<'_> {
    /// For a query within this one.
    pub fn nested(&self) -> QueryContext<'_> {
        QueryContext { notes: Notes::default(), ..*self }
    }

    pub fn control(&self) -> &Control {
        self.budget.control
    }

    /// The snapshot's worlds, under the query's `GIVEN` if it has one.
    pub fn worlds(&self) -> Result<&Worlds> {
        self.timed("grounding", || match (&self.query.given, self.notes.given_worlds.get()) {
            (None, _) => Ok(self.stored_worlds),
            (Some(_), Some(worlds)) => Ok(worlds),
            (Some(condition), None) => {
                let worlds = self.stored_worlds.given(condition, self.parameters, self.control())?;
                Ok(self.notes.given_worlds.get_or_init(|| worlds))
            }
        })
    }

    pub fn timed<T>(&self, task: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.notes.timings.borrow_mut().push((task, start.elapsed()));
        result
    }

    /// Grounds what these cells need, and notes what their calibrations rest on.
    pub fn ground(&self, reads: &Reads) -> Result<()> {
        let worlds = self.worlds()?;
        self.timed("grounding", || worlds.ground(reads, self.control()))?;
        self.note_calibrations(reads)
    }

    pub fn note_calibrations(&self, reads: &Reads) -> Result<()> {
        let basis = self.worlds()?.basis(reads, self.control())?;
        self.note_basis(basis.filter(|_| self.settings.model_error != ModelError::Off));
        Ok(())
    }

    pub fn note_basis(&self, basis: Option<Basis>) {
        self.notes.calibration.set(self.notes.calibration.get().into_iter().chain(basis).min());
    }

    pub fn note(&self, precision: Precision) {
        let worst = self.notes.precision.get().map_or(precision, |other| other.worst(precision));
        self.notes.precision.set(Some(worst));
    }
}
