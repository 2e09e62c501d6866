//! Hash join. A pair weighs the product of its rows; a row without a match weighs `w · none(Σ matches)`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use marginalia_base::{Code, Result};

use super::groups::Groups;
use crate::stream::{CHUNK_ROWS, Sink};
use crate::{Chunk, Context, Join, JoinKind, Weight, fingerprints, take_columns};

/// It leaves room in 128 bits to add up many such products.
const MOST_PRODUCT_BITS: u32 = 96;

pub struct Index<'a, W> {
    join: &'a Join,
    rows: Chunk<W>,
    groups: Groups,
    /// Of the largest weight.
    bits: u32,
}

/// Row numbers of the probing chunk and of the index.
#[derive(Default)]
struct Pairs {
    probing: Vec<u32>,
    indexed: Vec<u32>,
}

impl<'a, W: Weight> Index<'a, W> {
    pub fn new(join: &'a Join, rows: Chunk<W>) -> Result<Self> {
        let keys = key_columns(join, &rows, join.index_left);
        let can_match = |row: u32| join.null_equals_null || keys.iter().all(|key| key.is_valid(row as usize));
        let keyed = (0..).zip(fingerprints(keys.iter().copied(), rows.len())?).filter(|&(row, _)| can_match(row));
        let groups = Groups::new(keyed);
        Ok(Index { join, bits: rows.weights.iter().map(W::bits).max().unwrap_or(0), rows, groups })
    }

    pub fn multiplies(&self) -> bool {
        self.groups.row_count() > 2 * self.groups.len()
    }

    pub fn probe(&self, chunk: Chunk<W>, context: &Context, sink: &mut Sink<W>) -> Result<()> {
        let kind = self.join.kind;
        if self.bits > 1 && chunk.weights.iter().any(|weight| weight.bits() + self.bits > MOST_PRODUCT_BITS) {
            let message = format!("a join repeats one row more than the limit of about 2^{MOST_PRODUCT_BITS} times");
            return Err(Code::NUMERIC_VALUE_OUT_OF_RANGE.error(message));
        }
        let mut matched = vec![W::constant(0); if kind == JoinKind::Inner { 0 } else { chunk.len() }];
        let mut flush = |pairs: Pairs| {
            let pairs = self.satisfying(&chunk, pairs)?;
            context.joined(pairs.probing.len())?;
            let weights = pairs.probing.iter().zip(&pairs.indexed);
            let weights = weights.map(|(&row, &other)| (row as usize, &self.rows.weights[other as usize]));
            if kind != JoinKind::Inner {
                weights.clone().for_each(|(row, other)| matched[row].unite(other));
            }
            if !matches!(kind, JoinKind::Inner | JoinKind::Left) {
                return Ok(());
            }
            let weights = weights.map(|(row, other)| chunk.weights[row].times(other)).collect();
            sink(Chunk { columns: self.side_by_side(&chunk, &pairs)?, weights }.without_zeros()?)
        };
        let mut pairs = Pairs::default();
        for (row, key) in (0..).zip(fingerprints(key_columns(self.join, &chunk, !self.join.index_left), chunk.len())?) {
            for &other in self.groups.find(&key) {
                pairs.probing.push(row);
                pairs.indexed.push(other);
                if pairs.probing.len() == CHUNK_ROWS {
                    flush(std::mem::take(&mut pairs))?;
                }
            }
        }
        flush(pairs)?;

        let mut emit = |test: fn(&W) -> W, appended: Vec<ArrayRef>| {
            let weights = chunk.weights.iter().zip(&matched).map(|(row, matched)| row.times(&test(matched))).collect();
            sink(Chunk { columns: [chunk.columns.clone(), appended].concat(), weights }.without_zeros()?)
        };
        let mark = |found: bool| vec![Arc::new(BooleanArray::from(vec![found; chunk.len()])) as ArrayRef];
        let nulls = |column: &ArrayRef| new_null_array(column.data_type(), chunk.len());
        match kind {
            JoinKind::Inner => Ok(()),
            JoinKind::Left => emit(W::none, self.rows.columns.iter().map(nulls).collect()),
            JoinKind::Semi => emit(W::any, Vec::new()),
            JoinKind::Anti => emit(W::none, Vec::new()),
            JoinKind::Mark => emit(W::any, mark(true)).and_then(|()| emit(W::none, mark(false))),
        }
    }

    fn satisfying(&self, chunk: &Chunk<W>, mut pairs: Pairs) -> Result<Pairs> {
        if let Some(condition) = self.join.condition.as_ref().filter(|_| !pairs.probing.is_empty()) {
            let holds = condition(&self.side_by_side(chunk, &pairs)?, pairs.probing.len())?;
            for rows in [&mut pairs.probing, &mut pairs.indexed] {
                let mut holds = holds.as_boolean().iter();
                rows.retain(|_| holds.next() == Some(Some(true)));
            }
        }
        Ok(pairs)
    }

    fn side_by_side(&self, chunk: &Chunk<W>, pairs: &Pairs) -> Result<Vec<ArrayRef>> {
        let probing = take_columns(&chunk.columns, pairs.probing.clone())?;
        let indexed = take_columns(&self.rows.columns, pairs.indexed.clone())?;
        Ok(if self.join.index_left { [indexed, probing] } else { [probing, indexed] }.concat())
    }
}

fn key_columns<'c, W>(join: &Join, rows: &'c Chunk<W>, left: bool) -> Vec<&'c ArrayRef> {
    join.keys.iter().map(|key| &rows.columns[if left { key.0 } else { key.1 }]).collect()
}
