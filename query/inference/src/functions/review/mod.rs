//! `review`: the cells whose true values would most narrow an answer.
//!
//! To learn a cell takes `Var(E[answer | cell])` off the answer's variance, on average. The worlds show that, once the
//! `answer` is known in each. They are drawn without tilts, since evidence tells nothing about the model's error.

mod answer;
mod gains;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{SortOptions, concat_batches, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, Result, in_parallel};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::{Computation, RowSet, Summation};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_sampler::calibration::ModelError;
use marginalia_schema::Table;
use marginalia_values::{TEXT, cast, working_type};
use marginalia_worlds::{Batch, Reads, Source};
use rayon::prelude::*;

use self::answer::Answer;
use self::gains::{Cell, Gain};
use super::recipe::{computed, field};
use crate::context::QueryContext;
use crate::evaluation;
use crate::query::RunningQuery;

/// Unless the settings ask for more: where the answer is a sum over rows, and where it is not.
const BATCHES: (usize, usize) = (4, 16);
const MOST_BATCHES: usize = (u16::MAX as usize + 1) / BATCH_WORLDS;
/// In all batches. Fewer are drawn of larger tables.
const MOST_CELLS: usize = 1 << 20;
/// The noise in a gain grows with the variance of the answer, so a sum is taken apart, into at most this many ranges
/// of at least as many rows.
const RANGES: usize = 256;
/// As many labels as a person might give.
const TYPICAL_LABELS: usize = 100;

pub const FUNCTION: TableFunction =
    TableFunction { name: "review", usage: "review($$SELECT count(*) FROM ...$$)", named: &[], plan };

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[1])?;
    let (answer, tables) = call.summation(0)?;
    let key_type = |table: &Arc<Table>| match table.primary_key[..] {
        [key] => table.columns[key].data_type.clone(),
        _ => TEXT,
    };
    let key = tables.iter().map(key_type).all_equal_value().unwrap_or(TEXT);
    let fields = [("table", &TEXT), ("column", &TEXT), ("key", &key), ("gain", &DataType::Float64)];
    computed(call, fields.map(|(name, data_type)| field(name, data_type)).into(), move |query, _, schema| {
        let Computation::Answer(summation) = &answer.computation else { unreachable!("it was chosen so") };
        review(query, summation, schema).map(|rows| vec![rows])
    })
}

fn review(query: &QueryContext, summation: &Summation, schema: &SchemaRef) -> Result<RecordBatch> {
    let bound = RunningQuery::new(query.nested(), None).bind(&summation.plan)?;
    let (answer, reads, worlds) = (Answer::new(summation, &bound), evaluation::reads(&bound), query.worlds()?);
    let columns = ColumnId::all(worlds.catalog()).filter(|(id, ..)| reads.iter().any(|(read, _)| read == id));
    let columns = columns.collect_vec();
    query.ground(&reads)?;
    let batches = draw(query, &reads, &answer)?;
    let (context, control) = (evaluation::context(query), query.control());

    let read = |column: ColumnId, row: u32| reads.iter().any(|(own, rows)| *own == column && rows.contains(row));
    let cells = columns.iter().map(|&(column, ..)| Cell::all(&batches, column, &|row| read(column, row)));
    let mut cells: Vec<Cell> = cells.flatten_ok().try_collect()?;
    let gains: Vec<Gain> = if let (true, [(column, ..)]) = (answer.is_sum, &columns[..]) {
        cells.sort_unstable_by_key(|cell| cell.row);
        let of_range = |rows: Range<u32>| {
            let [first, end] = [rows.start, rows.end].map(|row| cells.partition_point(|cell| cell.row < row));
            let by_world = answer.in_each_world(&batches, Some(&rows.collect::<RowSet>()), &context)?;
            gains::rank(&cells[first..end], by_world, control)
        };
        in_parallel(|| ranges(&batches[0], *column).into_par_iter().map(of_range).collect::<Result<Vec<_>>>())?.concat()
    } else {
        gains::rank(&cells, answer.in_each_world(&batches, None, &context)?, control)?
    };
    advise(query, &reads, &answer, &batches[..1], &gains)?;

    let of_column = |&(id, table, column): &(ColumnId, &Arc<Table>, usize)| {
        let gains = gains.iter().filter(|gain| gain.column == id).collect_vec();
        let constant = |text: &str| Arc::new(StringViewArray::from_iter_values(gains.iter().map(|_| text))) as ArrayRef;
        let keys = keys(table, &gains.iter().map(|gain| gain.row).collect_vec(), schema.field(2).data_type())?;
        let gains = Arc::new(Float64Array::from_iter_values(gains.iter().map(|gain| gain.variance)));
        Ok(RecordBatch::try_new(
            schema.clone(),
            vec![constant(&table.name), constant(&table.columns[column].name), keys, gains],
        )?)
    };
    let rows = concat_batches(schema, &columns.iter().map(of_column).collect::<Result<Vec<_>>>()?)?;
    let descending = Some(!SortOptions::default());
    Ok(take_record_batch(&rows, &sort_to_indices(rows.column(3), descending, None)?)?)
}

