//! Finds rows by a unique key.
//!
//! The index is a cache, filled a segment at a time, and only with segments whose bounds admit a key that is sought.
//! Keys that keep ascending therefore never fill it. Otherwise it takes nine bytes a slot, whatever the key's type.
//! It holds hashes alone: each hit is checked against the snapshot that asks, so all snapshots can share it.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_values::keys::{has_key, key};

use super::Table;
use crate::chunk::bounds;
use crate::{Chunk, SEGMENT_ROWS, Segment};

/// Rows as bytes that compare and hash as their values do.
pub(crate) fn encode_rows(columns: &[ArrayRef]) -> Result<Rows> {
    let keys = columns.iter().map(key).collect::<Result<Vec<_>>>()?;
    let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&keys)?)
}

/// Encoded values of a key. One that holds a NULL equals no other, and is left out.
pub struct Keys {
    rows: Rows,
    nulls: Option<NullBuffer>,
}

impl Keys {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        Ok(Keys { rows: encode_rows(columns)?, nulls })
    }

    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.rows.row(row).data())
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (0..self.rows.num_rows()).filter_map(|row| Some((row, self.get(row)?)))
    }
}

#[derive(Default)]
pub struct Index {
    entries: HashTable<Entry>,
    /// For each segment, the version of it that the entries describe.
    versions: Vec<Option<Version>>,
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    hash: u32,
    row: u32,
}

impl Entry {
    /// The table reads both ends of a hash.
    fn wide_hash(&self) -> u64 {
        u64::from(self.hash) * 0x1_0000_0001
    }
}

struct Version {
    chunks: Vec<Arc<Chunk>>,
    live: Option<BooleanBuffer>,
}

impl Version {
    fn describes(&self, segment: &Segment, columns: &[usize]) -> bool {
        let same = |(held, &column): (&Arc<Chunk>, &usize)| Arc::ptr_eq(held, &segment.chunks[column]);
        self.chunks.iter().zip(columns).all(same) && self.live.as_ref() == segment.live()
    }
}

impl Index {
    pub fn find(&mut self, table: &Table, columns: &[usize], values: &[ArrayRef]) -> Result<Vec<Option<u32>>> {
        self.versions.resize_with(self.versions.len().max(table.segments.len()), || None);
        for number in self.missing(table, columns, &values[0])? {
            let segment = &table.segments[number];
            let chunks = columns.iter().map(|&column| segment.chunks[column].clone()).collect();
            self.replace(number, Version { chunks, live: segment.live().cloned() })?;
        }
        self.probe(table, columns, values)
    }

    /// The same, among the rows that are entered already.
    pub fn probe(&self, table: &Table, columns: &[usize], values: &[ArrayRef]) -> Result<Vec<Option<u32>>> {
        let mut found = vec![None; values[0].len()];
        if self.entries.is_empty() {
            return Ok(found);
        }
        let sought = Keys::new(values)?;
        let (mut askers, mut candidates) = (Vec::new(), Vec::new());
        for (asker, bytes) in sought.iter() {
            let probe = self.entry(bytes, 0);
            for entry in self.entries.iter_hash(probe.wide_hash()) {
                if entry.hash == probe.hash && table.is_live(entry.row) {
                    askers.push(asker);
                    candidates.push(entry.row);
                }
            }
        }
        let held = Keys::new(&columns.iter().map(|&it| table.gather(it, &candidates)).collect::<Result<Vec<_>>>()?)?;
        for (candidate, bytes) in held.iter() {
            if sought.get(askers[candidate]) == Some(bytes) {
                found[askers[candidate]] = Some(candidates[candidate]);
            }
        }
        Ok(found)
    }

    /// The segments that are not entered as they are now, and could hold a key that starts with one of these values.
    pub fn missing(&self, table: &Table, columns: &[usize], first_values: &ArrayRef) -> Result<Vec<usize>> {
        // Bounds are in the order of the values' bits.
        let (range, mut missing) = (bounds(first_values).filter(|range| !has_key(range.data_type())), Vec::new());
        for (number, segment) in table.segments.iter().enumerate() {
            let version = self.versions.get(number).and_then(Option::as_ref);
            if version.is_some_and(|version| version.describes(segment, columns)) {
                continue;
            }
            if let Some((own, range)) = segment.chunks[columns[0]].bounds().zip(range.as_ref()) {
                let compare = make_comparator(own, range, SortOptions::default())?;
                if compare(1, 0).is_lt() || compare(0, 1).is_gt() {
                    continue;
                }
            }
            missing.push(number);
        }
        Ok(missing)
    }

    fn replace(&mut self, number: usize, version: Version) -> Result<()> {
        let old = self.versions[number].as_ref().map(|old| self.entries_of(number, old)).transpose()?;
        let (old, new) = (old.unwrap_or_default(), self.entries_of(number, &version)?);
        // Mostly the segment has only grown.
        let kept = std::iter::zip(&old, &new).take_while(|(old, new)| old == new).count();
        for entry in &old[kept..] {
            if let Ok(slot) = self.entries.find_entry(entry.wide_hash(), |other| other == entry) {
                slot.remove();
            }
        }
        for entry in &new[kept..] {
            self.entries.insert_unique(entry.wide_hash(), *entry, Entry::wide_hash);
        }
        self.versions[number] = Some(version);
        Ok(())
    }

    fn entries_of(&self, number: usize, version: &Version) -> Result<Vec<Entry>> {
        let keys = Keys::new(&version.chunks.iter().map(|chunk| chunk.values()).collect::<Result<Vec<_>>>()?)?;
        let live = keys.iter().filter(|(offset, _)| version.live.as_ref().is_none_or(|live| live.value(*offset)));
        Ok(live.map(|(offset, bytes)| self.entry(bytes, number * SEGMENT_ROWS + offset)).collect_vec())
    }

    fn entry(&self, key: &[u8], row: usize) -> Entry {
        Entry { hash: self.hasher.hash_one(key) as u32, row: row as u32 }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Index of {} rows", self.entries.len())
    }
}
