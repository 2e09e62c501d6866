//! Running a plan on batch after batch of worlds, from nothing or from what changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Bound, Evaluation, Input};
use marginalia_base::Result;
use marginalia_algebra::{Changes, Context, Counts, Keys, Leaves, MaintainedView, Stream, evaluate_into};
use parking_lot::Mutex;
use marginalia_worlds::{Batch, Quality, Reads};

use crate::convergence::{Estimator, converge};
use crate::engine::lock;
use crate::estimate::{Estimates, Tallies};
use crate::exact;
use crate::statement::Statement;

/// A generous guess at the memory of a row with its weights.
const ROW_BYTES: usize = 256;
/// A change is read twice and joined twice, so past this share of the rows it is quicker to start from nothing.
const MOST_CHANGED: f64 = 0.2;
/// A view keeps its state for this many batches at most.
const MOST_KEPT_BATCHES: u32 = 64;

/// A materialized view's state: for each block that sums out worlds, and each batch.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<(usize, u32), Arc<Slot>>>);

type Slot = Mutex<Option<Maintained>>;

/// `block` counts the blocks of the statement that were summed out before this one.
pub fn sum_out(statement: &Statement, bound: Arc<Bound>, block: usize) -> Result<Estimates> {
    let scans = bound
        .inputs
        .iter()
        .filter_map(|input| if let Input::Scan(scan, rows) = input { Some((scan, rows)) } else { None });
    let reads: Reads = scans
        .filter_map(|(scan, rows)| Some((ColumnId::new(&scan.stored.table, scan.uncertain.as_ref()?.0), rows.clone())))
        .collect();
    let engine = &statement.snapshot.engine;
    let context = Context::new(statement.control.clone(), engine.limits.query_memory_bytes / ROW_BYTES);
    if let Some(estimates) = exact::sum_out(statement, &bound, &reads, &context)? {
        return Ok(estimates);
    }
    let cells_read = reads.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0);
    let mut run =
        Run { cells_read, statement, tallies: Tallies::new(&bound.root.types), bound, block, context, previous: None };
    let quality = converge(statement, &reads, &mut run)?;
    engine.rows_evaluated.fetch_add(run.context.rows_read(), Ordering::Relaxed);
    run.tallies.finish(&quality)
}

struct Run<'a> {
    statement: &'a Statement<'a>,
    bound: Arc<Bound>,
    block: usize,
    /// Evidence included.
    cells_read: usize,
    context: Context,
    tallies: Tallies,
    /// The result in the batch before, if the next can be had from it.
    previous: Option<Maintained>,
}

impl Estimator for Run<'_> {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let Statement { settings, control, memory, .. } = self.statement;
        let moment = Moment { bound: self.bound.clone(), batch };
        let memory = memory.filter(|_| moment.batch.is_kept && moment.batch.number < MOST_KEPT_BATCHES);
        let slot = memory.map(|memory| memory.0.lock().entry((self.block, moment.batch.number)).or_default().clone());
        let mut kept = slot.as_ref().map(|slot| lock(slot, control)).transpose()?;
        let is_calm = moment.batch.number > 0
            && (moment.batch.varying_cells() as f64) < MOST_CHANGED * self.cells_read as f64
            && settings.evaluation == Evaluation::Incremental;
        if kept.is_some() || is_calm {
            let (columns, counts) =
                Maintained::advance(kept.as_deref_mut().unwrap_or(&mut self.previous), moment, &self.context)?.rows();
            self.tallies.add(columns, counts)?;
        } else {
            let mut open = Vec::with_capacity(self.tallies.len());
            evaluate_into(&moment.bound.root, &&moment, &self.context, &mut |rows| {
                self.tallies.gather(rows, &mut open).and_then(|()| self.context.hold(open.len()))
            })?;
            self.tallies.close(open);
        }
        self.context.hold(self.tallies.len())
    }

    fn largest_error(&self, quality: &Quality) -> f64 {
        self.tallies.estimates(quality).map(|estimate| estimate.error()).fold(0.0, f64::max)
    }
}

