//! A part of a plan that DataFusion runs once for each world, on inputs that are swapped between runs.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use marginalia_algebra::{Node, Operator};
use marginalia_base::Result;

use super::{Lowering, shown, types};
use crate::{batch, collect_within, from_datafusion, nullable, project, tables, to_datafusion};

impl Lowering<'_> {
    /// Takes in the whole plan down to its scans if `whole`, and else just its top node.
    pub(super) fn each_world(&mut self, plan: &LogicalPlan, whole: bool) -> Result<Node> {
        let (mut inputs, mut slots) = (Vec::new(), Vec::new());
        let mut cut = |input: &LogicalPlan| {
            inputs.push(self.lower(input).map_err(to_datafusion)?);
            let slot = Arc::new(Slot::like(input));
            slots.push(slot.clone());
            slot.scan(input)
        };
        let fragment = fragment(plan.clone(), whole, true, &mut cut).map_err(from_datafusion)?;
        // A recursive plan cannot be reset.
        let recursive =
            fragment.exists(|plan| Ok(matches!(plan, LogicalPlan::RecursiveQuery(_)))).map_err(from_datafusion)?;
        let physical = Mutex::new(self.executor.physical(&fragment, self.control)?);
        let (executor, control, schema) =
            (self.executor.clone(), self.control.clone(), nullable(plan.schema().as_arrow()));
        let operator = Operator::EachWorld(Box::new(move |tables| {
            let physical = physical.lock().expect("a panic ends the statement");
            for (slot, (columns, rows)) in slots.iter().zip(tables) {
                *slot.rows.lock().expect("never held across a panic") = batch(&slot.schema, columns, rows)?;
            }
            let plan = if recursive {
                executor.physical(&fragment, &control)?
            } else {
                reset_plan_states(physical.clone()).map_err(from_datafusion)?
            };
            let result =
                concat_batches(&schema, &collect_within(executor.start(plan, &control)?, executor.memory_bytes())?)?;
            Ok((result.columns().to_vec(), result.num_rows()))
        }));
        Ok(Node {
            operator,
            inputs,
            types: types(plan.schema()),
            label: shown(format!("World by world: {}", plan.display())),
        })
    }
}

fn fragment(
    plan: LogicalPlan,
    whole: bool,
    is_top: bool,
    cut: &mut dyn FnMut(&LogicalPlan) -> datafusion::common::Result<LogicalPlan>,
) -> datafusion::common::Result<LogicalPlan> {
    let is_input = match &plan {
        LogicalPlan::TableScan(scan) => tables::provider::<CteWorkTable>(scan).is_none(),
        LogicalPlan::Extension(_) => true,
        _ => !whole && !is_top && !is_sorted(&plan),
    };
    if is_input {
        return cut(&plan);
    }
    Ok(plan.map_children(|input| fragment(input, whole, false, cut).map(Transformed::yes))?.data)
}

/// Weighted rows have no order, so a sort stays with the limit or the aggregate that reads it.
fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            is_sorted(plan.inputs()[0])
        }
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

#[derive(Debug)]
struct Slot {
    schema: SchemaRef,
    rows: Mutex<RecordBatch>,
}

impl Slot {
    fn like(plan: &LogicalPlan) -> Self {
        let fields = plan.schema().fields().iter().enumerate();
        let fields =
            fields.map(|(at, field)| Field::new(at.to_string(), field.data_type().clone(), field.is_nullable()));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Slot { rows: Mutex::new(RecordBatch::new_empty(schema.clone())), schema }
    }

    /// A plan that reads the slot, with the names of the plan that it replaces.
    fn scan(self: Arc<Self>, replaced: &LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![self])?;
        let scan = LogicalPlanBuilder::scan("world", provider_as_source(Arc::new(table)), None)?.build()?;
        let columns = replaced.schema().columns().into_iter().enumerate();
        project(scan, columns.map(|(at, column)| ident(at.to_string()).alias_qualified(column.relation, column.name)))
    }
}

impl PartitionStream for Slot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().expect("never held across a panic").clone();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter([Ok(rows)])))
    }
}
