//! `evaluate('token', 'label', 'truth')`: how well an uncertain column finds the true values, in the rows that have one.
//!
//! Precision and recall judge the likeliest world. In a table of tokens an item is a whole span, and in any other a row.
//! For a cluster column it is a pair of rows in one cluster.
//! A calibration error is the gap between the probability of some claims and how often they are right, averaged over
//! bins of like probability. The claims are the items of the likeliest world, or the best value of each cell.
//! Coverage is the share of documents whose true count of items lies in the model's interval for it.

use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_planner::tables::spans;
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Table;

const CALIBRATION_BINS: usize = 10;
/// The quantiles at the ends of an interval.
const INTERVAL: [f64; 2] = [0.05, 0.95];

pub const FUNCTION: TableFunction = TableFunction {
    name: "evaluate",
    usage: "evaluate('table', 'column', 'true column'), or add a condition such as 'doc_id >= 400'",
    named: &[("condition", 3)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[3, 4])?;
    let (stored, truth) = (call.table(0)?, call.text(2)?);
    let (table, column) = (&stored.table, &stored.table.columns[call.uncertain_column(&stored, 1)?]);
    if table.columns[table.position(truth)?].is_uncertain() {
        return Err(Code::WRONG_OBJECT_TYPE.error(format!("the true values in \"{truth}\" must be certain")));
    }
    let condition = if call.arguments.len() == 4 { call.condition(3)? } else { "true".to_owned() };
    let condition = format!("{} IS NOT NULL AND {condition}", quote_identifier(truth));
    let judged = Judged { table, column: &column.name, truth, condition };
    call.query(&if column.is_cluster() { judged.of_clusters() } else { judged.of_values()? })
}

struct Judged<'a> {
    table: &'a Arc<Table>,
    column: &'a str,
    truth: &'a str,
    /// Which rows.
    condition: String,
}

