//! `evaluate('token', 'label', 'truth')`: how well an uncertain column finds the true values, in the rows that have one.
//!
//! Precision and recall judge the likeliest world. In a table of tokens an item is a whole span, and in any other a row.
//! For a cluster column it is a pair of rows in one cluster.
//! The calibration error is the gap between the probability of a cell's best value and how often that value is right,
//! averaged over cells in bins of like probability.

use std::sync::Arc;

use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{parse_expression, quote_identifier, quote_literal, quote_table};
use marginalia_planner::tables::spans;
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Table;

const CALIBRATION_BINS: usize = 10;

pub const FUNCTION: TableFunction = TableFunction {
    name: "evaluate",
    usage: "evaluate('table', 'column', 'true column'), or add a condition such as 'doc_id >= 400'",
    named: &[("condition", 3)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[3, 4])?;
    let (stored, condition) = (call.table(0)?, if call.arguments.len() == 4 { call.text(3)? } else { "true" });
    call.query(&sql(&stored.table, call.uncertain_column(&stored, 1)?, call.text(2)?, condition)?)
}

fn sql(table: &Arc<Table>, column: usize, truth: &str, condition: &str) -> Result<String> {
    if table.columns[table.position(truth)?].is_uncertain() {
        return Err(Code::WRONG_OBJECT_TYPE.error(format!("the true values in \"{truth}\" must be certain")));
    }
    parse_expression(condition).map_err(Error::unplaced)?;
    let is_cluster = table.columns[column].is_cluster();
    let (name, column) = (quote_table(&table.name), &table.columns[column].name);
    let (table_text, column_text, truth_name) =
        (quote_literal(&table.name), quote_literal(column), quote_identifier(truth));
    let judged =
        |rows: &str| format!("(SELECT * FROM {rows} AS {name} WHERE {truth_name} IS NOT NULL AND ({condition}\n))");
    if is_cluster {
        let (rows, cluster) = (judged(&format!("likeliest_world({table_text})")), quote_identifier(column));
        let [actual, predicted, correct] = [&truth_name, &cluster, &format!("{truth_name}, {cluster}")]
            .map(|group| format!("sum(count(*)) OVER (PARTITION BY {group}) - 1"));
        let sql = format!(
            "SELECT 'all' AS kind, correct::float8 / nullif(predicted, 0) AS precision, correct::float8 / nullif(actual, 0) AS recall,
                    2 * correct::float8 / nullif(actual + predicted, 0) AS f1, CAST(NULL AS DOUBLE PRECISION) AS calibration_error, *
             FROM (SELECT sum(n * actual)::bigint / 2 AS actual, sum(n * predicted)::bigint / 2 AS predicted,
                          sum(n * correct)::bigint / 2 AS correct
                   FROM (SELECT count(*) AS n, {actual} AS actual, {predicted} AS predicted, {correct} AS correct
                         FROM {rows} t GROUP BY {truth_name}, {cluster}) mates) pairs"
        );
        return Ok(sql);
    }
    let keys: Vec<String> = table.primary_key.iter().map(|&key| quote_identifier(&table.columns[key].name)).collect();
    let is_text = keys.len() == 1 && ["doc_id", "sent_id", "string"].iter().all(|it| table.position(it).is_ok());

    let item: Vec<String> = (0..if is_text { 2 } else { keys.len() }).map(|part| format!("item_{part}")).collect();
    let items = |rows: &str, column: &str| {
        Ok::<_, Error>(if is_text {
            let runs = spans::certain_runs(&spans::tokens(table, &judged(rows), column)?);
            format!("SELECT first_tok AS item_0, last_tok AS item_1, kind FROM ({runs}) runs")
        } else {
            let keys: String = std::iter::zip(&keys, &item).map(|(key, item)| format!("{key} AS {item}, ")).collect();
            format!("SELECT {keys}CAST({} AS TEXT) AS kind FROM {} t", quote_identifier(column), judged(rows))
        })
    };
    let (actual, predicted) = (items(&name, truth)?, items(&format!("likeliest_world({table_text})"), column)?);
    let (item, best) = (item.join(", "), "CAST(m.best AS TEXT)");
    let kind = if is_text { spans::kind(best) } else { best.to_owned() };
    let same_row = keys.iter().map(|key| format!("m.{key} = t.{key}")).collect::<Vec<_>>().join(" AND ");
    let rows = judged(&name);
    let sql = format!(
        "WITH \"#item\" AS (
           SELECT kind, sum(actual) AS actual, sum(predicted) AS predicted
           FROM (SELECT *, 1 AS actual, 0 AS predicted FROM ({actual}) a UNION ALL SELECT *, 0, 1 FROM ({predicted}) p) i
           GROUP BY kind, {item}
         ), \"#fact\" AS (
           SELECT kind, -1 AS bin, actual, predicted, actual * predicted AS correct, 0 AS cells, 0::float8 AS gap FROM \"#item\"
           UNION ALL
           SELECT {kind}, CAST(floor(least(m.probability, 0.999) * {CALIBRATION_BINS}) AS BIGINT), 0, 0, 0, 1,
                  m.probability - CASE WHEN {best} = CAST(t.{truth_name} AS TEXT) THEN 1 ELSE 0 END
           FROM marginals({table_text}, {column_text}) m JOIN {rows} t ON {same_row}
         ), \"#binned\" AS (
           SELECT overall, CASE WHEN overall THEN 'all' ELSE kind END AS name, sum(actual) AS actual,
                  sum(predicted) AS predicted, sum(correct) AS correct, sum(cells) AS cells, abs(sum(gap)) AS gap
           FROM \"#fact\" CROSS JOIN (VALUES (false), (true)) scope (overall) GROUP BY 1, 2, bin
         ), \"#total\" AS (
           SELECT overall, name, sum(actual)::bigint AS actual, sum(predicted)::bigint AS predicted,
                  sum(correct)::bigint AS correct,
                  CAST(sum(correct) AS DOUBLE PRECISION) AS hits, sum(gap) / nullif(sum(cells), 0) AS calibration_error
           FROM \"#binned\" GROUP BY overall, name
         )
         SELECT name AS kind, hits / nullif(predicted, 0) AS precision, hits / nullif(actual, 0) AS recall,
                2 * hits / nullif(actual + predicted, 0) AS f1, calibration_error, actual, predicted, correct
         FROM \"#total\" WHERE overall OR actual + predicted > 0 ORDER BY overall, name"
    );
    Ok(sql)
}
