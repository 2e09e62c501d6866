//! DataFusion, as the rest of the engine uses it: optimise a plan, compile an expression, run a plan of certain tables.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use marginalia_algebra::Expression;
use marginalia_base::{Control, Error, Result, STACK_BYTES};
use marginalia_functions::{aggregates, can_fail};
use marginalia_values::UTC;
use tokio::runtime::{Builder, Runtime};

use crate::rewrite::simplify::Simplify;
use crate::rewrite::{conditions, float_aggregates, null_safe_joins, repeated_matches};
use crate::{TableFunction, checkpoint, from_datafusion, size, tables};

/// Below this many input rows, splitting a plan among threads costs more than it saves.
const PARALLEL_ROWS: usize = 100_000;
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// Apart from the runtime that serves sockets, so that no query holds up a health check.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime =
        Builder::new_multi_thread().thread_name("datafusion").thread_stack_size(STACK_BYTES).enable_time().build();
    runtime.expect("threads can be started")
});

pub struct Executor {
    serial: SessionState,
    parallel: SessionState,
    /// The states have none of these rules, so that a statement can be stopped between them.
    physical_optimizer: PhysicalOptimizer,
    task: Arc<TaskContext>,
    memory_bytes: usize,
    table_functions: Vec<TableFunction>,
}

