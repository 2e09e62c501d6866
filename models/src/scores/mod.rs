//! `scores`: the probabilities that some other classifier gave, as factors that `TRAIN` can calibrate.
//!
//! A listed value's score is `ln(p / q)`, where `q` is what each unlisted value of that row gets. Unlisted values thus
//! score 0 and need no row. A value then weighs `sharpness * score + bias`: untrained, `score` itself.

mod source;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_table};
use marginalia_schema::{Column, Model};
use marginalia_values::{show_value, type_name};

use self::source::Source;
use crate::part::Part;
use crate::request::{Request, certain, preset};

const OPTIONS: [&str; 4] = ["source", "key", "value", "probability"];
/// A classifier's 0 is a rounded number. Taken at its word, it would refuse a correction and make training diverge.
pub const LEAST_PROBABILITY: f64 = 1e-9;
/// How far past 1 the rounded probabilities of one row may add up.
const ROUNDING: f64 = 0.05;

/// The table of each row's score for each value.
pub const SCORES: Part = Part("scores");
/// The factor that weighs those scores.
pub const SHARPNESS: Part = Part("sharpness");
/// The factor that weighs each value by itself.
const BIAS: Part = Part("bias");

pub struct Scores;

impl ModelKind for Scores {
    fn name(&self) -> &'static str {
        "scores"
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(&Request::new(statement, &OPTIONS, context)?)
    }

    fn derive(&self, model: &Model, _: &str, rows: Rows, context: &Context) -> Result<Rows> {
        check(model, rows, context)
    }
}

fn steps(request: &Request) -> Result<Vec<Step>> {
    let (source, target) = (Source::new(request)?, request.table);
    let (table, label) = (quote_table(&target.name), quote_identifier(request.column));
    let source_name = quote_table(&source.table.name);
    let mut steps = Vec::new();
    let mut keys: Vec<&Column> = target.primary_key.iter().map(|&key| &target.columns[key]).collect();
    if keys.is_empty() {
        let hint = format!("Run ALTER TABLE {table} ADD PRIMARY KEY (...), with the column that the scores refer to.");
        let keyless =
            |_| Code::INVALID_TABLE_DEFINITION.error(format!("table \"{}\" needs a primary key", target.name));
        keys.push(certain(target, &source.keys[0].name).map_err(keyless).map_err(|error| error.with_hint(hint))?);
        steps.push(Step::Prepare(format!("ALTER TABLE {table} ADD PRIMARY KEY ({})", quote_identifier(&keys[0].name))));
    }
    let declared = request.declared();
    let (found_type, found_values) = source.values();
    let value_type = type_name(declared.map_or(found_type, |column| &column.data_type));
    let values = match declared.and_then(|column| column.domain()) {
        Some(domain) => domain.len(),
        None => {
            steps.push(request.add_column(&value_type, &found_values));
            request.texts(&found_values)?.len()
        }
    };
    steps.push(Step::Derive(request.part(SCORES), source.derivation(&value_type, values)));
    let matched = |(key, own): (&&Column, &&Column)| {
        let given = format!("s.{}", quote_identifier(&own.name));
        let is_alike = key.data_type == own.data_type;
        (
            quote_identifier(&key.name),
            if is_alike { given } else { format!("CAST({given} AS {})", type_name(&key.data_type)) },
        )
    };
    let keys = std::iter::zip(&keys, &source.keys).map(matched).collect_vec();
    steps.extend(factor(request, &keys));
    let bias = request.part(BIAS);
    steps.push(Step::Run(format!("CREATE LEARNED FACTOR {} AS\nSELECT {label} FROM {table}", quote_identifier(&bias))));
    steps.push(preset(&bias, 0));

    let unscored = format!(
        "SELECT count(*) FROM {table} t WHERE NOT EXISTS (SELECT 1 FROM {source_name} s WHERE {})",
        same_row(&keys)
    );
    if let Some(count) = request.texts(&unscored)?.pop().filter(|count| count != "0") {
        let message = format!("rows of \"{}\" without scores, whose values start equally likely: {count}", target.name);
        request.context.control().notice(message);
    }
    Ok(steps)
}

