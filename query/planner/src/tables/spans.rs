//! `spans('token', 'label')`: each run of tokens with one kind of label, as a row.
//!
//! `O` is outside every run. `B-X` begins a run of kind `X`; `I-X`, or a plain `X`, continues the run before it if that
//! is of its kind, and else begins one. Where tokens have a `start` and a `stop`, so do runs, and their words are spaced
//! only where the source had a gap.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, partition};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore, ident};
use marginalia_algebra::{Consolidated, take_columns};
use marginalia_base::{Code, Result};
use marginalia_dialect::{quote_identifier, quote_table};
use marginalia_schema::Table;

use super::Stored;
use crate::{Call, Relation, TableFunction, from_datafusion};

const COLUMNS: [&str; 6] = ["doc_id", "sent_id", "first_tok", "last_tok", "kind", "text"];
const OFFSETS: [&str; 2] = ["start", "stop"];

pub(crate) const SPANS: TableFunction = TableFunction {
    name: "spans",
    usage: "spans('table', 'column'), or add a condition on the tokens",
    named: &[("condition", 2)],
    plan,
};

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[2, 3])?;
    let (stored, column) = (call.table(0)?, call.text(1)?);
    let table = &stored.table;
    let mut rows = quote_table(&table.name);
    if call.arguments.len() == 3 {
        rows = format!("(SELECT * FROM {rows} WHERE {})", call.condition(2)?);
    }
    let tokens = tokens(table, &rows, column)?;
    let runs = if stored.is_uncertain(table.position(column)?) {
        LogicalPlan::Extension(Extension {
            node: Arc::new(Spans::new(call.query(&tokens)?.0).map_err(from_datafusion)?),
        })
    } else {
        call.query(&certain_runs(&tokens))?.0
    };
    LogicalPlanBuilder::from(runs)
        .project(COLUMNS.into_iter().chain(OFFSETS.into_iter().filter(|_| has_offsets(table))).map(ident))
        .and_then(LogicalPlanBuilder::build)
        .map(Relation)
        .map_err(from_datafusion)
}

fn has_offsets(table: &Table) -> bool {
    let column = |name| table.position(name).ok().map(|at| &table.columns[at]);
    OFFSETS.into_iter().all(|name| column(name).is_some_and(|it| it.data_type.is_integer() && !it.is_uncertain()))
}

/// A query of the tokens that are inside a run. `rows` is the table, or a subquery of some of its rows.
pub fn tokens(table: &Arc<Table>, rows: &str, column: &str) -> Result<String> {
    for needed in ["doc_id", "sent_id", "string"] {
        table.position(needed)?;
    }
    let &[key] = &table.primary_key[..] else {
        let message = format!("spans needs a primary key of one column, which orders the tokens of \"{}\"", table.name);
        return Err(Code::INVALID_TABLE_DEFINITION.error(message));
    };
    let (name, key_name, label) =
        (quote_table(&table.name), quote_identifier(&table.columns[key].name), quote_identifier(column));
    let label = format!("CAST(t.{label} AS TEXT)");
    let kind = kind(&label);
    let (position, numbering) = if is_consecutive(table, key)? {
        (format!("t.{key_name}"), String::new())
    } else {
        let position = format!("row_number() OVER (PARTITION BY doc_id, sent_id ORDER BY {key_name})");
        let numbered = format!("SELECT {key_name} AS key, doc_id, {position} AS position FROM {name}");
        ("n.position".to_string(), format!("JOIN ({numbered}) n ON n.key = t.{key_name}"))
    };
    let [start, stop] = OFFSETS.map(|name| if has_offsets(table) { format!("t.{name}") } else { "NULL".to_owned() });
    Ok(format!(
        "SELECT t.doc_id, t.sent_id, {kind} AS kind,
                CAST({position} AS BIGINT) AS position, t.{key_name} AS key, CAST(coalesce(t.string, '') AS TEXT) AS word,
                starts_with({label}, 'B-') AS begins, CAST({start} AS BIGINT) AS start, CAST({stop} AS BIGINT) AS stop
         FROM {rows} t {numbering} WHERE {label} <> 'O'"
    ))
}

/// An expression of the kind of name that an expression of a label stands for.
pub fn kind(label: &str) -> String {
    format!("CASE WHEN left({label}, 2) IN ('B-', 'I-') THEN substr({label}, 3) ELSE {label} END")
}

