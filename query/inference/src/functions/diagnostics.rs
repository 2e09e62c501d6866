//! `diagnostics`: how far each view has come, and the components that need Markov chains, the hardest first.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_grounding::describe_cells;
use marginalia_planner::{Call, Relation, TableFunction};
use marginalia_sampler::Diagnosis;
use marginalia_worlds::HardComponent;

use super::recipe::{computed, field};
use crate::context::QueryContext;

const MOST_COMPONENTS: usize = 1000;

#[derive(Default)]
struct Row {
    name: String,
    component: Option<(usize, Diagnosis)>,
    worlds: Option<u64>,
    effective_worlds: Option<f64>,
    converged: Option<bool>,
    error: Option<String>,
}

pub const FUNCTION: TableFunction = TableFunction { name: "diagnostics", usage: "diagnostics()", named: &[], plan };

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[0])?;
    call.read_everything();
    let (text, integer) = (&DataType::Utf8View, &DataType::Int64);
    let mut fields = vec![field("kind", text), field("name", text), field("cells", integer), field("method", text)];
    fields.extend([field("chains", integer), field("thinning", integer), field("worlds", integer)]);
    fields.extend([field("effective_worlds", &DataType::Float64), field("converged", &DataType::Boolean)]);
    fields.push(field("error", text));
    computed(call, fields, |query, _, schema| diagnostics(query, schema))
}

fn diagnostics(query: &QueryContext, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let worlds = query.worlds()?;
    let mut rows = Vec::new();
    for (name, goal) in worlds.catalog().views.iter().filter_map(|(name, view)| Some((name, view.materialized?))) {
        let (read, failure) = query.views.progress(name);
        let precision = read.as_ref().and_then(|read| read.precision);
        let effective_worlds =
            precision.filter(|precision| precision.tolerance > 0.0).map(|precision| 0.25 / precision.tolerance.powi(2));
        let converged = Some(read.is_some() && precision.is_none_or(|precision| precision.tolerance <= goal));
        rows.push(Row {
            name: name.clone(),
            worlds: precision.map(|precision| precision.worlds),
            effective_worlds,
            converged,
            error: failure.map(|failure| failure.message),
            ..Row::default()
        });
    }

    let mut hard = worlds.hard_components(query.settings.source(), query.control())?;
    hard.sort_by_key(|HardComponent { cells, diagnosis, .. }| {
        (diagnosis.agree, diagnosis.effective_worlds as u32, std::cmp::Reverse((diagnosis.thinning, *cells)))
    });
    rows.extend(hard.into_iter().take(MOST_COMPONENTS).map(|HardComponent { first_cell, cells, diagnosis }| Row {
        name: describe_cells(worlds.catalog(), [first_cell]),
        component: Some((cells, diagnosis)),
        worlds: Some(BATCH_WORLDS as u64),
        effective_worlds: Some(diagnosis.effective_worlds.into()),
        converged: Some(diagnosis.agree),
        error: None,
    }));

    let text = |value: &dyn Fn(&Row) -> Option<String>| -> ArrayRef {
        Arc::new(StringViewArray::from_iter(rows.iter().map(value)))
    };
    let whole =
        |value: &dyn Fn(&Row) -> Option<i64>| -> ArrayRef { Arc::new(Int64Array::from_iter(rows.iter().map(value))) };
    let columns = vec![
        text(&|row| Some(if row.component.is_some() { "component" } else { "view" }.into())),
        text(&|row| Some(row.name.clone())),
        whole(&|row| Some(row.component?.0 as i64)),
        text(&|row| Some(row.component?.1.method.to_string())),
        whole(&|row| Some(row.component?.1.chains.into())),
        whole(&|row| Some(row.component?.1.thinning.into())),
        whole(&|row| Some(row.worlds? as i64)),
        Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.effective_worlds))),
        Arc::new(BooleanArray::from_iter(rows.iter().map(|row| row.converged))),
        text(&|row| row.error.clone()),
    ];
    Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
}
