//! Merging equal rows: the one operator that holds rows in memory.

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{Result, in_parallel};
use marginalia_values::keys::{has_key, key};
use rayon::prelude::*;

use crate::fingerprint::of_bits;
use crate::stream::{Sink, compact};
use crate::{Chunk, Context, RowIndex, Stream, Weight, fingerprints, take_columns};

/// Fewer pieces than this do not repay the merging of a second thread's rows.
const PIECES_PER_THREAD: usize = 32;

/// Whether a reader needs to know how often a row occurs, or only where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Multiplicity {
    Bag,
    Set,
}

/// Distinct rows with a value for each, in the order in which they were first seen, on any number of threads.
#[derive(Clone)]
pub struct Consolidated<V> {
    index: RowIndex,
    is_verbatim: bool,
    /// For each column, its values in runs.
    columns: Vec<Vec<ArrayRef>>,
    pub values: Vec<V>,
}

impl<V> Consolidated<V> {
    /// Of equal rows that are written differently, the first stands for all.
    pub fn new(types: &[DataType]) -> Self {
        let columns = types.iter().map(|data_type| vec![new_empty_array(data_type)]).collect();
        Consolidated { index: RowIndex::default(), is_verbatim: false, columns, values: Vec::new() }
    }

    /// For rows that an expression may yet read, and which it could tell apart: `1 mon` is not merged with `30 days`.
    pub fn verbatim(types: &[DataType]) -> Self {
        Consolidated { is_verbatim: true, ..Consolidated::new(types) }
    }

    /// Gives each row's item to `first` if the row is new, and else to `again`. Returns the rows' numbers.
    pub fn merge<T>(
        &mut self,
        columns: &[ArrayRef],
        items: impl ExactSizeIterator<Item = T>,
        first: impl Fn(T) -> V,
        again: impl Fn(&mut V, T),
    ) -> Result<Vec<u32>> {
        // Looking all rows up before touching any value lets the cache misses of both loops overlap.
        let prints = if self.is_verbatim { of_bits(columns, items.len()) } else { fingerprints(columns, items.len()) }?;
        let numbers = self.index.insert_all(&prints);
        let mut new_rows = Vec::new();
        for (row, (item, &number)) in items.zip(&numbers).enumerate() {
            match self.values.get_mut(number as usize) {
                Some(value) => again(value, item),
                None => {
                    self.values.push(first(item));
                    new_rows.push(row as u32);
                }
            }
        }
        if !new_rows.is_empty() {
            let taken = take_columns(columns, new_rows)?;
            self.columns.iter_mut().zip(taken).for_each(|(runs, run)| runs.push(compact(run)));
        }
        Ok(numbers)
    }

    pub fn columns(&mut self) -> Result<Vec<ArrayRef>> {
        for runs in self.columns.iter_mut().filter(|runs| runs.len() > 1) {
            *runs = vec![concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?];
        }
        Ok(self.columns.iter().map(|runs| runs[0].clone()).collect())
    }
}

impl<W: Weight> Consolidated<W> {
    fn absorb(&mut self, chunk: Chunk<W>, multiplicity: Multiplicity, context: &Context) -> Result<()> {
        let Chunk { columns, mut weights } = chunk;
        if multiplicity == Multiplicity::Set {
            self.merge(&columns, weights.into_iter(), |first| first, |sum, more| sum.unite(&more))?;
        } else {
            let take = |first: &mut W| std::mem::replace(first, W::constant(0));
            let (numbers, mut rest) = (self.merge(&columns, weights.iter_mut(), take, |_, _| ())?, &weights[..]);
            for run in numbers.chunk_by(|a, b| a == b) {
                self.values[run[0] as usize].add_all(rest.split_off(..run.len()).expect("a weight for each row"));
            }
        }
        context.hold(self.values.len())
    }

    fn into_chunk(mut self) -> Result<Chunk<W>> {
        Ok(Chunk { columns: self.columns()?, weights: self.values })
    }
}

/// Whether rows of these columns may be equal though they are written differently.
pub fn may_have_equals(columns: &[ArrayRef]) -> bool {
    columns.iter().any(|column| has_key(column.data_type()))
}

impl<W: Weight> Chunk<W> {
    /// Of consolidated rows, merges those that are equal but written differently.
    pub fn merge_equals(self, context: &Context) -> Result<Self> {
        if !may_have_equals(&self.columns) {
            return Ok(self);
        }
        let mut rows = Consolidated::new(&self.columns.iter().map(|it| it.data_type().clone()).collect::<Vec<_>>());
        rows.absorb(self.without_zeros()?, Multiplicity::Bag, context)?;
        rows.into_chunk()
    }
}

impl<'a, W: Weight + 'a> Stream<'a, W> {
    /// Each row that is written alike once, with the sum of its weights. A row that is in no world is left out.
    pub fn consolidate(self, types: &[DataType], multiplicity: Multiplicity, context: &Context) -> Result<Chunk<W>> {
        let mut rows = Consolidated::verbatim(types);
        self.drain(types, multiplicity, context, &mut |chunk| rows.absorb(chunk, multiplicity, context))?;
        let rows = rows.into_chunk()?.without_zeros()?;
        // The first of equal values will stand for all.
        let is_respelled =
            |column: &ArrayRef| has_key(column.data_type()) && key(column).is_ok_and(|key| *key != **column);
        if context.is_orderly && rows.columns.iter().any(is_respelled) { rows.sorted() } else { Ok(rows) }
    }

    /// Gives all the rows to a sink that merges equal ones. A long stream is first merged in shares, on all threads.
    pub(crate) fn drain(
        self,
        types: &[DataType],
        multiplicity: Multiplicity,
        context: &Context,
        sink: &mut Sink<W>,
    ) -> Result<()> {
        let threads = if self.is_costly { self.pieces } else { self.pieces / PIECES_PER_THREAD };
        let threads = threads.clamp(1, rayon::current_num_threads());
        if threads == 1 {
            return (0..self.pieces).try_for_each(|piece| self.produce(piece, sink));
        }
        let share = |thread: usize| {
            let mut rows = Consolidated::verbatim(types);
            for piece in self.pieces * thread / threads..self.pieces * (thread + 1) / threads {
                self.produce(piece, &mut |chunk| rows.absorb(chunk, multiplicity, context))?;
            }
            rows.into_chunk()
        };
        in_parallel(|| (0..threads).into_par_iter().map(share).collect::<Result<Vec<_>>>())?
            .into_iter()
            .try_for_each(sink)
    }
}
