//! `duplicates`: which rows of a table are one thing. A cluster weighs the log odds that each of its pairs matches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int16Array, RecordBatch, StringViewArray};
use arrow::datatypes::{Int16Type, Int64Type};
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step, Trained};
use marginalia_dialect::{CreateModel, quote_identifier};
use marginalia_linkage::{Level, Pattern, Weights};
use marginalia_schema::{Catalog, Derivation};

use crate::candidates;
use crate::clusters::{Clusters, LIKENESS, PAIRS, VERDICTS};
use crate::part::Part;
use crate::request::{Holds, Request, certain};

pub const OPTIONS: [&str; 2] = ["compare", "unique_within"];
const MAX_COMPARED: usize = 32;

/// The assertion that no cluster has two rows of one source.
const UNIQUE: Part = Part("unique");

pub struct Duplicates;

impl ModelKind for Duplicates {
    fn name(&self) -> &'static str {
        "duplicates"
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        let [request] = Request::each(statement, [Holds::Clusters], &OPTIONS, context)?;
        steps(&request)
    }

    fn train(&self, name: &str, options: &OptionList, context: &Context) -> Result<Option<Trained>> {
        train(name, options, context).map(Some)
    }
}

fn steps(request: &Request) -> Result<Vec<Step>> {
    let clusters = Clusters::new(request)?;
    let levels =
        compared(request)?.into_iter().map(level).map(|name| (name.clone(), format!("p.{}", quote_identifier(&name))));
    let mut steps = clusters.steps(&OPTIONS)?;
    steps.push(clusters.likeness(Some(("rarity", "p.rarity")), &levels.collect_vec()));
    if let Some(source) = source(request)?.map(quote_identifier) {
        let (Clusters { table, key, cluster, .. }, name) = (&clusters, quote_identifier(&request.part(UNIQUE)));
        steps.push(Step::Run(format!(
            "CREATE ASSERTION {name} CHECK (NOT EXISTS (
  SELECT 1 FROM {table} a JOIN {table} b ON a.{source} = b.{source} AND a.{key} < b.{key} WHERE a.{cluster} = b.{cluster}
))"
        )));
    }
    Ok(steps)
}

/// What `candidates` reads.
pub fn texts(request: &Request) -> Result<Derivation> {
    let (Clusters { table, key, key_column, .. }, compared, source) =
        (Clusters::new(request)?, compared(request)?, source(request)?);
    let columns = [key_column.name.as_str()].into_iter().chain(source).chain(compared.iter().copied()).unique();
    let texts = compared
        .iter()
        .map(|it| format!("TRY_CAST({} AS TEXT) AS {}", quote_identifier(it), quote_identifier(&level(it))));
    let (source, texts) = (source.map_or("NULL".into(), quote_identifier), texts.format(", "));
    Ok(Derivation {
        source: request.table.name.clone(),
        columns: columns.map(str::to_owned).collect(),
        partition: Vec::new(),
        sql: format!(
            "SELECT {key} AS \"#key\", TRY_CAST({source} AS TEXT) AS \"#source\", {texts} FROM {table} ORDER BY 1"
        ),
        ..Derivation::default()
    })
}

/// `TRAIN MODEL`: the weights of the model's one learned factor.
fn train(name: &str, options: &OptionList, context: &Context) -> Result<Trained> {
    options.refuse_unknown("TRAIN MODEL", &[])?;
    let pairs = PAIRS.of(name);
    let texts = context.query(&context.catalog().models[&pairs].derived[&pairs].sql)?;
    let levels = texts.schema.fields()[2..].iter().map(|field| field.name().clone()).collect_vec();
    let records = candidates::records(&candidates::in_one_batch(texts)?)?;
    if records.count < 2 {
        return Err(Code::DATA_EXCEPTION.error("there is nothing to train on: the table has no two rows"));
    }
    let columns = ["rarity"].into_iter().chain(levels.iter().map(String::as_str)).map(quote_identifier).join(", ");
    let [pairs, verdicts] = [PAIRS, VERDICTS].map(|part| quote_identifier(&part.of(name)));
    let counted = format!("SELECT count(*), {columns} FROM {pairs} GROUP BY {columns} ORDER BY {columns}");
    let counted = patterns(context.query(&counted)?)?.into_iter().map(|(pattern, count)| (pattern, count as f64));
    let mut weights = Weights::fit(&records, &counted.collect_vec());
    let judged = format!(
        "SELECT same::int::bigint, {columns}
         FROM {pairs} JOIN (SELECT a, b, same FROM {verdicts} UNION SELECT b, a, same FROM {verdicts}) v USING (a, b)
         ORDER BY a, b"
    );
    let judged = patterns(context.query(&judged)?)?.into_iter().map(|(pattern, same)| (pattern, same == 1));
    weights.heed(&judged.collect_vec());
    let of_levels = levels.iter().zip(&weights.levels);
    let of_levels =
        of_levels.flat_map(|(name, weights)| (0..).zip(*weights).map(|(level, it)| (name.as_str(), Some(level), it)));
    let (features, levels, weights): (Vec<_>, Vec<_>, Vec<_>) =
        [("prior", None, weights.prior), ("rarity", None, 1.0)].into_iter().chain(of_levels).multiunzip();
    let batch = RecordBatch::try_from_iter([
        ("feature", Arc::new(StringViewArray::from(features)) as ArrayRef),
        ("level", Arc::new(Int16Array::from(levels))),
        ("weight", Arc::new(Float64Array::from(weights))),
    ])?;
    let table = (Catalog::weights_table(&LIKENESS.of(name)), Rows::new(batch.schema(), vec![batch]));
    Ok(Trained { examples: records.count, tables: vec![table] })
}

/// Each row has a number, a rarity and levels.
fn patterns(rows: Rows) -> Result<Vec<(Pattern, i64)>> {
    let mut patterns = Vec::new();
    for batch in rows {
        let batch = batch?;
        let mut columns =
            batch.columns()[1..].iter().map(|column| column.as_primitive::<Int16Type>().iter()).collect_vec();
        for &number in batch.column(0).as_primitive::<Int64Type>().values() {
            let mut row = columns.iter_mut().map(|column| column.next().flatten());
            let rarity = row.next().flatten().unwrap_or(0);
            patterns.push((Pattern { rarity, levels: row.map(|level| Some(level? as Level)).collect() }, number));
        }
    }
    Ok(patterns)
}

fn level(column: &str) -> String {
    format!("{column}_level")
}

fn source<'a>(request: &Request<'a>) -> Result<Option<&'a str>> {
    request.options().text("unique_within").map(|name| column(request, name)).transpose()
}

fn compared<'a>(request: &Request<'a>) -> Result<Vec<&'a str>> {
    let listed =
        request.options().text("compare").unwrap_or_default().split(',').filter(|name| !name.trim().is_empty());
    let columns: Vec<&str> = listed.map(|name| column(request, name)).try_collect()?;
    request.table.positions(&columns)?;
    if !(1..=MAX_COMPARED).contains(&columns.len()) {
        let error =
            Code::INVALID_PARAMETER_VALUE.error(format!("option \"compare\" lists from 1 to {MAX_COMPARED} columns"));
        return Err(error.with_hint("Write WITH (compare = 'name, born, city')."));
    }
    Ok(columns)
}

/// A name as it is, or else as SQL would read it.
fn column<'a>(request: &Request<'a>, name: &str) -> Result<&'a str> {
    let name = name.trim().trim_matches('"');
    let column =
        certain(request.table, name).or_else(|error| certain(request.table, &name.to_lowercase()).or(Err(error)));
    Ok(&column?.name)
}