/// A query of the runs, from one of [`tokens`] whose labels are certain.
pub fn certain_runs(tokens: &str) -> String {
    let in_order = "OVER (PARTITION BY doc_id, sent_id, kind ORDER BY position)";
    format!(
            "SELECT doc_id, sent_id, kind, min(key) AS first_tok, max(key) AS last_tok,
                    string_agg(CASE WHEN starts = 1 OR touches THEN word ELSE ' ' || word END, '' ORDER BY position) AS text,
                    max(start) FILTER (WHERE starts = 1) AS start, (array_agg(stop ORDER BY position DESC))[1] AS stop
             FROM (SELECT *, sum(starts) {in_order} AS run
                   FROM (SELECT *, CASE WHEN NOT begins AND lag(position) {in_order} = position - 1 THEN 0 ELSE 1 END AS starts,
                                lag(stop) {in_order} = start AS touches
                         FROM ({tokens}) tokens) marked) numbered
             GROUP BY doc_id, sent_id, kind, run"
    )
}

/// Whether each sentence's keys are integers without a gap, so that its neighbours, and only they, differ by one.
///
/// It takes a pass over the table, so it is remembered for as long as that version of the table lives.
fn is_consecutive(table: &Arc<Table>, key: usize) -> Result<bool> {
    static KNOWN: Mutex<Vec<(Weak<Table>, bool)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().expect("never held across a panic");
    if let Some((_, answer)) = known().iter().find(|(own, _)| own.as_ptr() == Arc::as_ptr(table)) {
        return Ok(*answer);
    }
    let answer = table.columns[key].data_type.is_integer() && sentences_have_no_gap(table, key)?;
    known().retain(|(own, _)| own.strong_count() > 0);
    known().push((Arc::downgrade(table), answer));
    Ok(answer)
}

fn sentences_have_no_gap(table: &Arc<Table>, key: usize) -> Result<bool> {
    let (stored, read) = (Stored::new(table.clone()), [key, table.position("doc_id")?, table.position("sent_id")?]);
    let mut sentences = Consolidated::new(&[1, 2].map(|at| stored.field(read[at]).data_type().clone()));
    for (segment, rows) in stored.select(&[])?.segments() {
        let (columns, _) = stored.read(segment, rows, &read)?;
        let (keys, runs) = (cast(&columns[0], &DataType::Int64)?, partition(&columns[1..])?.ranges());
        let keys = keys.as_primitive::<Int64Type>().values();
        let firsts = take_columns(&columns[1..], runs.iter().map(|run| run.start as u32).collect())?;
        let widen = |(least, most): (i64, i64), &key: &i64| (least.min(key), most.max(key));
        let ends = runs.into_iter().map(|run| keys[run].iter().fold((i64::MAX, i64::MIN), widen));
        sentences.merge(&firsts, ends, |ends| ends, |all, (least, most)| *all = widen(widen(*all, &least), &most))?;
    }
    let widths = sentences.values.iter().map(|&(least, most)| u128::from(most.abs_diff(least)) + 1);
    Ok(widths.sum::<u128>() == table.row_count() as u128)
}

/// The operator of the same name, in a logical plan.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Spans {
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl Spans {
    fn new(input: LogicalPlan) -> datafusion::common::Result<Self> {
        let column = |at: usize| (input.schema().qualified_field(at).0.cloned(), input.schema().field(at).clone());
        let named =
            |name: &str, like: usize| (None, Arc::new(Field::new(name, column(like).1.data_type().clone(), true)));
        let own = [named("first_tok", 4), named("last_tok", 4), named("text", 5), named("start", 7), named("stop", 8)];
        let fields = (0..3).map(column).chain(own).collect();
        Ok(Spans { schema: Arc::new(DFSchema::new_with_metadata(fields, Default::default())?), input })
    }
}

impl PartialOrd for Spans {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.input.partial_cmp(&other.input)
    }
}

impl UserDefinedLogicalNodeCore for Spans {
    fn name(&self) -> &str {
        "Spans"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        ["first_tok", "last_tok", "text", "start", "stop"].map(String::from).into()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Spans")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Spans::new(inputs.swap_remove(0))
    }
}
