//! `consolidate('customer', previous => 'last_export')`: one row for each cluster of `resolve`.

use marginalia_base::Result;
use marginalia_dialect::{quote_identifier, quote_table};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Column;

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
    let (mut counted, mut commonest) = (Vec::new(), Vec::new());
    for (at, Column { name, .. }) in table.columns.iter().filter(|column| !column.is_uncertain()).enumerate() {
        let alias = if OWN_COLUMNS.contains(&name.as_str()) { format!("{name}_1") } else { name.clone() };
        let (value, alias) = (format!("t.{}", quote_identifier(name)), quote_identifier(&alias));
        // Two records tie, and a slip is the rarer of their values in the whole table.
        counted.push(format!(
            "{value} AS value_{at}, count({value}) OVER (PARTITION BY {value}, e.entity_id) AS within_{at},
             count(*) OVER (PARTITION BY {value}) AS overall_{at}"
        ));
        commonest.push(format!(
            "(array_agg(value_{at} ORDER BY within_{at} DESC, overall_{at} DESC, value_{at}))[1] AS {alias}"
        ));
    }
    let (name, key) = (quote_table(&table.name), quote_identifier(&table.columns[table.primary_key[0]].name));
    call.query(&format!(
        "SELECT c.entity_id, count(*) AS records, min(confidence) AS confidence, {}
         FROM (SELECT e.entity_id, e.confidence, {} FROM {name} t JOIN ({export}) e (key, entity_id, confidence) ON e.key = t.{key}) c
         GROUP BY c.entity_id ORDER BY c.entity_id",
        commonest.join(", "),
        counted.join(", ")
    ))
}
