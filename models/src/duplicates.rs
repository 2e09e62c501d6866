//! `duplicates`: which rows of a table are one thing. A cluster weighs the log odds that each of its pairs matches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int16Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int16Type;
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step, Trained};
use marginalia_dialect::{CreateModel, quote_identifier};
use marginalia_linkage::{Fit, Level, Pattern, SHARPNESS};
use marginalia_schema::{Catalog, Derivation};

use crate::candidates::{self, Linked};
use crate::clusters::{Clusters, LIKENESS, PAIRS, SHARE, VERDICTS};
use crate::part::Part;
use crate::request::{Holds, Request, certain};

pub const OPTIONS: [&str; 2] = ["compare", "unique_within"];
const MAX_COMPARED: usize = 32;
/// With more for each row, a row's equal is about as likely a namesake as a copy.
const MOST_NAMESAKES: f64 = 0.3;
/// Between clusters larger than this, pairs that each leave doubt add up to none.
const MANY_COPIES: f64 = 10.0;
/// With more, names that recur are a habit of the table.
const FEW_CROWDS: usize = 2;

/// The factor that weighs each cluster, and its features for one row and for several.
const CLUSTERS: Part = Part("clusters");
const ALONE: &str = "alone";
const CLUSTER: &str = "cluster";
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
    steps.push(clusters.likeness(SHARE, Some(("rarity", "p.rarity")), &levels.collect_vec()));
    let (Clusters { table, key, cluster, .. }, name) = (&clusters, quote_identifier(&request.part(CLUSTERS)));
    steps.push(Step::Run(format!(
        "CREATE LEARNED FACTOR {name} AS
SELECT CASE count(*) WHEN 1 THEN '{ALONE}' ELSE '{CLUSTER}' END AS feature FROM {table} GROUP BY {cluster}"
    )));
    if let Some(source) = source(request)?.map(quote_identifier) {
        let name = quote_identifier(&request.part(UNIQUE));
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

/// `TRAIN MODEL`: the weights that were fitted as the pairs were found, and then to the verdicts.
fn train(name: &str, options: &OptionList, context: &Context) -> Result<Trained> {
    options.refuse_unknown("TRAIN MODEL", &[])?;
    let (catalog, pairs) = (context.catalog(), PAIRS.of(name));
    let rows = catalog.table(&catalog.models[name].on.0)?.row_count();
    if rows < 2 {
        return Err(Code::DATA_EXCEPTION.error("there is nothing to train on: the table has no two rows"));
    }
    let linked = Linked::of(&catalog.models[&pairs]).expect("the pairs have just been found");
    let fit @ Fit { weights, sizes, namesakes, .. } = &linked.linkage.fit;
    warn_of_namesakes(*namesakes, context);
    warn_of_large_clusters(fit.usual_copies, context);
    warn_of_crowds(linked.linkage.crowds, context);
    let names = catalog.table(&pairs)?.columns.iter().map(|column| column.name.clone());
    let levels = names.filter(|name| name.ends_with(&level(""))).collect_vec();
    let columns = ["rarity"].into_iter().chain(levels.iter().map(String::as_str)).map(quote_identifier).join(", ");
    let [pairs, verdicts] = [PAIRS, VERDICTS].map(|part| quote_identifier(&part.of(name)));
    let judged = format!(
        "SELECT same, {columns}
         FROM {pairs} JOIN (SELECT a, b, same FROM {verdicts} UNION SELECT b, a, same FROM {verdicts}) v USING (a, b)
         ORDER BY a, b"
    );
    let weights = weights.times(SHARPNESS).heeding(&judged_patterns(context.query(&judged)?)?);
    let of_levels = levels.iter().zip(&weights.levels);
    let of_levels =
        of_levels.flat_map(|(name, weights)| (0..).zip(*weights).map(|(level, it)| (name.as_str(), Some(level), it)));
    let (features, levels, weights): (Vec<_>, Vec<_>, Vec<_>) =
        [("prior", None, weights.prior), ("rarity", None, weights.rarity)].into_iter().chain(of_levels).multiunzip();
    let batch = RecordBatch::try_from_iter([
        ("feature", Arc::new(StringViewArray::from(features)) as ArrayRef),
        ("level", Arc::new(Int16Array::from(levels))),
        ("weight", Arc::new(Float64Array::from(weights))),
    ])?;
    let of_cluster = RecordBatch::try_from_iter([
        ("feature", Arc::new(StringViewArray::from(vec![ALONE, CLUSTER])) as ArrayRef),
        ("weight", Arc::new(Float64Array::from(vec![SHARPNESS * sizes.alone(), SHARPNESS * sizes.cluster()]))),
    ])?;
    // A stored model keeps the factors that it was made with.
    let tables = [(LIKENESS.of(name), batch), (CLUSTERS.of(name), of_cluster)].into_iter();
    let tables = tables.filter(|(factor, _)| catalog.models[name].factors.contains(factor));
    let tables = tables.map(|(factor, it)| (Catalog::weights_table(&factor), Rows::new(it.schema(), vec![it])));
    Ok(Trained { examples: rows, tables: tables.collect() })
}

fn warn_of_namesakes(namesakes: Option<f64>, context: &Context) {
    let cause = match namesakes {
        None => "one column cannot tell a copy from a namesake".to_owned(),
        Some(others) if others > MOST_NAMESAKES => {
            format!(
                "the compared columns cannot tell rows apart: by chance alone, a row agrees in all with {others:.1} others"
            )
        }
        Some(_) => return,
    };
    context.control().warning(format!("{cause}, so the clusters are a guess; compare more columns"));
}

fn warn_of_large_clusters(usual_copies: f64, context: &Context) {
    if usual_copies > MANY_COPIES {
        context.control().warning(format!(
            "most rows have over {MANY_COPIES} copies, so look-alikes may be merged with no doubt, and intervals be too narrow; check a sample with CALIBRATE"
        ));
    }
}

fn warn_of_crowds(crowds: usize, context: &Context) {
    if crowds > FEW_CROWDS {
        context.control().warning(format!(
            "the names of {crowds} groups of rows recur among different things, so too few things may be counted; set unique_within if the rows come from clean lists, or check a sample with CALIBRATE"
        ));
    }
}

/// Each row has a verdict, a rarity and levels.
fn judged_patterns(rows: Rows) -> Result<Vec<(Pattern, bool)>> {
    let rows = candidates::in_one_batch(rows)?;
    let numbers = rows.columns()[1..].iter().map(|column| column.as_primitive::<Int16Type>().iter());
    let mut numbers = numbers.collect_vec();
    let judged = |is_same: bool| {
        let mut row = numbers.iter_mut().map(|column| column.next().flatten());
        let rarity = row.next().flatten().unwrap_or(0);
        (Pattern { rarity, levels: row.map(|level| Some(level? as Level)).collect() }, is_same)
    };
    Ok(rows.column(0).as_boolean().values().iter().map(judged).collect())
}

fn level(column: &str) -> String {
    format!("{column}_level")
}

fn source<'a>(request: &Request<'a>) -> Result<Option<&'a str>> {
    request.options().text("unique_within").map(|name| column(request, name)).transpose()
}

fn compared<'a>(request: &Request<'a>) -> Result<Vec<&'a str>> {
    let mut is_quoted = false;
    let names = request.options().text("compare").unwrap_or_default().split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let listed = names.filter(|name| !name.trim().is_empty());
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
    let name = name.trim();
    let unquoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let name = &unquoted.map_or_else(|| name.to_owned(), |inner| inner.replace("\"\"", "\""));
    let column =
        certain(request.table, name).or_else(|error| certain(request.table, &name.to_lowercase()).or(Err(error)));
    Ok(&column?.name)
}
