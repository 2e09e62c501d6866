//! The table of pairs, and the queries by which the model reads it.

use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_database::model::Step;
use marginalia_dialect::{quote_identifier, quote_table};
use marginalia_schema::{Derivation, Table};

use super::options::Settings;
use crate::request::certain;

/// What tells apart the rows of `entity_pairs`.
const SPAN_KEYS: [&str; 2] = ["head_tok", "tail_tok"];

/// Names are as the catalog spells them.
pub struct Pairs<'a> {
    pub table: &'a Table,
    pub keys: Vec<String>,
    pub entities: [&'a str; 2],
    parts: [&'a str; 3],
    head_first: Option<&'a str>,
}

impl<'a> Pairs<'a> {
    pub fn new(table: &'a Table, settings: &Settings) -> Result<Self> {
        let mut keys = table.primary_key.iter().map(|&key| table.columns[key].name.clone()).collect_vec();
        if keys.is_empty() {
            let keyless = |_| {
                let error =
                    Code::INVALID_TABLE_DEFINITION.error(format!("table \"{}\" needs a primary key", table.name));
                error.with_hint(format!("Run ALTER TABLE {} ADD PRIMARY KEY (...).", quote_table(&table.name)))
            };
            table.positions(SPAN_KEYS).map_err(keyless)?;
            keys = SPAN_KEYS.map(String::from).into();
        }
        let column = |role: &str| {
            let hinted = |error: Error| error.with_hint(format!("Name the column with WITH ({role} = '...')."));
            certain(table, settings.0.text(role).unwrap_or(role)).map_err(hinted)
        };
        let is_ordered = settings.0.text("head_first").is_some() || table.position("head_first").is_ok();
        let head_first = is_ordered.then(|| column("head_first")).transpose()?;
        if let Some(column) = head_first.filter(|it| it.data_type != DataType::Boolean && !it.data_type.is_integer()) {
            return Err(Code::DATATYPE_MISMATCH.error(format!("column \"{}\" should be boolean", column.name)));
        }
        let name = |role| column(role).map(|column| column.name.as_str());
        let (entities, parts) = ([name("head")?, name("tail")?], [name("prefix")?, name("infix")?, name("suffix")?]);
        Ok(Pairs { table, keys, entities, parts, head_first: head_first.map(|column| column.name.as_str()) })
    }

    pub fn add_key(&self) -> Option<Step> {
        let sql = format!("ALTER TABLE {} ADD PRIMARY KEY ({})", quote_table(&self.table.name), self.key_list());
        self.table.primary_key.is_empty().then_some(Step::Prepare(sql))
    }

    pub fn key_list(&self) -> String {
        self.keys.iter().map(|key| quote_identifier(key)).join(", ")
    }

    /// The columns `#prefix`, `#infix`, `#suffix` and `#head_first`, without NULLs.
    pub fn sentence(&self) -> String {
        let [prefix, infix, suffix] =
            self.parts.map(|part| format!("coalesce(CAST({} AS TEXT), '')", quote_identifier(part)));
        let head_first = self.head_first.map_or("true".to_owned(), quote_identifier);
        format!(
            r##"{prefix} AS "#prefix", {infix} AS "#infix", {suffix} AS "#suffix",
                coalesce(CAST({head_first} AS BOOLEAN), true) AS "#head_first""##
        )
    }

    /// Each row's key and sentence. The entities are not among what it reads.
    pub fn sentences(&self) -> Derivation {
        self.by_row(&self.table.name, self.parts.into_iter().chain(self.head_first), &self.sentence())
    }

    /// Each row's key and `#vector`.
    pub fn vectors(&self, source: &str) -> Derivation {
        self.by_row(source, ["vector"].into_iter(), "vector AS \"#vector\"")
    }

    fn by_row(&self, source: &str, read: impl Iterator<Item = &'a str>, selected: &str) -> Derivation {
        let (keys, columns) = (self.key_list(), self.keys.iter().cloned().chain(read.map(String::from)).unique());
        Derivation {
            source: source.to_owned(),
            columns: columns.collect(),
            partition: self.keys.clone(),
            sql: format!("SELECT {keys}, {selected} FROM {} ORDER BY {keys}", quote_table(source)),
            ..Derivation::default()
        }
    }
}
