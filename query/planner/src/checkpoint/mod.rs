//! Where DataFusion's operators obey a statement's control, and give way to other statements.
//!
//! An operator may take in millions of batches before it gives one, so the output of each is a checkpoint.

mod frames;
mod functions;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use marginalia_base::Control;

pub use self::functions::within_operator;
use crate::to_datafusion;

/// How long an operator may keep one of the threads that all statements share.
const TIME_SLICE: Duration = Duration::from_millis(10);
/// A join repeats long text at no cost, until an expression copies it. So a batch stands for no more than this.
const BATCH_TEXT_BYTES: usize = 32 << 20;

pub fn after_each_operator(plan: Arc<dyn ExecutionPlan>, control: &Control) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|input| Ok(Transformed::yes(Arc::new(Checkpoint { input, control: control.clone() }) as _)))
        .data()
}

/// It is added to a plan that is already optimised, so it tells the optimiser nothing.
#[derive(Debug)]
struct Checkpoint {
    input: Arc<dyn ExecutionPlan>,
    control: Control,
}

impl DisplayAs for Checkpoint {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for Checkpoint {
    fn name(&self) -> &str {
        "Checkpoint"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Checkpoint { input: inputs.swap_remove(0), control: self.control.clone() }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut input, control) = (self.input.execute(partition, task)?, self.control.clone());
        let (mut running_since, mut rest) = (Instant::now(), None);
        let poll = move |context: &mut Context| {
            control.check().map_err(to_datafusion)?;
            if running_since.elapsed() > TIME_SLICE {
                running_since = Instant::now();
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let batch: RecordBatch = match rest.take() {
                Some(rest) => rest,
                None => match ready!(control.govern(|| input.poll_next_unpin(context))) {
                    Some(batch) => batch?,
                    None => return Poll::Ready(None),
                },
            };
            let rows = rows_that_fit(&batch);
            if rows == batch.num_rows() {
                return Poll::Ready(Some(Ok(batch)));
            }
            rest = Some(batch.slice(rows, batch.num_rows() - rows));
            Poll::Ready(Some(Ok(batch.slice(0, rows))))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::poll_fn(poll))))
    }
}

fn rows_that_fit(batch: &RecordBatch) -> usize {
    let texts = batch.columns().iter().filter_map(|column| column.as_string_view_opt());
    // No value is longer than its buffer, which rules out most columns without a look at their rows.
    let may_be_long =
        texts.filter(|text| text.data_buffers().iter().any(|it| it.len() * text.len() > BATCH_TEXT_BYTES));
    let bytes: usize = may_be_long.map(|text| text.total_buffer_bytes_used()).sum();
    batch.num_rows().div_ceil(bytes.div_ceil(BATCH_TEXT_BYTES).max(1))
}
