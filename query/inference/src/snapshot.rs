//! A catalog, and what has been worked out from it. It never changes, so no answer mixes two states of the data.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use marginalia_base::{Control, Result};
use marginalia_dialect::Query;
use marginalia_grounding::{Grounder, factor_query};
use marginalia_planner::{Parameters, Planner};
use marginalia_schema::{Catalog, Factor};
use marginalia_worlds::{Budget, Worlds};

use crate::context::{Notes, QueryContext};
use crate::engine::Engine;
use crate::query::RunningQuery;
use crate::rows::Rows;
use crate::settings::Settings;
use crate::view_state::{ByView, Current};

pub struct Snapshot {
    pub(crate) engine: Arc<Engine>,
    pub(crate) views: ByView<Current>,
    /// Its number, once it is published.
    pub(crate) commit: OnceLock<u64>,
    worlds: Worlds,
}

pub struct Description {
    pub schema: SchemaRef,
    /// `None` where the query does not tell.
    pub parameters: Vec<Option<DataType>>,
    /// Whether `probability` and `std_error` are appended.
    pub uncertain: bool,
    /// The tables and views that the text names.
    pub reads: BTreeSet<String>,
}

impl Snapshot {
    /// Of the catalog that a database opens with.
    pub fn new(engine: &Arc<Engine>, catalog: Catalog) -> Arc<Snapshot> {
        let worlds = Worlds::stored(engine.store.clone(), catalog);
        Arc::new(Snapshot { engine: engine.clone(), views: ByView::default(), commit: OnceLock::new(), worlds })
    }

    /// The snapshot after a write.
    pub fn with_catalog(&self, catalog: Catalog) -> Arc<Snapshot> {
        Arc::new(Snapshot {
            engine: self.engine.clone(),
            views: ByView::default(),
            commit: OnceLock::new(),
            worlds: self.worlds.with_catalog(catalog),
        })
    }

    pub fn catalog(&self) -> &Catalog {
        self.worlds.catalog()
    }

    /// Fails if, for what has changed since `older`, a factor cannot be grounded or no world is possible.
    pub fn check(&self, older: &Catalog, control: &Control) -> Result<()> {
        self.worlds.check(older, control)
    }

    pub fn describe(&self, query: &Query, parameter_types: &[Option<DataType>]) -> Result<Description> {
        let planner = self.planner(Parameters::Types(parameter_types));
        let (plan, uncertain) = planner.answer(&query.body)?;
        if let Some(condition) = &query.given {
            marginalia_grounding::given_plan(&planner, condition)?;
        }
        let schema = Planner::output_schema(&planner.typed(plan)?);
        Ok(Description { schema, parameters: planner.parameter_types(), uncertain, reads: planner.reads() })
    }

    /// The columns are those of the factor's own query.
    pub fn describe_factor(&self, factor: &Factor) -> Result<Description> {
        let planner = self.planner(Parameters::Values(&[]));
        let plan = factor_query(&planner, factor)?;
        let (schema, uncertain) = (Planner::output_schema(&plan), planner.is_uncertain(&plan)?);
        Ok(Description { schema, parameters: Vec::new(), uncertain, reads: planner.reads() })
    }

    pub fn query(
        &self,
        query: &Query,
        parameters: &[ScalarValue],
        settings: &Settings,
        control: &Control,
    ) -> Result<Rows> {
        RunningQuery::new(self.context(query, parameters, settings, settings.budget(control)), None).run()
    }

    pub fn explain(
        &self,
        query: &Query,
        analyze: bool,
        parameters: &[ScalarValue],
        settings: &Settings,
        control: &Control,
    ) -> Result<Rows> {
        RunningQuery::new(self.context(query, parameters, settings, settings.budget(control)), None).explain(analyze)
    }

    pub fn worlds(&self) -> &Worlds {
        &self.worlds
    }

    pub fn grounder<'a>(&'a self, control: &'a Control) -> Grounder<'a> {
        self.worlds.grounder(control)
    }

    fn planner<'a>(&'a self, parameters: Parameters<'a>) -> Planner<'a> {
        Planner::new(&self.engine.executor, self.catalog(), parameters)
    }

    pub(crate) fn context<'a>(
        &'a self,
        query: &'a Query,
        parameters: &'a [ScalarValue],
        settings: &'a Settings,
        budget: Budget<'a>,
    ) -> QueryContext<'a> {
        QueryContext {
            query,
            parameters,
            settings,
            budget,
            executor: &self.engine.executor,
            stored_worlds: &self.worlds,
            views: self,
            rows_evaluated: &self.engine.rows_evaluated,
            notes: Notes::default(),
        }
    }
}
