//! `resolve('mention', previous => 'last_export')`: the likeliest partition, with ids that last.
//!
//! A row's confidence is the probability that its cluster and the exported one share more than half the rows of each.

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Table;

/// An export does not show the ids that were retired before it. So new ones count from a point that is a hash of it,
/// above those of any first export and within the integers that JSON keeps exact.
const NEW_IDS: std::ops::Range<i64> = 1 << 32..1 << 52;

pub const FUNCTION: TableFunction = TableFunction {
    name: "resolve",
    usage: "resolve('table'), or resolve('table', previous => 'table of the last export')",
    named: &[("previous", 1)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.query(&export_of(call)?)
}

/// The query of a call with these arguments.
pub fn export_of(call: &Call) -> Result<String> {
    call.expect_count(&[1, 2])?;
    let previous = (call.arguments.len() == 2).then(|| call.table(1)).transpose()?;
    sql(&call.table(0)?.table, previous.as_ref().map(|stored| &*stored.table))
}

fn sql(table: &Table, previous: Option<&Table>) -> Result<String> {
    let Ok(column) = table.columns.iter().filter(|column| column.is_cluster()).exactly_one() else {
        let message = format!("resolve needs a table with one CLUSTER column, and \"{}\" is none", table.name);
        return Err(Code::WRONG_OBJECT_TYPE.error(message));
    };
    let key = &table.columns[table.primary_key[0]].name;
    let previous = match previous {
        Some(previous) => export(previous, key)?,
        None => "SELECT key, 0 AS id FROM \"#best\" WHERE false".into(),
    };
    let (key, cluster) = (quote_identifier(key), quote_identifier(&column.name));
    let (name, literal, first, range) =
        (quote_table(&table.name), quote_literal(&table.name), NEW_IDS.start, NEW_IDS.end - NEW_IDS.start);
    let sql = format!(
        r##"WITH "#best" AS (
           SELECT {key} AS key, {cluster} AS best, count(*) OVER (PARTITION BY {cluster}) AS size FROM likeliest_world({literal})
         ), "#row" AS (
           SELECT b.*, t.{cluster} AS entity FROM {name} t JOIN "#best" b ON b.key = t.{key}
         ), "#alike" AS (
           SELECT o.entity, o.best
           FROM (SELECT entity, best, count(*) AS shared FROM "#row" GROUP BY entity, best, size HAVING 2 * count(*) > size) o
           JOIN (SELECT {cluster} AS entity, count(*) AS size FROM {name} GROUP BY {cluster}) c ON c.entity = o.entity
           WHERE 2 * o.shared > c.size
         ), "#sure" AS (
           SELECT r.key, probability() AS confidence FROM "#row" r JOIN "#alike" a ON a.entity = r.entity AND a.best = r.best
         ), "#previous" AS (
           {previous}
         ), "#heir" AS (
           SELECT best, id FROM (
             SELECT *, row_number() OVER (PARTITION BY best ORDER BY shared DESC, id) AS claim FROM (
               SELECT best, id, count(*) AS shared, row_number() OVER (PARTITION BY id ORDER BY count(*) DESC, best) AS choice
               FROM "#best" b JOIN "#previous" p ON p.key = b.key GROUP BY best, id
             ) overlap WHERE choice = 1
           ) chosen WHERE claim = 1
         ), "#start" AS (
           SELECT coalesce({first} + abs(bit_xor(hashtextextended(key, id)) % {range}), 0) AS start FROM "#previous"
         )
         SELECT b.key AS {key}, coalesce(h.id, n.start + CAST(dense_rank() OVER (ORDER BY b.best) AS BIGINT)) AS entity_id,
                coalesce(s.confidence, 0) AS confidence
         FROM "#best" b LEFT JOIN "#heir" h ON h.best = b.best LEFT JOIN "#sure" s ON s.key = b.key CROSS JOIN "#start" n
         ORDER BY b.key"##
    );
    Ok(sql)
}

/// A query of an earlier export's keys and ids.
fn export(table: &Table, key: &str) -> Result<String> {
    let hinted = |error: marginalia_base::Error| error.with_hint("Give a table that was filled from resolve.");
    let (key, id) =
        (table.position(key).or_else(|error| table.position("key").or(Err(error))), table.position("entity_id"));
    let [key, id] = [key.map_err(hinted)?, id.map_err(hinted)?].map(|at| &table.columns[at]);
    if !id.data_type.is_integer() || key.is_uncertain() || id.is_uncertain() {
        return Err(hinted(Code::DATATYPE_MISMATCH.error(format!("\"{}\" must hold certain integer ids", table.name))));
    }
    let (key, name) = (quote_identifier(&key.name), quote_table(&table.name));
    Ok(format!("SELECT DISTINCT {key} AS key, CAST(entity_id AS BIGINT) AS id FROM {name} WHERE entity_id IS NOT NULL"))
}
