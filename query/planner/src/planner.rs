//! Names to tables, and syntax trees to logical plans.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use marginalia_base::{Code, Result};
use marginalia_dialect::{ast, parse_query};
use marginalia_schema::{Catalog, Model};

use crate::functions::Builtin;
use crate::tables::{self, Computation, Computed, Stored};
use crate::{Call, Executor, FreshNames, TableFunction, from_datafusion, rewrite, syntax, to_datafusion};

type Found<T> = datafusion::common::Result<T>;

/// Views may be defined on views this deep.
const DEEPEST_VIEWS: usize = 64;

#[derive(Clone, Copy)]
pub enum Parameters<'a> {
    Values(&'a [ScalarValue]),
    /// The statement is only being described.
    Types(&'a [Option<DataType>]),
}

/// Plans one statement.
pub struct Planner<'a> {
    executor: &'a Executor,
    catalog: &'a Catalog,
    parameters: Parameters<'a>,
    pub(crate) names: FreshNames,
    /// The answers of the `SELECT`s that were cut out, by the names that stand in for them.
    answers: RefCell<BTreeMap<String, Arc<Computed>>>,
    open_views: RefCell<Vec<String>>,
    reads: RefCell<BTreeSet<String>>,
    parameter_types: RefCell<Vec<Option<DataType>>>,
}

impl<'a> Planner<'a> {
    pub fn new(executor: &'a Executor, catalog: &'a Catalog, parameters: Parameters<'a>) -> Self {
        let declared = if let Parameters::Types(types) = parameters { types.to_vec() } else { Vec::new() };
        Planner {
            executor,
            catalog,
            parameters,
            names: FreshNames::default(),
            answers: RefCell::default(),
            open_views: RefCell::default(),
            reads: RefCell::default(),
            parameter_types: RefCell::new(declared),
        }
    }

    /// A plan of ordinary tables, and whether `probability` and `std_error` were appended to make it so.
    pub fn answer(&self, query: &ast::Query) -> Result<(LogicalPlan, bool)> {
        let query = syntax::cut_out_answers(self, query.clone())?;
        let plan = self.plan(query.clone())?;
        if !self.is_uncertain(&plan)? {
            return Ok((plan, false));
        }
        Ok((self.plan(syntax::sum_out_last(self, query)?)?, true))
    }

    /// A plan that holds in each world: that of a view, which stays uncertain.
    pub fn in_each_world(&self, query: &ast::Query) -> Result<LogicalPlan> {
        self.plan(syntax::cut_out_answers(self, query.clone())?)
    }

    /// A factor defines the worlds, so it cannot ask about them: `probability` is only ever a column's name.
    pub fn factor(&self, mut query: ast::Query) -> Result<LogicalPlan> {
        syntax::name_outputs(&mut query, self);
        self.plan(query)
    }

    /// The tables and views that the statement itself names.
    pub fn reads(&self) -> BTreeSet<String> {
        self.reads.borrow().clone()
    }

    pub fn parameter_types(&self) -> Vec<Option<DataType>> {
        self.parameter_types.borrow().clone()
    }

    /// The columns as a client sees them.
    pub fn output_schema(plan: &LogicalPlan) -> SchemaRef {
        let shown = |field: &Arc<Field>| Field::new(FreshNames::stem(field.name()), field.data_type().clone(), true);
        Arc::new(Schema::new(plan.schema().fields().iter().map(shown).collect::<Vec<_>>()))
    }

