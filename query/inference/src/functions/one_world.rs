//! A table as it is in one world.

use std::collections::HashMap;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::Stored;
use marginalia_base::Result;
use marginalia_schema::SEGMENT_ROWS;
use rayon::prelude::*;
use marginalia_worlds::{Reads, Sampler};

use super::selected;
use crate::statement::Statement;

/// A chain fills at least 32 neighbouring worlds unless more chains are asked for, so this is the first chain's.
const CURRENT_WORLD: usize = 31;

pub fn current_world(
    statement: &Statement,
    stored: &Stored,
    filters: &[Expr],
    schema: &SchemaRef,
) -> Result<Vec<RecordBatch>> {
    one_world(stored, filters, schema, |reads, set| {
        for (_, draws) in &statement.timed("sampling", || Sampler::new(statement, reads)?.draw(0..1))?[0].parts {
            for (column, _) in reads {
                for (value, postings) in (0..).zip(draws.postings(*column)) {
                    let rows = postings
                        .rows
                        .iter()
                        .enumerate()
                        .filter(|(at, _)| postings.worlds.get(*at).get(CURRENT_WORLD) != 0);
                    rows.for_each(|(at, &row)| set(*column, row, postings.value(at, value)));
                }
            }
        }
        Ok(())
    })
}

pub fn likeliest_world(
    statement: &Statement,
    stored: &Stored,
    filters: &[Expr],
    schema: &SchemaRef,
) -> Result<Vec<RecordBatch>> {
    one_world(stored, filters, schema, |reads, set| {
        let graph = statement.graph()?;
        graph.check_readable(reads)?;
        let components = graph.components(reads);
        let (control, catalog) = (statement.control, &graph.catalog);
        let search =
            || components.par_iter().map(|component| component.likeliest(catalog, control)).collect::<Result<Vec<_>>>();
        let worlds = statement.timed("sampling", || statement.snapshot.engine.samplers.install(search))?;
        for (component, values) in components.iter().zip(worlds) {
            let kept = component.kept_values();
            for ((variable, &value), (column, row)) in (0..).zip(values).zip(component.cells()) {
                set(column, row, kept(variable, value));
            }
        }
        Ok(())
    })
}

/// `choose` sets a value for each of the cells that it is told of, and maybe for others.
fn one_world(
    stored: &Stored,
    filters: &[Expr],
    schema: &SchemaRef,
    choose: impl FnOnce(&Reads, &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()>,
) -> Result<Vec<RecordBatch>> {
    let table = &stored.table;
    let rows = selected(stored, filters, |column| !stored.is_uncertain(column))?;
    let uncertain = || (0..table.columns.len()).filter(|&column| stored.is_uncertain(column));
    // By column and segment: the evidence, over which the world's values are written.
    let mut values: HashMap<(ColumnId, usize), Vec<u32>, foldhash::fast::RandomState> = HashMap::default();
    for (column, (segment, _)) in uncertain().flat_map(|column| rows.segments().map(move |segment| (column, segment))) {
        let evidence = table.evidence(segment, column);
        values
            .insert((ColumnId::new(table, column), segment), evidence.iter().map(Option::unwrap_or_default).collect());
    }
    choose(
        &uncertain().map(|column| (ColumnId::new(table, column), rows.clone())).collect(),
        &mut |column, row, value| {
            if let Some(values) = values.get_mut(&(column, row as usize / SEGMENT_ROWS)) {
                values[row as usize % SEGMENT_ROWS] = value;
            }
        },
    )?;
    let mut batches = Vec::new();
    for (segment, rows) in rows.segments() {
        let rows = BooleanArray::new(rows.slice(0, table.segments()[segment].len()), None);
        let column = |column: usize| match values.remove(&(ColumnId::new(table, column), segment)) {
            Some(values) => stored.decode(column, filter(&UInt32Array::from(values), &rows)?.as_primitive()),
            None => Ok(filter(&stored.column(segment, column)?, &rows)?),
        };
        batches
            .push(RecordBatch::try_new(schema.clone(), (0..table.columns.len()).map(column).collect::<Result<_>>()?)?);
    }
    Ok(batches)
}
