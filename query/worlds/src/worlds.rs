//! One catalog's distribution over worlds, and the questions that it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::new_null_array;
use datafusion::common::ScalarValue;
use marginalia_base::{Control, Result};
use marginalia_dialect::ast;
use marginalia_grounding::{ColumnId, Component, Grounder, has_evidence};
use marginalia_planner::tables::RowSet;
use marginalia_sampler::{Diagnosis, Method};
use marginalia_schema::{Catalog, Table};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::batch::Batch;
use crate::graph::Graph;
use crate::request::{Budget, Reads, Source};
use crate::sampling::Sampler;
use crate::store::Store;

pub struct Worlds {
    store: Arc<Store>,
    catalog: Catalog,
    graph: Mutex<Grounded>,
    /// Held by whoever is grounding, so that others wait and do not repeat the work.
    grounding: Mutex<()>,
}

#[derive(Clone)]
enum Grounded {
    /// Until the graph is first needed, that of an earlier catalog, if there is one.
    Earlier(Option<Arc<Graph>>),
    Own(Arc<Graph>),
}

/// The probability that a cell has a value.
#[derive(Clone, Copy)]
pub struct Marginal {
    pub row: u32,
    pub value: u32,
    pub probability: f64,
}

/// The log weight that a factor adds for one value of a cell.
pub struct Pull {
    pub factor: String,
    pub value: u32,
    pub weight: f64,
}

/// A component that needed Markov chains.
pub struct HardComponent {
    pub first_cell: (ColumnId, u32),
    pub cells: usize,
    pub diagnosis: Diagnosis,
}

impl Worlds {
    /// Nothing is grounded until it is needed.
    pub fn new(store: Arc<Store>, catalog: Catalog) -> Self {
        Worlds { store, catalog, graph: Mutex::new(Grounded::Earlier(None)), grounding: Mutex::default() }
    }

