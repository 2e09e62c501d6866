//! What grounding needs of its statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::logical_expr::LogicalPlan;
use marginalia_base::{Code, Control, Result};
use marginalia_planner::{Batches, Evaluation, Executor, Lowered, lower};
use marginalia_schema::Catalog;

#[derive(Clone, Copy)]
pub struct Grounder<'a> {
    pub executor: &'a Arc<Executor>,
    pub catalog: &'a Catalog,
    pub control: &'a Control,
    /// The most rows, or entries of tables, that one factor may ground to.
    pub most_rows: usize,
    /// Where to note the most that any did.
    pub peak_rows: Option<&'a AtomicUsize>,
    /// About how many rows of an uncertain table are grounded at once, where its factors allow a cut.
    pub tract_rows: usize,
    /// Whether other threads have tracts of their own.
    pub is_one_of_many: bool,
}

impl Grounder<'_> {
    pub(crate) fn lower(&self, plan: &LogicalPlan) -> Result<Lowered> {
        lower(plan, Evaluation::Incremental, self.executor, self.control)
    }

    pub(crate) fn run(&self, plan: LogicalPlan) -> Result<Batches> {
        self.start(&self.executor.optimize(plan, self.control)?)
    }

    pub(crate) fn start(&self, optimized: &LogicalPlan) -> Result<Batches> {
        match self.is_one_of_many {
            true => self.executor.run_serially(optimized, self.control),
            false => self.executor.run(optimized, self.control),
        }
    }

    pub(crate) fn within_limit(&self, rows: usize) -> Result<()> {
        if rows > self.most_rows {
            let error = Code::PROGRAM_LIMIT_EXCEEDED
                .error(format!("it grounds to more than the limit of {} rows", self.most_rows));
            return Err(error.with_hint("Check that each table of its FROM is joined to the others by an equality."));
        }
        self.peak_rows.inspect(|peak| _ = peak.fetch_max(rows, Ordering::Relaxed));
        self.control.check()
    }
}
