//! 1,024 worlds of the cells that a query reads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_algebra::{Counts, Stream};
use marginalia_base::{BATCH_WORLDS, Memory, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::Scan;
use marginalia_planner::tables::RowSet;
use marginalia_sampler::Method;
use marginalia_schema::SEGMENT_ROWS;

use crate::draws::{Draws, Postings, Span, span};
use crate::request::{Reads, is_read};
use crate::shard::Shard;

struct Part {
    shard: Arc<Shard>,
    draws: Arc<Draws>,
    /// Operators borrow the worlds of the lists that they read, so those stay in memory as long as the batch.
    read: Box<[OnceLock<Arc<Postings>>]>,
}

impl Part {
    /// The positions of a column's lists, with their values.
    fn lists(&self, column: ColumnId) -> impl Iterator<Item = (usize, u32)> {
        let lists = self.draws.lists.iter().enumerate();
        lists.filter(move |(_, (list, _))| list.column == column).map(|(at, (list, _))| (at, list.value))
    }

    fn borrow(&self, list: usize) -> Result<&Postings> {
        let postings = self.read[list].get().map_or_else(|| self.draws.postings(list), |read| Ok(read.clone()))?;
        Ok(self.read[list].get_or_init(|| postings))
    }
}

/// Of the memory budget, what one batch may keep from leaving memory. Past that, scans copy the worlds that they read.
const BORROWED_PART: usize = 8;

/// Offsets in a segment, a value for each, and the worlds in which the cell takes it.
type Found<'a> = (Vec<u32>, Vec<u32>, Vec<Counts<'a>>);

#[derive(Clone)]
pub struct Batch {
    pub number: u32,
    parts: Arc<[Part]>,
    /// The bytes of lists in the archive that scans may yet borrow.
    room: Arc<AtomicUsize>,
    pub quality: Quality,
    /// False if it did not fit in the memory for kept worlds.
    pub is_kept: bool,
    /// Its worlds are not those that the seed stands for, as time ran out.
    pub(crate) is_draft: bool,
    /// No later than its worlds were last used.
    pub asked_at: Instant,
}

/// The worlds of a batch in which a cell has a value.
pub struct Occurrence<'a> {
    pub row: u32,
    pub value: u32,
    pub worlds: Counts<'a>,
}

/// Of some batches, judged by the worst component that was read in each.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub struct Quality {
    pub worlds: u64,
    pub effective_worlds: f64,
    /// Whether each component's chains agreed.
    pub agree: bool,
    /// Whether none needed a Markov chain.
    pub independent: bool,
    /// Whether every cell that was read holds evidence.
    pub exact: bool,
}

impl Default for Quality {
    fn default() -> Self {
        Quality { worlds: 0, effective_worlds: 0.0, agree: true, independent: true, exact: true }
    }
}

impl Quality {
    /// Of one batch.
    pub const OF_NO_CELL: Quality = Quality {
        worlds: BATCH_WORLDS as u64,
        effective_worlds: BATCH_WORLDS as f64,
        agree: true,
        independent: true,
        exact: true,
    };

    /// With that of other cells in the same batch.
    pub fn beside(&self, other: &Quality) -> Quality {
        Quality {
            worlds: self.worlds,
            effective_worlds: self.effective_worlds.min(other.effective_worlds),
            ..self.then(other)
        }
    }

    pub fn then(&self, next: &Quality) -> Quality {
        Quality {
            worlds: self.worlds + next.worlds,
            effective_worlds: self.effective_worlds + next.effective_worlds,
            agree: self.agree && next.agree,
            independent: self.independent && next.independent,
            exact: self.exact && next.exact,
        }
    }
}

