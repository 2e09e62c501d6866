//! Rows that wait: a file's until they are appended, and a result's until they are sent. Many wait on disk.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use marginalia_base::{Evictable, Frame, Home, Memory, Pack, Page, Result, in_parallel};
use rayon::prelude::*;

use crate::chunk::release_unused_text;
use crate::storage::ipc;

/// Rows that take more than this part of the memory budget go to disk, and come back in portions of a quarter as much.
const BUDGET_PARTS: usize = 8;

#[derive(Default)]
pub struct Stash {
    batches: Vec<Arc<Page<RecordBatch>>>,
    /// Of all of them, when they are in memory.
    pub bytes: usize,
    /// Where the first so many are, if they have left memory.
    spilled: Option<(Arc<Pack>, usize)>,
}

struct Spilled(Frame, SchemaRef);

impl Stash {
    pub fn push(&mut self, batch: RecordBatch) {
        let bytes = batch.columns().iter().map(own_bytes).sum();
        self.batches.push(Page::new(batch, bytes));
        self.bytes += bytes;
    }

    pub fn pack(&self) -> Option<&Arc<Pack>> {
        self.spilled.as_ref().map(|(pack, _)| pack)
    }

    /// Moves the rows of all these to one working file, if they are many together.
    pub fn make_room(stashes: &mut [&mut Stash], memory: &Memory) -> Result<()> {
        let is_large = stashes.iter().map(|stash| stash.bytes).sum::<usize>() > memory.most_bytes / BUDGET_PARTS;
        let pack = || stashes.iter().find_map(|stash| stash.pack().cloned()).or_else(|| memory.scratch());
        let Some(pack) = is_large.then(pack).flatten() else { return Ok(()) };
        let spill = |page: &Arc<Page<RecordBatch>>| -> Result<()> {
            let batch = page.get()?;
            let encoded = ipc::encode(batch.columns().iter().cloned().map(release_unused_text))?;
            for frame in pack.append(&[encoded]).unwrap_or_default() {
                page.settle(Arc::new(Spilled(frame, batch.schema())), &memory.chunks);
                page.evict();
            }
            Ok(())
        };
        let mut held = Vec::new();
        for Stash { batches, spilled, .. } in stashes.iter_mut().map(|stash| &mut **stash) {
            let first = spilled.replace((pack.clone(), batches.len())).map_or(0, |(_, count)| count);
            held.extend(batches[first..].iter().filter(|page| page.bytes > 0));
        }
        in_parallel(|| held.into_par_iter().try_for_each(spill))
    }

    /// All the batches, as many at a time as memory allows.
    pub fn portions(&self, memory: &Memory) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
        let (most_bytes, mut bytes) = (self.pack().map_or(usize::MAX, |_| memory.most_bytes / BUDGET_PARTS / 4), 0);
        let has_room = move |batch: &Arc<Page<RecordBatch>>, _: &_| {
            bytes += batch.bytes;
            bytes < most_bytes || std::mem::take(&mut bytes) == 0
        };
        self.batches.chunk_by(has_room).map(|portion| portion.iter().map(|page| read(page)).collect())
    }

    pub fn to_vec(&self) -> Result<Vec<RecordBatch>> {
        self.batches.iter().map(|page| read(page)).collect()
    }

    pub fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches.into_iter().map(|page| read(&page))
    }
}

impl FromIterator<RecordBatch> for Stash {
    fn from_iter<I: IntoIterator<Item = RecordBatch>>(batches: I) -> Self {
        let mut stash = Stash::default();
        batches.into_iter().for_each(|batch| stash.push(batch));
        stash
    }
}

fn read(page: &Page<RecordBatch>) -> Result<RecordBatch> {
    page.get().inspect(|_| page.evict())
}

/// Without the parts of shared buffers that the array does not use.
fn own_bytes(array: &ArrayRef) -> usize {
    match array.as_string_view_opt() {
        Some(text) => size_of::<u128>() * text.len() + text.total_buffer_bytes_used(),
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

impl Home<RecordBatch> for Spilled {
    fn read(&self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(self.1.clone(), ipc::decode(&self.0.read()?)?)?)
    }
}
