//! Weighted rows in flight.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::{FilterBuilder, SortColumn, SortOptions, lexsort_to_indices, partition, take};
use marginalia_base::Result;

use crate::Weight;

/// Chunks of this many rows stay in cache from one operator to the next.
pub(crate) const CHUNK_ROWS: usize = 2048;

/// Some rows, and a weight for each.
#[derive(Clone)]
pub struct Chunk<W> {
    pub columns: Vec<ArrayRef>,
    pub weights: Vec<W>,
}

impl<W: Weight> Chunk<W> {
    /// Ordinary rows, which are the same in every world. Equal neighbours become one row.
    pub fn certain(columns: Vec<ArrayRef>, rows: usize) -> Result<Self> {
        if columns.is_empty() {
            return Ok(Chunk { columns, weights: vec![W::constant(rows as i64)] });
        }
        if columns.iter().any(|column| column.data_type().is_nested()) {
            return Ok(Chunk { columns, weights: vec![W::constant(1); rows] });
        }
        let runs = partition(&columns)?.ranges();
        let columns = take_columns(&columns, runs.iter().map(|run| run.start as u32).collect())?;
        Ok(Chunk { columns, weights: runs.iter().map(|run| W::constant(run.len() as i64)).collect() })
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// The rows for which `keep` is true, not false or NULL.
    pub fn filter(mut self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self);
        }
        let predicate = FilterBuilder::new(keep).optimize().build();
        self.columns = self.columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        let mut keep = keep.iter();
        self.weights.retain(|_| keep.next() == Some(Some(true)));
        Ok(self)
    }

    /// The numbers of its rows, by these columns and then by all. It copies no value, since a join may repeat long ones.
    pub(crate) fn order(&self, first: &[(usize, SortOptions)]) -> Result<Vec<u32>> {
        let keys = first.iter().copied().chain((0..self.columns.len()).map(|column| (column, SortOptions::default())));
        let key =
            |(column, options): (usize, _)| SortColumn { values: self.columns[column].clone(), options: Some(options) };
        let keys: Vec<SortColumn> = keys.map(key).collect();
        Ok(if keys.is_empty() {
            (0..self.len() as u32).collect()
        } else {
            lexsort_to_indices(&keys, None)?.values().to_vec()
        })
    }

    pub(crate) fn sorted(mut self) -> Result<Self> {
        let order = self.order(&[])?;
        let take = |&row: &u32| std::mem::replace(&mut self.weights[row as usize], W::constant(0));
        Ok(Chunk { weights: order.iter().map(take).collect(), columns: take_columns(&self.columns, order)? })
    }

    pub(crate) fn without_zeros(self) -> Result<Self> {
        let keep = BooleanArray::from_iter(self.weights.iter().map(|weight| !weight.is_zero()));
        self.filter(&keep)
    }
}

pub fn take_columns(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let rows = UInt32Array::from(rows);
    Ok(columns.iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>()?)
}

/// A column of text refers to all the buffers of the one that it was taken from, until it is compacted.
pub fn compact(column: ArrayRef) -> ArrayRef {
    column.as_string_view_opt().map_or_else(|| column.clone(), |text| Arc::new(text.gc()))
}

pub type Sink<'s, W> = dyn FnMut(Chunk<W>) -> Result<()> + 's;
type Producer<'a, W> = dyn Fn(usize, &mut Sink<W>) -> Result<()> + Send + Sync + 'a;

/// A relation that is yet to be computed, in pieces that any thread can produce.
pub struct Stream<'a, W> {
    pub(crate) pieces: usize,
    /// Whether even one piece repays a thread.
    pub(crate) is_costly: bool,
    produce: Box<Producer<'a, W>>,
}

impl<'a, W: Weight + 'a> Stream<'a, W> {
    pub fn new(pieces: usize, produce: impl Fn(usize, &mut Sink<W>) -> Result<()> + Send + Sync + 'a) -> Self {
        Stream { pieces, is_costly: false, produce: Box::new(produce) }
    }

    pub(crate) fn costly(self) -> Self {
        Stream { is_costly: true, ..self }
    }

    pub fn of(rows: Chunk<W>) -> Self {
        Stream::new(rows.len().div_ceil(CHUNK_ROWS), move |piece, sink| {
            let start = piece * CHUNK_ROWS;
            let length = CHUNK_ROWS.min(rows.len() - start);
            let columns = rows.columns.iter().map(|column| column.slice(start, length)).collect();
            sink(Chunk { columns, weights: rows.weights[start..][..length].to_vec() })
        })
    }

    pub fn concat(mut streams: Vec<Self>) -> Self {
        if streams.len() == 1 {
            return streams.remove(0);
        }
        Stream::new(streams.iter().map(|stream| stream.pieces).sum(), move |mut piece, sink| {
            for stream in &streams {
                if piece < stream.pieces {
                    return stream.produce(piece, sink);
                }
                piece -= stream.pieces;
            }
            Ok(())
        })
    }

    pub(crate) fn produce(&self, piece: usize, sink: &mut Sink<W>) -> Result<()> {
        (self.produce)(piece, &mut |chunk| if chunk.is_empty() { Ok(()) } else { sink(chunk) })
    }

    pub(crate) fn flat_map(self, step: impl Fn(Chunk<W>, &mut Sink<W>) -> Result<()> + Send + Sync + 'a) -> Self {
        let is_costly = self.is_costly;
        Stream {
            is_costly,
            ..Stream::new(self.pieces, move |piece, sink| self.produce(piece, &mut |chunk| step(chunk, sink)))
        }
    }

    pub fn map(self, step: impl Fn(Chunk<W>) -> Result<Chunk<W>> + Send + Sync + 'a) -> Self {
        self.flat_map(move |chunk, sink| sink(step(chunk)?))
    }

    pub(crate) fn negated(self) -> Self {
        let minus_one = W::constant(-1);
        self.map(move |mut chunk| {
            chunk.weights.iter_mut().for_each(|weight| *weight = weight.times(&minus_one));
            Ok(chunk)
        })
    }
}