    /// The worlds after a write. They will find out by themselves what it changed.
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        let earlier = match self.graph.lock().clone() {
            Grounded::Earlier(graph) => graph,
            Grounded::Own(graph) => Some(graph),
        };
        Worlds { graph: Mutex::new(Grounded::Earlier(earlier)), ..Worlds::new(self.store.clone(), catalog) }
    }

    /// Those in which a condition holds.
    pub fn given(&self, condition: &ast::Expr, parameters: &[ScalarValue], control: &Control) -> Result<Self> {
        let (stored, given) = (self.graph(control)?, Some((condition, parameters)));
        let graph = Graph::new(self.grounder(control), Some(&stored), given, &self.store.cells_grounded)?;
        Ok(Worlds { graph: Mutex::new(Grounded::Own(graph.into())), ..self.with_catalog(self.catalog.clone()) })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn grounder<'a>(&'a self, control: &'a Control) -> Grounder<'a> {
        Grounder {
            executor: &self.store.executor,
            catalog: &self.catalog,
            control,
            most_rows: self.store.most_factor_rows,
        }
    }

    /// Fails if a factor cannot be grounded, or if no world is possible and a quick search can tell.
    pub fn check(&self, control: &Control) -> Result<()> {
        // With no factor only a cluster's evidence can fail. A table that is loaded first is not grounded twice.
        let mut clusters =
            ColumnId::all(&self.catalog).filter(|(_, table, column)| table.columns[*column].is_cluster());
        if self.catalog.factors.is_empty() && !clusters.any(|(_, table, column)| has_evidence(table, column)) {
            return Ok(());
        }
        self.ground(control)
    }

    /// Does now what the first question would.
    pub fn ground(&self, control: &Control) -> Result<()> {
        self.graph(control).map(drop)
    }

    /// How many cells each batch of [`Worlds::draws`] holds: none if all that are read have evidence.
    pub fn cells_drawn(&self, reads: &Reads, control: &Control) -> Result<usize> {
        let graph = self.graph(control)?;
        Ok(graph.shards_of(&graph.must_draw(reads)?).iter().map(|shard| shard.cells).sum())
    }

    /// Batch 0 is drawn whatever the deadline. If that comes before later ones are whole, there are none.
    pub fn draws(&self, reads: &Reads, source: Source, batches: Range<u32>, budget: Budget) -> Result<Vec<Batch>> {
        Sampler::new(&self.store, &*self.graph(budget.control)?, reads, source, budget)?.draw(batches)
    }

    /// The exact distribution of some cells of a column, and maybe of others, in the order of their rows. `None` unless
    /// their components are trees with at most `most_values` values in all, and the budget suffices.
    pub fn marginals(
        &self,
        column: ColumnId,
        rows: &Arc<RowSet>,
        most_values: usize,
        budget: Budget,
    ) -> Result<Option<Vec<Marginal>>> {
        let graph = self.graph(budget.control)?;
        let components = graph.components(&vec![(column, rows.clone())])?;
        let ranges = components.iter().flat_map(|component| &component.ranges);
        let values: usize = ranges.map(|range| range.rows.len() * range.kind.size() as usize).sum();
        if !graph.in_doubt.is_empty() || values > most_values {
            return Ok(None);
        }
        let solve = |component: &&Component| {
            let probabilities = marginalia_sampler::marginals(&component.graph(), &|| budget.is_spent())?;
            (!budget.is_spent()).then(|| of_column(component, &probabilities, column))
        };
        let solved: Option<Vec<_>> = self.store.samplers.install(|| components.par_iter().map(solve).collect());
        let Some(mut marginals) = solved.map(|solved| solved.concat()) else { return Ok(None) };
        marginals.sort_by_key(|marginal| marginal.row);
        Ok(Some(marginals))
    }

    /// Gives `set` the column, the row and the value of these cells, and maybe others, in the likeliest world.
    pub fn likeliest(&self, reads: &Reads, control: &Control, set: &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()> {
        let graph = self.graph(control)?;
        let components = graph.components(reads)?;
        let search = || components.par_iter().map(|component| component.likeliest(&self.catalog, control)).collect();
        let worlds: Result<Vec<_>> = self.store.samplers.install(search);
        for (component, values) in components.iter().zip(worlds?) {
            let kept = component.kept_values();
            for ((variable, &value), (column, row)) in (0..).zip(values).zip(component.cells()) {
                set(column, row, kept(variable, value));
            }
        }
        Ok(())
    }

    /// By factor and value, for one cell without its evidence, while the others are as in the likeliest world.
    pub fn pulls(&self, table: &Table, column: usize, row: u32, control: &Control) -> Result<Vec<Pull>> {
        let (mut catalog, no_evidence) = (self.catalog.clone(), new_null_array(&table.columns[column].data_type, 1));
        catalog.table_mut(&table.name)?.update(&[row], &[(column, no_evidence)], control)?;
        let grounder = Grounder { catalog: &catalog, ..self.grounder(control) };
        let graph = Graph::new(grounder, Some(&*self.graph(control)?), None, &self.store.cells_grounded)?;
        let column = ColumnId::new(table, column);
        let components = graph.components(&vec![(column, Arc::new(RowSet::from_iter([row])))])?;
        let component = components.first().expect("a free cell is in a component");
        let variable = component.cells().position(|cell| cell == (column, row)).expect("it was found there");
        let (mut world, ground) = (component.likeliest(&catalog, control)?.to_vec(), component.graph());
        let mut weights: BTreeMap<(&str, u32), f64> = BTreeMap::new();
        let named = ground.factors.iter().zip(component.factor_names());
        for (factor, name) in named.filter(|(factor, _)| factor.variables().contains(&(variable as u32))) {
            for value in 0..ground.sizes[variable] {
                world[variable] = value;
                *weights.entry((name, value)).or_default() += factor.pull(variable as u32, &world);
            }
        }
        Ok(weights.into_iter().map(|((factor, value), weight)| Pull { factor: factor.into(), value, weight }).collect())
    }

    /// Those whose first batch is kept.
    pub fn hard_components(&self, source: Source, control: &Control) -> Result<Vec<HardComponent>> {
        let mut hard = Vec::new();
        for shard in &self.graph(control)?.shards {
            let Some(draws) = shard.complete(source, 0) else { continue };
            let drawn = shard.components.iter().zip(&draws.drawn);
            hard.extend(drawn.filter(|(_, drawn)| drawn.diagnosis.method != Method::Exact).map(
                |(component, drawn)| {
                    let first_cell = component.cells().next().expect("a component has a cell");
                    HardComponent { first_cell, cells: component.len(), diagnosis: drawn.diagnosis }
                },
            ));
        }
        Ok(hard)
    }

    fn graph(&self, control: &Control) -> Result<Arc<Graph>> {
        let _grounding = control.lock(&self.grounding)?;
        let earlier = match self.graph.lock().clone() {
            Grounded::Own(graph) => return Ok(graph),
            Grounded::Earlier(graph) => graph.or_else(|| self.store.latest_graph.lock().clone()),
        };
        let graph = Arc::new(Graph::new(self.grounder(control), earlier.as_deref(), None, &self.store.cells_grounded)?);
        *self.graph.lock() = Grounded::Own(graph.clone());
        *self.store.latest_graph.lock() = Some(graph.clone());
        Ok(graph)
    }
}

/// From the probability of each value of each of a component's cells, those of one column that are not zero.
fn of_column(component: &Component, mut probabilities: &[f64], column: ColumnId) -> Vec<Marginal> {
    let mut marginals = Vec::with_capacity(probabilities.len());
    for range in &component.ranges {
        for row in range.rows.clone() {
            let own = probabilities.split_off(..range.kind.size() as usize).expect("each cell has its own");
            let possible = (0..).zip(own).filter(|(_, probability)| range.column == column && **probability > 0.0);
            marginals.extend(possible.map(|(value, &probability)| Marginal { row, value, probability }));
        }
    }
    marginals
}
