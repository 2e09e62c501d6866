//! Jobs as a plan of DataFusion: one stage, with a leaf for each job, whose rows are the job's messages.

use std::fmt;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_distributed::{DistributedLeafExec, DistributedTaskContext, NetworkCoalesceExec};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::StreamExt;
use marginalia_base::{Control, Event, Progress, to_bytes};

use crate::job::{Jobs, Message};

/// How many messages a job may be ahead of the network.
const MESSAGES_AHEAD: usize = 8;

static SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("message", DataType::LargeBinary, false)])));

/// Each holds the number of a task, and a [`Message`].
pub fn rows(batch: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    batch.column(0).as_binary::<i64>().iter().flatten()
}

/// The plan of one job for each task.
#[derive(Debug)]
pub struct Stage(pub Vec<Arc<dyn ExecutionPlan>>);

#[async_trait]
impl QueryPlanner for Stage {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let leaves = DistributedLeafExec::try_new(self.0[0].clone(), self.0.clone())?;
        let gathered = NetworkCoalesceExec::try_new(Arc::new(leaves), self.0.len(), 1)?;
        Ok(Arc::new(CoalescePartitionsExec::new(Arc::new(gathered))))
    }
}

pub struct Leaf {
    /// With no bytes, there is nothing to do.
    job: Arc<[u8]>,
    properties: Arc<PlanProperties>,
}

impl Leaf {
    pub fn of(job: &[u8]) -> Arc<dyn ExecutionPlan> {
        let (columns, whole) = (EquivalenceProperties::new(SCHEMA.clone()), Partitioning::UnknownPartitioning(1));
        let properties = PlanProperties::new(columns, whole, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Leaf { job: job.into(), properties: properties.into() })
    }
}

impl ExecutionPlan for Leaf {
    fn name(&self) -> &str {
        "Job"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let jobs = context.session_config().get_extension::<Jobs>();
        let jobs = jobs.ok_or_else(|| exec_datafusion_err!("only a worker runs jobs"))?;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(MESSAGES_AHEAD);
        let listener = sender.downgrade();
        let control = Control::new(move |event| {
            if let (Event::Progress(Progress { done, total, .. }), Some(sender)) = (event, listener.upgrade()) {
                let _ = sender.try_send(Message::Progress { done, total });
            }
        });
        let (job, reader) = (self.job.clone(), CancelOnDrop(control.clone()));
        tokio::task::spawn_blocking(move || {
            let send = |message| drop(sender.blocking_send(message));
            send(if job.is_empty() { Message::Done } else { jobs.run(&job, &control, &send) });
        });

        let task = DistributedTaskContext::from_ctx(&context).task_index;
        let batches = futures::stream::poll_fn(move |waker| receiver.poll_recv(waker)).map(move |message| {
            let _as_long_as_the_stream = &reader;
            let row = LargeBinaryArray::from_iter_values([to_bytes(&(task, message))]);
            Ok(RecordBatch::try_new(SCHEMA.clone(), vec![Arc::new(row)])?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), batches)))
    }
}

/// A job stops once the server no longer reads it.
struct CancelOnDrop(Control);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Job of {} bytes", self.job.len())
    }
}

impl DisplayAs for Leaf {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

#[derive(Debug)]
pub struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        job: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Leaf::of(job))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let leaf = node.downcast_ref::<Leaf>().ok_or_else(|| exec_datafusion_err!("{} is no job", node.name()))?;
        bytes.extend_from_slice(&leaf.job);
        Ok(())
    }
}
