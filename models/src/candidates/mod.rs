//! `candidates`: a table of the pairs of rows that could be one, and how alike each pair is. It has no factor.

mod amend;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int16Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Progress, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Amendment, Context, ModelKind, Step};
use marginalia_dialect::CreateModel;
use marginalia_linkage::{Linkage, Pair, Texts};
use marginalia_schema::{Model, Table};
use marginalia_values::assign;

use crate::clusters::Clusters;
use crate::request::{Holds, Request};
use crate::{citations, duplicates};

pub const NAME: &str = "candidates";

pub struct Candidates;

/// What is kept in memory from the last time that all the pairs were found.
pub struct Linked {
    pub linkage: Linkage,
    /// The table as it was then, and the key of each record.
    source: Arc<Table>,
    keys: ArrayRef,
}

impl Linked {
    pub fn of(model: &Model) -> Option<Arc<Linked>> {
        model.memo.lock().clone()?.downcast().ok()
    }
}

impl ModelKind for Candidates {
    fn name(&self) -> &'static str {
        NAME
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(statement, context)
    }

    fn derive(&self, model: &Model, table: &str, rows: Rows, context: &Context) -> Result<Rows> {
        let (mut rows, control) = (in_one_batch(rows)?, context.control());
        let phrases = rows.schema().index_of(citations::pairs::PHRASES).ok().map(|column| rows.remove_column(column));
        control.progress(Progress { task: "finding pairs", done: 0, total: 1 });
        let found = with_texts(&rows, |texts| {
            Linkage::new(&Texts { are_whole: phrases.is_some(), ..texts }, &|| control.check().is_err())
        })?;
        control.check()?;
        let (linkage, mut pairs) = found.expect("it was not stopped");
        if let Some(phrases) = phrases {
            let mut more = citations::pairs::describe(&mut pairs, &phrases)?;
            // A stored model keeps the columns that it was made with.
            if let Some(stored) = context.catalog().tables.get(table) {
                more.retain(|(name, _)| stored.position(name).is_ok());
            }
            return as_rows(&rows, &pairs, more);
        }
        let source = context.catalog().table(&model.derived[table].source)?.clone();
        *model.memo.lock() = Some(Arc::new(Linked { linkage, source, keys: rows.column(0).clone() }));
        as_rows(&rows, &pairs, Vec::new())
    }

    fn amend(&self, model: &Model, table: &str, old: &Table, context: &Context) -> Result<Option<Amendment>> {
        Linked::of(model).map_or(Ok(None), |linked| amend::pairs(&linked, (model, table), old, context))
    }

    fn is_amended(&self, model: &Model, context: &Context) -> bool {
        let is_present = |source: &Arc<Table>| context.catalog().tables.values().any(|it| Arc::ptr_eq(it, source));
        !Linked::of(model).is_some_and(|linked| is_present(&linked.source))
    }
}

/// It compares columns as `duplicates` does or, on two columns, citations as `citations` does. The query of either
/// gives each row's key, its source, and the texts to compare under the names of their levels.
fn steps(statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
    let (derivation, request) = if statement.on.len() == 2 {
        let [request, words] = Request::each(statement, citations::COLUMNS, &citations::PAIR_OPTIONS, context)?;
        (citations::pairs::texts(&words)?, request)
    } else {
        let [request] = Request::each(statement, [Holds::Clusters], &duplicates::OPTIONS, context)?;
        (duplicates::texts(&request)?, request)
    };
    let add_column = Clusters::new(&request)?.add_column();
    Ok(add_column.into_iter().chain([Step::Compute(statement.name.clone(), derivation)]).collect())
}

pub fn in_one_batch(rows: Rows) -> Result<RecordBatch> {
    Ok(concat_batches(&rows.schema.clone(), &rows.collect::<Result<Vec<_>>>()?)?)
}

/// From the rows of that query.
fn with_texts<T>(rows: &RecordBatch, read: impl FnOnce(Texts) -> T) -> Result<T> {
    let columns: Vec<ArrayRef> = rows.columns()[1..].iter().map(|it| assign(it, &DataType::Utf8View)).try_collect()?;
    let mut fields = columns.iter().map(|texts| texts.as_string_view().iter().collect_vec()).collect_vec();
    Ok(read(Texts { sources: fields.remove(0), fields, are_whole: false }))
}

/// Those of the first records of the pairs, or of the second.
fn keys(records: &RecordBatch, pairs: &[Pair], side: usize) -> Result<ArrayRef> {
    Ok(take(records.column(0), &UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.records[side])), None)?)
}

/// The keys `a` and `b` of each pair, whether it is a `candidate`, its `share` and `rarity`, its levels, and any more.
fn as_rows(records: &RecordBatch, pairs: &[Pair], more: Vec<(String, ArrayRef)>) -> Result<Rows> {
    let small =
        |value: &dyn Fn(&Pair) -> Option<i16>| Arc::new(Int16Array::from_iter(pairs.iter().map(value))) as ArrayRef;
    let mut columns = vec![
        ("a", keys(records, pairs, 0)?),
        ("b", keys(records, pairs, 1)?),
        ("candidate", Arc::new(BooleanArray::from_iter(pairs.iter().map(|pair| Some(pair.is_candidate))))),
        ("share", Arc::new(Float64Array::from_iter_values(pairs.iter().map(|pair| pair.share)))),
        ("rarity", small(&|pair| Some(pair.pattern.rarity))),
    ];
    for (at, field) in records.schema_ref().fields()[2..].iter().enumerate() {
        columns.push((field.name(), small(&|pair| pair.pattern.levels[at].map(i16::from))));
    }
    let batch =
        RecordBatch::try_from_iter(columns.into_iter().chain(more.iter().map(|(name, it)| (&name[..], it.clone()))))?;
    Ok(Rows::new(batch.schema(), vec![batch]))
}
