//! `consolidate('customer', previous => 'last_export')`: one row for each cluster of `resolve`.

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_dialect::{quote_identifier, quote_table};
use marginalia_planner::{Call, Relation, TableFunction};

use super::resolve;

pub const FUNCTION: TableFunction = TableFunction {
    name: "consolidate",
    usage: "consolidate('table'), or consolidate('table', previous => 'table of the last export of resolve')",
    named: &[("previous", 1)],
    plan,
};

const OWN_COLUMNS: [&str; 3] = ["entity_id", "records", "confidence"];

fn plan(call: &Call) -> Result<Relation> {
    let (export, table) = (resolve::export_of(call)?, call.table(0)?.table);
    let commonest = table.columns.iter().filter(|column| !column.is_uncertain()).map(|column| {
        let name = &column.name;
        let alias = if OWN_COLUMNS.contains(&name.as_str()) { format!("{name}_1") } else { name.clone() };
        format!("mode() WITHIN GROUP (ORDER BY t.{}) AS {}", quote_identifier(name), quote_identifier(&alias))
    });
    let (name, key) = (quote_table(&table.name), quote_identifier(&table.columns[table.primary_key[0]].name));
    call.query(&format!(
        "SELECT e.entity_id, count(*) AS records, min(e.confidence) AS confidence, {}
         FROM {name} t JOIN ({export}) e (key, entity_id, confidence) ON e.key = t.{key} GROUP BY e.entity_id ORDER BY e.entity_id",
        commonest.format(", ")
    ))
}
