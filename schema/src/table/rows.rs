//! Reading and writing rows. Values come and go as one array for each column, in any type that can be assigned.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, UInt32Array, new_empty_array};
use arrow::compute::{concat, interleave, take};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};

use super::Table;
use crate::{Chunk, Column, SEGMENT_ROWS, Segment};

fn place(row: u32) -> (usize, usize) {
    (row as usize / SEGMENT_ROWS, row as usize % SEGMENT_ROWS)
}

fn same_segment(a: &u32, b: &u32) -> bool {
    place(*a).0 == place(*b).0
}

impl Table {
    pub fn is_live(&self, row: u32) -> bool {
        let (segment, offset) = place(row);
        self.segments.get(segment).is_some_and(|segment| segment.is_live(offset))
    }

    pub fn live_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.row_slots()).filter(|&row| self.is_live(row))
    }

    /// Every column of these rows in its declared type; an uncertain one gives its evidence.
    pub fn read(&self, rows: &[u32]) -> Result<Vec<ArrayRef>> {
        self.columns.iter().enumerate().map(|(position, column)| column.decode(&self.gather(position, rows)?)).collect()
    }

    /// The cells of a segment's uncertain column that are the same in every world, as positions in its domain. A
    /// cluster column has none: its evidence says only which rows are together.
    pub fn evidence(&self, segment: usize, column: usize) -> Result<UInt32Array> {
        let stored = &self.segments[segment];
        Ok(match self.has_evidence(segment, column) {
            true => stored.column(column)?.as_primitive().clone(),
            false => UInt32Array::new_null(stored.len()),
        })
    }

    /// Whether any of those is known, deleted rows included.
    pub fn has_evidence(&self, segment: usize, column: usize) -> bool {
        let stored = &self.segments[segment];
        !self.columns[column].is_cluster() && stored.chunks[column].null_count() < stored.len()
    }

    /// The stored values of one column in these rows.
    pub fn gather(&self, column: usize, rows: &[u32]) -> Result<ArrayRef> {
        let runs = rows.chunk_by(|&a, &b| place(a).0 == place(b).0).map(|run| place(run[0]).0);
        let numbers: Vec<usize> = runs.sorted_unstable().dedup().collect();
        if let [number] = numbers[..] {
            let offsets = UInt32Array::from_iter_values(rows.iter().map(|&row| place(row).1 as u32));
            return Ok(take(&self.segments[number].column(column)?, &offsets, None)?);
        }
        let sources: Vec<ArrayRef> = numbers.iter().map(|&it| self.segments[it].column(column)).try_collect()?;
        let sources: Vec<&dyn Array> = sources.iter().map(AsRef::as_ref).collect();
        if sources.is_empty() {
            return Ok(new_empty_array(self.columns[column].stored_type()));
        }
        let source = |(number, offset)| (numbers.partition_point(|&earlier| earlier < number), offset);
        Ok(interleave(&sources, &rows.iter().map(|&row| source(place(row))).collect::<Vec<_>>())?)
    }

    fn encode(&self, column: &Column, values: &ArrayRef) -> Result<ArrayRef> {
        column.encode(values).map_err(|mut error| {
            error.violation.iter_mut().for_each(|violation| violation.table = Some(self.name.clone()));
            error
        })
    }

    /// Appends batches of rows, and returns their numbers.
    pub fn insert(&mut self, batches: Vec<Vec<ArrayRef>>, control: &Control) -> Result<Range<u32>> {
        let encode = |batch: Vec<ArrayRef>| {
            control.check()?;
            self.columns.iter().zip_eq(&batch).map(|(column, values)| self.encode(column, values)).collect()
        };
        let batches: Vec<Vec<ArrayRef>> = batches.into_iter().map(encode).try_collect()?;
        let start = self.row_slots();
        let end = u32::try_from(start as usize + batches.iter().map(|batch| batch[0].len()).sum::<usize>())
            .map_err(|_| Code::PROGRAM_LIMIT_EXCEEDED.error(format!("a table holds at most {} rows", u32::MAX)))?;
        for key in self.unique_keys() {
            let keys: Vec<_> = batches.iter().map(|batch| key.project(batch)).collect();
            self.check_key(key, &keys, |_| false, control)?;
        }
        self.append(batches)?;
        Ok(start..end)
    }

    /// Sets some columns of live rows, whose numbers must ascend.
    pub fn update(&mut self, rows: &[u32], changes: &[(usize, ArrayRef)], control: &Control) -> Result<()> {
        let encode = |(column, values): &(usize, ArrayRef)| Ok((*column, self.encode(&self.columns[*column], values)?));
        let changes: Vec<(usize, ArrayRef)> = changes.iter().map(encode).collect::<Result<_>>()?;
        let changed = |column: usize| changes.iter().find(|(it, _)| *it == column).map(|(_, values)| values.clone());
        for key in self.unique_keys().filter(|key| key.columns.iter().any(|&column| changed(column).is_some())) {
            let keys = key.columns.iter().map(|&column| changed(column).map_or_else(|| self.gather(column, rows), Ok));
            self.check_key(key, &[keys.try_collect()?], |row| rows.binary_search(&row).is_ok(), control)?;
        }
        let mut done = 0;
        for rows in rows.chunk_by(same_segment) {
            control.check()?;
            let segment = &mut self.segments[place(rows[0]).0];
            let mut sources: Vec<(usize, usize)> = (0..segment.len()).map(|offset| (0, offset)).collect();
            for (index, &row) in rows.iter().enumerate() {
                sources[place(row).1] = (1, done + index);
            }
            for (column, values) in &changes {
                let chunk = &mut Arc::make_mut(segment).chunks[*column];
                *chunk = Chunk::new(interleave(&[&chunk.values()?, values], &sources)?);
            }
            done += rows.len();
        }
        Ok(())
    }

    /// Marks rows as deleted. Once most of a large table is, the rest is renumbered and the space is freed.
    pub fn delete(&mut self, rows: &[u32]) -> Result<()> {
        for rows in rows.chunk_by(same_segment) {
            let segment = &mut self.segments[place(rows[0]).0];
            let mut live = BooleanBufferBuilder::new(segment.len());
            match segment.live() {
                Some(before) => live.append_buffer(before),
                None => live.append_n(segment.len(), true),
            }
            rows.iter().for_each(|&row| live.set_bit(place(row).1, false));
            Arc::make_mut(segment).live = Some(live.finish());
        }
        let deleted = self.row_slots() as usize - self.row_count();
        if deleted > self.row_count().max(SEGMENT_ROWS) { self.compact() } else { Ok(()) }
    }

    pub fn truncate(&mut self) {
        self.segments.clear();
        self.renew_id();
    }

    /// Drops the deleted rows, if there are any.
    pub(super) fn compact(&mut self) -> Result<()> {
        if self.segments.iter().all(|segment| segment.live().is_none()) {
            return Ok(());
        }
        let all: Vec<usize> = (0..self.columns.len()).collect();
        let batches = self.live_values(&all)?;
        self.truncate();
        self.append(batches)
    }

    /// The stored values of some columns, segment by segment, without the deleted rows.
    pub(super) fn live_values(&self, columns: &[usize]) -> Result<Vec<Vec<ArrayRef>>> {
        self.segments
            .iter()
            .map(|segment| columns.iter().map(|&column| segment.live_values(column)).collect())
            .collect()
    }

    /// Cuts stored values into segments. A batch that is exactly one segment is not copied.
    fn append(&mut self, batches: Vec<Vec<ArrayRef>>) -> Result<()> {
        let mut pieces: Vec<Vec<ArrayRef>> = Vec::new();
        let mut room = SEGMENT_ROWS - self.row_slots() as usize % SEGMENT_ROWS;
        for batch in batches {
            let mut offset = 0;
            while offset < batch[0].len() {
                let length = room.min(batch[0].len() - offset);
                pieces.push(batch.iter().map(|values| values.slice(offset, length)).collect());
                (offset, room) = (offset + length, room - length);
                if room == 0 {
                    self.fill_segment(std::mem::take(&mut pieces))?;
                    room = SEGMENT_ROWS;
                }
            }
        }
        if pieces.is_empty() { Ok(()) } else { self.fill_segment(pieces) }
    }

    /// Adds pieces that fit in the last segment, or in a new one if that is full.
    fn fill_segment(&mut self, mut pieces: Vec<Vec<ArrayRef>>) -> Result<()> {
        let last = self.segments.pop_if(|last| last.len() < SEGMENT_ROWS);
        if let Some(last) = &last {
            pieces.insert(0, last.chunks.iter().map(|chunk| chunk.values()).try_collect()?);
        }
        let join = |column: usize| concat(&pieces.iter().map(|piece| &*piece[column]).collect::<Vec<_>>());
        let columns: Vec<ArrayRef> = (0..self.columns.len()).map(join).try_collect()?;
        let live = last.as_ref().and_then(|last| last.live()).map(|before| {
            let mut live = BooleanBufferBuilder::new(columns[0].len());
            live.append_buffer(before);
            live.append_n(columns[0].len() - before.len(), true);
            live.finish()
        });
        self.segments.push(Segment::new(columns, live));
        Ok(())
    }
}
