//! The rows of tables in the data file: a record for each chunk, and for each segment a *manifest* of its chunks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray};
use arrow::buffer::BooleanBuffer;
use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Cache, Control, Error, Progress, Result, in_parallel};
use rayon::prelude::*;
use redb::{ReadTransaction, ReadableTable, TableDefinition, TableHandle, WriteTransaction};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{DataFile, Record};
use super::{Fault, damaged, ipc};
use crate::chunk::Place;
use crate::{Catalog, Chunk, Segment, Table};

/// Chunks are coded in parallel, about this many bytes of them at a time.
const BYTES_AT_ONCE: usize = 32 << 20;
/// A commit of fewer stays on its own thread.
const PARALLEL_BYTES: usize = 4 << 20;

/// By a table's id and the number of a segment.
type BySegment = TableDefinition<'static, (u64, u32), &'static [u8]>;

pub const CHUNKS: TableDefinition<u64, &[u8]> = TableDefinition::new("chunks");
/// The keys of that, which can be listed here without reading the chunks.
const CHUNK_IDS: TableDefinition<u64, ()> = TableDefinition::new("chunk ids");
const MANIFESTS: BySegment = TableDefinition::new("manifests");
/// Before version 4: all the columns, and one more that tells which rows are live if any was deleted.
const UNCHUNKED_SEGMENTS: BySegment = TableDefinition::new("segments");

#[derive(BorshSerialize, BorshDeserialize)]
struct Manifest {
    rows: usize,
    chunks: Vec<Entry>,
    /// Two rows, with a column for each chunk.
    bounds: Vec<u8>,
    live: Option<Vec<u8>>,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Entry {
    id: u64,
    checksum: u64,
    null_count: usize,
    /// In memory.
    bytes: usize,
}

/// A chunk that a commit adds to the file.
pub struct Written {
    chunk: Arc<Chunk>,
    id: u64,
    checksum: u64,
    is_paged: bool,
}

impl Written {
    /// Once the commit is durable.
    pub fn settle(self, file: &Arc<DataFile>, cache: &Arc<Cache>) {
        let record = Record { file: file.clone(), id: self.id, checksum: self.checksum };
        self.chunk.settle(Place::File(record), self.is_paged.then_some(cache));
    }
}

/// Finding a table's network reads its calibration, and cannot fail.
fn is_paged(table: &Table) -> bool {
    !Catalog::is_calibration(&table.name)
}

fn read_each(
    transaction: &ReadTransaction,
    records: BySegment,
    table: &Table,
    mut decode: impl FnMut(&[u8]) -> Result<Arc<Segment>, Fault>,
) -> Result<Vec<Arc<Segment>>, Fault> {
    let (records, mut segments) = (transaction.open_table(records)?, Vec::new());
    for record in records.range((table.id, 0)..=(table.id, u32::MAX))? {
        let (key, bytes) = record?;
        if key.value().1 as usize != segments.len() {
            return Err(damaged("a segment is missing"));
        }
        segments.push(decode(bytes.value())?);
    }
    Ok(segments)
}

/// Gives the tables their segments, and reads no chunk. Those that none of them lists become garbage.
pub fn read<'a>(
    transaction: &ReadTransaction,
    tables: impl Iterator<Item = &'a mut Table>,
    file: &Arc<DataFile>,
    cache: &Arc<Cache>,
) -> Result<(), Fault> {
    let mut chunks: HashMap<u64, Arc<Chunk>> = HashMap::default();
    for table in tables {
        let decode = |bytes: &[u8]| {
            let manifest: Manifest = borsh::from_slice(bytes).map_err(damaged)?;
            let mut own = Vec::new();
            for (entry, bounds) in manifest.chunks.iter().zip(ipc::decode(&manifest.bounds).map_err(damaged)?) {
                let known = chunks.get(&entry.id).cloned();
                let chunk = known.map_or_else(|| entry.chunk(bounds, file, is_paged(table).then_some(cache)), Ok)?;
                chunks.insert(entry.id, chunk.clone());
                own.push(chunk);
            }
            let live = manifest.live.map(|bits| BooleanBuffer::new(bits.into(), 0, manifest.rows));
            Ok(Arc::new(Segment { chunks: own, len: manifest.rows, live }))
        };
        table.restore(read_each(transaction, MANIFESTS, table, decode)?);
    }
    for id in transaction.open_table(CHUNK_IDS)?.iter()? {
        file.garbage.lock().extend(Some(id?.0.value()).filter(|id| !chunks.contains_key(id)));
    }
    Ok(())
}

impl Entry {
    /// Without a cache it is read now, and stays in memory.
    fn chunk(&self, bounds: ArrayRef, file: &Arc<DataFile>, cache: Option<&Arc<Cache>>) -> Result<Arc<Chunk>> {
        let record = Record { file: file.clone(), id: self.id, checksum: self.checksum };
        let Some(cache) = cache else {
            let chunk = Chunk::new(ipc::decode(&record.read()?)?.remove(0));
            chunk.settle(Place::File(record), None);
            return Ok(chunk);
        };
        let bounds = Some(bounds).filter(|bounds| !bounds.data_type().is_null());
        Ok(Chunk::unread(record, (self.null_count, bounds), self.bytes, cache))
    }
}

pub fn is_unchunked(transaction: &ReadTransaction) -> Result<bool, Fault> {
    Ok(transaction.list_tables()?.any(|table| table.name() == UNCHUNKED_SEGMENTS.name()))
}

