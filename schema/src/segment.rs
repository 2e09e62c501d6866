//! A run of rows that never changes: the unit of sharing between snapshots, of pruning and of storage.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewArray, downcast_primitive_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, max, max_string_view, min, min_string_view};
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use marginalia_base::Result;

/// Row `r` of a table lives in segment `r / SEGMENT_ROWS`. Only the last segment may be shorter.
pub const SEGMENT_ROWS: usize = 8192;

#[derive(Debug)]
pub struct Segment {
    columns: Vec<ArrayRef>,
    live: Option<BooleanBuffer>,
    bounds: Vec<OnceLock<Option<ArrayRef>>>,
}

impl Segment {
    pub(crate) fn new(columns: Vec<ArrayRef>, live: Option<BooleanBuffer>) -> Arc<Self> {
        let bounds = vec![OnceLock::new(); columns.len()];
        Arc::new(Segment { columns: columns.into_iter().map(release_unused_text).collect(), live, bounds })
    }

    /// Deleted rows included. An uncertain column is stored as its evidence: a nullable `UInt32` index into its domain.
    pub fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    /// Deleted rows included.
    pub fn len(&self) -> usize {
        self.columns[0].len()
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
        let Some(live) = self.live.clone() else { return Ok(self.columns[column].clone()) };
        Ok(filter(&self.columns[column], &BooleanArray::new(live, None))?)
    }

    /// `[min, max]` of the stored values that are not NULL, deleted rows included.
    /// `None` says nothing: there is no value, or the type is neither primitive nor text.
    pub fn bounds(&self, column: usize) -> Option<&ArrayRef> {
        self.bounds[column].get_or_init(|| bounds(&self.columns[column])).as_ref()
    }
}

pub(crate) fn bounds(array: &dyn Array) -> Option<ArrayRef> {
    fn primitive<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>) -> Option<ArrayRef>
    where
        T::Native: PartialOrd,
    {
        let ends = PrimitiveArray::<T>::from_iter_values([min(array)?, max(array)?]);
        Some(Arc::new(ends.with_data_type(array.data_type().clone())))
    }
    downcast_primitive_array!(
        array => primitive(array),
        DataType::Utf8View => {
            let text = array.as_string_view();
            Some(Arc::new(StringViewArray::from_iter_values([min_string_view(text)?, max_string_view(text)?])))
        }
        _ => None,
    )
}

/// Text arrays share buffers with the arrays that they were cut from, which would keep those alive and on disk.
fn release_unused_text(array: ArrayRef) -> ArrayRef {
    let Some(text) = array.as_string_view_opt() else { return array };
    let held_bytes: usize = text.data_buffers().iter().map(|buffer| buffer.len()).sum();
    let fragmented = text.data_buffers().len() > 16;
    if fragmented || held_bytes > text.total_buffer_bytes_used() { Arc::new(text.gc()) } else { array }
}
