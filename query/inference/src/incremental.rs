//! Moving a plan's result from one instance to another, at the cost of what differs between them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use marginalia_algebra::{Changes, Context, Counts, Keys, Leaves, MaintainedView, Stream};
use marginalia_base::{Cache, Charge, Evictable, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Bound, Input};
use marginalia_worlds::Batch;
use parking_lot::Mutex;

/// A change is read twice and joined twice, so past this share of the rows it is quicker to start from nothing.
pub const MOST_CHANGED: f64 = 0.2;
/// A view keeps its state for this many batches at most.
const MOST_KEPT_BATCHES: u32 = 64;

/// A materialized view's state, for each of its summations in the order in which they are computed.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<usize, Arc<KeptResults>>>);

impl Memory {
    pub fn of_summation(&self, number: usize, cache: &Cache) -> Arc<KeptResults> {
        let new = || {
            let kept = Arc::default();
            cache.register::<KeptResults>(&kept);
            kept
        };
        self.0.lock().entry(number).or_insert_with(new).clone()
    }
}

type Slot = Arc<Mutex<Option<Maintained>>>;

/// One plan's result in each batch.
#[derive(Default)]
pub struct KeptResults {
    batches: Mutex<HashMap<u32, Slot>>,
    last_used: Mutex<Option<Instant>>,
}

impl KeptResults {
    /// `None` if the result in this batch is not to be kept.
    pub fn of(&self, batch: &Batch, cache: &Cache) -> Option<Slot> {
        // Worlds take longer to make again than results do, so none that this batch is of may make way.
        *self.last_used.lock() = Some(Instant::now());
        let has_room = cache.make_room(batch.asked_at);
        let mut batches = self.batches.lock();
        if !batch.is_kept || batch.number >= MOST_KEPT_BATCHES {
            batches.remove(&batch.number);
            return None;
        }
        (has_room || batches.contains_key(&batch.number)).then(|| batches.entry(batch.number).or_default().clone())
    }
}

impl Evictable for KeptResults {
    fn last_used(&self) -> Option<Instant> {
        *self.last_used.lock()
    }

    fn evict(&self) {
        *self.last_used.lock() = None;
        self.batches.lock().clear();
    }
}

/// The data and the worlds that a plan is evaluated on.
pub struct Instance {
    pub bound: Arc<Bound>,
    pub batch: Batch,
}

impl Instance {
    fn rows<'a>(&'a self, leaf: usize, keys: &[Keys], within: Option<&RowSet>) -> Result<Stream<'a, Counts<'a>>> {
        self.bound.inputs[leaf].stream(keys, within, |scan, rows| self.batch.scan(scan, rows))
    }
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Instance {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        self.rows(leaf, keys, None)
    }
}

pub struct Maintained {
    instance: Instance,
    view: MaintainedView,
    _charge: Charge,
}

impl Maintained {
    pub fn advance<'s>(
        state: &'s mut Option<Maintained>,
        next: Instance,
        context: &Context,
        cache: &Cache,
    ) -> Result<&'s MaintainedView> {
        let mut is_updated = false;
        if let Some(Maintained { instance, view, .. }) = state
            && let Some(difference) = Difference::new(instance, &next)
        {
            view.update(&next.bound.root, &difference, context)?;
            is_updated = true;
        }
        let view = match state.take().filter(|_| is_updated) {
            Some(updated) => updated.view,
            None => MaintainedView::new(&next.bound.root, &&next, context)?,
        };
        Ok(&state.insert(Maintained { instance: next, _charge: cache.charge(view.bytes()), view }).view)
    }
}

struct Difference<'a> {
    before: &'a Instance,
    after: &'a Instance,
    /// For each leaf, the rows that may differ. `None` is all of a certain plan's.
    rows: Vec<Option<RowSet>>,
}

impl<'a> Difference<'a> {
    /// `None` if the plans differ, or so much else that following the changes does not pay.
    fn new(before: &'a Instance, after: &'a Instance) -> Option<Self> {
        let [old, new] = [before, after].map(|instance| {
            let mut lines = Vec::new();
            instance.bound.root.explain(0, &mut lines);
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
                let mut rows: RowSet = table.changed_rows(&old.stored.table).ok()?.into_iter().collect();
                // A new key for a row is a new name for its cluster, in the other rows too.
                let is_updated = |row| table.is_live(row) && old.stored.table.is_live(row);
                if new.uncertain.iter().any(|(column, _)| new.stored.is_cluster(*column)) && rows.rows().any(is_updated)
                {
                    return None;
                }
                if let Some(column) = new.uncertain.as_ref().map(|(column, _)| ColumnId::new(table, *column)) {
                    let redrawn =
                        cells.entry(column).or_insert_with(|| before.batch.changed_rows(&after.batch, column).ok());
                    rows.unite(redrawn.as_ref()?);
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
        let rows = |instance: &'a Instance| match &self.rows[leaf] {
            Some(rows) if rows.is_empty() => Ok(Stream::concat(Vec::new())),
            rows => instance.rows(leaf, &[], rows.as_ref()),
        };
        Ok([rows(self.before)?, rows(self.after)?])
    }
}
