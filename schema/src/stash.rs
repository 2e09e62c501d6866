//! The rows of a file, from when they are read until they are appended. Many wait on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use marginalia_base::{Evictable, Frame, Home, Memory, Pack, Page, Result, in_parallel};
use rayon::prelude::*;

use crate::storage::ipc;

/// Rows that take more than this part of the memory budget go to disk, and come back in portions of a quarter as much.
const BUDGET_PARTS: usize = 8;

pub struct Stash {
    batches: Vec<Arc<Page<RecordBatch>>>,
    /// Where they are, if they left memory.
    pub pack: Option<Arc<Pack>>,
    portion_bytes: usize,
}

struct Spilled(Frame, SchemaRef);

impl Stash {
    pub fn new(batches: Vec<RecordBatch>, memory: &Memory) -> Result<Stash> {
        let page = |batch: RecordBatch| Page::new(batch.clone(), batch.get_array_memory_size());
        let batches: Vec<_> = batches.into_iter().map(page).collect();
        let is_large = batches.iter().map(|batch| batch.bytes).sum::<usize>() > memory.most_bytes / BUDGET_PARTS;
        let Some(pack) = is_large.then(|| memory.scratch()).flatten() else {
            return Ok(Stash { batches, pack: None, portion_bytes: usize::MAX });
        };
        let spill = |page: &Arc<Page<RecordBatch>>| {
            let batch = page.get()?;
            for frame in pack.append(&[ipc::encode(batch.columns().iter().cloned())?]).unwrap_or_default() {
                page.settle(Arc::new(Spilled(frame, batch.schema())), &memory.chunks);
                page.evict();
            }
            Ok(())
        };
        in_parallel(|| batches.par_iter().filter(|page| page.bytes > 0).try_for_each(spill) as Result<()>)?;
        Ok(Stash { batches, pack: Some(pack), portion_bytes: memory.most_bytes / BUDGET_PARTS / 4 })
    }

    /// All the batches, as many at a time as memory allows.
    pub fn portions(&self) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
        let mut bytes = 0;
        let has_room = move |batch: &Arc<Page<RecordBatch>>, _: &_| {
            bytes += batch.bytes;
            bytes < self.portion_bytes || std::mem::take(&mut bytes) == 0
        };
        let read = |page: &Arc<Page<RecordBatch>>| page.get().inspect(|_| page.evict());
        self.batches.chunk_by(has_room).map(move |portion| portion.iter().map(read).collect())
    }
}

impl Home<RecordBatch> for Spilled {
    fn read(&self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(self.1.clone(), ipc::decode(&self.0.read()?)?)?)
    }
}
