//! `entities`: which names are one thing. Spans that surely are form a *group*, and a cluster column joins the groups.
//!
//! The labels and the clusters are sampled apart, and the model's view joins them in each world.

mod grouping;
mod spans;

use marginalia_base::{Code, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_literal};
use marginalia_schema::{Derivation, Model, Table};
use marginalia_values::type_name;

use crate::clusters::{LIKENESS, PAIRS, VERDICTS};
use crate::part::Part;
use crate::request::sole_key;

pub const NAME: &str = "entities";
const KEEP_VERDICTS: &str = "keep_verdicts";

/// The table of the spans that may be names.
const SPANS: Part = Part("spans");
/// That of each one's group.
const MENTIONS: Part = Part("mentions");
/// That of the groups, with their names and the cluster column.
const GROUPS: Part = Part("groups");
/// The assertion that parts rival groups, and those that a verdict parts.
const APART: Part = Part("apart");

pub struct Entities;

impl ModelKind for Entities {
    fn name(&self) -> &'static str {
        NAME
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        statement.options.refuse_unknown(NAME, &[KEEP_VERDICTS])?;
        let [(table, column)] = &statement.on[..] else {
            return Err(Code::INVALID_OBJECT_DEFINITION.error("a model of entities is on one column of labels"));
        };
        // It says what is wrong with the table.
        context.describe(&format!("SELECT * FROM spans({}, {})", quote_literal(table), quote_literal(column)))?;
        // Tokens that are made anew count from the start, so an old verdict's keys may now be those of other words.
        let verdicts = VERDICTS.of(&statement.name);
        let has_verdicts = context.catalog().table(&verdicts).is_ok_and(|table| table.row_count() > 0);
        if has_verdicts && statement.options.flag(KEEP_VERDICTS)? != Some(true) {
            let message = format!("table \"{verdicts}\" holds verdicts that may be about other tokens");
            let hint =
                format!("If the tokens have kept their keys, add WITH ({KEEP_VERDICTS} = true). If not, empty it.");
            return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error(message).with_hint(hint));
        }
        steps(&statement.name, context.catalog().table(table)?, column)
    }

    fn derive(&self, model: &Model, table: &str, rows: Rows, context: &Context) -> Result<Rows> {
        let derivation = &model.derived[table];
        match &derivation.consults[..] {
            [verdicts] => grouping::table(table, &derivation.source, verdicts, rows, context),
            _ => spans::possible(model, rows, context),
        }
    }
}

fn steps(name: &str, tokens: &Table, label: &str) -> Result<Vec<Step>> {
    let key = sole_key(tokens)?;
    let [verdicts, mentions, groups, pairs, likeness, apart] =
        [VERDICTS, MENTIONS, GROUPS, PAIRS, LIKENESS, APART].map(|part| quote_identifier(&part.of(name)));
    let grouped = |part: Part| {
        let (source, columns) = (SPANS.of(name), spans::COLUMNS.map(String::from).into());
        let sql = format!("SELECT * FROM {} ORDER BY doc_id, sent_id, first_tok, rank", quote_identifier(&source));
        let consults = vec![VERDICTS.of(name)];
        Step::Compute(part.of(name), Derivation { source, columns, sql, consults, ..Derivation::default() })
    };
    let (key_type, both) =
        (type_name(&key.data_type), format!("{pairs} p JOIN {groups} a ON a.id = p.a JOIN {groups} b ON b.id = p.b"));
    let (view, column) = (quote_identifier(name), [tokens.name.as_str(), label].map(quote_literal).join(", "));
    Ok(vec![
        Step::Run(format!(
            "CREATE TABLE IF NOT EXISTS {verdicts} (a {key_type} NOT NULL, b {key_type} NOT NULL, same BOOLEAN NOT NULL)"
        )),
        Step::Compute(SPANS.of(name), spans::derivation(tokens, &key.name, label)),
        grouped(MENTIONS),
        grouped(PAIRS),
        Step::Run(format!("CREATE TABLE {groups} (id BIGINT PRIMARY KEY, name TEXT, entity BIGINT UNCERTAIN CLUSTER)")),
        grouped(GROUPS),
        Step::Run(format!(
            "ALTER TABLE {groups} ALTER entity CLUSTER ALONG (SELECT a, b FROM {pairs} WHERE weight IS NOT NULL)"
        )),
        Step::Run(format!(
            "CREATE FACTOR {likeness} AS SELECT p.weight FROM {both} WHERE a.entity = b.entity AND p.weight IS NOT NULL"
        )),
        Step::Run(format!(
            "CREATE ASSERTION {apart} CHECK (NOT EXISTS (SELECT 1 FROM {both} WHERE a.entity = b.entity AND p.weight IS NULL))"
        )),
        // A cluster is known by its least key, and the best names have the least.
        Step::Run(format!(
            "CREATE VIEW {view} AS SELECT s.*, g.entity, coalesce(best.name, s.text) AS name
FROM spans({column}) s
  LEFT JOIN {mentions} m ON m.first_tok = s.first_tok AND m.last_tok = s.last_tok AND m.kind = s.kind
  LEFT JOIN {groups} g ON g.id = m.group_id
  LEFT JOIN {groups} best ON best.id = g.entity"
        )),
    ])
}