impl Batch {
    pub(crate) fn new(
        number: u32,
        parts: Vec<(Arc<Shard>, Arc<Draws>)>,
        reads: &Reads,
        is_kept: bool,
        asked_at: Instant,
        memory: &Memory,
    ) -> Self {
        let room = Arc::new(AtomicUsize::new(memory.most_bytes / BORROWED_PART));
        let mut quality = Quality { exact: parts.is_empty(), ..Quality::OF_NO_CELL };
        for (shard, draws) in &parts {
            let mut chained = draws.drawn.iter().positions(|drawn| drawn.diagnosis.method != Method::Exact);
            quality.independent = quality.independent
                && (draws.independent || chained.all(|at| !is_read(&shard.components[at].ranges, reads)));
            for &weak in draws.weak.iter().filter(|&&weak| is_read(&shard.components[weak].ranges, reads)) {
                let diagnosis = draws.drawn[weak].diagnosis;
                quality.effective_worlds = quality.effective_worlds.min(f64::from(diagnosis.effective_worlds).max(1.0));
                quality.agree &= diagnosis.agree;
            }
        }
        let part = |(shard, draws): (_, Arc<Draws>)| Part {
            shard,
            read: vec![OnceLock::new(); draws.lists.len()].into(),
            draws,
        };
        Batch {
            number,
            parts: parts.into_iter().map(part).collect(),
            room,
            quality,
            is_kept,
            is_draft: false,
            asked_at,
        }
    }

    pub(crate) fn draws(&self) -> impl Iterator<Item = (Span, &Draws)> {
        self.parts.iter().filter_map(|part| Some((span(&part.shard.components)?, &*part.draws)))
    }

    /// Its cells lie in this many parts, the same in each batch of one request.
    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// Each value that a cell of one part takes. Their worlds need not stay in memory afterwards.
    pub fn visit(&self, part: usize, column: ColumnId, mut visit: impl FnMut(Occurrence)) -> Result<()> {
        for (list, value) in self.parts[part].lists(column) {
            let postings = self.parts[part].draws.postings(list)?;
            for (at, &row) in postings.rows.iter().enumerate() {
                visit(Occurrence { row, value: postings.value(at, value), worlds: postings.worlds.get(at) });
            }
        }
        Ok(())
    }

    /// For each component of one part, from its first cell in a column to its last.
    pub fn extents(&self, part: usize, column: ColumnId) -> impl Iterator<Item = Range<u32>> {
        self.parts[part].shard.components.iter().filter_map(move |component| {
            let mut ranges = component.ranges.iter().filter(|range| range.column == column);
            let first = ranges.next()?;
            Some(first.rows.start..ranges.next_back().unwrap_or(first).rows.end)
        })
    }

    /// For each component of one part, the rows of its cells in a column.
    pub fn components(&self, part: usize, column: ColumnId) -> impl Iterator<Item = Vec<u32>> {
        let components = self.parts[part].shard.components.iter();
        components.map(move |it| it.cells().filter(|cell| cell.0 == column).map(|(_, row)| row).collect())
    }

    pub fn varying_cells(&self) -> usize {
        self.parts.iter().map(|part| part.draws.varying).sum()
    }