impl Judged<'_> {
    fn rows(&self) -> String {
        self.rows_of(&quote_table(&self.table.name))
    }

    fn likeliest_rows(&self) -> String {
        self.rows_of(&format!("likeliest_world({})", quote_literal(&self.table.name)))
    }

    fn rows_of(&self, source: &str) -> String {
        format!("(SELECT * FROM {source} AS {} WHERE {})", quote_table(&self.table.name), self.condition)
    }

    fn keys(&self) -> Vec<String> {
        self.table.primary_key.iter().map(|&key| quote_identifier(&self.table.columns[key].name)).collect()
    }

    fn is_text(&self) -> bool {
        self.keys().len() == 1 && ["doc_id", "sent_id", "string"].iter().all(|it| self.table.position(it).is_ok())
    }

    fn has_documents(&self) -> bool {
        self.table.position("doc_id").is_ok_and(|at| !self.table.columns[at].is_uncertain())
    }

    fn of_clusters(&self) -> String {
        let (rows, cluster, truth) =
            (self.likeliest_rows(), quote_identifier(self.column), quote_identifier(self.truth));
        let [actual, predicted, correct] = [&truth, &cluster, &format!("{truth}, {cluster}")]
            .map(|group| format!("sum(count(*)) OVER (PARTITION BY {group}) - 1"));
        format!(
            "SELECT 'all' AS kind, correct::float8 / nullif(predicted, 0) AS precision, correct::float8 / nullif(actual, 0) AS recall,
                    2 * correct::float8 / nullif(actual + predicted, 0) AS f1, NULL::float8 AS calibration_error, *,
                    NULL::float8 AS cell_calibration_error, NULL::float8 AS coverage
             FROM (SELECT sum(n * actual)::bigint / 2 AS actual, sum(n * predicted)::bigint / 2 AS predicted,
                          sum(n * correct)::bigint / 2 AS correct
                   FROM (SELECT count(*) AS n, {actual} AS actual, {predicted} AS predicted, {correct} AS correct
                         FROM {rows} t GROUP BY {truth}, {cluster}) mates) pairs"
        )
    }

    /// Three relations of `document`, `kind` and the columns of `item`: the true items, the likeliest, and the uncertain.
    fn items(&self, item: &str) -> Result<[String; 3]> {
        let sources = [(self.rows(), self.truth), (self.likeliest_rows(), self.column), (self.rows(), self.column)];
        let queries = if self.is_text() {
            let runs = |(rows, column): &(String, &str)| {
                spans::tokens(self.table, rows, column).map(|tokens| format!("({})", spans::certain_runs(&tokens)))
            };
            let arguments = [&self.table.name, self.column, &self.condition].map(quote_literal).join(", ");
            [runs(&sources[0])?, runs(&sources[1])?, format!("spans({arguments})")]
                .map(|runs| format!("SELECT doc_id, kind, first_tok, last_tok FROM {runs} runs"))
        } else {
            let (document, keys) = (if self.has_documents() { "doc_id" } else { "0" }, self.keys().join(", "));
            sources.map(|(rows, column)| {
                format!("SELECT {document}, TRY_CAST({} AS TEXT), {keys} FROM {rows} t", quote_identifier(column))
            })
        };
        Ok(queries.map(|query| format!("({query}) items (document, kind, {item})")))
    }

    /// For each cell, the `kind` of its best value, that value's `chance`, and whether it is `correct`.
    fn cells(&self) -> String {
        let (keys, rows) = (self.keys(), self.rows());
        let (cell, keys) = (numbered("key", keys.len()), keys.join(", "));
        let [column, truth] = [self.column, self.truth].map(quote_identifier);
        let kind = if self.is_text() { spans::kind("best") } else { "best".to_owned() };
        format!(
            "SELECT DISTINCT ON ({cell}) {kind} AS kind, chance, CASE WHEN best = truth THEN 1 ELSE 0 END AS correct
             FROM (SELECT {cell}, best, truth, probability AS chance
                   FROM (SELECT {keys}, TRY_CAST({column} AS TEXT), TRY_CAST({truth} AS TEXT) FROM {rows} t) c ({cell}, best, truth)) v
             ORDER BY {cell}, chance DESC, best"
        )
    }

    /// For each `kind`, its `share` of documents whose interval misses the true count. Without a row, that is 0.
    fn misses(&self, actual: &str, uncertain: &str) -> String {
        if !self.has_documents() {
            return "SELECT '' AS kind, 0::float8 AS share".to_owned();
        }
        let ([low, high], rows) = (INTERVAL, self.rows());
        format!(
            "SELECT kind, count(*)::float8 / (SELECT count(*) FROM (SELECT DISTINCT doc_id FROM {rows} t) d) AS share
             FROM (SELECT kind FROM (SELECT document, kind, 1 AS actual, 0 AS low, 0 AS high FROM {actual}
                                     UNION ALL
                                     SELECT document, kind, 0, low, high
                                     FROM (SELECT document, kind, credible(count(*), {low}) AS low, credible(count(*), {high}) AS high
                                           FROM {uncertain} GROUP BY document, kind) intervals) counts
                   GROUP BY document, kind HAVING sum(actual) NOT BETWEEN sum(low) AND sum(high)) missed
             GROUP BY kind"
        )
    }

    fn of_values(&self) -> Result<String> {
        let item = numbered("item", if self.is_text() { 2 } else { self.keys().len() });
        let [actual, predicted, uncertain] = self.items(&item)?;
        let (cells, misses) = (self.cells(), self.misses(&actual, &uncertain));
        let bin = format!("CAST(floor(least(chance, 0.999) * {CALIBRATION_BINS}) AS BIGINT)");
        let coverage = if self.has_documents() { "1 - coalesce(m.share, 0)" } else { "NULL::float8" };
        Ok(format!(
            r##"WITH "#item" AS (
               SELECT kind, sum(actual) AS actual, sum(predicted) AS predicted, sum(chance) AS chance
               FROM (SELECT kind, {item}, 1 AS actual, 0 AS predicted, 0::float8 AS chance FROM {actual}
                     UNION ALL SELECT kind, {item}, 0, 1, 0 FROM {predicted}
                     UNION ALL SELECT kind, {item}, 0, 0, chance FROM (SELECT kind, {item}, probability AS chance FROM {uncertain}) u) i
               GROUP BY kind, {item}
             ), "#fact" AS (
               SELECT kind, {bin} AS bin, actual, predicted, actual * predicted AS correct, predicted * (chance - actual) AS gap,
                      0 AS cells, 0::float8 AS cell_gap FROM "#item"
               UNION ALL SELECT kind, {bin}, 0, 0, 0, 0, 1, chance - correct FROM ({cells}) cells
             ), "#binned" AS (
               SELECT overall, CASE WHEN overall THEN 'all' ELSE kind END AS name, sum(actual) AS actual, sum(predicted) AS predicted,
                      sum(correct) AS correct, abs(sum(gap)) AS gap, sum(cells) AS cells, abs(sum(cell_gap)) AS cell_gap
               FROM "#fact" CROSS JOIN (VALUES (false), (true)) scope (overall) GROUP BY 1, 2, bin
             ), "#total" AS (
               SELECT overall, name, sum(actual)::bigint AS actual, sum(predicted)::bigint AS predicted, sum(correct)::bigint AS correct,
                      sum(gap) AS gap, sum(cell_gap) / nullif(sum(cells), 0) AS cell_calibration_error
               FROM "#binned" GROUP BY overall, name
             )
             SELECT name AS kind, correct::float8 / nullif(predicted, 0) AS precision, correct::float8 / nullif(actual, 0) AS recall,
                    2 * correct::float8 / nullif(actual + predicted, 0) AS f1, gap / nullif(predicted, 0) AS calibration_error,
                    actual, predicted, correct, cell_calibration_error,
                    CASE WHEN overall THEN avg(CASE WHEN NOT overall THEN {coverage} END) OVER () ELSE {coverage} END AS coverage
             FROM "#total" LEFT JOIN ({misses}) m ON m.kind = name
             WHERE overall OR actual + predicted > 0 ORDER BY overall, name"##
        ))
    }
}

/// A list of `count` names for columns.
fn numbered(stem: &str, count: usize) -> String {
    (0..count).map(|part| format!("{stem}_{part}")).join(", ")
}
