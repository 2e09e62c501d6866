//! A run of rows that never changes: the unit of sharing between snapshots, and of pruning.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use marginalia_base::Result;

use crate::Chunk;

/// Row `r` of a table lives in segment `r / SEGMENT_ROWS`. Only the last segment may be shorter.
pub const SEGMENT_ROWS: usize = 8192;

#[derive(Clone, Debug)]
pub struct Segment {
    pub(crate) chunks: Vec<Arc<Chunk>>,
    pub(crate) len: usize,
    pub(crate) live: Option<BooleanBuffer>,
}

impl Segment {
    pub(crate) fn new(columns: Vec<ArrayRef>, live: Option<BooleanBuffer>) -> Arc<Self> {
        Arc::new(Segment { len: columns[0].len(), chunks: columns.into_iter().map(Chunk::new).collect(), live })
    }

    /// One for each column.
    pub fn chunks(&self) -> &[Arc<Chunk>] {
        &self.chunks
    }

    /// Deleted rows included.
    pub fn column(&self, column: usize) -> Result<ArrayRef> {
        self.chunks[column].values()
    }

    /// Deleted rows included.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `None` if no row was deleted.
    pub fn live(&self) -> Option<&BooleanBuffer> {
        self.live.as_ref()
    }

    pub fn is_live(&self, offset: usize) -> bool {
        offset < self.len() && self.live.as_ref().is_none_or(|live| live.value(offset))
    }

    pub fn live_rows(&self) -> usize {
        self.live.as_ref().map_or(self.len(), BooleanBuffer::count_set_bits)
    }

    /// A column without the deleted rows.
    pub fn live_values(&self, column: usize) -> Result<ArrayRef> {
        let Some(live) = self.live.clone() else { return self.column(column) };
        Ok(filter(&self.column(column)?, &BooleanArray::new(live, None))?)
    }
}