/// The factor that weighs the `score` of each `value` in the model's table of scores `s`. `keys` pairs each column of
/// the row's key with its expression over `s`.
pub fn factor(request: &Request, keys: &[(String, String)]) -> [Step; 2] {
    let (name, scores) = (request.part(SHARPNESS), quote_identifier(&request.part(SCORES)));
    let (table, label, same_row) = (quote_table(&request.table.name), quote_identifier(request.column), same_row(keys));
    let sql = format!(
        "CREATE LEARNED FACTOR {} TIMES score AS
SELECT s.score FROM {table} t JOIN {scores} s ON {same_row} AND s.value = t.{label}",
        quote_identifier(&name)
    );
    [Step::Run(sql), preset(&name, 1)]
}

fn same_row(keys: &[(String, String)]) -> String {
    keys.iter().map(|(key, given)| format!("{given} = t.{key}")).join(" AND ")
}

/// Refuses scores that are no distribution over the column's values.
fn check(model: &Model, rows: Rows, context: &Context) -> Result<Rows> {
    let table = context.catalog().table(&model.on.0)?;
    let (column, schema) = (&table.columns[table.position(&model.on.1)?], rows.schema.clone());
    let source = &model.derived.values().next().expect("it derives its scores").source;
    let batches: Vec<RecordBatch> = rows.try_collect()?;
    // Each list comes in one piece and in order, so a value that is listed twice follows itself.
    let mut last = Vec::new();
    for batch in &batches {
        context.control().check()?;
        let [keys @ .., values, probabilities, rests, _] = batch.columns() else { unreachable!("see the derivation") };
        let refuse = |row: usize, fault: String| {
            let key = keys.iter().map(|key| show_value(key, row)).join(", ");
            Err(Code::DATA_EXCEPTION.error(format!("in \"{source}\", the key {key} {fault}")))
        };
        column.encode(values).map_err(|error| Error { message: format!("in \"{source}\", {error}"), ..error })?;
        let (numbers, rests) = (probabilities.as_primitive::<Float64Type>(), rests.as_primitive::<Float64Type>());
        if let Some(row) = numbers.iter().position(|number| !number.is_some_and(|it| (0.0..=1.0).contains(&it))) {
            let hint = "A probability is between 0 and 1. Convert percentages and logits first.";
            let fault = format!("has the probability {}", show_value(probabilities, row));
            return refuse(row, fault).map_err(|error| error.with_hint(hint));
        }
        if let Some(row) = (0..values.len()).find(|&row| keys.iter().any(|key| key.is_null(row))) {
            return refuse(row, "names no row".to_owned());
        }
        if let Some(row) = (0..values.len()).find(|&row| values.is_null(row)) {
            return refuse(row, "has a probability but no value".to_owned());
        }
        if let Some(row) = first_repeat(&batch.columns()[..=keys.len()], &mut last)? {
            return refuse(row, format!("lists the value {} twice", show_value(values, row)));
        }
        if let Some(row) = rests.values().iter().position(|&rest| rest < -ROUNDING) {
            return refuse(row, format!("has probabilities that add up to {:.3}", 1.0 - rests.value(row)));
        }
    }
    Ok(Rows::new(schema, batches))
}

/// The first row that equals the one before it. `last` carries that over from batch to batch.
fn first_repeat(columns: &[ArrayRef], last: &mut Vec<u8>) -> Result<Option<usize>> {
    let converter = RowConverter::new(columns.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    Ok(converter.convert_columns(columns)?.iter().position(|row| {
        let is_repeat = row.data() == last.as_slice();
        row.data().clone_into(last);
        is_repeat
    }))
}
