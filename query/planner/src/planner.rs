//! Names to tables, and syntax trees to logical plans.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use marginalia_base::{Code, Result};
use marginalia_dialect::tree::last_name;
use marginalia_dialect::{ast, catalog_name, parse_query};
use marginalia_functions::{ParameterType, Typed};
use marginalia_schema::{Catalog, Model};
use marginalia_values::working_type;

use crate::bind::{self, Relation, Scope};
use crate::tables::{self, Computation, Computed, Stored};
use crate::upgrade::Types;
use crate::{Executor, FreshNames, TableFunction, from_datafusion, rewrite, syntax};

/// Views may be defined on views this deep.
const DEEPEST_VIEWS: usize = 64;

#[derive(Clone, Copy)]
pub enum Parameters<'a> {
    Values(&'a [ScalarValue]),
    /// The statement is only being described.
    Types(&'a [Option<DataType>]),
}

/// Relations and functions that are not the database's own, such as those that describe it.
pub trait System {
    fn relation(&self, name: &ast::ObjectName, planner: &Planner) -> Option<Result<LogicalPlan>>;

    fn function(&self, name: &str) -> Option<Arc<ScalarUDF>>;
}

/// Plans one statement.
pub struct Planner<'a> {
    executor: &'a Executor,
    pub(crate) catalog: &'a Catalog,
    parameters: Parameters<'a>,
    pub(crate) system: Option<&'a dyn System>,
    /// Where wanted, the type of each expression of the statement itself that has been bound.
    pub(crate) types: Option<RefCell<Types>>,
    pub(crate) names: FreshNames,
    /// The answers of the `SELECT`s that were cut out, by the names that stand in for them.
    answers: RefCell<BTreeMap<String, LogicalPlan>>,
    open_views: RefCell<Vec<String>>,
    reads: RefCell<BTreeSet<String>>,
    parameter_types: RefCell<Vec<ParameterType>>,
}

impl<'a> Planner<'a> {
    pub fn new(executor: &'a Executor, catalog: &'a Catalog, parameters: Parameters<'a>) -> Self {
        let declared = if let Parameters::Types(types) = parameters { types } else { &[] };
        let known =
            |declared: &Option<DataType>| ParameterType::new(declared.clone().map(Into::into).unwrap_or_default());
        Planner {
            executor,
            catalog,
            parameters,
            system: None,
            types: None,
            names: FreshNames::default(),
            answers: RefCell::default(),
            open_views: RefCell::default(),
            reads: RefCell::default(),
            parameter_types: RefCell::new(declared.iter().map(known).collect()),
        }
    }

