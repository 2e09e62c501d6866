//! `candidates`: a table of the pairs of rows that could be one, and how alike each pair is. It has no factor.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int16Array, Int64Array, RecordBatch, UInt32Array,
};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Progress, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::CreateModel;
use marginalia_linkage::{Field, Pair, Phrases, Records};
use marginalia_schema::Model;
use marginalia_values::assign;
use rayon::prelude::*;

use crate::clusters::Clusters;
use crate::request::{Holds, Request};
use crate::{citations, duplicates};

pub const NAME: &str = "candidates";

pub struct Candidates;

impl ModelKind for Candidates {
    fn name(&self) -> &'static str {
        NAME
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(statement, context)
    }

    fn derive(&self, _: &Model, _: &str, rows: Rows, context: &Context) -> Result<Rows> {
        pairs(rows, context)
    }
}

/// It compares columns as `duplicates` does or, on two columns, citations as `citations` does. The query of either
/// gives each row's key, its source, and the texts to compare under the names of their levels.
fn steps(statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
    let (derivation, request) = if statement.on.len() == 2 {
        let [request, words] = Request::each(statement, citations::COLUMNS, &citations::PAIR_OPTIONS, context)?;
        (citations::texts(&words)?, request)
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
pub fn records(rows: &RecordBatch) -> Result<Records> {
    let texts: Vec<ArrayRef> = rows.columns()[1..].iter().map(|it| assign(it, &DataType::Utf8View)).try_collect()?;
    let mut numbers = HashMap::new();
    let sources = texts[0].as_string_view().iter().map(|source| {
        let next = numbers.len() as u32;
        Some(*numbers.entry(source?).or_insert(next))
    });
    let sources = (texts[0].null_count() < texts[0].len()).then(|| sources.collect());
    let fields = texts[1..].iter().map(|texts| Field::new(texts.as_string_view().iter())).collect();
    Ok(Records::new(fields, sources))
}

/// The keys `a` and `b` of each pair, whether it is a `candidate`, its `share` and `rarity`, and its levels. For
/// citations, `a_found` and `b_found` have a bit for each phrase of that one which the other has.
fn pairs(rows: Rows, context: &Context) -> Result<Rows> {
    let (mut rows, control) = (in_one_batch(rows)?, context.control());
    let phrases = rows.schema().index_of(citations::PHRASES).ok().map(|column| rows.remove_column(column));
    control.progress(Progress { task: "finding pairs", done: 0, total: 1 });
    let (schema, keys) = (rows.schema(), rows.column(0));
    let mut pairs = records(&rows)?.pairs(&|| control.check().is_err()).unwrap_or_default();
    control.check()?;
    if phrases.is_some() {
        citations::share_equally(&mut pairs, keys.len());
    }
    let side = |side: usize| take(keys, &UInt32Array::from_iter_values(pairs.iter().map(|it| it.records[side])), None);
    let small =
        |value: &dyn Fn(&Pair) -> Option<i16>| Arc::new(Int16Array::from_iter(pairs.iter().map(value))) as ArrayRef;
    let mut columns = vec![
        ("a", side(0)?),
        ("b", side(1)?),
        ("candidate", Arc::new(BooleanArray::from_iter(pairs.iter().map(|pair| Some(pair.is_candidate))))),
        ("share", Arc::new(Float64Array::from_iter_values(pairs.iter().map(|pair| pair.share)))),
        ("rarity", small(&|pair| Some(pair.pattern.rarity))),
    ];
    for (at, field) in schema.fields()[2..].iter().enumerate() {
        columns.push((field.name(), small(&|pair| pair.pattern.levels[at].map(i16::from))));
    }
    if let Some(texts) = phrases.map(|texts| assign(&texts, &DataType::Utf8View)).transpose()? {
        let phrases = Phrases::new(texts.as_string_view().iter().map(Option::unwrap_or_default));
        for (side, name) in ["a_found", "b_found"].into_iter().enumerate() {
            let found: Vec<i64> =
                pairs.par_iter().map(|it| phrases.found(it.records[side], it.records[1 - side])).collect();
            columns.push((name, Arc::new(Int64Array::from(found))));
        }
    }
    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(Rows::new(batch.schema(), vec![batch]))
}
