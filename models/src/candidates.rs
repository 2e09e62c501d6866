//! `candidates`: a table of the pairs of rows that could be one, and how alike each pair is. It has no factor.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int16Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_linkage::{Field, Pair, Records};
use marginalia_query::Rows;
use marginalia_query::dialect::CreateModel;
use marginalia_query::model::{Context, Step};
use marginalia_schema::{Progress, Result, assign};

use crate::clusters::Clusters;
use crate::request::{Holds, Request};
use crate::{citations, duplicates};

/// It compares columns as `duplicates` does or, on two columns, citations as `citations` does. The query of either
/// gives each row's key, its source, and the texts to compare under the names of their levels.
pub fn steps(statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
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

/// The rows of that query, and their keys.
pub fn records(rows: Rows) -> Result<(Records, ArrayRef)> {
    let schema = rows.schema.clone();
    let rows = concat_batches(&schema, &rows.collect::<Result<Vec<_>>>()?)?;
    let texts: Vec<ArrayRef> = rows.columns()[1..].iter().map(|it| assign(it, &DataType::Utf8View)).try_collect()?;
    let mut numbers = HashMap::new();
    let sources = texts[0].as_string_view().iter().map(|source| {
        let next = numbers.len() as u32;
        Some(*numbers.entry(source?).or_insert(next))
    });
    let sources = (texts[0].null_count() < texts[0].len()).then(|| sources.collect());
    let fields = texts[1..].iter().map(|texts| Field::new(texts.as_string_view().iter())).collect();
    Ok((Records::new(fields, sources), rows.column(0).clone()))
}

/// The keys `a` and `b` of each pair, its `share` and `rarity`, and its levels.
pub fn pairs(rows: Rows, context: &Context) -> Result<Rows> {
    let (schema, control) = (rows.schema.clone(), context.control());
    control.progress(Progress { task: "finding pairs", done: 0, total: 1 });
    let (records, keys) = records(rows)?;
    let pairs = records.pairs(&|| control.check().is_err()).unwrap_or_default();
    control.check()?;
    let side = |side: usize| take(&keys, &UInt32Array::from_iter_values(pairs.iter().map(|it| it.records[side])), None);
    let small =
        |value: &dyn Fn(&Pair) -> Option<i16>| Arc::new(Int16Array::from_iter(pairs.iter().map(value))) as ArrayRef;
    let mut columns = vec![
        ("a", side(0)?),
        ("b", side(1)?),
        ("share", Arc::new(Float64Array::from_iter_values(pairs.iter().map(|pair| pair.share)))),
        ("rarity", small(&|pair| Some(pair.pattern.rarity))),
    ];
    for (at, field) in schema.fields()[2..].iter().enumerate() {
        columns.push((field.name(), small(&|pair| pair.pattern.levels[at].map(i16::from))));
    }
    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(Rows::new(batch.schema(), vec![batch]))
}
