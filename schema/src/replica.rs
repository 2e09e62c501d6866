//! A catalog in another process, with only some of its rows. Rows keep their numbers there, and the others look deleted.
//!
//! An [`Outline`] names chunks by their checksums, so only those that a [`Replica`] lacks need be sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow::array::new_null_array;
use arrow::buffer::BooleanBuffer;
use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Memory, Pack, Result, in_parallel, to_bytes};
use parking_lot::Mutex;
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::storage::ipc;
use crate::{Catalog, Chunk, ColumnKind, SEGMENT_ROWS, Segment, Table};

/// Fewer bytes of chunks than this are not worth keeping a file open for.
const LEAST_SPILLED_BYTES: usize = 1 << 20;

/// By their checksums.
pub type Chunks = HashMap<u64, Arc<Chunk>>;

#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct Outline {
    /// The views, the factors and the models, in JSON.
    definitions: String,
    tables: Vec<TableOutline>,
}

#[derive(Clone, BorshSerialize, BorshDeserialize)]
struct TableOutline {
    /// In JSON.
    declaration: String,
    domains: Vec<Option<Vec<u8>>>,
    row_slots: usize,
    /// Those that hold any of its rows, by their numbers.
    segments: BTreeMap<usize, SegmentOutline>,
}

#[derive(Clone, BorshSerialize, BorshDeserialize)]
struct SegmentOutline {
    rows: usize,
    chunks: Vec<u64>,
    live: Option<Vec<u8>>,
}

impl Outline {
    /// `wanted` gives some rows of a table's segment, if any. The chunks are those that it names.
    pub fn new(
        catalog: &Catalog,
        wanted: impl Fn(&Table, usize) -> Option<BooleanBuffer> + Sync,
    ) -> Result<(Outline, Chunks)> {
        let (mut tables, mut chunks) = (Vec::new(), Chunks::default());
        for table in catalog.tables.values() {
            let of_segment = |(number, segment): (usize, &Arc<Segment>)| {
                Some(SegmentOutline::new(segment, &wanted(table, number)?).map(|outline| (number, outline)))
            };
            let segments: BTreeMap<_, _> =
                in_parallel(|| table.segments().par_iter().enumerate().filter_map(of_segment).collect::<Result<_>>())?;
            for (&number, outline) in &segments {
                chunks.extend(outline.chunks.iter().copied().zip(table.segments()[number].chunks().to_vec()));
            }
            let domains = table.columns.iter().map(|column| column.domain().map(|it| ipc::encode([it.clone()])));
            tables.push(TableOutline {
                declaration: json(table),
                domains: domains.map(Option::transpose).try_collect()?,
                row_slots: table.row_slots() as usize,
                segments,
            });
        }
        Ok((Outline { definitions: json(&(&catalog.views, &catalog.factors, &catalog.models)), tables }, chunks))
    }

    pub fn hash(&self) -> u128 {
        xxh3_128(&to_bytes(self))
    }

    fn checksums(&self) -> impl Iterator<Item = u64> {
        self.tables.iter().flat_map(|table| table.segments.values()).flat_map(|it| it.chunks.iter().copied()).unique()
    }
}

impl SegmentOutline {
    fn new(segment: &Segment, wanted: &BooleanBuffer) -> Result<Self> {
        let wanted = wanted.slice(0, segment.len());
        let live = segment.live().map_or(wanted.clone(), |live| live & &wanted);
        Ok(SegmentOutline {
            rows: segment.len(),
            chunks: segment.chunks().iter().map(|chunk| chunk.checksum()).try_collect()?,
            live: (live.count_set_bits() < live.len()).then(|| live.sliced().to_vec()),
        })
    }
}

fn json(declaration: &impl serde::Serialize) -> String {
    serde_json::to_string(declaration).expect("keys are strings")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Code::INTERNAL_ERROR.error(error.to_string()))
}

/// The chunks of one outline, as they come in.
#[derive(Default)]
pub struct Receipt {
    chunks: Chunks,
    pack: Option<Arc<Pack>>,
}

/// Makes catalogs of outlines. They share all that is equal in them, as the snapshots of a database do.
#[derive(Default)]
pub struct Replica {
    chunks: Living<Chunk>,
    segments: Living<Segment>,
    tables: Living<Table>,
}

