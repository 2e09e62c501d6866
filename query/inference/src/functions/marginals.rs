//! `marginals`: each cell's distribution, in brief.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::Expr;
use marginalia_base::Result;
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::{RowSet, Stored};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::SEGMENT_ROWS;
use marginalia_worlds::{Batch, Occurrence, Quality};
use rayon::prelude::*;

use super::recipe::{computed, field, selected};
use crate::context::QueryContext;
use crate::convergence::{Estimator, converge};

pub const FUNCTION: TableFunction =
    TableFunction { name: "marginals", usage: "marginals('table', 'column')", named: &[], plan };

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[2])?;
    let stored = call.table(0)?;
    let column = call.uncertain_column(&stored, 1)?;
    let (value, float) = (stored.field(column).data_type(), &DataType::Float64);
    let mut fields: Vec<_> = stored.table.primary_key.iter().map(|&key| stored.field(key).clone()).collect();
    fields.extend([field("best", value), field("probability", float), field("runner_up", value)]);
    fields.extend([field("entropy", float), field("observed", value)]);
    computed(call, fields, move |query, filters, schema| marginals(query, &stored, column, filters, schema))
}

fn marginals(
    query: &QueryContext,
    stored: &Stored,
    column: usize,
    filters: &[Expr],
    schema: &SchemaRef,
) -> Result<Vec<RecordBatch>> {
    let table = &stored.table;
    let rows = selected(stored, filters, |key| table.primary_key.contains(&key))?;
    let mut counter = Counter { column: ColumnId::new(table, column), rows: rows.clone(), parts: Vec::new() };
    let reads = vec![(counter.column, rows.clone())];
    query.ground(&reads)?;
    let worlds = converge(query, &reads, &mut counter)?.worlds as f64;
    let summaries = counter.parts.into_par_iter().flat_map_iter(|counts| {
        counts.chunk_by(|a, b| a.row == b.row).map(|cell| Summary::new(cell, worlds)).collect::<Vec<_>>()
    });
    let mut summaries: Vec<Summary> = summaries.collect();
    summaries.par_sort_by_key(|summary| summary.row);

    let mut sampled = summaries.into_iter();
    let batch = |(segment, rows): (usize, _)| {
        let evidence: UInt32Array = table
            .evidence(segment, column)?
            .iter()
            .zip(rows)
            .filter_map(|(value, is_selected): (_, bool)| is_selected.then_some(value))
            .collect();
        let certain = |best| Summary {
            row: (segment * SEGMENT_ROWS) as u32,
            best,
            runner_up: None,
            probability: 1.0,
            entropy: 0.0,
        };
        let cells: Vec<Summary> = evidence
            .iter()
            .map(|value| value.map(certain).or_else(|| sampled.next()).expect("every free cell was drawn"))
            .collect();
        let values = |value: fn(&Summary) -> Option<u32>| {
            stored.decode(column, &UInt32Array::from_iter(cells.iter().map(value)))
        };
        let floats = |value: fn(&Summary) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(cells.iter().map(value)))
        };
        let (mut columns, _) = stored.read(segment, rows, &table.primary_key)?;
        columns.extend([
            values(|cell| Some(cell.best))?,
            floats(|cell| cell.probability),
            values(|cell| cell.runner_up)?,
        ]);
        columns.push(floats(|cell| cell.entropy));
        columns.extend(stored.read(segment, rows, &[column])?.0);
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    };
    rows.segments().map(batch).collect()
}

#[derive(Clone, Copy)]
struct Count {
    row: u32,
    value: u32,
    worlds: u32,
}

struct Counter {
    column: ColumnId,
    rows: Arc<RowSet>,
    /// In the order of row and value.
    parts: Vec<Vec<Count>>,
}

impl Estimator for Counter {
    fn add(&mut self, batch: Batch) -> Result<()> {
        self.parts.resize(batch.part_count(), Vec::new());
        self.parts.par_iter_mut().enumerate().try_for_each(|(part, counts)| {
            batch.visit(part, self.column, |Occurrence { row, value, worlds }| {
                counts.extend(self.rows.contains(row).then(|| Count { row, value, worlds: worlds.support().count() }));
            })?;
            counts.sort_by_key(|count| (count.row, count.value));
            counts.dedup_by(|next, count| {
                let is_same = (next.row, next.value) == (count.row, count.value);
                count.worlds += if is_same { next.worlds } else { 0 };
                is_same
            });
            Ok(())
        })
    }

    /// Single cells are what a component's diagnosis watches, so its effective worlds bound their errors.
    fn largest_error(&mut self, _: &Quality) -> Result<f64> {
        Ok(0.0)
    }
}

struct Summary {
    row: u32,
    best: u32,
    runner_up: Option<u32>,
    probability: f64,
    /// In bits.
    entropy: f64,
}

impl Summary {
    fn new(cell: &[Count], worlds: f64) -> Self {
        let commonest = |but: Option<u32>| {
            cell.iter().rev().filter(|count| Some(count.value) != but).max_by_key(|count| count.worlds)
        };
        let best = commonest(None).expect("a cell has a value");
        let shares = cell.iter().map(|count| f64::from(count.worlds) / worlds);
        Summary {
            row: best.row,
            best: best.value,
            runner_up: commonest(Some(best.value)).map(|count| count.value),
            probability: f64::from(best.worlds) / worlds,
            entropy: shares.fold(0.0, |entropy, share| entropy - share * share.log2()),
        }
    }
}
