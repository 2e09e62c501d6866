//! `why` for a cluster column: what two rows gain by being one cluster and not two, were they all that the table held.
//!
//! Terms have summed their features, so each factor's own query runs here, once on each of the two worlds.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_grounding::{factor_query, features_plan};
use marginalia_planner::tables::Stored;
use marginalia_planner::{Parameters, Planner, from_datafusion};
use marginalia_schema::{Catalog, Column, ColumnKind, Dependencies, FactorKind, Table};

use crate::context::QueryContext;
use crate::functions::one_world::likeliest_rows;

/// By factor, and by feature if it is learned.
type Weights = BTreeMap<(String, Option<String>), f64>;

pub fn why(
    query: &QueryContext,
    stored: &Stored,
    column: usize,
    rows: [u32; 2],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let (table, network) = (&stored.table, Dependencies::new(query.stored_worlds.catalog()).of([&*stored.table.name]));
    let mut world = network.clone();
    for other in network.tables.values().filter(|other| other.is_uncertain()) {
        let within = (other.name == table.name).then(|| Arc::new(rows.into_iter().sorted().collect()));
        world.put_table(certain(query, &Stored::new(other.clone()).within(within))?);
    }
    let mut weights_with = |names: [u32; 2]| {
        let names = table.gather(table.primary_key[0], &names)?;
        world.table_mut(&table.name)?.update(&[0, 1], &[(column, names)], query.control())?;
        weights(query, &world)
    };
    let (apart, together) = (weights_with(rows)?, weights_with([rows[0]; 2])?);
    let keys = apart.keys().merge(together.keys()).dedup();
    let pulls = keys.map(|key| (key.clone(), [&apart, &together].map(|all| all.get(key).copied().unwrap_or(0.0))));
    let pulls = pulls.filter(|(_, [apart, together])| apart != together);
    let mut pulls = pulls.map(|(key, [apart, together])| (key, together - apart)).collect_vec();
    let name = &table.columns[column].name;
    if let Some(along) = network.along(&table.name, name) {
        let links = factor_query(&Planner::new(query.executor, &network, Parameters::Values(&[])), along)?;
        if !are_linked(query, links, rows)? {
            pulls.push(((Catalog::along_name(&table.name, name), None), f64::NEG_INFINITY));
        }
    }
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringViewArray::from_iter_values(pulls.iter().map(|((factor, _), _)| factor))),
        Arc::new(StringViewArray::from_iter(pulls.iter().map(|((_, feature), _)| feature.as_deref()))),
        Arc::new(Float64Array::from_iter_values(pulls.iter().map(|(_, weight)| *weight))),
    ];
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// Its rows as they are in the likeliest world.
fn certain(query: &QueryContext, stored: &Stored) -> Result<Table> {
    let (mut table, schema) = (Table::clone(&stored.table), stored.table.schema());
    let rows = concat_batches(&schema, &likeliest_rows(query, stored, &schema)?)?;
    table.truncate();
    for (at, column) in stored.table.columns.iter().enumerate().filter(|(_, column)| column.is_uncertain()) {
        table.put_column(at, Column { kind: ColumnKind::Certain, ..column.clone() }, &rows.column(at).slice(0, 0))?;
    }
    table.insert(vec![rows.columns().to_vec()], query.control())?;
    Ok(table)
}

fn weights(query: &QueryContext, world: &Catalog) -> Result<Weights> {
    let mut sums = Weights::new();
    for (name, factor) in world.factors.iter().filter(|(_, factor)| !matches!(factor.kind, FactorKind::Along { .. })) {
        let plan = features_plan(&Planner::new(query.executor, world, Parameters::Values(&[])), name, factor)?;
        for batch in run(query, plan)? {
            let (weights, features) = (cast(batch.column(0), &DataType::Float64)?, &batch.columns()[1..]);
            for (row, weight) in weights.as_primitive::<Float64Type>().iter().enumerate() {
                let parts = features.iter().filter(|part| part.is_valid(row));
                let parts: Vec<String> = parts.map(|part| array_value_to_string(part, row)).try_collect()?;
                let feature = (!parts.is_empty()).then(|| parts.join(", "));
                *sums.entry((name.clone(), feature)).or_default() += weight.unwrap_or(0.0);
            }
        }
    }
    Ok(sums)
}

fn are_linked(query: &QueryContext, links: LogicalPlan, rows: [u32; 2]) -> Result<bool> {
    let [a, b] = [0, 1].map(|end| Expr::from(links.schema().columns().remove(end)));
    let is_either = |end: &Expr| end.clone().in_list(rows.map(lit).into(), false);
    let own = LogicalPlanBuilder::from(links).filter(is_either(&a).and(is_either(&b)).and(a.not_eq(b)));
    let batches = run(query, own.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?)?;
    Ok(batches.iter().any(|batch| batch.num_rows() > 0))
}

fn run(query: &QueryContext, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
    query.executor.run(&query.executor.optimize(plan, query.control())?, query.control())?.collect()
}
