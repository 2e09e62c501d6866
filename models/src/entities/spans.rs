//! The spans that are names in some worlds. Any one may be asked for its entity, so all are grouped.

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_database::model::Context;
use marginalia_database::{Rows, Settings};
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_schema::{Derivation, Model, Table};

use crate::request::{sole_key, texts};

/// `before` is the word before the span. `rank` orders those with one first token, from the likeliest.
pub const COLUMNS: [&str; 9] =
    ["doc_id", "sent_id", "first_tok", "last_tok", "kind", "text", "before", "is_likely", "rank"];
/// One batch, which queries will then find drawn.
const WORLDS: u64 = 1024;
const LEAST_PROBABILITY: f64 = 0.005;
const DOCUMENTS_PER_QUERY: usize = 4096;

pub fn derivation(tokens: &Table, key: &str, label: &str) -> Derivation {
    Derivation {
        source: tokens.name.clone(),
        columns: [key, "doc_id", "sent_id", "string", label].into_iter().unique().map(String::from).collect(),
        partition: vec!["doc_id".to_owned()],
        sql: format!("SELECT DISTINCT doc_id FROM {} ORDER BY 1", quote_table(&tokens.name)),
        ..Derivation::default()
    }
}

/// Those of some documents.
pub fn possible(model: &Model, documents: Rows, context: &Context) -> Result<Rows> {
    let documents: Vec<String> = documents.map(|batch| texts(batch?.column(0))).flatten_ok().try_collect()?;
    // What is stored must not depend on the settings of whoever wrote last.
    let settings = Settings { worlds: Some(WORLDS), ..Settings::default() };
    let tokens = context.catalog().table(&model.on.0)?;
    let schema = context.describe(&query(tokens, &model.on.1, "false")?)?;
    let mut batches = Vec::new();
    for documents in documents.chunks(DOCUMENTS_PER_QUERY) {
        let condition = format!("doc_id IN ({})", documents.iter().map(|it| quote_literal(it)).format(", "));
        let found = context.query_with(&query(tokens, &model.on.1, &condition)?, &settings)?;
        batches.extend(found.collect::<Result<Vec<_>>>()?);
    }
    Ok(Rows::new(schema, batches))
}

fn query(tokens: &Table, label: &str, condition: &str) -> Result<String> {
    let (table, key) = (quote_table(&tokens.name), quote_identifier(&sole_key(tokens)?.name));
    let spans = format!("spans({})", [tokens.name.as_str(), label, condition].map(quote_literal).join(", "));
    let probability = if tokens.columns[tokens.position(label)?].is_uncertain() { "probability" } else { "1" };
    Ok(format!(
        "SELECT s.doc_id, s.sent_id, first_tok, last_tok, kind, text, coalesce(w.before, '') AS before, p > 0.5 AS is_likely,
                row_number() OVER (PARTITION BY first_tok ORDER BY p DESC, last_tok, kind) AS rank
         FROM (SELECT doc_id, sent_id, first_tok, last_tok, kind, text, {probability} AS p FROM {spans}
               WHERE {probability} >= {LEAST_PROBABILITY}) s
         JOIN (SELECT {key} AS key, lag(CAST(string AS TEXT)) OVER (PARTITION BY doc_id, sent_id ORDER BY {key}) AS before
               FROM {table} WHERE {condition}) w ON w.key = s.first_tok
         ORDER BY first_tok, rank"
    ))
}
