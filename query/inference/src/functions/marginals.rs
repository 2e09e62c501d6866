//! `marginals`: each cell's distribution, in brief.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::Expr;
use marginalia_base::Result;
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::{Pieces, RowSet, Stored};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::SEGMENT_ROWS;
use marginalia_worlds::{Batch, Occurrence, Quality};
use rayon::prelude::*;

use super::recipe::{computed_in_pieces, field, selected};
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
    computed_in_pieces(call, fields, move |query, filters, schema| marginals(query, &stored, column, filters, schema))
}

fn marginals(
    query: &QueryContext,
    stored: &Stored,
    column: usize,
    filters: &[Expr],
    schema: &SchemaRef,
) -> Result<Pieces> {
    let table = &stored.table;
    let rows = selected(stored, filters, |key| table.primary_key.contains(&key))?;
    let mut counter = Counter { column: ColumnId::new(table, column), rows: rows.clone(), parts: Vec::new() };
    let reads = vec![(counter.column, rows.clone())];
    query.ground(&reads)?;
    let worlds = converge(query, &reads, &mut counter)?.worlds as f64;
    let summarise =
        |counts: Vec<Count>| counts.chunk_by(|a, b| a.row == b.row).map(|cell| Summary::new(cell, worlds)).collect();
    let parts: Vec<Vec<Summary>> = counter.parts.into_par_iter().map(summarise).collect();
    let stored = stored.clone();
    Ok(Pieces::by_segment(schema.clone(), &rows, move |segment, rows, columns| {
        let all = of_segment(&stored, column, (segment, rows), &parts)?;
        Ok(columns.iter().map(|&column| all[column].clone()).collect())
    }))
}

/// All the columns for some rows of a segment. Each of the `parts` is in the order of its rows.
fn of_segment(
    stored: &Stored,
    column: usize,
    (segment, rows): (usize, &BooleanBuffer),
    parts: &[Vec<Summary>],
) -> Result<Vec<ArrayRef>> {
    let (first, evidence) = ((segment * SEGMENT_ROWS) as u32, stored.table.evidence(segment, column)?);
    let certain = |best| Summary { row: first, best, runner_up: None, probability: 1.0, entropy: 0.0 };
    let mut cells: Vec<Option<Summary>> = evidence.iter().map(|value| value.map(certain)).collect();
    let end = first + cells.len() as u32;
    for part in parts.iter().filter(|part| part.last().is_some_and(|last| first <= last.row && part[0].row < end)) {
        let own = part[part.partition_point(|cell| cell.row < first)..].iter().take_while(|cell| cell.row < end);
        own.for_each(|cell| cells[(cell.row - first) as usize] = Some(*cell));
    }
    let cells: Vec<Summary> = rows.set_indices().map(|at| cells[at].expect("every free cell was drawn")).collect();

    let values =
        |value: fn(&Summary) -> Option<u32>| stored.decode(column, &UInt32Array::from_iter(cells.iter().map(value)));
    let floats =
        |value: fn(&Summary) -> f64| -> ArrayRef { Arc::new(Float64Array::from_iter_values(cells.iter().map(value))) };
    let (mut columns, _) = stored.read(segment, rows, &stored.table.primary_key)?;
    columns.extend([values(|cell| Some(cell.best))?, floats(|cell| cell.probability), values(|cell| cell.runner_up)?]);
    columns.push(floats(|cell| cell.entropy));
    columns.extend(stored.read(segment, rows, &[column])?.0);
    Ok(columns)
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
                counts.extend(self.rows.contains(row).then(|| Count { row, value, worlds: worlds.world_count() }));
            })?;
            counts.sort_by_key(|count| u64::from(count.row) << 32 | u64::from(count.value));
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

#[derive(Clone, Copy)]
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
