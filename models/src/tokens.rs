//! A table of tokens, and the labels of its names.

use arrow::array::{Array, RecordBatch};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_database::Rows;
use marginalia_database::model::Step;
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_schema::{Derivation, Model};
use marginalia_values::show_value;

use crate::request::{Request, certain, texts};

pub const OUTSIDE: &str = "O";
/// Enough to tell a table of texts from one of tokens.
const JUDGED_ROWS: usize = 1000;

/// The names of the table and of its columns, as SQL.
pub struct Tokens {
    pub table: String,
    pub key: String,
    pub doc_id: String,
    pub sent_id: String,
    pub string: String,
    pub label: String,
    /// The sentences in each passage, if documents are cut into such.
    pub passage: Option<u32>,
    source: String,
    /// The key, the document, the sentence and the string, as the catalog spells them.
    columns: [String; 4],
}

impl Tokens {
    pub fn new(request: &Request) -> Result<Self> {
        let tokens = Tokens::in_sentences(request, "sent_id")?;
        let Tokens { table, string, .. } = &tokens;
        let are_texts = format!(
            r"SELECT true FROM (SELECT CAST({string} AS TEXT) AS word FROM {table} LIMIT {JUDGED_ROWS}) words
              HAVING avg((word ~ '\S\s+\S+\s+\S')::int) > 0.5"
        );
        if request.texts(&are_texts)?.is_empty() {
            return Ok(tokens);
        }
        let error =
            Code::DATA_EXCEPTION.error(format!("most values of {string} are texts of several words, not tokens"));
        Err(error
            .with_hint(format!("Put the model on the text itself: ON {table} ({string}), with no column's option.")))
    }

    /// `sentence` is the role of the column that says where one ends.
    pub fn in_sentences(request: &Request, sentence: &str) -> Result<Self> {
        let table = request.table;
        let &[key] = &table.primary_key[..] else {
            let message =
                format!("table \"{}\" needs a primary key of one column, which orders its tokens", table.name);
            let hint = format!("Run ALTER TABLE {} ADD PRIMARY KEY (tok_id).", quote_table(&table.name));
            return Err(Code::INVALID_TABLE_DEFINITION.error(message).with_hint(hint));
        };
        let column = |role: &str| {
            let column = certain(table, request.options().text(role).unwrap_or(role));
            let hint =
                format!("Name the column with WITH ({role} = '...'). For whole texts, put the model on their column.");
            let hinted = |error: Error| error.with_hint(hint);
            column.map(|column| column.name.clone()).map_err(hinted)
        };
        let columns = [table.columns[key].name.clone(), column("doc_id")?, column(sentence)?, column("string")?];
        let [key, doc_id, sent_id, string] = columns.each_ref().map(|name| quote_identifier(name));
        let (label, source) = (quote_identifier(request.column), table.name.clone());
        Ok(Tokens { table: quote_table(&source), key, doc_id, sent_id, string, label, passage: None, source, columns })
    }

    /// The key, the document and the sentence, each once: a document may be its own sentence.
    pub fn places(&self) -> impl Iterator<Item = &String> {
        [&self.key, &self.doc_id, &self.sent_id].into_iter().unique()
    }

    /// A query that looks at one sentence at a time. Its first columns are [`Tokens::places`].
    pub fn by_sentence(&self, sql: String) -> Derivation {
        let (columns, partition) = (self.columns.iter().unique(), self.columns[1..3].iter().unique());
        Derivation {
            source: self.source.clone(),
            columns: columns.cloned().collect(),
            partition: partition.cloned().collect(),
            sql,
            ..Derivation::default()
        }
    }

    /// One that looks at a document at a time, and calls it `doc_id`.
    pub fn by_document(&self, sql: String) -> Derivation {
        let (partition, partition_as) = (vec![self.columns[1].clone()], Some(vec!["doc_id".to_owned()]));
        Derivation { partition, partition_as, ..self.by_sentence(sql) }
    }
}

/// Refuses a token that is in no sentence, since it would silently have no neighbours.
pub fn check(model: &Model, rows: Rows) -> Result<Rows> {
    let schema = rows.schema.clone();
    let batches: Vec<RecordBatch> = rows.try_collect()?;
    for name in model.derived.values().flat_map(|derivation| &derivation.partition) {
        for (batch, places) in batches.iter().filter_map(|batch| Some((batch, batch.column_by_name(name)?))) {
            if let Some(row) = places.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                let message = format!("token {} has no \"{name}\"", show_value(batch.column(0), row));
                return Err(Code::NOT_NULL_VIOLATION
                    .error(message)
                    .with_hint("Every token needs its document and sentence."));
            }
        }
    }
    Ok(Rows::new(schema, batches))
}

/// The values of the model's column, and the step that adds it, with the labels that are `found`, if it is missing.
pub fn labels(request: &Request, found: impl FnOnce() -> Result<Vec<String>>) -> Result<(Vec<String>, Option<Step>)> {
    if let Some(domain) = request.declared().and_then(|column| column.domain()) {
        return Ok((texts(domain)?, None));
    }
    let labels = found()?;
    let step = request.add_column("TEXT", &labels.iter().map(|label| quote_literal(label)).join(", "));
    Ok((labels, Some(step)))
}

/// The kind of name that a label, in BIO or plain, stands for.
pub fn kind(label: &str) -> &str {
    label.strip_prefix("B-").or(label.strip_prefix("I-")).unwrap_or(label)
}

/// `O`, and then `B-` and `I-` for each kind.
pub fn bio<'a>(kinds: impl Iterator<Item = &'a str>) -> Vec<String> {
    let kinds = kinds.filter(|kind| *kind != OUTSIDE).sorted().dedup();
    [OUTSIDE.to_owned()].into_iter().chain(kinds.flat_map(|kind| [format!("B-{kind}"), format!("I-{kind}")])).collect()
}