impl Executor {
    /// All running queries share `memory_bytes`. Nothing spills to disk.
    pub fn new(memory_bytes: usize, table_functions: &[TableFunction]) -> Self {
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        options.execution.time_zone = Some(UTC.into());
        // Its two reckonings of whether `x IS FALSE` may be NULL disagree.
        options.execution.skip_physical_aggregate_schema_check = true;
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        options.optimizer.enable_leaf_expression_pushdown = false;
        // It reserves memory for as many rows as the LIMIT allows, whatever the input holds.
        options.optimizer.enable_topk_aggregation = false;
        let environment = RuntimeEnvBuilder::new()
            .with_memory_limit(memory_bytes, 1.0)
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled))
            .build_arc()
            .expect("it opens no file");
        let state = |config| {
            let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(environment.clone());
            builder
                .with_default_features()
                .with_optimizer_rules(rules())
                .with_physical_optimizer_rules(Vec::new())
                .build()
        };
        let (serial, parallel) = (state(config.clone().with_target_partitions(1)), state(config));
        let table_functions = [&[tables::spans::SPANS], table_functions].concat();
        let (task, physical_optimizer) = (parallel.task_ctx(), PhysicalOptimizer::new());
        Executor { task, serial, parallel, physical_optimizer, memory_bytes, table_functions }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(crate) fn table_function(&self, name: &str) -> Option<&TableFunction> {
        self.table_functions.iter().find(|function| function.name == name)
    }

    pub fn is_aggregate(&self, function: &str) -> bool {
        aggregates::is_defined(function) || self.serial.aggregate_functions().contains_key(function)
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.serial
    }

    /// DataFusion's rewrites hold within each world, so they serve plans that read uncertain columns too.
    pub fn optimize(&self, plan: LogicalPlan, control: &Control) -> Result<LogicalPlan> {
        size::check(&plan)?;
        size::check_conditions(&plan)?;
        // The optimiser's observer cannot fail, so it unwinds.
        let check = || control.check().unwrap_or_else(|stopped| resume_unwind(Box::new(stopped)));
        let options = self.serial.config_options();
        let optimized = || {
            let plan = self.serial.analyzer().execute_and_check(plan, options, |_, _| check())?;
            // Each plan has its own `now()`, and numbers its aliases from one.
            let mut context = self.serial.clone();
            context.mark_start_execution();
            null_safe_joins::around(plan, |plan| self.serial.optimizer().optimize(plan, &context, |_, _| check()))
        };
        match catch_unwind(AssertUnwindSafe(optimized)) {
            Ok(plan) => plan.map_err(from_datafusion),
            Err(cause) => Err(*cause.downcast::<Error>().unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    /// Starts an optimised plan that reads no uncertain column.
    pub fn run(&self, plan: &LogicalPlan, control: &Control) -> Result<Batches> {
        self.start(self.physical(plan, control)?, control)
    }

    /// The same on the caller's thread alone, for work that is shared among threads already.
    pub fn run_serially(&self, plan: &LogicalPlan, control: &Control) -> Result<Batches> {
        self.start(self.physical_for(&self.serial, plan, control)?, control)
    }

    pub fn physical(&self, plan: &LogicalPlan, control: &Control) -> Result<Arc<dyn ExecutionPlan>> {
        // A plan that only filters and projects stays on one thread, which keeps its rows in their stored order.
        let heavy = |plan: &LogicalPlan| {
            Ok(matches!(
                plan,
                LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_)
            ))
        };
        let rows: usize = tables::stored_scans(plan).iter().map(|(_, stored)| stored.row_estimate()).sum();
        let state =
            if rows >= PARALLEL_ROWS && plan.exists(heavy).unwrap_or(false) { &self.parallel } else { &self.serial };
        self.physical_for(state, plan, control)
    }

    fn physical_for(
        &self,
        state: &SessionState,
        plan: &LogicalPlan,
        control: &Control,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // These mend DataFusion's own operators, so plans that are lowered to ours never see them.
        let mend = |plan| {
            let plan = repeated_matches::drop(plan)?.transform_data(conditions::guard)?;
            plan.transform_data(|plan| checkpoint::within_operator(plan, control))?
                .transform_data(float_aggregates::mend)
        };
        let plan = plan.clone().transform_up(mend).map_err(from_datafusion)?.data;
        // This rule would move a division below the filter that keeps its zeros out.
        let projects_partially = |plan: &LogicalPlan| {
            Ok(matches!(plan, LogicalPlan::Projection(projection) if projection.expr.iter().any(can_fail)))
        };
        let pushdown = ProjectionPushdown::new();
        let skipped = plan.exists(projects_partially).unwrap_or(true).then_some(pushdown.name());
        let planned = RUNTIME.block_on(DefaultPhysicalPlanner::default().create_physical_plan(&plan, state));
        let mut plan = planned.map_err(from_datafusion)?;
        for rule in self.physical_optimizer.rules.iter().filter(|rule| Some(rule.name()) != skipped) {
            control.check()?;
            plan = rule.optimize(plan, state.config_options()).map_err(from_datafusion)?;
        }
        checkpoint::after_each_operator(plan, control).map_err(from_datafusion)
    }

    pub fn start(&self, plan: Arc<dyn ExecutionPlan>, control: &Control) -> Result<Batches> {
        let _runtime = RUNTIME.enter();
        let stream = execute_stream(plan, self.task.clone()).map_err(from_datafusion)?;
        Ok(Batches { stream, control: control.clone() })
    }
}

/// Those of DataFusion's that a plan without subqueries has use for, with our own simplification of expressions.
fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    use datafusion::optimizer::*;
    vec![
        Arc::new(optimize_unions::OptimizeUnions::new()),
        Arc::new(Simplify),
        Arc::new(replace_distinct_aggregate::ReplaceDistinctWithAggregate::new()),
        Arc::new(eliminate_join::EliminateJoin::new()),
        Arc::new(extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(eliminate_filter::EliminateFilter::new()),
        Arc::new(eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(eliminate_limit::EliminateLimit::new()),
        Arc::new(propagate_empty_relation::PropagateEmptyRelation::new()),
        Arc::new(eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(push_down_limit::PushDownLimit::new()),
        Arc::new(push_down_filter::PushDownFilter::new()),
        Arc::new(single_distinct_to_groupby::SingleDistinctToGroupBy::new()),
        Arc::new(common_subexpr_eliminate::CommonSubexprEliminate::new()),
        Arc::new(optimize_projections::OptimizeProjections::new()),
    ]
}

/// A running plan. Dropping it stops the plan.
pub struct Batches {
    stream: SendableRecordBatchStream,
    control: Control,
}

/// All the batches, unless they outgrow a limit.
pub fn collect_within(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    most_bytes: usize,
) -> Result<Vec<RecordBatch>> {
    let mut bytes = 0;
    let counted = batches.map(|batch| {
        // Counting buffers would charge each batch for all the text that it shares with its table.
        bytes += batch.as_ref().map_or(0, |batch| 1024 + batch.num_rows() * batch.num_columns() * 8);
        if bytes > most_bytes { Err(Error::out_of_memory()) } else { batch }
    });
    counted.collect()
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    /// It needs nothing of the runtime's threads to stop, not even a timer: other statements may have them all.
    fn next(&mut self) -> Option<Self::Item> {
        let (_runtime, waker) = (RUNTIME.enter(), Waker::from(Arc::new(Unpark(thread::current()))));
        loop {
            if let Err(stopped) = self.control.check() {
                return Some(Err(stopped));
            }
            match self.stream.poll_next_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(next) => return next.map(|batch| batch.map_err(from_datafusion)),
                Poll::Pending => thread::park_timeout(CANCEL_INTERVAL),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn physical_expression(expression: &Expr, input: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expression, input, &ExecutionProps::new(), &Default::default()).map_err(from_datafusion)
}

/// An expression whose types were coerced, over columns in the order of `input`.
pub fn compile(expression: &Expr, input: &DFSchema) -> Result<Expression> {
    let physical = physical_expression(&conditions::lazily(expression.clone()), input)?;
    let data_type = expression.get_type(input).map_err(from_datafusion)?;
    let schema = nullable(input.as_arrow());
    Ok(Arc::new(move |columns, rows| {
        let value = physical.evaluate(&batch(&schema, columns.to_vec(), rows)?);
        Ok(cast(&value.and_then(|value| value.into_array(rows)).map_err(from_datafusion)?, &data_type)?)
    }))
}

pub fn nullable(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(
        schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect::<Vec<_>>(),
    ))
}

/// A batch that may have no columns.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