fn source(query: &QueryContext, most: ModelError) -> Source {
    Source { model_error: query.settings.model_error.min(most), ..query.settings.source() }
}

fn draw(query: &QueryContext, reads: &Reads, answer: &Answer) -> Result<Vec<Batch>> {
    let (worlds, source) = (query.worlds()?, source(query, ModelError::Corrected));
    let affordable = MOST_CELLS / worlds.cells_drawn(reads, query.control())?.max(1);
    let asked = (query.settings.least_worlds() as usize).div_ceil(BATCH_WORLDS).min(MOST_BATCHES);
    let count = affordable.min(if answer.is_sum { BATCHES.0 } else { BATCHES.1 }).max(asked) as u32;
    let mut batches = worlds.draws(reads, source, 0..1, query.budget)?;
    if count > 1 {
        batches.extend(worlds.draws(reads, source, 1..count, query.budget)?);
    }
    Ok(batches)
}

/// They cover all rows, and cut no component.
fn ranges(batch: &Batch, column: ColumnId) -> Vec<Range<u32>> {
    let extents = (0..batch.part_count()).flat_map(|part| batch.extents(part, column));
    let extents = extents.sorted_unstable_by_key(|rows| rows.start).collect_vec();
    let least = (extents.iter().map(Range::len).sum::<usize>() / RANGES).max(RANGES);
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for rows in extents {
        match ranges.last_mut() {
            Some(last) if last.len() < least || rows.start < last.end => last.end = last.end.max(rows.end),
            last => {
                let start = last.map_or(0, |last| last.end);
                ranges.push(start..rows.end)
            }
        }
    }
    ranges
}

/// Says so if no cell is listed, or if the doubt about the model outweighs what the first cells would settle.
fn advise(query: &QueryContext, reads: &Reads, answer: &Answer, untilted: &[Batch], gains: &[Gain]) -> Result<()> {
    if gains.is_empty() {
        query.control().notice("no cell's gain stands out from the noise of sampling; more worlds may show some");
    }
    if query.notes.calibration.get().is_none() {
        return Ok(());
    }
    let tilted = query.worlds()?.draws(reads, source(query, ModelError::Shared), 0..1, query.budget)?;
    let variance = |batches| answer.in_each_world(batches, None, &evaluation::context(query)).map(|it| it.variance());
    let (whole, within) = (variance(&tilted)?, variance(untilted)?);
    let settled: f64 = gains.iter().map(|gain| gain.variance).k_largest_by(TYPICAL_LABELS, f64::total_cmp).sum();
    // A variance from one batch is known to about a twentieth.
    if whole - within > settled.max(0.2 * whole) {
        query.control().notice(format!(
            "an audit would narrow this answer more: {:.0}% of its variance is doubt about the model, which CALIBRATE \
             on a random sample lessens, and the first {TYPICAL_LABELS} cells settle {:.0}%",
            100.0 * (whole - within) / whole,
            100.0 * settled.abs() / whole
        ));
    }
    Ok(())
}

/// A key of several columns is their text, between commas.
fn keys(table: &Table, rows: &[u32], data_type: &DataType) -> Result<ArrayRef> {
    let columns: Vec<ArrayRef> = table.primary_key.iter().map(|&key| table.gather(key, rows)).try_collect()?;
    if let [only] = &columns[..]
        && only.data_type() == data_type
    {
        return Ok(only.clone());
    }
    let as_text = |column: &ArrayRef| cast(&cast(column, &working_type(column.data_type()))?, &TEXT);
    let texts: Vec<ArrayRef> = columns.iter().map(as_text).try_collect()?;
    let key = |row: usize| texts.iter().map(|texts| texts.as_string_view().value(row)).join(", ");
    Ok(Arc::new(StringViewArray::from_iter_values((0..rows.len()).map(key))))
}
