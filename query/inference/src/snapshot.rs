//! A catalog, and what has been worked out from it. It never changes, so no answer mixes two states of the data.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use marginalia_grounding::{ColumnId, Grounder, factor_query, has_evidence};
use marginalia_dialect::Query;
use marginalia_planner::{Parameters, Planner};
use marginalia_schema::{Catalog, Factor};
use marginalia_base::{Control, Result};
use parking_lot::Mutex;
use marginalia_worlds::Graph;

use crate::engine::lock;
use crate::materialized::Reading;
use crate::statement::Statement;
use crate::{Engine, Rows, Settings};

pub struct Snapshot {
    pub(crate) engine: Arc<Engine>,
    catalog: Catalog,
    /// That of an earlier snapshot until it is first needed, and whether it is this one's own.
    graph: Mutex<(Option<Arc<Graph>>, bool)>,
    grounding: Mutex<()>,
    pub(crate) readings: Mutex<HashMap<String, Arc<Reading>>>,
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
    pub fn new(engine: &Arc<Engine>, catalog: Catalog) -> Arc<Snapshot> {
        let (graph, grounding, readings) = Default::default();
        Arc::new(Snapshot { engine: engine.clone(), catalog, graph, grounding, readings })
    }

    /// The snapshot after a write. It will find out by itself what the write changed.
    pub fn with_catalog(self: &Arc<Self>, catalog: Catalog) -> Arc<Snapshot> {
        let next = Snapshot::new(&self.engine, catalog);
        next.graph.lock().0 = self.graph.lock().0.clone();
        next
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Fails if a factor cannot be grounded, or if no world is possible and a quick search can tell.
    pub fn check(&self, control: &Control) -> Result<()> {
        // With no factor only a cluster's evidence can fail. A table that is loaded first is not grounded twice.
        let mut clusters = ColumnId::all(&self.catalog).filter(|(_, table, column)| table.columns[*column].cluster);
        if self.catalog.factors.is_empty() && !clusters.any(|(_, table, column)| has_evidence(table, column)) {
            Ok(())
        } else {
            self.graph(control).map(drop)
        }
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
        Statement::new(self, query, parameters, settings, control).run()
    }

    pub fn explain(
        &self,
        query: &Query,
        analyze: bool,
        parameters: &[ScalarValue],
        settings: &Settings,
        control: &Control,
    ) -> Result<Rows> {
        Statement::new(self, query, parameters, settings, control).explain(analyze)
    }

    pub fn grounder<'a>(&'a self, control: &'a Control) -> Grounder<'a> {
        Grounder {
            executor: &self.engine.executor,
            catalog: &self.catalog,
            control,
            most_rows: self.engine.limits.factor_rows,
        }
    }

    pub(crate) fn planner<'a>(&'a self, parameters: Parameters<'a>) -> Planner<'a> {
        Planner::new(&self.engine.executor, &self.catalog, parameters)
    }

    pub(crate) fn graph(&self, control: &Control) -> Result<Arc<Graph>> {
        let _grounding = lock(&self.grounding, control)?;
        let earlier = match self.graph.lock().clone() {
            (Some(own), true) => return Ok(own),
            (earlier, _) => earlier.or_else(|| self.engine.latest_graph.lock().clone()),
        };
        let graph = Arc::new(Graph::new(&self.engine, self.grounder(control), earlier.as_deref(), None)?);
        *self.graph.lock() = (Some(graph.clone()), true);
        *self.engine.latest_graph.lock() = Some(graph.clone());
        Ok(graph)
    }
}
