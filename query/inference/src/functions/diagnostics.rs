//! `diagnostics`: how far each view has come, and the components that need Markov chains, the hardest first.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::SchemaRef;
use marginalia_grounding::describe_cells;
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_sampler::{Diagnosis, Method};
use marginalia_worlds::Source;

use crate::statement::Statement;

const MOST_COMPONENTS: usize = 1000;

#[derive(Default)]
struct Row {
    name: String,
    component: Option<(usize, Diagnosis)>,
    worlds: Option<u64>,
    effective_worlds: Option<f64>,
    converged: Option<bool>,
}

pub fn diagnostics(statement: &Statement, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let (snapshot, graph) = (statement.snapshot, statement.graph()?);
    let mut rows = Vec::new();
    for (name, goal) in snapshot.catalog().views.iter().filter_map(|(name, view)| Some((name, view.materialized?))) {
        let read = snapshot.view_precision(name);
        let precision = read.flatten();
        let effective_worlds =
            precision.filter(|precision| precision.tolerance > 0.0).map(|precision| 0.25 / precision.tolerance.powi(2));
        let converged = Some(read.is_some() && precision.is_none_or(|precision| precision.tolerance <= goal));
        rows.push(Row {
            name: name.clone(),
            worlds: precision.map(|precision| precision.worlds),
            effective_worlds,
            converged,
            ..Row::default()
        });
    }

    let source = Source { seed: statement.settings.seed, options: statement.settings.sampler };
    let mut hard = Vec::new();
    for (shard, draws) in graph.shards.iter().filter_map(|shard| Some((shard, shard.complete(source, 0)?))) {
        let diagnoses = shard.components.iter().zip(draws.drawn.iter().map(|drawn| drawn.diagnosis));
        hard.extend(diagnoses.filter(|(_, diagnosis)| diagnosis.method != Method::Exact));
    }
    hard.sort_by_key(|(component, diagnosis)| {
        (diagnosis.agree, diagnosis.effective_worlds as u32, std::cmp::Reverse((diagnosis.thinning, component.len())))
    });
    rows.extend(hard.into_iter().take(MOST_COMPONENTS).map(|(component, diagnosis)| Row {
        name: describe_cells(&graph.catalog, component.cells().take(1)),
        component: Some((component.len(), diagnosis)),
        worlds: Some(BATCH_WORLDS as u64),
        effective_worlds: Some(diagnosis.effective_worlds.into()),
        converged: Some(diagnosis.agree),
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
    ];
    Ok(vec![RecordBatch::try_new(schema.clone(), columns)?])
}