    /// A plan with the types that it will have when it runs.
    pub fn typed(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let state = self.executor.state();
        match state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {}) {
            // A parameter of unknown type may fit once its value is given.
            Err(_) if self.parameter_types.borrow().iter().any(Option::is_none) => Ok(plan),
            typed => typed.map_err(from_datafusion),
        }
    }

    /// Judged by what the query says, before any simplification, so that its columns do not hang on an optimiser's wit.
    pub fn is_uncertain(&self, plan: &LogicalPlan) -> Result<bool> {
        if !tables::is_uncertain(plan) {
            return Ok(false);
        }
        let pruning = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
        let pruned = pruning.optimize(plan.clone(), &OptimizerContext::new().with_max_passes(1), |_, _| {});
        Ok(tables::is_uncertain(&pruned.map_err(from_datafusion)?))
    }

    pub(crate) fn plan(&self, query: ast::Query) -> Result<LogicalPlan> {
        let planned = || {
            let field =
                |data_type: &Option<DataType>| data_type.clone().map(|known| Arc::new(Field::new("", known, true)));
            let types = match self.parameters {
                Parameters::Values(values) => {
                    values.iter().map(|value| typed_value(value).and_then(|known| field(&Some(known)))).collect()
                }
                Parameters::Types(types) => types.iter().map(field).collect(),
            };
            let mut context = PlannerContext::new().with_prepare_param_data_types(types);
            let statement = ast::Statement::Query(Box::new(query));
            let mut plan = SqlToRel::new(self).sql_statement_to_plan_with_context(statement, &mut context)?;
            match self.parameters {
                Parameters::Values(values) => plan = plan.with_param_values(values.to_vec())?,
                Parameters::Types(_) => {
                    self.note_array_parameters(&plan)?;
                    plan.get_parameter_types()?.into_iter().for_each(|(name, found)| self.note_parameter(&name, found));
                }
            }
            rewrite::normalize(plan, &self.names)
        };
        planned().map_err(from_datafusion)
    }

    pub(crate) fn plan_sql(&self, sql: &str) -> Result<LogicalPlan> {
        self.in_each_world(&parse_query(sql)?.body)
    }

    pub(crate) fn constant(&self, expression: ast::Expr) -> Result<ScalarValue> {
        let planned = SqlToRel::new(self).sql_to_expr(expression, &DFSchema::empty(), &mut PlannerContext::new());
        self.fold(planned.map_err(from_datafusion)?)
    }

    /// The name under which a query can read the answer.
    pub(crate) fn add_answer(&self, answer: Computed) -> String {
        let name = self.names.next("answer");
        self.answers.borrow_mut().insert(name.clone(), Arc::new(answer));
        name
    }

    pub(crate) fn is_aggregate(&self, function: &str) -> bool {
        self.executor.state().aggregate_functions().contains_key(function)
    }

    pub fn stored(&self, table: &str) -> Result<Stored> {
        let table =
            self.catalog.table(table).or_else(|error| self.catalog.table(&table.to_lowercase()).or(Err(error)))?;
        self.note_read(&table.name);
        Ok(Stored::new(table.clone()))
    }

    pub(crate) fn model(&self, name: &str) -> Result<&Model> {
        let model =
            self.catalog.model(name).or_else(|error| self.catalog.model(&name.to_lowercase()).or(Err(error)))?;
        model.tables().for_each(|table| self.note_read(table));
        Ok(model)
    }

    pub(crate) fn table_function(&self, name: &str) -> Option<&TableFunction> {
        self.executor.table_function(name)
    }

    pub(crate) fn note_read(&self, name: &str) {
        if self.open_views.borrow().is_empty() {
            self.reads.borrow_mut().insert(name.to_string());
        }
    }

    fn note_parameter(&self, name: &str, found: Option<DataType>) {
        let Some(index) = parameter_index(name) else { return };
        let mut types = self.parameter_types.borrow_mut();
        let length = types.len().max(index + 1);
        types.resize(length, None);
        types[index] = types[index].take().or(found.filter(|found| !found.is_null()));
    }

    /// DataFusion infers no type for the parameter of `id = ANY($1)`.
    fn note_array_parameters(&self, plan: &LogicalPlan) -> Found<TreeNodeRecursion> {
        plan.apply_with_subqueries(|plan| {
            let note = |part: &Expr| {
                if let Expr::ScalarFunction(call) = part
                    && let ("array_has", [Expr::Placeholder(array), element]) = (call.name(), &call.args[..])
                    && let Ok(element) = element.get_type(&merge_schema(&plan.inputs()))
                {
                    self.note_parameter(&array.id, Some(DataType::new_list(element, true)));
                }
                Ok(TreeNodeRecursion::Continue)
            };
            plan.apply_expressions(|expression| expression.apply(note))
        })
    }

    /// The value of an argument that must be known when planning.
    fn fold(&self, argument: Expr) -> Result<ScalarValue> {
        let bound = argument.transform_up(|part| {
            let Expr::Placeholder(placeholder) = &part else { return Ok(Transformed::no(part)) };
            self.note_parameter(&placeholder.id, None);
            let value = match (self.parameters, parameter_index(&placeholder.id)) {
                (Parameters::Values(values), Some(index)) => values.get(index).cloned(),
                _ => None,
            };
            Ok(Transformed::yes(lit(value.unwrap_or(ScalarValue::Null))))
        });
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_current_time().build());
        let folded = bound.and_then(|bound| simplifier.simplify(simplifier.coerce(bound.data, &DFSchema::empty())?));
        match folded.map_err(from_datafusion)? {
            Expr::Literal(value, _) => Ok(value),
            other => Err(Code::FEATURE_NOT_SUPPORTED.error(format!("the argument {other} must be a constant"))),
        }
    }

    fn relation(&self, reference: &TableReference) -> Result<Arc<dyn TableSource>> {
        let name = match reference.schema() {
            None | Some("public") => reference.table().to_string(),
            Some(schema) => format!("{schema}.{}", reference.table()),
        };
        if let Some(answer) = self.answers.borrow().get(&name) {
            return Ok(provider_as_source(answer.clone()));
        }
        let Some(view) = self.catalog.views.get(&name) else {
            let known = self.catalog.tables.keys().chain(self.catalog.views.keys());
            let missing =
                || Code::UNDEFINED_TABLE.error(format!("relation \"{name}\" does not exist")).suggest(&name, known);
            self.catalog.tables.get(&name).ok_or_else(missing)?;
            return Ok(inlined(self.stored(&name)?.plan()?));
        };
        if self.open_views.borrow().contains(&name) || self.open_views.borrow().len() == DEEPEST_VIEWS {
            let message =
                format!("view \"{name}\" is defined on itself, or on more than {DEEPEST_VIEWS} levels of views");
            return Err(Code::INVALID_OBJECT_DEFINITION.error(message));
        }
        self.note_read(&name);
        self.open_views.borrow_mut().push(name.clone());
        let source = parse_query(&view.sql).and_then(|query| match view.materialized {
            None => Ok(inlined(self.in_each_world(&query.body)?)),
            Some(_) => {
                let own = Planner::new(self.executor, self.catalog, Parameters::Values(&[]));
                own.open_views.replace(self.open_views.borrow().clone());
                let schema = Planner::output_schema(&own.typed(own.answer(&query.body)?.0)?);
                Ok(provider_as_source(Arc::new(Computed { schema, computation: Computation::MaterializedView(name) })))
            }
        });
        self.open_views.borrow_mut().pop();
        source
    }
}

