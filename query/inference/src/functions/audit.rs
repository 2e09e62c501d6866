//! `audit`: a random sample of a table's units, to label in full.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Table;
use marginalia_worlds::calibration::units::{default_unit, trained_rows, unit_columns, unit_keys};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::recipe::computed;
use crate::context::QueryContext;
use crate::rows::conform;

pub const FUNCTION: TableFunction = TableFunction {
    name: "audit",
    usage: "audit('table', 30), or audit('table', 30, unit => 'column')",
    named: &[("unit", 2)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[2, 3])?;
    let (table, size) = (call.table(0)?.table, call.count(1)?);
    if !table.is_uncertain() {
        return Err(Code::WRONG_OBJECT_TYPE.error(format!("\"{}\" has no uncertain column to audit", table.name)));
    }
    let unit = if call.arguments.len() == 3 { Some(call.text(2)?.to_owned()) } else { default_unit(&table) };
    let columns = unit_columns(&table, unit.as_deref());
    let fields = table.positions(&columns)?.into_iter().map(|at| table.columns[at].field()).collect();
    computed(call, fields, move |query, _, schema| audit(query, &table, &columns, size, schema).map(|rows| vec![rows]))
}

/// The units come in the order of a hash, so a larger sample holds a smaller one, and any first few are a sample too.
fn audit(
    query: &QueryContext,
    table: &Table,
    columns: &[String],
    size: usize,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let keys = unit_keys(table, columns)?;
    let mut first_rows: HashMap<u64, u32> = HashMap::default();
    for row in table.live_rows() {
        first_rows.entry(keys[row as usize]).or_insert(row);
    }
    for column in (0..table.columns.len()).filter(|&column| table.columns[column].is_uncertain()) {
        query.control().check()?;
        let is_trained = trained_rows(query.stored_worlds.catalog(), table, column)?;
        for row in table.live_rows().filter(|&row| is_trained[row as usize]) {
            first_rows.remove(&keys[row as usize]);
        }
    }
    let seed = query.settings.seed.unwrap_or(0);
    let shuffled = first_rows.iter().map(|(key, &row)| (xxh3_64_with_seed(&key.to_le_bytes(), seed), row));
    let rows = shuffled.k_smallest(size.min(first_rows.len())).map(|(_, row)| row).collect_vec();
    let columns: Vec<_> = table.positions(columns)?.into_iter().map(|at| table.gather(at, &rows)).try_collect()?;
    conform(&columns, rows.len(), schema)
}
