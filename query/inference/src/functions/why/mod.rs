//! `why`: what each factor adds for each value of one cell, while the other cells are as in the likeliest world.

mod pair;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringViewArray, UInt32Array};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ident, lit};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_planner::tables::Stored;
use marginalia_planner::{Call, Relation, TableFunction, from_datafusion};

use super::recipe::{computed, field};
use crate::context::QueryContext;

pub const FUNCTION: TableFunction = TableFunction {
    name: "why",
    usage: "why('table', 'column', key), or why('table', 'cluster column', key, other key)",
    named: &[],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    let stored = call.table(0)?;
    let (column, key) = (call.uncertain_column(&stored, 1)?, call.arguments[2..].to_vec());
    if stored.is_cluster(column) {
        call.expect_count(&[4])?;
        let texts = ["factor", "feature"].map(|name| field(name, &DataType::Utf8View));
        let fields = texts.into_iter().chain([field("weight", &DataType::Float64)]).collect();
        return computed(call, fields, move |query, _, schema| {
            let rows = [row_with(&stored, &key[..1])?, row_with(&stored, &key[1..])?];
            if rows[0] == rows[1] {
                return Err(Code::INVALID_PARAMETER_VALUE.error("why needs the keys of two different rows"));
            }
            Ok(vec![pair::why(query, &stored, column, rows, schema)?])
        });
    }
    call.expect_count(&[2 + stored.table.primary_key.len()])?;
    let value = field("value", stored.field(column).data_type());
    let fields = vec![field("factor", &DataType::Utf8View), value, field("weight", &DataType::Float64)];
    computed(call, fields, move |query, _, schema| why(query, &stored, column, &key, schema))
}

fn why(
    query: &QueryContext,
    stored: &Stored,
    column: usize,
    key: &[ScalarValue],
    schema: &SchemaRef,
) -> Result<Vec<RecordBatch>> {
    let pulls = query.stored_worlds.pulls(&stored.table, column, row_with(stored, key)?, query.control())?;
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringViewArray::from_iter_values(pulls.iter().map(|pull| &pull.factor))),
        stored.decode(column, &UInt32Array::from_iter_values(pulls.iter().map(|pull| pull.value)))?,
        Arc::new(Float64Array::from_iter_values(pulls.iter().map(|pull| pull.weight))),
    ];
    Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
}

fn row_with(stored: &Stored, key: &[ScalarValue]) -> Result<u32> {
    let table = &stored.table;
    let matches = table.primary_key.iter().zip(key).map(|(&at, value)| {
        Ok(ident(stored.field(at).name())
            .eq(lit(value.cast_to(stored.field(at).data_type()).map_err(from_datafusion)?)))
    });
    let message = || format!("\"{}\" has no row with the key {}", table.name, key.iter().join(", "));
    let row = stored.select(&matches.collect::<Result<Vec<_>>>()?)?.rows().next();
    row.ok_or_else(|| Code::INVALID_PARAMETER_VALUE.error(message()))
}