fn inlined(plan: LogicalPlan) -> Arc<dyn TableSource> {
    provider_as_source(Arc::new(ViewTable::new(plan, None)))
}

/// The protocol numbers parameters in sixteen bits.
fn parameter_index(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

fn typed_value(value: &ScalarValue) -> Option<DataType> {
    Some(value.data_type()).filter(|data_type| !data_type.is_null())
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, name: TableReference) -> Found<Arc<dyn TableSource>> {
        self.relation(&name).map_err(to_datafusion)
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Found<Arc<dyn TableSource>> {
        let name = name.to_lowercase();
        let arguments = arguments.into_iter().map(|argument| self.fold(argument)).collect::<Result<Vec<_>>>();
        let arguments = arguments.map_err(to_datafusion)?;
        if let Some(function) = self.table_function(&name) {
            let relation = (function.plan)(&Call { arguments: &arguments, function, planner: self });
            return Ok(inlined(relation.map_err(to_datafusion)?.0));
        }
        let state = self.executor.state();
        let missing = || to_datafusion(Code::UNDEFINED_FUNCTION.error(format!("table function {name} does not exist")));
        let function = state.table_functions().get(&name).ok_or_else(missing)?;
        let arguments: Vec<Expr> = arguments.into_iter().map(lit).collect();
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Found<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.executor.state().expr_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        Builtin::named(name).or_else(|| self.executor.state().scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.executor.state().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.executor.state().aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.executor.state().window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.executor.state().config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.executor.state().scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.executor.state().higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.executor.state().aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.executor.state().window_functions().keys().cloned().collect()
    }
}
