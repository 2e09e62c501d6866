//! One query, from its syntax tree to its rows: compute the tables that come from sampling, then run the rest.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::{Code, Result};
use marginalia_planner::tables::{Computation, Computed, Pieces, Summation, fill_computed};
use marginalia_planner::{Bound, Lowered, Parameters, Planner, collect_within, lower};

use crate::context::{QueryContext, ViewAnswer};
use crate::incremental::Memory;
use crate::means::{Addends, sampled_means};
use crate::rows::{Rows, Sampling, conform};
use crate::{evaluation, functions};

pub struct RunningQuery<'a> {
    pub context: QueryContext<'a>,
    /// Where a materialized view keeps its operators' state.
    memory: Option<&'a Memory>,
    /// A CTE that is read twice is summed out once.
    answers: RefCell<Vec<(Arc<Computed>, RecordBatch)>>,
}

impl<'a> RunningQuery<'a> {
    pub fn new(context: QueryContext<'a>, memory: Option<&'a Memory>) -> Self {
        RunningQuery { context, memory, answers: RefCell::default() }
    }

    pub fn run(&self) -> Result<Rows> {
        let context = &self.context;
        let (plan, schema) = context.timed("planning", || self.plan())?;
        let (batches, shown) = (context.executor.run(&self.fill(plan)?, context.control())?, schema.clone());
        let batches = batches.map(move |rows| rows.and_then(|rows| conform(rows.columns(), rows.num_rows(), &shown)));
        let mut rows = Rows::streamed(schema, batches);
        let precision = context.notes.precision.get();
        rows.sampling = precision.map(|precision| Sampling {
            worlds: precision.worlds,
            converged: precision.meets(context.settings),
            calibration: context.notes.calibration.get(),
        });
        Ok(rows)
    }

    /// The optimised plan over ordinary and computed tables, and the columns that a client is told of.
    pub fn plan(&self) -> Result<(LogicalPlan, SchemaRef)> {
        let QueryContext { query, parameters, executor, stored_worlds, .. } = self.context;
        let planner = Planner::new(executor, stored_worlds.catalog(), Parameters::Values(parameters));
        let plan = planner.typed(planner.answer(&query.body)?.0)?;
        let schema = Planner::output_schema(&plan);
        Ok((executor.optimize(plan, self.context.control())?, schema))
    }

    pub fn lower(&self, plan: &LogicalPlan) -> Result<Lowered> {
        lower(plan, self.context.settings.evaluation, self.context.executor, self.context.control())
    }

    pub fn bind(&self, plan: &LogicalPlan) -> Result<Bound> {
        let context = &self.context;
        let plan =
            self.fill(context.timed("planning", || context.executor.optimize(plan.clone(), context.control()))?)?;
        let lowered = context.timed("planning", || self.lower(&plan))?;
        context.timed("certain rows", || lowered.bind(context.executor, context.control()))
    }

    fn fill(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        fill_computed(plan, |computed, filters| self.compute(computed, filters))
    }

    fn compute(&self, computed: &Arc<Computed>, filters: &[Expr]) -> Result<Pieces> {
        let (context, schema) = (&self.context, &computed.schema);
        let whole = |rows| Pieces::of(schema, vec![rows]);
        match &computed.computation {
            Computation::Answer(summation) => self.answer(computed, summation).map(whole),
            Computation::MaterializedView(name, _) if context.query.given.is_some() => {
                let error =
                    Code::FEATURE_NOT_SUPPORTED.error(format!("GIVEN cannot change the stored answer of \"{name}\""));
                Err(error.with_hint("Ask the view's own query, with the GIVEN."))
            }
            Computation::MaterializedView(name, _) => {
                let ViewAnswer { answer, precision } = context.views.read(name, context.settings, context.budget)?;
                precision.into_iter().for_each(|precision| context.note(precision));
                context.note_basis(answer.sampling.and_then(|sampling| sampling.calibration));
                conform(answer.rows.columns(), answer.rows.num_rows(), schema).map(whole)
            }
            Computation::Once(plan) => self.once(computed, plan).map(whole),
            Computation::Call(recipe) => functions::compute(&**recipe, context, filters, schema),
        }
    }

    fn known(&self, computed: &Arc<Computed>) -> Option<RecordBatch> {
        self.answers.borrow().iter().find(|(known, _)| Arc::ptr_eq(known, computed)).map(|(_, rows)| rows.clone())
    }

    fn once(&self, computed: &Arc<Computed>, plan: &LogicalPlan) -> Result<RecordBatch> {
        if let Some(rows) = self.known(computed) {
            return Ok(rows);
        }
        let (executor, control) = (self.context.executor, self.context.control());
        let batches = executor.run(&self.fill(executor.optimize(plan.clone(), control)?)?, control)?;
        let rows = concat_batches(&computed.schema, &collect_within(batches, executor.memory_bytes())?)?;
        self.answers.borrow_mut().push((computed.clone(), rows.clone()));
        Ok(rows)
    }

    fn answer(&self, computed: &Arc<Computed>, summation: &Summation) -> Result<RecordBatch> {
        if let Some(rows) = self.known(computed) {
            return Ok(rows);
        }
        let context = &self.context;
        let bound = self.bind(&summation.plan)?;
        let means = match Addends::of(summation)? {
            Some(addends) => addends.contributions(context, &bound, self.memory.is_some(), |plan| self.bind(plan))?,
            None => None,
        };
        let sampled = sampled_means(summation, means.as_ref());
        let (number, cache) = (self.answers.borrow().len(), &context.stored_worlds.store().memory.cache);
        let memory = self.memory.filter(|_| !bound.is_volatile).map(|memory| memory.of_summation(number, cache));
        let estimates = evaluation::sum_out(context, summation, Arc::new(bound), &sampled, memory.as_deref())?;
        let rows =
            context.timed("summing out", || estimates.into_answer(summation, means.as_ref(), &computed.schema))?;
        self.answers.borrow_mut().push((computed.clone(), rows.clone()));
        Ok(rows)
    }
}
