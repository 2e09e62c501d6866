//! `scores`: the probabilities that some other classifier gave, as factors that `TRAIN` can calibrate.
//!
//! A listed value's score is `ln(p / q)`, where `q` is what each unlisted value of that row gets. Unlisted values thus
//! score 0 and need no row. A value then weighs `sharpness * score + bias`: untrained, `score` itself.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_table};
use marginalia_schema::{Column, Derivation, Model, Table};
use marginalia_values::{show_value, type_name};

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

/// The columns of the table of scores.
struct ScoreTable<'a> {
    table: &'a Table,
    keys: Vec<&'a Column>,
    value: &'a Column,
    probability: &'a Column,
}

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
    let (source, target) = (ScoreTable::new(request)?, request.table);
    let (table, label) = (quote_table(&target.name), quote_identifier(request.column));
    let (source_name, value) = (quote_table(&source.table.name), quote_identifier(&source.value.name));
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
    let value_type = type_name(&declared.unwrap_or(source.value).data_type);
    let values = match declared.and_then(|column| column.domain()) {
        Some(domain) => domain.len(),
        None => {
            let values = format!("SELECT DISTINCT {value} FROM {source_name} WHERE {value} IS NOT NULL");
            steps.push(request.add_column(&value_type, &values));
            request.texts(&values)?.len()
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

impl<'a> ScoreTable<'a> {
    /// A column is known by an option or by its name. If just enough are left for the other roles, they are taken in order.
    fn new(request: &'a Request) -> Result<Self> {
        let missing = || {
            let error = Code::INVALID_PARAMETER_VALUE.error("a model of scores needs their table");
            error.with_hint("Add WITH (source = 'table'), naming a table of (key, value, probability).")
        };
        let table = request.context.catalog().table(request.options().text("source").ok_or_else(missing)?)?;
        let own_keys = request.table.primary_key.iter().map(|&key| request.table.columns[key].name.as_str());
        let mut roles: Vec<(&str, Vec<&str>)> = own_keys.map(|key| ("key", vec![key])).collect();
        if roles.len() > 1 && request.options().text("key").is_some() {
            let error = Code::INVALID_PARAMETER_VALUE.error("option \"key\" is for a key of one column");
            return Err(error.with_hint("Give the source's columns the names of the key's."));
        }
        roles.extend(roles.is_empty().then_some(("key", vec!["key", "id"])));
        roles.extend([("value", vec!["value", request.column]), ("probability", vec!["probability"])]);
        let by_name = |(role, names): &(&str, Vec<&str>)| match request.options().text(role) {
            Some(name) => certain(table, name).map(Some),
            None => Ok(names.iter().find_map(|name| certain(table, name).ok())),
        };
        let named: Vec<Option<&Column>> = roles.iter().map(by_name).try_collect()?;
        let is_free =
            |column: &&Column| !column.is_uncertain() && named.iter().flatten().all(|it| it.name != column.name);
        let mut rest = table.columns.iter().filter(is_free).filter(|_| table.columns.len() == roles.len());
        let resolve = |(column, (role, _)): (&Option<&'a Column>, &(&str, _))| {
            column.or_else(|| rest.next()).ok_or_else(|| {
                let message = format!("which column of \"{}\" holds the {role} is not clear", table.name);
                Code::UNDEFINED_COLUMN.error(message).with_hint(format!("Add the option {role} = 'column'."))
            })
        };
        let columns: Vec<&Column> = std::iter::zip(&named, &roles).map(resolve).try_collect()?;
        table.positions(columns.iter().map(|column| &column.name))?;
        let &[ref keys @ .., value, probability] = &columns[..] else { unreachable!("each role has a column") };
        if !probability.data_type.is_numeric() {
            let message = format!("column \"{}\" should hold probabilities, but is not numeric", probability.name);
            let hint = "Name the columns with the options key, value and probability.";
            return Err(Code::DATATYPE_MISMATCH.error(message).with_hint(hint));
        }
        Ok(ScoreTable { table, keys: keys.to_vec(), value, probability })
    }

    /// Rows of the key, `value`, `probability`, the `rest` that its list leaves, and `score`.
    fn derivation(&self, value_type: &str, values: usize) -> Derivation {
        let names = |columns: &[&Column]| columns.iter().map(|column| column.name.clone()).collect_vec();
        let partition = names(&self.keys);
        let columns = [partition.clone(), names(&[self.value, self.probability])].concat();
        let (table, keys) =
            (quote_table(&self.table.name), partition.iter().map(|key| quote_identifier(key)).join(", "));
        let [value, probability] = [self.value, self.probability].map(|column| quote_identifier(&column.name));
        let entries = format!(
            "SELECT {keys}, CAST({value} AS {value_type}) AS value, CAST({probability} AS DOUBLE PRECISION) AS probability
      FROM {table} WHERE {value} IS NOT NULL OR {probability} IS NOT NULL"
        );
        let [rest, listed] = ["rest", "listed"].map(|name| unlike(name, &partition));
        // A window would cost microseconds for each list. Rounding hides the order in which threads add.
        let sql = format!(
            "SELECT {keys}, value, probability, {rest},
  ln(greatest(probability, {LEAST_PROBABILITY:e})) - ln(greatest({rest} / greatest({values} - {listed}, 1), {LEAST_PROBABILITY:e})) AS score
FROM ({entries}) entries
LEFT JOIN (SELECT {keys}, round(1 - sum(probability), 12) AS {rest}, count(*) AS {listed} FROM (
      {entries}) entries GROUP BY {keys}) lists USING ({keys})
ORDER BY {keys}, value"
        );
        Derivation { source: self.table.name.clone(), columns, partition, sql }
    }
}

/// A name for a column of ours that none of the user's has.
fn unlike(name: &str, taken: &[String]) -> String {
    (0..).map(|marks| name.to_owned() + &"_".repeat(marks)).find(|name| !taken.contains(name)).expect("names never end")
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
