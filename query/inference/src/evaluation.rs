//! Running a plan on batch after batch of worlds, from nothing or from what changed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use marginalia_algebra::{Chunk, Context, Counts, Leaves, Node, evaluate_into, may_have_equals};
use marginalia_base::{Control, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::{Statistic, Summation};
use marginalia_planner::{Bound, Evaluation, Executor, Input};
use marginalia_worlds::{Batch, Quality, Reads};

use crate::context::QueryContext;
use crate::convergence::{Estimator, converge};
use crate::delegation::Delegation;
use crate::estimate::{Estimates, Frequencies};
use crate::exact;
use crate::fan_out::fan_out;
use crate::incremental::{Instance, KeptResults, MOST_CHANGED, Maintained};
use crate::outliers::{Outliers, is_count};
use crate::summation::partial_means;

/// A generous guess at the memory of a row with its weights.
const ROW_BYTES: usize = 256;
/// So many rows in one world of a batch move no count by the default tolerance.
const FEW_ROWS: f64 = 16.0;
/// An outlier that so many worlds have not shown is not waited for.
const MOST_WORLDS_FOR_OUTLIERS: u64 = 1 << 17;

/// What the operators of one plan share.
pub fn context(query: &QueryContext) -> Context {
    context_within(query.executor, query.control())
}

pub fn context_within(executor: &Executor, control: &Control) -> Context {
    Context::new(control.clone(), executor.memory_bytes() / ROW_BYTES)
}

/// The uncertain cells that a plan reads.
pub fn reads(bound: &Bound) -> Reads {
    let read = |input: &Input| match input {
        Input::Scan(scan, rows) => Some((ColumnId::new(&scan.stored.table, scan.uncertain.as_ref()?.0), rows.clone())),
        Input::Certain(_) => None,
    };
    bound.inputs.iter().filter_map(read).collect()
}

/// That any one scan reads.
pub fn most_cells(bound: &Bound) -> usize {
    reads(bound).iter().map(|(_, rows)| rows.len()).max().unwrap_or(0)
}

pub fn sum_out(
    query: &QueryContext,
    summation: &Summation,
    bound: Arc<Bound>,
    sampled_means: &[usize],
    kept: Option<&KeptResults>,
) -> Result<Estimates> {
    let reads = reads(&bound);
    // A view's state and the search for outliers need the worlds themselves.
    let needs_only_rows = kept.is_none() && sampled_means.is_empty();
    let delegation = needs_only_rows.then(|| Delegation::new(query, &bound, &reads)).transpose()?.flatten();
    if delegation.is_some() { query.note_calibrations(&reads) } else { query.ground(&reads) }?;
    if kept.is_none()
        && let Some(estimates) = exact::sum_out(query, &bound)?
    {
        return Ok(estimates);
    }
    // Then rows come in an order that depends on who evaluates them, which must not show.
    let is_large = query.stored_worlds.store().extent_if_large(&reads).is_some();
    let cells_read = most_cells(&bound);
    let frequencies = Frequencies::new(&bound.root.types);
    let mut estimator = PlanEstimator {
        query,
        summation,
        sampled_means,
        start: None,
        bound,
        kept,
        cells_read,
        context: if is_large && kept.is_none() { context(query).orderly() } else { context(query) },
        frequencies,
        previous: None,
        delegation,
    };
    let quality = converge(query, &reads, &mut estimator)?;
    query.rows_evaluated.fetch_add(estimator.context.rows_read(), Ordering::Relaxed);
    let estimates = estimator.frequencies.so_far(&quality)?;
    if is_large { estimates.sorted() } else { Ok(estimates) }
}

struct PlanEstimator<'a> {
    query: &'a QueryContext<'a>,
    summation: &'a Summation,
    sampled_means: &'a [usize],
    /// The first batch, until outliers have been looked for from it.
    start: Option<Instance>,
    bound: Arc<Bound>,
    kept: Option<&'a KeptResults>,
    /// Evidence included.
    cells_read: usize,
    context: Context,
    frequencies: Frequencies,
    /// The result in the batch before, if the next can be had from it.
    previous: Option<Maintained>,
    delegation: Option<Delegation>,
}

impl PlanEstimator<'_> {
    /// Counts have none unless one cell can bring more rows than they have been seen to hold.
    fn may_have_outliers(&mut self, start: &Instance, quality: &Quality) -> Result<bool> {
        if !self.sampled_means.iter().all(|&statistic| is_count(self.summation, statistic)) {
            return Ok(true);
        }
        let rows =
            self.query.timed("looking for outliers", || fan_out(&start.bound.root, start, &context(self.query)))?;
        Ok(rows > FEW_ROWS
            && rows > self.frequencies.so_far(quality)?.least_scale(self.summation, self.sampled_means)?)
    }
}

