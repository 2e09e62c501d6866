//! One column of one segment: the unit of storage and of paging. It never changes.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray, downcast_primitive_array};
use arrow::compute::{max, min};
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use itertools::Itertools;
use marginalia_base::{Cache, Evictable, Frame, Home, Pack, Page, Result};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::storage::{Record, ipc};

/// Bounds stay in memory, so a chunk has none if they are longer.
const MOST_BOUNDS_BYTES: usize = 1024;

pub struct Chunk {
    values: Arc<Page<ArrayRef>>,
    null_count: usize,
    /// Known before the values can leave memory.
    bounds: OnceLock<Option<ArrayRef>>,
    checksum: OnceLock<u64>,
    place: Mutex<Option<Arc<Place>>>,
}

/// Where a chunk is on disk.
pub(crate) enum Place {
    /// Until its commit.
    Scratch(Frame),
    File(Record),
}

impl Place {
    fn encoded(&self) -> Result<Vec<u8>> {
        match self {
            Place::Scratch(frame) => frame.read(),
            Place::File(record) => record.read(),
        }
    }
}

impl Home<ArrayRef> for Place {
    fn read(&self) -> Result<ArrayRef> {
        Ok(ipc::decode(&self.encoded()?)?.remove(0))
    }
}

impl Chunk {
    pub(crate) fn new(values: ArrayRef) -> Arc<Chunk> {
        let values = release_unused_text(values);
        let bytes = match values.data_type().primitive_width() {
            // It may be a slice of a far longer array.
            Some(width) => width * values.len(),
            None => values.get_buffer_memory_size(),
        };
        let (null_count, values) = (values.null_count(), Page::new(values, bytes));
        Arc::new(Chunk {
            values,
            null_count,
            bounds: OnceLock::new(),
            checksum: OnceLock::new(),
            place: Mutex::default(),
        })
    }

    /// One that the data file holds, and that has yet to be read.
    pub(crate) fn unread(
        record: Record,
        (null_count, bounds): (usize, Option<ArrayRef>),
        bytes: usize,
        cache: &Arc<Cache>,
    ) -> Arc<Chunk> {
        let (checksum, place) = (record.checksum.into(), Arc::new(Place::File(record)));
        let values = Page::at(place.clone(), bytes, cache);
        Arc::new(Chunk { values, null_count, bounds: bounds.into(), checksum, place: Mutex::new(Some(place)) })
    }

    /// Deleted rows included. An uncertain column is stored as its evidence: a nullable `UInt32` index into its domain.
    pub fn values(&self) -> Result<ArrayRef> {
        self.values.get()
    }

    pub fn null_count(&self) -> usize {
        self.null_count
    }

    /// `[min, max]` of the values that are not NULL. `None` says nothing: there is no value, they are long, or the type
    /// is neither primitive nor text.
    pub fn bounds(&self) -> Option<&ArrayRef> {
        let is_short = |bounds: &ArrayRef| {
            bounds.as_string_view_opt().is_none_or(|text| text.total_buffer_bytes_used() <= MOST_BOUNDS_BYTES)
        };
        self.bounds.get_or_init(|| bounds(&self.values().ok()?).filter(is_short)).as_ref()
    }

    /// Lets the values leave memory now, if they are on disk.
    pub fn release(&self) {
        self.values.evict();
    }

    pub(crate) fn bytes(&self) -> usize {
        self.values.bytes
    }

    pub(crate) fn place(&self) -> Option<Arc<Place>> {
        self.place.lock().clone()
    }

    /// As it is stored.
    pub fn encoded(&self) -> Result<Vec<u8>> {
        self.place().map_or_else(|| Ok(ipc::encode([self.values()?])?), |place| place.encoded())
    }

    /// Of [`Chunk::encoded`].
    pub(crate) fn checksum(&self) -> Result<u64> {
        let checksum =
            self.checksum.get().map_or_else(|| self.encoded().map(|bytes| xxh3_64(&bytes)), |&own| Ok(own))?;
        Ok(*self.checksum.get_or_init(|| checksum))
    }

    /// Moves it from memory to a working file, unless the disk is full.
    pub(crate) fn spill(&self, encoded: Vec<u8>, pack: &Arc<Pack>, cache: &Arc<Cache>) {
        for frame in pack.append(&[encoded]).unwrap_or_default() {
            self.settle(Place::Scratch(frame), Some(cache));
            self.release();
        }
    }

    /// Without a cache, the values stay in memory.
    pub(crate) fn settle(&self, place: Place, cache: Option<&Arc<Cache>>) {
        self.bounds();
        if let Place::File(record) = &place {
            self.checksum.get_or_init(|| record.checksum);
        }
        let mut own = self.place.lock();
        // Another session may have committed it meanwhile.
        if !matches!((own.as_deref(), &place), (Some(_), Place::Scratch(_))) {
            let place = own.insert(Arc::new(place)).clone();
            cache.inspect(|cache| self.values.settle(place, cache));
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Chunk of {} bytes", self.bytes())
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
            // A view holds the first four bytes of its text, which rule out most rows.
            let text = array.as_string_view();
            let start = |row: usize| ((text.views()[row] >> 32) as u32).swap_bytes();
            let rows = || (0..text.len()).filter(|&row| text.is_valid(row));
            let (least, most) = rows().map(start).minmax().into_option()?;
            let starting = |with: u32| rows().filter(move |&row| start(row) == with).map(|row| text.value(row));
            Some(Arc::new(StringViewArray::from_iter_values([starting(least).min()?, starting(most).max()?])))
        }
        _ => None,
    )
}

/// Text arrays share buffers with the arrays that they were cut from, which would keep those alive and on disk.
pub(crate) fn release_unused_text(array: ArrayRef) -> ArrayRef {
    let Some(text) = array.as_string_view_opt() else { return array };
    let held_bytes: usize = text.data_buffers().iter().map(|buffer| buffer.len()).sum();
    let fragmented = text.data_buffers().len() > 16;
    if fragmented || held_bytes > text.total_buffer_bytes_used() { Arc::new(text.gc()) } else { array }
}
