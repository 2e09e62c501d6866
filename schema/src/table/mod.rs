//! A table: its declaration, and its rows as a list of shared segments.
//!
//! A write replaces the segments that it touches and shares the others with older snapshots. Rows keep their
//! numbers: `UPDATE` changes a row in place and `DELETE` only marks it.

mod definition;
mod index;
mod keys;
mod rows;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use marginalia_base::{Cache, Code, Pack, Result, in_parallel};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::definition::MAX_COLUMNS;
pub(crate) use self::index::encode_rows;
pub use self::keys::{Conflict, Key, KeyKind};
use crate::{Chunk, Column, SEGMENT_ROWS, Segment};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// After a method fails, the table may be half changed: work on a clone, which is cheap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Never reused. It changes when rows are renumbered or columns change.
    pub id: u64,
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns of the primary one among [`Table::keys`]; empty if there is none.
    pub primary_key: Vec<usize>,
    keys: Vec<Key>,
    #[serde(skip)]
    segments: Vec<Arc<Segment>>,
}

impl Table {
    pub fn new(name: impl Into<String>, columns: Vec<Column>) -> Result<Self> {
        let mut table =
            Table { id: 0, name: name.into(), columns, primary_key: vec![], keys: vec![], segments: vec![] };
        table.redefined()?;
        Ok(table)
    }

    /// Completes a table that was read from storage.
    pub(crate) fn restore(&mut self, segments: Vec<Arc<Segment>>) {
        NEXT_ID.fetch_max(self.id + 1, Ordering::Relaxed);
        self.segments = segments;
    }

    /// Whatever was derived from the table under its old id is void.
    fn renew_id(&mut self) {
        self.id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.keys.iter_mut().for_each(Key::forget_index);
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn is_uncertain(&self) -> bool {
        self.columns.iter().any(Column::is_uncertain)
    }

    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// One more than the last row's number, deleted rows included.
    pub fn row_slots(&self) -> u32 {
        self.segments.last().map_or(0, |last| (self.segments.len() - 1) * SEGMENT_ROWS + last.len()) as u32
    }

    pub fn row_count(&self) -> usize {
        self.segments.iter().map(|segment| segment.live_rows()).sum()
    }

    /// As declared.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(Column::field).collect::<Vec<_>>()))
    }

    /// The position of the named column.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.name == name).ok_or_else(|| {
            Code::UNDEFINED_COLUMN
                .error(format!("column \"{name}\" of table \"{}\" does not exist", self.name))
                .suggest(name, self.columns.iter().map(|column| &column.name))
        })
    }

    /// The positions of a list of columns, in which none may come twice.
    pub fn positions(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<usize>> {
        let positions: Vec<usize> = names.into_iter().map(|name| self.position(name.as_ref())).try_collect()?;
        match positions.iter().duplicates().next() {
            Some(&repeated) => Err(definition::repeated_column(&self.columns[repeated].name)),
            None => Ok(positions),
        }
    }

    /// The rows, in order, that were inserted, deleted or updated between two snapshots with the same `id`.
    /// Either may be the older. It reads only the columns of the segments that differ.
    pub fn changed_rows(&self, older: &Table) -> Result<Vec<u32>> {
        assert_eq!(self.id, older.id, "row numbers of different tables do not compare");
        let mut rows = Vec::new();
        for number in 0..self.segments.len().max(older.segments.len()) {
            let offsets = match (self.segments.get(number), older.segments.get(number)) {
                (Some(new), Some(old)) if Arc::ptr_eq(new, old) => continue,
                (Some(new), Some(old)) => changed_offsets(new, old)?,
                (Some(only), None) | (None, Some(only)) => (0..only.len()).filter(|&at| only.is_live(at)).collect(),
                (None, None) => continue,
            };
            rows.extend(offsets.into_iter().map(|offset| (number * SEGMENT_ROWS + offset) as u32));
        }
        Ok(rows)
    }

    /// Moves to a working file the full segments that are only in memory. Those that do not fit on the disk stay.
    pub fn spill(&self, pack: &Arc<Pack>, cache: &Arc<Cache>) -> Result<()> {
        let full = self.segments.iter().filter(|segment| segment.len() == SEGMENT_ROWS);
        let chunks = full.flat_map(|segment| &segment.chunks).filter(|chunk| chunk.place().is_none()).collect_vec();
        let spill = |chunk: &Arc<Chunk>| chunk.encoded().map(|encoded| chunk.spill(encoded, pack, cache));
        in_parallel(|| chunks.into_par_iter().try_for_each(spill))
    }
}

fn changed_offsets(new: &Segment, old: &Segment) -> Result<Vec<usize>> {
    let (common, mut comparators) = (new.len().min(old.len()), Vec::new());
    for (new, old) in std::iter::zip(&new.chunks, &old.chunks).filter(|(new, old)| !Arc::ptr_eq(new, old)) {
        let (new, old) = (new.values()?, old.values()?);
        if *new.slice(0, common) != *old.slice(0, common) {
            comparators.push(make_comparator(&new, &old, SortOptions::default())?);
        }
    }
    let changed = |&offset: &usize| match (new.is_live(offset), old.is_live(offset)) {
        (true, true) => comparators.iter().any(|compare| compare(offset, offset).is_ne()),
        (is_live, was_live) => is_live != was_live,
    };
    Ok((0..new.len().max(old.len())).filter(changed).collect())
}
