//! `why`: what each factor adds for each value of one cell, while the other cells are as in the likeliest world.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringViewArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ident, lit};
use itertools::Itertools;
use marginalia_grounding::ColumnId;
use marginalia_planner::from_datafusion;
use marginalia_planner::tables::{RowSet, Stored};
use marginalia_sampler::Factor;
use marginalia_base::{Code, Result};
use marginalia_worlds::{Graph, is_read};

use crate::statement::Statement;

pub fn why(
    statement: &Statement,
    stored: &Stored,
    column: usize,
    key: &[ScalarValue],
    schema: &SchemaRef,
) -> Result<Vec<RecordBatch>> {
    let (table, control) = (&stored.table, statement.control);
    let matches = table.primary_key.iter().zip(key).map(|(&at, value)| {
        Ok(ident(stored.field(at).name())
            .eq(lit(value.cast_to(stored.field(at).data_type()).map_err(from_datafusion)?)))
    });
    let Some(row) = stored.select(&matches.collect::<Result<Vec<_>>>()?)?.rows().next() else {
        return Err(Code::INVALID_PARAMETER_VALUE.error(format!(
            "\"{}\" has no row with the key {}",
            table.name,
            key.iter().join(", ")
        )));
    };
    // A cell with evidence is in no component, so it is explained as it would be without.
    let mut catalog = statement.snapshot.catalog().clone();
    catalog.table_mut(&table.name)?.update(
        &[row],
        &[(column, new_null_array(stored.field(column).data_type(), 1))],
        control,
    )?;
    let grounder = marginalia_grounding::Grounder { catalog: &catalog, ..statement.snapshot.grounder(control) };
    let graph = Graph::new(&statement.snapshot.engine, grounder, Some(&*statement.snapshot.graph(control)?), None)?;

    let cell = (ColumnId::new(table, column), row);
    let reads = vec![(cell.0, Arc::new(RowSet::from_iter([row])))];
    graph.check_readable(&reads)?;
    let mut components =
        graph.shards.iter().filter(|shard| is_read(&shard.extent, &reads)).flat_map(|shard| &shard.components);
    let component =
        components.find(|component| is_read(&component.runs, &reads)).expect("a free cell is in a component");
    let variable = component.cells().position(|own| own == cell).expect("it was found there") as u32;
    let (mut world, factors) = (component.likeliest(&catalog, control)?.to_vec(), component.graph());
    let size = factors.sizes[variable as usize];
    let mut pulls: BTreeMap<(&str, u32), f64> = BTreeMap::new();
    for (factor, name) in factors
        .factors
        .iter()
        .zip(component.factor_names())
        .filter(|(factor, _)| factor.variables().contains(&variable))
    {
        for value in 0..size {
            world[variable as usize] = value;
            *pulls.entry((name, value)).or_default() += pull(factor, variable, &world);
        }
    }
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringViewArray::from_iter_values(pulls.keys().map(|(name, _)| name))),
        take(
            stored.domain(column).expect("it is uncertain"),
            &UInt32Array::from_iter_values(pulls.keys().map(|(_, value)| *value)),
            None,
        )?,
        Arc::new(Float64Array::from_iter_values(pulls.values().copied())),
    ];
    Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
}

/// The part of a factor's log weight that involves the variable.
fn pull(factor: &Factor, variable: u32, world: &[u32]) -> f64 {
    let value = |variable: &u32| world[*variable as usize];
    let entry = |table: &marginalia_sampler::Table, first: u32, rest: &[u32]| {
        let entry = rest.iter().zip(&table.shape()[1..]).fold(first, |entry, (it, size)| entry * size + value(it));
        table.log_weights()[entry as usize]
    };
    match factor {
        Factor::Table { variables, table } => entry(table, value(&variables[0]), &variables[1..]),
        Factor::Pair { variables, table } => {
            entry(table, (value(&variables[0]) == value(&variables[1])).into(), &variables[2..])
        }
        Factor::Partition { .. } | Factor::Census { .. } => unreachable!("it reads only members"),
        Factor::Tally { variables, table } => variables
            .iter()
            .filter(|&&other| other != variable)
            .map(|&other| entry(table, value(&variable), &[other]))
            .sum(),
        Factor::Residue { variables, residue } => residue.log_weight(&variables.iter().map(value).collect::<Vec<_>>()),
    }
}
