//! A lowered plan with its certain work done: rows are selected, and certain subplans have run. It can now be
//! evaluated on any number of batches of worlds.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::logical_expr::ident;
use marginalia_algebra::{Chunk, Keys, Node, Stream, Weight};
use marginalia_base::{Control, Result};

use super::{Leaf, Lowered, Scan};
use crate::tables::{RowSet, one_of};
use crate::{Executor, collect_within};

/// More keys than this are matched after the scan, and not by it.
const MOST_KEYS: usize = 4096;

pub struct Bound {
    pub root: Node,
    pub inputs: Vec<Input>,
    pub is_volatile: bool,
}

pub enum Input {
    Scan(Scan, Arc<RowSet>),
    Certain(Vec<RecordBatch>),
}

impl Lowered {
    pub fn bind(self, executor: &Executor, control: &Control) -> Result<Bound> {
        let mut inputs = Vec::new();
        for leaf in self.leaves {
            control.check()?;
            inputs.push(match leaf {
                Leaf::Scan(scan) => {
                    // A subquery's domain scans its outer table again, under the same conditions.
                    let selected = inputs.iter().find_map(|input| match input {
                        Input::Scan(earlier, rows) if earlier.selects_like(&scan) => Some(Ok(rows.clone())),
                        _ => None,
                    });
                    let rows = selected.unwrap_or_else(|| scan.stored.select(&scan.conditions).map(Arc::new))?;
                    Input::Scan(scan, rows)
                }
                Leaf::Certain(plan) => {
                    Input::Certain(collect_within(executor.run(&plan, control)?, executor.memory_bytes())?)
                }
            });
        }
        Ok(Bound { root: self.root, inputs, is_volatile: self.is_volatile })
    }
}

impl Input {
    pub fn scan(&self) -> Option<&Scan> {
        if let Input::Scan(scan, _) = self { Some(scan) } else { None }
    }

    /// At least the rows that match `keys`, and of a table only those `within` a set. The caller knows the worlds, so
    /// `variables` gives the rows whose uncertain cell holds no evidence.
    pub fn stream<'a, W: Weight + 'a>(
        &'a self,
        keys: &[Keys],
        within: Option<&RowSet>,
        variables: impl FnOnce(&'a Scan, Arc<RowSet>) -> Stream<'a, W>,
    ) -> Result<Stream<'a, W>> {
        let (scan, selected) = match self {
            Input::Scan(scan, selected) => (scan, selected),
            Input::Certain(batches) => {
                let rows = |batch: &RecordBatch| Chunk::certain(batch.columns().to_vec(), batch.num_rows());
                return Ok(Stream::new(batches.len(), move |piece, sink| sink(rows(&batches[piece])?)));
            }
        };
        let mut rows = within.map_or(selected.clone(), |within| Arc::new(within.intersection(selected)));
        let usable = keys
            .iter()
            .filter(|keys| keys.values.len() <= MOST_KEYS && !scan.stored.is_uncertain(scan.columns[keys.column]));
        let conditions =
            usable.map(|keys| one_of(ident(scan.stored.field(scan.columns[keys.column]).name()), &keys.values));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        if !conditions.is_empty() {
            rows = Arc::new(scan.stored.within(Some(rows)).select(&conditions)?);
        }
        let certain = scan.certain_rows(rows.clone());
        Ok(if scan.uncertain.is_some() { Stream::concat(vec![certain, variables(scan, rows)]) } else { certain })
    }
}

impl Scan {
    fn selects_like(&self, other: &Scan) -> bool {
        let (own, others) = (&self.stored, &other.stored);
        Arc::ptr_eq(&own.table, &others.table) && own.rows == others.rows && self.conditions == other.conditions
    }

    /// The scan's columns for some offsets of a segment, with these values of the uncertain column.
    pub fn gather<W>(&self, segment: usize, offsets: Vec<u32>, values: Vec<u32>, weights: Vec<W>) -> Result<Chunk<W>> {
        let (offsets, values) = (UInt32Array::from(offsets), UInt32Array::from(values));
        let column = |&column: &usize| -> Result<ArrayRef> {
            match self.stored.is_uncertain(column) {
                true => self.stored.decode(column, &values),
                false => Ok(take(&self.stored.column(segment, column)?, &offsets, None)?),
            }
        };
        Ok(Chunk { columns: self.columns.iter().map(column).collect::<Result<_>>()?, weights })
    }

    /// The rows that are the same in every world: all of them, or those with wanted evidence.
    fn certain_rows<'a, W: Weight + 'a>(&'a self, rows: Arc<RowSet>) -> Stream<'a, W> {
        let table = &self.stored.table;
        let has_rows =
            |&segment: &usize| self.uncertain.as_ref().is_none_or(|(column, _)| table.has_evidence(segment, *column));
        let segments: Vec<usize> = rows.segments().map(|(segment, _)| segment).filter(has_rows).collect();
        Stream::new(segments.len(), move |piece, sink| {
            let segment = segments[piece];
            let mut rows = rows.segment(segment).expect("listed").clone();
            if let Some((column, wanted)) = &self.uncertain {
                let is_wanted = |(selected, value): (bool, Option<u32>)| {
                    selected && value.is_some_and(|value| wanted[value as usize])
                };
                rows = rows.iter().zip(&table.evidence(segment, *column)?).map(is_wanted).collect();
            }
            let (columns, count) = self.stored.read(segment, &rows, &self.columns)?;
            sink(Chunk::certain(columns, count)?)
        })
    }
}