    pub fn with_system(self, system: &'a dyn System) -> Self {
        Planner { system: Some(system), ..self }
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
    pub fn factor(&self, query: ast::Query) -> Result<LogicalPlan> {
        self.plan(query)
    }

    /// The tables and views that the statement itself names.
    pub fn reads(&self) -> BTreeSet<String> {
        self.reads.borrow().clone()
    }

    pub fn parameter_types(&self) -> Vec<Option<DataType>> {
        self.parameter_types.borrow().iter().map(|data_type| data_type.get().cloned()).collect()
    }

    /// The columns as a client sees them.
    pub fn output_schema(plan: &LogicalPlan) -> SchemaRef {
        let shown = |field: &Arc<Field>| Field::new(FreshNames::stem(field.name()), field.data_type().clone(), true);
        Arc::new(Schema::new(plan.schema().fields().iter().map(shown).collect::<Vec<_>>()))
    }

    /// A plan with the types that it will have when it runs.
    pub fn typed(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let state = self.executor.state();
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}).map_err(from_datafusion)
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
        self.without_subqueries(self.bind(&query)?.into_plan(&self.names)?)
    }

    pub(crate) fn bind(&self, query: &ast::Query) -> Result<Relation> {
        bind::query(self, query, &Scope::default())
    }

    pub(crate) fn without_subqueries(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        rewrite::normalize(plan, &self.names).map_err(from_datafusion)
    }

    pub(crate) fn plan_sql(&self, sql: &str) -> Result<LogicalPlan> {
        self.in_each_world(&parse_query(sql)?.body)
    }

    pub(crate) fn state(&self) -> &SessionState {
        self.executor.state()
    }

    pub(crate) fn is_describing(&self) -> bool {
        matches!(self.parameters, Parameters::Types(_))
    }

    /// The name under which a query can read the answer.
    pub(crate) fn add_answer(&self, answer: Computed) -> Result<String> {
        let name = self.names.next("answer");
        self.answers.borrow_mut().insert(name.clone(), answer.scan(&name)?);
        Ok(name)
    }

    pub(crate) fn is_aggregate(&self, function: &str) -> bool {
        self.executor.is_aggregate(function)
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

    pub(crate) fn note_type(&self, written: &ast::Expr, value: &Typed) {
        if let Some(types) = self.types.as_ref().filter(|_| self.open_views.borrow().is_empty()) {
            types.borrow_mut().of_expressions.insert(written, value.working_type());
        }
    }

    /// Of the keys by which a table is joined, the one at a position is text on one side only.
    pub(crate) fn note_mixed_key(&self, table: &ast::TableFactor, keys: &[ast::ObjectName], position: usize) {
        if let Some(types) = self.types.as_ref().filter(|_| self.open_views.borrow().is_empty()) {
            let mut keys = keys.to_vec();
            keys[position].0.insert(0, ast::ObjectNamePart::Identifier("datafusion".into()));
            types.borrow_mut().mixed_join = Some((ast::Spanned::span(table), keys));
        }
    }

    pub(crate) fn note_read(&self, name: &str) {
        if self.open_views.borrow().is_empty() {
            self.reads.borrow_mut().insert(name.to_string());
        }
    }

    /// A text is as a quoted literal, since JSON and many drivers have no other way to send a date.
    pub(crate) fn parameter(&self, name: &str) -> Result<Typed> {
        let missing = || Code::UNDEFINED_PARAMETER.error(format!("there is no parameter {name}"));
        // The protocol numbers parameters in sixteen bits.
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<u16>().ok());
        let index = usize::from(number.and_then(|number| number.checked_sub(1)).ok_or_else(missing)?);
        let Parameters::Values(values) = self.parameters else {
            let mut types = self.parameter_types.borrow_mut();
            let length = types.len().max(index + 1);
            types.resize_with(length, ParameterType::default);
            return Typed::parameter(types[index].clone());
        };
        let value = values.get(index).ok_or_else(missing)?;
        match value.try_as_str() {
            Some(text) => Ok(text.map_or(Typed::null(), Typed::quoted)),
            None => Typed::constant(value.clone()).cast(&working_type(&value.data_type())),
        }
    }

    pub(crate) fn relation(&self, written: &ast::ObjectName) -> Result<Relation> {
        if let Some(plan) = self.system.and_then(|system| system.relation(written, self)) {
            return Relation::of(plan?, &last_name(written), &self.names);
        }
        let name = catalog_name(written).unwrap_or_else(|_| written.to_string());
        if let Some(answer) = self.answers.borrow().get(&name) {
            return Relation::of(answer.clone(), &name, &self.names);
        }
        let Some(view) = self.catalog.views.get(&name) else {
            let known = self.catalog.tables.keys().chain(self.catalog.views.keys());
            let missing =
                || Code::UNDEFINED_TABLE.error(format!("relation \"{name}\" does not exist")).suggest(&name, known);
            let table = self.catalog.tables.get(&name).ok_or_else(missing)?;
            let mut relation = Relation::of(self.stored(&name)?.plan()?, &name, &self.names)?;
            table.primary_key.iter().for_each(|&column| relation.attributes[column].is_key = true);
            return Ok(relation);
        };
        if self.open_views.borrow().contains(&name) || self.open_views.borrow().len() == DEEPEST_VIEWS {
            let message =
                format!("view \"{name}\" is defined on itself, or on more than {DEEPEST_VIEWS} levels of views");
            return Err(Code::INVALID_OBJECT_DEFINITION.error(message));
        }
        self.note_read(&name);
        self.open_views.borrow_mut().push(name.clone());
        let plan = parse_query(&view.sql).and_then(|query| match view.materialized {
            None => self.in_each_world(&query.body),
            Some(_) => {
                let own = Planner::new(self.executor, self.catalog, Parameters::Values(&[]));
                own.open_views.replace(self.open_views.borrow().clone());
                let plan = own.typed(own.answer(&query.body)?.0)?;
                let schema = Planner::output_schema(&plan);
                Computed { schema, computation: Computation::MaterializedView(name.clone(), plan) }.scan(&name)
            }
        });
        self.open_views.borrow_mut().pop();
        Relation::of(plan.map_err(marginalia_base::Error::unplaced)?, &name, &self.names)
    }
}
