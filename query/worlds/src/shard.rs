//! Components that are stored and scanned together, and the batches of worlds that are kept for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Charge, Evictable, Memory};
use marginalia_grounding::{CellRange, ColumnId};
use marginalia_schema::SEGMENT_ROWS;
use parking_lot::Mutex;

use crate::component::Component;
use crate::draws::{Draws, identity};
use crate::request::{Reads, Source, is_read};

/// A shard is full at this many cells.
const SHARD_CELLS: usize = 2 * SEGMENT_ROWS;
const FEW_CELLS: usize = 512;
/// Besides the default one.
const MOST_SOURCES_KEPT: usize = 3;

/// By batch number: the shard's own draws, or else those of the older shards that its components came from.
type Kept = BTreeMap<u32, Vec<Arc<Draws>>>;

/// The column and the segment of a component's first cell. Components are packed by it, and so come together in the same
/// shards whatever writes led to them, and find the same entries in the archive.
pub fn origin((column, row): (ColumnId, u32)) -> (ColumnId, usize) {
    (column, row as usize / SEGMENT_ROWS)
}

pub struct Shard {
    pub components: Vec<Arc<Component>>,
    /// Of the components' hashes, in order.
    pub identity: u128,
    /// Its cells, in order.
    pub ranges: Vec<CellRange>,
    /// For each column, from its first cell here to its last.
    pub extent: Vec<CellRange>,
    pub cells: usize,
    /// Held by whoever is sampling it, so that others wait and do not repeat the work.
    pub claim: Mutex<()>,
    /// The most recently used source is last.
    kept: Mutex<Vec<(Source, Kept)>>,
    last_used: Mutex<Instant>,
    _terms: Charge,
}

impl Shard {
    /// Each component comes with the shard that holds its worlds so far, if any.
    pub fn pack(mut components: Vec<(Arc<Component>, Option<&Arc<Shard>>)>, memory: &Memory) -> Vec<Arc<Shard>> {
        components.sort_by_key(|(component, _)| component.first_cell());
        let (mut shards, mut start, mut cells) = (Vec::new(), 0, 0);
        for (last, (component, _)) in components.iter().enumerate() {
            cells += component.len();
            if cells >= SHARD_CELLS
                || components
                    .get(last + 1)
                    .is_none_or(|(next, _)| origin(next.first_cell()) != origin(component.first_cell()))
            {
                memory.cache.register(shards.push_mut(Arc::new(Shard::new(&components[start..=last], cells, memory))));
                (start, cells) = (last + 1, 0);
            }
        }
        shards
    }

    fn new(members: &[(Arc<Component>, Option<&Arc<Shard>>)], cells: usize, memory: &Memory) -> Shard {
        let components: Vec<Arc<Component>> = members.iter().map(|(component, _)| component.clone()).collect();
        let mut ranges = Vec::new();
        let all = components.iter().flat_map(|component| component.ranges.iter().cloned());
        all.sorted_by_key(|range| (range.column, range.rows.start))
            .for_each(|range| CellRange::push(&mut ranges, range));
        let extent = |ranges: &[CellRange]| CellRange {
            rows: ranges[0].rows.start..ranges[ranges.len() - 1].rows.end,
            ..ranges[0]
        };
        let extent = ranges.chunk_by(|a, b| a.column == b.column).map(extent).collect();

        let mut kept: Vec<(Source, Kept)> = Vec::new();
        let own: HashSet<u128> =
            members.iter().filter(|(_, older)| older.is_some()).map(|(component, _)| component.hash).collect();
        for older in members.iter().filter_map(|(_, older)| *older).unique_by(|older| Arc::as_ptr(older)) {
            for (source, batches) in older.kept.lock().iter() {
                for (number, draws) in batches {
                    let inherited = batches_of(&mut kept, *source).entry(*number).or_default();
                    let is_useful = |draws: &&Arc<Draws>| draws.drawn.iter().any(|drawn| own.contains(&drawn.hash));
                    inherited.extend(draws.iter().filter(is_useful).cloned());
                    *inherited = inherited.drain(..).unique_by(Arc::as_ptr).collect();
                }
            }
        }
        let identity = identity(components.iter().map(|component| component.hash));
        let (kept, last_used) = (Mutex::new(kept), Mutex::new(Instant::now()));
        let _terms = memory.reserve.charge(components.iter().map(|component| component.bytes()).sum());
        Shard { components, identity, ranges, extent, cells, claim: Mutex::default(), kept, last_used, _terms }
    }

    /// Whether it has any of these cells. A few are looked up, so that a write need not go through every shard's.
    pub fn holds(&self, reads: &Reads) -> bool {
        let has = |column, row: u32| {
            let after = self.ranges.partition_point(|range| (range.column, range.rows.start) <= (column, row));
            self.ranges[..after].last().is_some_and(|range| range.column == column && range.rows.contains(&row))
        };
        let are_few = || reads.iter().flat_map(|(_, rows)| rows.rows()).nth(FEW_CELLS).is_none();
        is_read(&self.extent, reads)
            && match are_few() {
                true => reads.iter().any(|(column, rows)| rows.rows().any(|row| has(*column, row))),
                false => is_read(&self.ranges, reads),
            }
    }

    /// Draws that may hold some of its components.
    pub fn kept(&self, source: Source, batch: u32) -> Vec<Arc<Draws>> {
        let kept = self.kept.lock();
        let own = kept.iter().find(|(own, _)| *own == source).and_then(|(_, batches)| batches.get(&batch));
        own.into_iter().flatten().filter(|draws| !draws.is_lost()).cloned().collect()
    }

    /// Its own draws, if it has them.
    pub fn complete(&self, source: Source, batch: u32) -> Option<Arc<Draws>> {
        self.kept(source, batch).into_iter().find(|draws| draws.identity == self.identity)
    }

    pub fn keep(&self, source: Source, batch: u32, draws: Arc<Draws>) {
        batches_of(&mut self.kept.lock(), source).insert(batch, vec![draws]);
    }

    /// Drops the draws of any other source, but for those in the archive.
    pub fn keep_only(&self, source: Option<Source>) {
        self.kept.lock().retain_mut(|(own, batches)| {
            batches.retain(|_, draws| Some(*own) == source || draws.iter().all(|draws| draws.is_archived()));
            !batches.is_empty()
        });
    }

    pub fn note_use(&self, now: Instant) {
        *self.last_used.lock() = now;
    }
}

/// Draws that are in the archive give up their memory list by list.
impl Evictable for Shard {
    fn last_used(&self) -> Option<Instant> {
        let kept = self.kept.lock();
        let mut all = kept.iter().flat_map(|(_, batches)| batches.values()).flatten();
        all.any(|draws| !draws.is_archived()).then(|| *self.last_used.lock())
    }

    fn evict(&self) {
        self.keep_only(None);
    }
}

fn batches_of(kept: &mut Vec<(Source, Kept)>, source: Source) -> &mut Kept {
    let entry = kept.iter().position(|(own, _)| *own == source).map_or((source, Kept::new()), |at| kept.remove(at));
    if kept.len() > MOST_SOURCES_KEPT {
        kept.remove(usize::from(kept[0].0 == Source::default()));
    }
    &mut kept.push_mut(entry).1
}