/// Reads all of a table of an earlier version into memory.
pub fn read_unchunked(transaction: &ReadTransaction, table: &mut Table) -> Result<(), Fault> {
    let decode = |bytes: &[u8]| {
        let mut columns = ipc::decode(bytes).map_err(damaged)?;
        let live = columns.get(table.columns.len()).map(|live| live.as_boolean().values().clone());
        columns.truncate(table.columns.len());
        Ok(Segment::new(columns, live))
    };
    table.restore(read_each(transaction, UNCHUNKED_SEGMENTS, table, decode)?);
    Ok(())
}

pub fn delete_unchunked(transaction: &WriteTransaction) -> Result<(), Fault> {
    transaction.delete_table(UNCHUNKED_SEGMENTS)?;
    Ok(())
}

pub fn delete_chunks(transaction: &WriteTransaction, garbage: &[u64]) -> Result<(), Fault> {
    let (mut chunks, mut ids) = (transaction.open_table(CHUNKS)?, transaction.open_table(CHUNK_IDS)?);
    for id in garbage {
        chunks.remove(id)?;
        ids.remove(id)?;
    }
    Ok(())
}

/// Writes the segments that differ, and those of their chunks that the `file` lacks. A backup has none yet.
pub fn write(
    transaction: &WriteTransaction,
    (old, new): (&Catalog, &Catalog),
    file: Option<&Arc<DataFile>>,
    control: &Control,
) -> Result<Vec<Written>, Fault> {
    let mut manifests = transaction.open_table(MANIFESTS)?;
    let mut stored: HashMap<u64, &Table> = old.tables.values().map(|table| (table.id, &**table)).collect();
    let mut changed = Vec::new();
    for table in new.tables.values() {
        let before = stored.remove(&table.id).map_or(&[][..], Table::segments);
        for (number, segment) in table.segments().iter().enumerate() {
            if !before.get(number).is_some_and(|before| Arc::ptr_eq(before, segment)) {
                changed.push(((table.id, number as u32), segment, is_paged(table)));
            }
        }
    }
    // Under one id a table never shrinks, so only the tables that are gone leave records behind.
    for gone in stored.into_values() {
        manifests.retain_in((gone.id, 0)..=(gone.id, u32::MAX), |_, _| false)?;
    }

    let in_file = |chunk: &Chunk| match chunk.place().as_deref() {
        Some(Place::File(record)) if file.is_some_and(|file| Arc::ptr_eq(file, &record.file)) => {
            Some((record.id, record.checksum))
        }
        _ => None,
    };
    let mut seen = HashSet::default();
    let chunks = changed.iter().flat_map(|(_, segment, is_paged)| segment.chunks.iter().map(|it| (it, *is_paged)));
    let lacking = chunks.filter(|(chunk, _)| in_file(chunk).is_none() && seen.insert(Arc::as_ptr(chunk)));
    let written = write_chunks(transaction, &lacking.collect_vec(), control)?;

    let fresh: HashMap<_, _> = written.iter().map(|it| (Arc::as_ptr(&it.chunk), (it.id, it.checksum))).collect();
    let entry = |chunk: &Arc<Chunk>| {
        let (id, checksum) = in_file(chunk).unwrap_or_else(|| fresh[&Arc::as_ptr(chunk)]);
        Entry { id, checksum, null_count: chunk.null_count(), bytes: chunk.bytes() }
    };
    let bounds = |chunk: &Arc<Chunk>| chunk.bounds().cloned().unwrap_or_else(|| Arc::new(NullArray::new(2)));
    for (key, segment, _) in changed {
        let manifest = Manifest {
            rows: segment.len(),
            chunks: segment.chunks.iter().map(entry).collect(),
            bounds: ipc::encode(segment.chunks.iter().map(bounds)).map_err(Error::from)?,
            live: segment.live().map(|live| live.sliced().to_vec()),
        };
        manifests.insert(key, &*borsh::to_vec(&manifest)?)?;
    }
    Ok(written)
}

fn write_chunks(
    transaction: &WriteTransaction,
    chunks: &[(&Arc<Chunk>, bool)],
    control: &Control,
) -> Result<Vec<Written>, Fault> {
    let (mut records, mut ids) = (transaction.open_table(CHUNKS)?, transaction.open_table(CHUNK_IDS)?);
    let first_id = ids.last()?.map_or(0, |(id, _)| id.value() + 1);
    let mut written: Vec<Written> = Vec::with_capacity(chunks.len());
    while written.len() < chunks.len() {
        control.check()?;
        if !written.is_empty() {
            control.progress(Progress { task: "writing", done: written.len() as u64, total: chunks.len() as u64 });
        }
        let mut bytes = 0;
        let has_room = |(chunk, _): &&(&Arc<Chunk>, bool)| {
            bytes += chunk.bytes();
            bytes < BYTES_AT_ONCE
        };
        let some = chunks[written.len()..].iter().take_while_inclusive(has_room).collect_vec();
        let encode = |(chunk, _): &&(&Arc<Chunk>, bool)| {
            // Its manifest needs them, and here they are worked out in parallel.
            chunk.bounds();
            chunk.encoded().map(|bytes| (xxh3_64(&bytes), bytes))
        };
        let encoded: Result<Vec<_>> = match bytes < PARALLEL_BYTES {
            true => some.iter().map(encode).collect(),
            false => in_parallel(|| some.par_iter().map(encode).collect()),
        };
        for (&(chunk, is_paged), (checksum, bytes)) in some.into_iter().zip(encoded?) {
            let id = first_id + written.len() as u64;
            records.insert(id, &*bytes)?;
            ids.insert(id, ())?;
            written.push(Written { chunk: chunk.clone(), id, checksum, is_paged });
        }
    }
    Ok(written)
}
