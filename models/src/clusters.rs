//! What the models on a cluster column share: their pairs, the verdicts on pairs, and the factor that weighs likeness.

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_database::model::{Step, statement};
use marginalia_dialect::{CreateModel, quote_identifier, quote_literal, quote_table};
use marginalia_schema::{Catalog, Column};
use marginalia_values::type_name;

use crate::candidates;
use crate::part::Part;
use crate::request::{Request, sole_key};

/// The model of `candidates`, and its table.
pub const PAIRS: Part = Part("pairs");
/// The factor that weighs each pair of a cluster.
pub const LIKENESS: Part = Part("likeness");
/// The table of the pairs that people have judged.
pub const VERDICTS: Part = Part("verdicts");
/// The assertion of those verdicts.
const OBEYED: Part = Part("obeyed");

/// The column of the pairs that says how much each counts.
pub const SHARE: &str = "share";

/// The names of the table, of its columns and of the model's table of pairs, as SQL.
pub struct Clusters<'a> {
    pub table: String,
    pub key: String,
    pub cluster: String,
    pub pairs: String,
    pub key_column: &'a Column,
    request: &'a Request<'a>,
}

impl<'a> Clusters<'a> {
    pub fn new(request: &'a Request) -> Result<Self> {
        let (table, key_column) = (quote_table(&request.table.name), sole_key(request.table)?);
        let [key, cluster, pairs] = [&key_column.name, request.column, &request.part(PAIRS)].map(quote_identifier);
        Ok(Clusters { table, key, cluster, pairs, key_column, request })
    }

    /// Adds the column if it is missing.
    pub fn add_column(&self) -> Option<Step> {
        let (Clusters { table, cluster, .. }, key_type) = (self, type_name(&self.key_column.data_type));
        let sql = format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {cluster} {key_type} UNCERTAIN CLUSTER");
        self.request.declared().is_none().then_some(Step::Run(sql))
    }

    /// All but the learned factors. The pairs are a model of `candidates`, with those options that are `passed`.
    pub fn steps(&self, passed: &[&str]) -> Result<Vec<Step>> {
        let (Clusters { table, key, cluster, pairs, request, .. }, own) = (self, self.request.statement);
        if request.context.catalog().along(&request.table.name, request.column).is_some() {
            let along = Catalog::along_name(&request.table.name, request.column);
            let error = Code::DUPLICATE_OBJECT.error(format!("column \"{}\" has an ALONG already", request.column));
            return Err(error.with_hint(format!("Drop the assertion {}, or its model.", quote_identifier(&along))));
        }
        let options = own.options.only(passed);
        let candidates =
            CreateModel { name: request.part(PAIRS), using: candidates::NAME.into(), options, on: own.on.clone() };
        let [verdicts, obeyed] = [VERDICTS, OBEYED].map(|it| quote_identifier(&request.part(it)));
        let (key_type, judged) = (type_name(&self.key_column.data_type), self.both_rows("v"));
        let statements = [
            statement(&candidates),
            format!(
                "CREATE TABLE IF NOT EXISTS {verdicts} (a {key_type} NOT NULL, b {key_type} NOT NULL, same BOOLEAN NOT NULL)"
            ),
            format!(
                "ALTER TABLE {table} ALTER {cluster} CLUSTER ALONG (
  SELECT a, b FROM {pairs} WHERE candidate
  UNION ALL SELECT a, b FROM {verdicts} WHERE same
  UNION ALL SELECT {key}, observed({cluster}) FROM {table} WHERE observed({cluster}) IS NOT NULL
)"
            ),
            format!(
                "CREATE ASSERTION {obeyed} CHECK (NOT EXISTS (
  SELECT 1 FROM {verdicts} v {judged}
  WHERE v.same <> (a.{cluster} = b.{cluster})
))"
            ),
        ];
        Ok(self.add_column().into_iter().chain(statements.map(Step::Run)).collect())
    }

    /// The factor that weighs each pair of a cluster: by a prior, maybe by a number, and by some levels. Each of those is
    /// a name and an expression over the pair `p`. All are multiplied by its column `share`.
    pub fn likeness(&self, share: &str, number: Option<(&str, &str)>, levels: &[(String, String)]) -> Step {
        let (Clusters { cluster, pairs, .. }, name) = (self, quote_identifier(&self.request.part(LIKENESS)));
        let cases =
            levels.iter().map(|(name, level)| format!("    WHEN {} THEN {level}\n", quote_literal(name))).join("");
        let names = ["prior"].into_iter().chain(number.map(|it| it.0)).chain(levels.iter().map(|it| it.0.as_str()));
        let features = names.map(|name| format!("({})", quote_literal(name))).join(", ");
        let times =
            number.map_or(String::new(), |(name, it)| format!(" * CASE f.feature WHEN '{name}' THEN {it} ELSE 1 END"));
        Step::Run(format!(
            "CREATE LEARNED FACTOR {name} TIMES scale AS
SELECT f.feature, CASE f.feature
{cases}  END AS level, p.{share}{times} AS scale
FROM {pairs} p {}
  CROSS JOIN (VALUES {features}) f (feature)
WHERE a.{cluster} = b.{cluster}",
            self.both_rows("p")
        ))
    }

    /// Joins the rows `a` and `b` to a pair of their keys.
    pub fn both_rows(&self, pair: &str) -> String {
        let Clusters { table, key, .. } = self;
        format!("JOIN {table} a ON a.{key} = {pair}.a JOIN {table} b ON b.{key} = {pair}.b")
    }
}
