//! The table functions, and the columns that each gives.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use marginalia_base::{Code, Result};

use super::{Computation, Computed, Stored, entity_pairs, evaluate, resolve, spans};
use crate::{Planner, from_datafusion};

const USAGES: [(&str, &str); 10] = [
    ("spans", "spans('table', 'column')"),
    ("marginals", "marginals('table', 'column')"),
    ("why", "why('table', 'column', key)"),
    ("current_world", "current_world('table')"),
    ("likeliest_world", "likeliest_world('table')"),
    ("evaluate", "evaluate('table', 'column', 'true column'), or add a condition such as 'doc_id >= 400'"),
    ("resolve", "resolve('table'), or resolve('table', previous => 'table of the last export')"),
    ("entity_pairs", "entity_pairs('table'), or entity_pairs('table', 'column', min_probability => 0.5)"),
    ("relation_summary", "relation_summary('model')"),
    ("diagnostics", "diagnostics()"),
];

/// The arguments that may be given as `name => value`: their function, their name and their position.
pub const NAMED_ARGUMENTS: [(&str, &str, usize); 4] = [
    ("evaluate", "condition", 3),
    ("resolve", "previous", 1),
    ("entity_pairs", "min_probability", 1),
    ("entity_pairs", "min_probability", 2),
];

/// `None` if the function is not one of ours.
pub fn table_function(planner: &Planner, name: &str, arguments: &[ScalarValue]) -> Result<Option<LogicalPlan>> {
    let Some((_, usage)) = USAGES.iter().find(|(known, _)| *known == name) else { return Ok(None) };
    let misused =
        || Code::UNDEFINED_FUNCTION.error(format!("wrong arguments for {name}")).with_hint(format!("Write {usage}."));
    let text = |index: usize| arguments.get(index).and_then(|argument| argument.try_as_str()?).ok_or_else(misused);
    let table = || planner.stored(text(0)?);
    let uncertain_column = |stored: &Stored| {
        let column = stored.table.position(text(1)?)?;
        let certain =
            || Code::WRONG_OBJECT_TYPE.error(format!("column \"{}\" is not uncertain", stored.field(column).name()));
        stored.is_uncertain(column).then_some(column).ok_or_else(certain)
    };
    let field = |name: &str, data_type: &DataType| Field::new(name, data_type.clone(), true);
    let (text_type, float, integer) = (&DataType::Utf8View, &DataType::Float64, &DataType::Int64);

    let (fields, computation) = match (name, arguments.len()) {
        ("spans", 2) => return spans::plan(planner, &table()?, text(1)?).map(Some),
        ("evaluate", count @ (3 | 4)) => {
            let (stored, condition) = (table()?, if count == 4 { text(3)? } else { "true" });
            return evaluate::plan(planner, &stored.table, uncertain_column(&stored)?, text(2)?, condition).map(Some);
        }
        ("resolve", count @ (1 | 2)) => {
            let previous = (count == 2).then(|| planner.stored(text(1)?)).transpose()?;
            return resolve::plan(planner, &table()?.table, previous.as_ref().map(|it| &*it.table)).map(Some);
        }
        ("entity_pairs", 1..=3) => {
            let column = text(1).ok();
            let least = match &arguments[1 + usize::from(column.is_some())..] {
                [] => None,
                [least] if least.data_type().is_numeric() => Some(least),
                _ => return Err(misused()),
            };
            return entity_pairs::plan(planner, &table()?.table, column, least).map(Some);
        }
        ("relation_summary", 1) => return planner.summary(text(0)?).map(Some),
        ("current_world" | "likeliest_world", 1) => {
            let stored = table()?;
            let world = if name == "current_world" { Computation::CurrentWorld } else { Computation::LikeliestWorld };
            (stored.table.columns.iter().map(|column| column.field()).collect(), world(stored))
        }
        ("marginals", 2) => {
            let stored = table()?;
            let column = uncertain_column(&stored)?;
            let value = stored.field(column).data_type();
            let mut fields: Vec<Field> =
                stored.table.primary_key.iter().map(|&key| stored.field(key).clone()).collect();
            fields.extend([field("best", value), field("probability", float), field("runner_up", value)]);
            fields.extend([field("entropy", float), field("observed", value)]);
            (fields, Computation::Marginals(stored, column))
        }
        ("why", count) if count == 2 + table()?.table.primary_key.len() => {
            let stored = table()?;
            let column = uncertain_column(&stored)?;
            if stored.is_cluster(column) {
                let error = Code::FEATURE_NOT_SUPPORTED.error("why explains a column of values, not of clusters");
                return Err(error.with_hint("Run a factor's query on likeliest_world to see the weights that it adds."));
            }
            let fields = vec![
                field("factor", text_type),
                field("value", stored.field(column).data_type()),
                field("weight", float),
            ];
            (fields, Computation::Why(stored, column, arguments[2..].to_vec()))
        }
        ("diagnostics", 0) => {
            planner.note_read("diagnostics()");
            let mut fields = vec![field("kind", text_type), field("name", text_type), field("cells", integer)];
            fields.extend([field("method", text_type), field("chains", integer), field("thinning", integer)]);
            fields.extend([
                field("worlds", integer),
                field("effective_worlds", float),
                field("converged", &DataType::Boolean),
            ]);
            (fields, Computation::Diagnostics)
        }
        _ => return Err(misused()),
    };
    let computed = Computed { schema: Arc::new(Schema::new(fields)), computation };
    let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(computed)), None);
    scan.and_then(LogicalPlanBuilder::build).map(Some).map_err(from_datafusion)
}