/// The data and the worlds that a plan is evaluated on.
struct Moment {
    bound: Arc<Bound>,
    batch: Batch,
}

impl Moment {
    fn rows<'a>(&'a self, leaf: usize, keys: &[Keys], within: Option<&RowSet>) -> Result<Stream<'a, Counts<'a>>> {
        self.bound.inputs[leaf].stream(keys, within, |scan, rows| self.batch.scan(scan, rows))
    }
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Moment {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        self.rows(leaf, keys, None)
    }
}

struct Maintained {
    moment: Moment,
    view: MaintainedView,
}

impl Maintained {
    fn advance<'s>(state: &'s mut Option<Maintained>, next: Moment, context: &Context) -> Result<&'s MaintainedView> {
        let mut is_updated = false;
        if let Some(Maintained { moment, view }) = state
            && let Some(difference) = Difference::new(moment, &next)
        {
            view.update(&next.bound.root, &difference, context)?;
            is_updated = true;
        }
        let view = match state.take().filter(|_| is_updated) {
            Some(updated) => updated.view,
            None => MaintainedView::new(&next.bound.root, &&next, context)?,
        };
        Ok(&state.insert(Maintained { moment: next, view }).view)
    }
}

struct Difference<'a> {
    before: &'a Moment,
    after: &'a Moment,
    /// For each leaf, the rows that may differ. `None` is all of a certain plan's.
    rows: Vec<Option<RowSet>>,
}

impl<'a> Difference<'a> {
    /// `None` if the plans differ, or so much else that following the changes does not pay.
    fn new(before: &'a Moment, after: &'a Moment) -> Option<Self> {
        let [old, new] = [before, after].map(|moment| {
            let mut lines = Vec::new();
            moment.bound.root.explain(0, &mut lines);
            lines
        });
        if old != new {
            return None;
        }
        let mut cells = HashMap::new();
        let changed = |inputs: (&Input, &Input)| match inputs {
            (Input::Certain(old), Input::Certain(new)) => Some((old == new).then(RowSet::default)),
            (Input::Scan(old, _), Input::Scan(new, _))
                if old.stored.table.id == new.stored.table.id && old.uncertain == new.uncertain =>
            {
                let table = &new.stored.table;
                let mut rows: RowSet = table.changed_rows(&old.stored.table).into_iter().collect();
                // A new key for a row is a new name for its cluster, in the other rows too.
                let is_updated = |row| table.is_live(row) && old.stored.table.is_live(row);
                if new.uncertain.iter().any(|(column, _)| new.stored.is_cluster(*column)) && rows.rows().any(is_updated)
                {
                    return None;
                }
                if let Some(column) = new.uncertain.as_ref().map(|(column, _)| ColumnId::new(table, *column)) {
                    rows.unite(cells.entry(column).or_insert_with(|| before.batch.changed_rows(&after.batch, column)));
                }
                (rows.len() as f64 <= (MOST_CHANGED * f64::from(table.row_slots())).max(64.0)).then_some(Some(rows))
            }
            _ => None,
        };
        Some(Difference {
            before,
            after,
            rows: before.bound.inputs.iter().zip(&after.bound.inputs).map(changed).collect::<Option<_>>()?,
        })
    }
}

impl<'a> Changes<'a> for Difference<'a> {
    fn before(&self) -> &dyn Leaves<'a, Counts<'a>> {
        &self.before
    }

    fn after(&self) -> &dyn Leaves<'a, Counts<'a>> {
        &self.after
    }

    fn changed(&self, leaf: usize) -> Result<[Stream<'a, Counts<'a>>; 2]> {
        let rows = |moment: &'a Moment| match &self.rows[leaf] {
            Some(rows) if rows.is_empty() => Ok(Stream::concat(Vec::new())),
            rows => moment.rows(leaf, &[], rows.as_ref()),
        };
        Ok([rows(self.before)?, rows(self.after)?])
    }
}
