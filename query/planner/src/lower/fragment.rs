//! A plan that DataFusion runs many times, on inputs that are swapped between runs.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use marginalia_base::{Control, Result};

use crate::{Executor, batch, collect_within, from_datafusion, nullable};

/// Columns, and their number of rows.
type Table = (Vec<ArrayRef>, usize);

pub struct Fragment {
    logical: LogicalPlan,
    /// `None` for a recursive plan, which cannot be reset.
    physical: Option<Arc<dyn ExecutionPlan>>,
    slots: Vec<Arc<Slot>>,
    executor: Arc<Executor>,
    control: Control,
}

impl Fragment {
    pub fn new(
        logical: LogicalPlan,
        slots: Vec<Arc<Slot>>,
        executor: &Arc<Executor>,
        control: &Control,
    ) -> Result<Self> {
        let is_recursive = logical.exists(|plan| Ok(matches!(plan, LogicalPlan::RecursiveQuery(_))));
        let physical = executor.physical(&logical, control)?;
        let physical = (!is_recursive.map_err(from_datafusion)?).then_some(physical);
        Ok(Fragment { logical, physical, slots, executor: executor.clone(), control: control.clone() })
    }

    /// With a table for each slot.
    pub fn run(&mut self, tables: Vec<Table>) -> Result<Table> {
        let Fragment { logical, physical, slots, executor, control } = self;
        for (slot, (columns, rows)) in slots.iter().zip(tables) {
            *slot.rows.lock().expect("never held across a panic") = batch(&slot.schema, columns, rows)?;
        }
        let plan = match physical {
            Some(physical) => reset_plan_states(physical.clone()).map_err(from_datafusion)?,
            None => executor.physical(logical, control)?,
        };
        let batches = collect_within(executor.start(plan, control)?, executor.memory_bytes())?;
        let result = concat_batches(&nullable(logical.schema().as_arrow()), &batches)?;
        Ok((result.columns().to_vec(), result.num_rows()))
    }
}

#[derive(Debug)]
pub struct Slot {
    schema: SchemaRef,
    rows: Mutex<RecordBatch>,
}

impl Slot {
    pub fn new(fields: impl Iterator<Item = Field>) -> Arc<Self> {
        let fields =
            fields.enumerate().map(|(at, it)| Field::new(at.to_string(), it.data_type().clone(), it.is_nullable()));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Arc::new(Slot { rows: Mutex::new(RecordBatch::new_empty(schema.clone())), schema })
    }

    pub fn column(position: usize) -> Expr {
        ident(position.to_string())
    }

    /// Its rows will come in this order.
    pub fn scan(self: &Arc<Self>, order: Vec<SortExpr>) -> datafusion::common::Result<LogicalPlan> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![self.clone()])?.with_sort_order(order);
        LogicalPlanBuilder::scan("world", provider_as_source(Arc::new(table)), None)?.build()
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