impl Replica {
    /// Adds to the receipt those chunks of an outline that some other catalog has. Gives the checksums of the rest.
    pub fn gather(&self, outline: &Outline, receipt: &mut Receipt) -> Vec<u64> {
        let held = &mut receipt.chunks;
        let is_lacking =
            |&checksum: &u64| self.chunks.get(checksum.into()).map(|it| held.insert(checksum, it)).is_none();
        outline.checksums().filter(is_lacking).collect()
    }

    /// Takes in chunks, as [`Chunk::encoded`] gave them.
    pub fn receive(&self, encoded: &[Vec<u8>], Receipt { chunks, pack }: &mut Receipt, memory: &Memory) -> Result<()> {
        let is_large = encoded.iter().map(Vec::len).sum::<usize>() >= LEAST_SPILLED_BYTES;
        *pack = pack.take().or_else(|| is_large.then(|| memory.scratch()).flatten());
        let receive = |bytes: &Vec<u8>| {
            let decode = || {
                let chunk = Chunk::new(ipc::decode(bytes)?.remove(0));
                pack.iter().for_each(|pack| chunk.spill(bytes.clone(), pack, &memory.chunks));
                Ok(chunk)
            };
            let checksum = xxh3_64(bytes);
            Ok((checksum, self.chunks.get_or_make(checksum.into(), decode)?))
        };
        chunks.extend(in_parallel(|| encoded.par_iter().map(receive).collect::<Result<Vec<_>>>())?);
        Ok(())
    }

    /// The receipt holds all the chunks that it names.
    pub fn catalog(&self, outline: &Outline, Receipt { chunks, .. }: &Receipt) -> Result<Catalog> {
        let (views, factors, models) = from_json(&outline.definitions)?;
        let mut catalog = Catalog { views, factors, models, ..Catalog::default() };
        for own in &outline.tables {
            let table = self.tables.get_or_make(xxh3_128(&to_bytes(own)), || self.table(own, chunks))?;
            catalog.tables.insert(table.name.clone(), table);
        }
        Ok(catalog)
    }

    fn table(&self, outline: &TableOutline, chunks: &Chunks) -> Result<Arc<Table>> {
        let mut table: Table = from_json(&outline.declaration)?;
        let types = table.columns.iter().map(|it| (&it.name, it.data_type.to_string(), it.is_cluster())).collect_vec();
        // Tables of one id are compared row by row, and another database may have given this id to other columns.
        table.id = xxh3_64(&to_bytes(&(table.id, types, &outline.domains))) >> 1;
        for (column, domain) in table.columns.iter_mut().zip(&outline.domains) {
            if let Some(domain) = domain {
                column.kind = ColumnKind::Values(ipc::decode(domain)?.remove(0));
            }
        }
        let segment = |number: usize| match outline.segments.get(&number) {
            Some(own) => self.segments.get_or_make(xxh3_128(&to_bytes(own)), || {
                let live = own.live.clone().map(|bits| BooleanBuffer::new(bits.into(), 0, own.rows));
                let chunks = own.chunks.iter().map(|checksum| chunks[checksum].clone()).collect();
                Ok(Arc::new(Segment { chunks, len: own.rows, live }))
            }),
            None => {
                let rows = SEGMENT_ROWS.min(outline.row_slots - number * SEGMENT_ROWS);
                self.segments.get_or_make(xxh3_128(&to_bytes(&(table.id, rows))), || {
                    let columns = table.columns.iter().map(|column| new_null_array(column.stored_type(), rows));
                    Ok(Segment::new(columns.collect(), Some(BooleanBuffer::new_unset(rows))))
                })
            }
        };
        let segments = (0..outline.row_slots.div_ceil(SEGMENT_ROWS)).map(segment).try_collect()?;
        table.restore(segments);
        Ok(table.into())
    }
}

/// Values by a hash of their content, for as long as something else holds them.
struct Living<T>(Mutex<HashMap<u128, Weak<T>>>);

impl<T> Default for Living<T> {
    fn default() -> Self {
        Living(Mutex::default())
    }
}

impl<T> Living<T> {
    fn get(&self, hash: u128) -> Option<Arc<T>> {
        self.0.lock().get(&hash)?.upgrade()
    }

    fn get_or_make(&self, hash: u128, make: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
        if let Some(known) = self.get(hash) {
            return Ok(known);
        }
        let (made, mut all) = (make()?, self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|_, value| value.strong_count() > 0);
            let room = all.len();
            all.reserve(room);
        }
        all.insert(hash, Arc::downgrade(&made));
        Ok(made)
    }
}
