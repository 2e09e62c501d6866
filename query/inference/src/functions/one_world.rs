//! A table as it is in one world.

use std::collections::HashMap;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::{Pieces, Stored};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::SEGMENT_ROWS;
use marginalia_worlds::{Occurrence, Reads};

use super::recipe::{computed_in_pieces, selected};
use crate::context::QueryContext;

/// A chain fills at least 32 neighbouring worlds unless more chains are asked for, so this is the first chain's.
const CURRENT_WORLD: usize = 31;

pub const CURRENT: TableFunction = TableFunction {
    name: "current_world",
    usage: "current_world('table')",
    named: &[],
    plan: |call| plan(call, current),
};

pub const LIKELIEST: TableFunction = TableFunction {
    name: "likeliest_world",
    usage: "likeliest_world('table')",
    named: &[],
    plan: |call| plan(call, likeliest),
};

/// Sets the value of each cell that is read, by its column and row, and maybe of others.
type Choose = fn(&QueryContext, &Reads, &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()>;

fn plan(call: &Call, choose: Choose) -> Result<Relation> {
    call.expect_count(&[1])?;
    let stored = call.table(0)?;
    let fields = stored.table.columns.iter().map(|column| column.field()).collect();
    computed_in_pieces(call, fields, move |query, filters, schema| one_world(query, &stored, filters, schema, choose))
}

fn current(query: &QueryContext, reads: &Reads, set: &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()> {
    let worlds = query.worlds()?;
    let batch = &query.timed("sampling", || worlds.draws(reads, query.settings.source(), 0..1, query.budget))?[0];
    for (part, &(column, _)) in (0..batch.part_count()).cartesian_product(reads) {
        batch.visit(part, column, |Occurrence { row, value, worlds }| {
            if worlds.get(CURRENT_WORLD) != 0 {
                set(column, row, value);
            }
        })?;
    }
    Ok(())
}

fn likeliest(query: &QueryContext, reads: &Reads, set: &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()> {
    let worlds = query.worlds()?;
    query.timed("sampling", || worlds.likeliest(reads, query.control(), set))
}

pub fn likeliest_rows(query: &QueryContext, stored: &Stored, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    one_world(query, stored, &[], schema, likeliest)?.batches()
}

fn one_world(
    query: &QueryContext,
    stored: &Stored,
    filters: &[Expr],
    schema: &SchemaRef,
    choose: Choose,
) -> Result<Pieces> {
    let table = &stored.table;
    let rows = selected(stored, filters, |column| !stored.is_uncertain(column))?;
    let uncertain = || (0..table.columns.len()).filter(|&column| stored.is_uncertain(column));
    // By column and segment: the evidence, over which the world's values are written.
    let mut values: HashMap<(ColumnId, usize), Vec<u32>, foldhash::fast::RandomState> = HashMap::default();
    for (column, (segment, _)) in uncertain().flat_map(|column| rows.segments().map(move |segment| (column, segment))) {
        let evidence = table.evidence(segment, column)?;
        values
            .insert((ColumnId::new(table, column), segment), evidence.iter().map(Option::unwrap_or_default).collect());
    }
    choose(
        query,
        &uncertain().map(|column| (ColumnId::new(table, column), rows.clone())).collect(),
        &mut |column, row, value| {
            if let Some(values) = values.get_mut(&(column, row as usize / SEGMENT_ROWS)) {
                values[row as usize % SEGMENT_ROWS] = value;
            }
        },
    )?;
    let stored = stored.clone();
    Ok(Pieces::by_segment(schema.clone(), &rows, move |segment, rows, columns| {
        let rows = BooleanArray::new(rows.slice(0, stored.table.segments()[segment].len()), None);
        let read = |&column: &usize| match values.get(&(ColumnId::new(&stored.table, column), segment)) {
            Some(values) => stored.decode(column, filter(&UInt32Array::from(values.clone()), &rows)?.as_primitive()),
            None => Ok(filter(&stored.column(segment, column)?, &rows)?),
        };
        columns.iter().map(read).collect()
    }))
}
