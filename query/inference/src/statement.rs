//! One query, from its syntax tree to its rows: compute the tables that come from sampling, then run the rest.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_dialect::Query;
use marginalia_planner::tables::{Computation, Computed, Summation, fill_computed};
use marginalia_planner::{Lowered, Parameters, Planner, batch, lower};
use marginalia_base::{Code, Control, Result};
use marginalia_worlds::Graph;

use crate::convergence::Precision;
use crate::evaluation::{Memory, self};
use crate::{Rows, Sampling, Settings, Snapshot, functions};

pub struct Statement<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub deadline: Instant,
    /// Where a materialized view keeps its operators' state.
    pub memory: Option<&'a Memory>,
    /// Of the least precise table that was computed.
    pub precision: Cell<Option<Precision>>,
    /// For `EXPLAIN ANALYZE`.
    pub timings: RefCell<Vec<(&'static str, Duration)>>,
    query: &'a Query,
    parameters: &'a [ScalarValue],
    graph: OnceCell<Arc<Graph>>,
    /// A CTE that is read twice is summed out once.
    answers: RefCell<Vec<(Arc<Computed>, RecordBatch)>>,
}

impl<'a> Statement<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        query: &'a Query,
        parameters: &'a [ScalarValue],
        settings: &'a Settings,
        control: &'a Control,
    ) -> Self {
        let (memory, precision, timings, graph, answers) = Default::default();
        let deadline = Instant::now() + settings.time_budget;
        Statement {
            snapshot,
            settings,
            control,
            deadline,
            memory,
            precision,
            timings,
            query,
            parameters,
            graph,
            answers,
        }
    }

    pub fn run(&self) -> Result<Rows> {
        let (plan, schema) = self.timed("planning", || self.plan())?;
        let batches = self.snapshot.engine.executor.run(&self.fill(plan)?, self.control)?;
        let shown = schema.clone();
        let mut rows = Rows::streamed(
            schema,
            batches.map(move |rows| rows.and_then(|rows| conform(rows.columns(), rows.num_rows(), &shown))),
        );
        rows.sampling = self
            .precision
            .get()
            .map(|precision| Sampling { worlds: precision.worlds, converged: precision.meets(self.settings) });
        Ok(rows)
    }

    /// The optimised plan over ordinary and computed tables, and the columns that a client is told of.
    pub fn plan(&self) -> Result<(LogicalPlan, SchemaRef)> {
        let planner = self.snapshot.planner(Parameters::Values(self.parameters));
        let plan = planner.typed(planner.answer(&self.query.body)?.0)?;
        let schema = Planner::output_schema(&plan);
        Ok((self.snapshot.engine.executor.optimize(plan)?, schema))
    }

    pub fn lower(&self, plan: &LogicalPlan) -> Result<Lowered> {
        lower(plan, self.settings.evaluation, &self.snapshot.engine.executor, self.control)
    }

    /// The snapshot's graph, under the query's `GIVEN` if it has one.
    pub fn graph(&self) -> Result<&Arc<Graph>> {
        if let Some(graph) = self.graph.get() {
            return Ok(graph);
        }
        let graph = self.timed("grounding", || {
            let stored = self.snapshot.graph(self.control)?;
            let Some(condition) = &self.query.given else { return Ok(stored) };
            let given = Some((condition, self.parameters));
            Graph::new(&self.snapshot.engine, self.snapshot.grounder(self.control), Some(&stored), given).map(Arc::new)
        })?;
        Ok(self.graph.get_or_init(|| graph))
    }

    pub fn timed<T>(&self, task: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.timings.borrow_mut().push((task, start.elapsed()));
        result
    }

    pub fn note(&self, precision: Precision) {
        self.precision.set(Some(self.precision.get().map_or(precision, |other| other.worst(precision))));
    }

    fn fill(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        fill_computed(plan, |computed, filters| self.compute(computed, filters))
    }

    fn compute(&self, computed: &Arc<Computed>, filters: &[Expr]) -> Result<Vec<RecordBatch>> {
        let schema = &computed.schema;
        match &computed.computation {
            Computation::Answer(summation) => self.answer(computed, summation).map(|rows| vec![rows]),
            Computation::MaterializedView(name) if self.query.given.is_some() => {
                let error =
                    Code::FEATURE_NOT_SUPPORTED.error(format!("GIVEN cannot change the stored answer of \"{name}\""));
                Err(error.with_hint("Ask the view's own query, with the GIVEN."))
            }
            Computation::MaterializedView(name) => {
                let (answer, precision) = self.snapshot.read_view(name, self.settings, self.deadline, self.control)?;
                precision.into_iter().for_each(|precision| self.note(precision));
                Ok(vec![conform(answer.rows.columns(), answer.rows.num_rows(), schema)?])
            }
            Computation::CurrentWorld(stored) => functions::current_world(self, stored, filters, schema),
            Computation::LikeliestWorld(stored) => functions::likeliest_world(self, stored, filters, schema),
            Computation::Marginals(stored, column) => functions::marginals(self, stored, *column, filters, schema),
            Computation::Why(stored, column, key) => functions::why(self, stored, *column, key, schema),
            Computation::Diagnostics => functions::diagnostics(self, schema),
        }
    }

    fn answer(&self, computed: &Arc<Computed>, summation: &Summation) -> Result<RecordBatch> {
        if let Some((_, rows)) = self.answers.borrow().iter().find(|(known, _)| Arc::ptr_eq(known, computed)) {
            return Ok(rows.clone());
        }
        let executor = &self.snapshot.engine.executor;
        let plan = self.fill(self.timed("planning", || executor.optimize(summation.plan.clone()))?)?;
        let lowered = self.timed("planning", || self.lower(&plan))?;
        let bound = self.timed("certain rows", || lowered.bind(executor, self.control))?;
        let number = self.answers.borrow().len();
        let estimates = evaluation::sum_out(self, Arc::new(bound), number)?;
        let rows = self.timed("summing out", || estimates.into_answer(summation, &computed.schema))?;
        self.answers.borrow_mut().push((computed.clone(), rows.clone()));
        Ok(rows)
    }
}

/// A batch of these columns, cast to the schema's types.
pub fn conform(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    batch(schema, columns.collect::<Result<_, _>>()?, rows)
}