    /// One row for each wanted value that a cell without evidence takes, with the worlds in which it does.
    pub fn scan<'a>(&'a self, scan: &'a Scan, rows: Arc<RowSet>) -> Stream<'a, Counts<'a>> {
        let (column, wanted) = scan.uncertain.as_ref().expect("it has variables");
        let reads = vec![(ColumnId::new(&scan.stored.table, *column), rows)];
        let parts: Vec<&Part> = self.parts.iter().filter(|part| is_read(&part.shard.extent, &reads)).collect();
        Stream::new(parts.len(), move |piece, sink| {
            let (column, rows) = &reads[0];
            let mut found: BTreeMap<usize, Found> = BTreeMap::new();
            let part = parts[piece];
            for (list, value) in part.lists(*column).filter(|(_, value)| wanted[*value as usize]) {
                if self.may_borrow(part, list) {
                    let postings = part.borrow(list)?;
                    find(postings, value, rows, &mut found, |entry| postings.worlds.get(entry));
                } else {
                    let postings = part.draws.postings(list)?;
                    find(&postings, value, rows, &mut found, |entry| postings.worlds.get(entry).into_owned());
                }
            }
            found.into_iter().try_for_each(|(segment, (offsets, values, weights))| {
                sink(scan.gather(segment, offsets, values, weights)?)
            })
        })
    }

    fn may_borrow(&self, part: &Part, list: usize) -> bool {
        let take = |room: usize| room.checked_sub(part.draws.lists[list].1.bytes);
        !part.draws.is_archived()
            || part.read[list].get().is_some()
            || self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    /// The rows whose cell may differ in some world between two batches: all but those that have the same draws in both,
    /// or keep the same one value throughout both.
    pub fn changed_rows(&self, other: &Batch, column: ColumnId) -> Result<RowSet> {
        let [mine, theirs] = [(self, other), (other, self)].map(|(batch, other)| {
            let shared: HashSet<*const Draws> = other.parts.iter().map(|part| Arc::as_ptr(&part.draws)).collect();
            batch.parts.iter().filter(|part| !shared.contains(&Arc::as_ptr(&part.draws))).collect::<Vec<&Part>>()
        });
        let versions = |parts: &[&Part], number: u32| -> HashSet<(u128, u32, u32)> {
            parts.iter().flat_map(|part| &part.draws.drawn).map(|drawn| (drawn.hash, drawn.effort, number)).collect()
        };
        let (my_versions, their_versions) = (versions(&mine, self.number), versions(&theirs, other.number));
        let same: HashSet<u128> = my_versions.intersection(&their_versions).map(|version| version.0).collect();
        let components = mine
            .iter()
            .chain(&theirs)
            .flat_map(|part| &part.shard.components)
            .filter(|component| !same.contains(&component.hash));
        let ranges = components.flat_map(|component| &component.ranges).filter(|range| range.column == column);
        let redrawn: RowSet = ranges.flat_map(|range| range.rows.clone()).collect();

        let steady = |parts: &[&Part]| -> Result<BTreeMap<u32, RowSet>> {
            let mut rows: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
            for part in parts {
                for (list, value) in part.lists(column) {
                    let postings = part.draws.postings(list)?;
                    let full =
                        (0..postings.rows.len()).filter(|&at| postings.names.is_none() && postings.worlds.is_full(at));
                    rows.entry(value).or_default().extend(full.map(|at| postings.rows[at]));
                }
            }
            Ok(rows.into_iter().map(|(value, rows)| (value, rows.into_iter().collect())).collect())
        };
        let (mine, theirs) = (steady(&mine)?, steady(&theirs)?);
        let in_both = mine.iter().filter_map(|(value, rows)| Some(rows.intersection(theirs.get(value)?)));
        Ok(in_both.fold(redrawn, |changed, steady| changed.difference(&steady)))
    }
}

/// Adds, by segment, those entries of one value's list that are among the `rows`.
#[inline]
fn find<'a>(
    postings: &Postings,
    value: u32,
    rows: &RowSet,
    found: &mut BTreeMap<usize, Found<'a>>,
    worlds: impl Fn(usize) -> Counts<'a>,
) {
    let mut first = 0;
    for stretch in postings.rows.chunk_by(|a, b| (a ^ b) < SEGMENT_ROWS as u32) {
        let segment = stretch[0] as usize / SEGMENT_ROWS;
        if let Some(selected) = rows.segment(segment) {
            let (offsets, values, weights) = found.entry(segment).or_default();
            offsets.reserve(stretch.len());
            weights.reserve(stretch.len());
            for (entry, offset) in (first..).zip(stretch.iter().map(|row| row % SEGMENT_ROWS as u32)) {
                if selected.value(offset as usize) {
                    offsets.push(offset);
                    weights.push(worlds(entry));
                    values.extend(postings.names.as_ref().map(|names| names[entry]));
                }
            }
            values.resize(offsets.len(), value);
        }
        first += stretch.len();
    }
}
