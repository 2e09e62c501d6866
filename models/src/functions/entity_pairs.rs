//! `entity_pairs('token')`: each two likely names of a sentence, with the text before, between and after them.
//!
//! A name's id is its likeliest entity, where the labels have a model of `entities`, and otherwise its text.

use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_database::ScalarValue;
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_planner::tables::spans;
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_schema::Table;

use crate::entities;

/// The most tokens in each of the three texts, so that a sentence without an end costs no more than many short ones.
const MAX_PART_TOKENS: usize = 100;
/// Of a sum of probabilities.
const ROUNDING: f64 = 1e-9;

pub const FUNCTION: TableFunction = TableFunction {
    name: "entity_pairs",
    usage: "entity_pairs('table'), or entity_pairs('table', 'column', min_probability => 0.5)",
    named: &[("min_probability", 1), ("min_probability", 2)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[1, 2, 3])?;
    let column = call.text(1).ok();
    let least = match &call.arguments[1 + usize::from(column.is_some())..] {
        [] => 0.5,
        [least] if least.data_type().is_numeric() => match least.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(Some(least @ 0.0..=1.0))) => least,
            _ => return Err(Code::INVALID_PARAMETER_VALUE.error("min_probability must be from 0 to 1")),
        },
        _ => return Err(call.misused()),
    };
    call.query(&sql(call, &call.table(0)?.table, column, least)?)
}

fn sql(call: &Call, table: &Arc<Table>, column: Option<&str>, least: f64) -> Result<String> {
    let uncertain = table.columns.iter().filter(|column| column.domain().is_some());
    let column = column.or(uncertain.exactly_one().ok().map(|column| column.name.as_str())).unwrap_or("label");
    let name = quote_table(&table.name);
    spans::tokens(table, &name, column)?;
    let key = quote_identifier(&table.columns[table.primary_key[0]].name);
    let spans = format!("spans({}, {})", quote_literal(&table.name), quote_literal(column));
    let chance = if table.columns[table.position(column)?].is_uncertain() { "probability" } else { "1" };
    let readings = match call.views_on(&table.name, column, entities::NAME).next() {
        Some(view) => format!("name AS id, probability AS chance FROM {}", quote_identifier(view)),
        None => format!(r"regexp_replace(trim(lower(text)), '\s+', ' ', 'g') AS id, {chance} AS chance FROM {spans}"),
    };
    // Doubt about its kind or its entity alone does not lose a name.
    let likely = format!(
        "SELECT * FROM (SELECT *, sum(chance) OVER (PARTITION BY first_tok, last_tok) AS p
                        FROM (SELECT first_tok, last_tok, kind, {readings}) readings) summed
         WHERE p >= {:e}",
        least - ROUNDING
    );
    let part = |within: &str| format!("coalesce(string_agg(w.word, ' ' ORDER BY w.place) FILTER (WHERE {within}), '')");
    let [prefix, infix, suffix] =
        ["w.place < head_start", "w.place > head_end AND w.place < tail_start", "w.place > tail_end"].map(part);
    let sql = format!(
        r##"WITH "#word" AS (
           SELECT *, min(place) OVER sentence AS opening, max(place) OVER sentence AS ending
           FROM (SELECT {key} AS key, doc_id, sent_id, CAST(string AS TEXT) AS word,
                        CAST(row_number() OVER (ORDER BY doc_id, sent_id, {key}) AS BIGINT) AS place FROM {name}) t
           WINDOW sentence AS (PARTITION BY doc_id, sent_id)
         ), "#name" AS (
           SELECT a.doc_id, a.sent_id, a.opening, a.ending, a.place AS first_place, z.place AS last_place,
                  s.first_tok, s.last_tok, s.id, s.kind
           FROM (SELECT *, row_number() OVER (PARTITION BY first_tok ORDER BY p DESC, last_tok, chance DESC, kind, id) AS rank
                 FROM ({likely}) l) s
           JOIN "#word" a ON a.key = s.first_tok JOIN "#word" z ON z.key = s.last_tok WHERE s.rank = 1
         ), "#pair" AS (
           SELECT h.doc_id, h.sent_id, h.first_tok AS head_tok, h.last_tok AS head_last_tok, t.first_tok AS tail_tok,
                  t.last_tok AS tail_last_tok, h.id AS head, t.id AS tail, h.kind AS head_kind, t.kind AS tail_kind,
                  h.first_place AS head_start,
                  h.last_place AS head_end, t.first_place AS tail_start, t.last_place AS tail_end,
                  generate_series(greatest(h.opening, h.first_place - {MAX_PART_TOKENS}),
                                  least(h.ending, t.last_place + {MAX_PART_TOKENS})) AS place
           FROM (SELECT *, generate_series(last_place + 1, least(ending, last_place + 1 + {MAX_PART_TOKENS})) AS next
                 FROM "#name") h
           JOIN "#name" t ON t.first_place = h.next
         )
         SELECT p.doc_id, p.sent_id, head_tok, head_last_tok, tail_tok, tail_last_tok, head, tail,
                {prefix} AS prefix, {infix} AS infix, {suffix} AS suffix, true AS head_first, head_kind, tail_kind
         FROM "#pair" p JOIN "#word" w ON w.place = p.place GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, head_kind, tail_kind
         ORDER BY head_tok, tail_tok"##
    );
    Ok(sql)
}