/// Evaluates one batch from nothing.
fn count_rows<'a>(
    root: &'a Node,
    leaves: &dyn Leaves<'a, Counts<'a>>,
    context: &'a Context,
    frequencies: &mut Frequencies,
) -> Result<()> {
    let mut open = Vec::with_capacity(frequencies.len());
    evaluate_into(root, leaves, context, &mut |rows| {
        frequencies.gather(rows, &mut open).and_then(|()| context.hold(open.len()))
    })?;
    frequencies.close(open);
    Ok(())
}

impl Estimator for PlanEstimator<'_> {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let shows_error = |statistic: &Statistic| matches!(statistic, Statistic::ExpectedError { .. });
        self.frequencies.is_tracing = !batch.quality.independent && self.summation.statistics.iter().any(shows_error);
        let cache = &self.query.stored_worlds.store().memory.cache;
        let slot = self.kept.and_then(|kept| kept.of(&batch, cache));
        let mut kept = slot.as_ref().map(|slot| self.query.control().lock(slot)).transpose()?;
        if batch.number == 0 && !self.sampled_means.is_empty() {
            self.start = Some(Instance { bound: self.bound.clone(), batch: batch.clone() });
        }
        let instance = Instance { bound: self.bound.clone(), batch };
        let is_calm = instance.batch.number > 0
            && (instance.batch.varying_cells() as f64) < MOST_CHANGED * self.cells_read as f64
            && !self.bound.is_volatile
            && self.query.settings.evaluation == Evaluation::Incremental;
        if kept.is_some() || is_calm {
            let state = kept.as_deref_mut().unwrap_or(&mut self.previous);
            let (columns, counts) = Maintained::advance(state, instance, &self.context, cache)?.rows();
            if may_have_equals(columns) {
                let rows = Chunk { columns: columns.to_vec(), weights: counts.to_vec() }.merge_equals(&self.context)?;
                self.frequencies.add(&rows.columns, &rows.weights)?;
            } else {
                self.frequencies.add(columns, counts)?;
            }
        } else {
            count_rows(&instance.bound.root, &&instance, &self.context, &mut self.frequencies)?;
        }
        self.context.hold(self.frequencies.len())
    }

    fn delegate(&mut self, batches: Range<u32>) -> Result<Option<Vec<Quality>>> {
        let Some(delegation) = self.delegation.take() else { return Ok(None) };
        let gather = || delegation.gather(self.query, batches, &self.context);
        let Some(gathered) = self.query.timed("waiting for workers", gather)? else { return Ok(None) };
        for batch in &gathered {
            let evaluate = || count_rows(&self.bound.root, &batch, &self.context, &mut self.frequencies);
            self.query.timed("evaluating worlds", evaluate)?;
        }
        let qualities = gathered.into_iter().map(|batch| batch.quality).collect();
        self.delegation = Some(delegation);
        Ok(Some(qualities))
    }

    fn largest_error(&mut self, quality: &Quality) -> Result<f64> {
        if let Some(start) = self.start.take().filter(|_| quality.agree)
            && self.may_have_outliers(&start, quality)?
        {
            let keys = &self.frequencies.columns()?[..self.summation.keys];
            let find = || Outliers::find(self.query, &start, keys, self.sampled_means);
            let Some(outliers) = self.query.timed("looking for outliers", find)? else { return Ok(f64::INFINITY) };
            self.frequencies.outliers = Some(Arc::new(outliers));
        }
        let of_rows = self.frequencies.estimates(quality).map(|estimate| estimate.error()).fold(0.0, f64::max);
        let partial = partial_means(&self.frequencies.columns()?, self.summation);
        if partial.is_empty() && self.frequencies.outliers.is_none() {
            return Ok(of_rows);
        }
        let estimates = self.frequencies.so_far(quality)?;
        let of_outliers = estimates.tolerance_of_outliers(self.summation)?;
        if of_outliers > self.query.settings.tolerance && quality.worlds >= MOST_WORLDS_FOR_OUTLIERS {
            return Ok(f64::INFINITY);
        }
        Ok(of_rows.max(of_outliers).max(estimates.tolerance_of_means(self.summation, &partial)?))
    }
}
