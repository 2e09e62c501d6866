//! One catalog's distribution over worlds, and the questions that it answers.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use datafusion::arrow::array::new_null_array;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use marginalia_base::{Control, Result, in_parallel};
use marginalia_dialect::ast;
use marginalia_grounding::{ColumnId, Grounder, given_plan, has_evidence};
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Parameters, Planner};
use marginalia_sampler::calibration::{self, ModelError};
use marginalia_sampler::{Diagnosis, Method};
use marginalia_schema::{Catalog, Dependencies, Table};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::allotment::Allotment;
use crate::batch::Batch;
use crate::calibration::Basis;
use crate::component::Component;
use crate::graph::Graph;
use crate::network::{Network, Networks};
use crate::request::{Budget, Reads, Source};
use crate::sampling::Sampler;
use crate::store::Store;

/// The most worlds that are listed for the marginals of one query.
const LISTED_WORLDS: usize = 1 << 12;

pub struct Worlds {
    store: Arc<Store>,
    catalog: Catalog,
    /// Of this catalog or of those that it came from.
    known: Mutex<Networks>,
    /// Of this catalog, as far as they have been asked for.
    networks: Mutex<HashMap<ColumnId, Arc<Network>>>,
    /// It takes the place of the networks that the condition reads.
    given: Option<Arc<Graph>>,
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
#[derive(BorshSerialize, BorshDeserialize)]
pub struct HardComponent {
    pub first_cell: (ColumnId, u32),
    pub cells: usize,
    pub diagnosis: Diagnosis,
}

impl Worlds {
    /// Of the catalog that a database opens with. Nothing is grounded until it is read.
    pub fn stored(store: Arc<Store>, catalog: Catalog) -> Self {
        store.memory.folder.as_deref().inspect(|folder| store.archive.open(folder));
        store.archive.fit(&catalog);
        Worlds::first(store, catalog)
    }

    pub(crate) fn first(store: Arc<Store>, catalog: Catalog) -> Self {
        let mut known = Networks::default();
        for network in Dependencies::new(&catalog).changed_since(&Catalog::default()) {
            known.insert(&Network::stored(network, &store.memory.reserve));
        }
        *store.latest.lock() = known.clone();
        Worlds { store, catalog, known: Mutex::new(known), networks: Mutex::default(), given: None }
    }

    /// The worlds after a write. They will find out by themselves what it changed.
    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        let known = Mutex::new(self.known.lock().clone());
        Worlds { store: self.store.clone(), catalog, known, networks: Mutex::default(), given: None }
    }

    /// Those in which a condition holds.
    pub fn given(&self, condition: &ast::Expr, parameters: &[ScalarValue], control: &Control) -> Result<Self> {
        let planner = Planner::new(&self.store.executor, &self.catalog, Parameters::Values(parameters));
        let named = given_plan(&planner, condition).map(|_| planner.reads())?;
        let read = Dependencies::new(&self.catalog).of(named.iter().map(String::as_str));
        let stored = self.graph_of(ColumnId::all(&read).map(|(column, ..)| column), None, control)?;
        let graph = Graph::new(&self.store, &read, &stored, Some((condition, parameters)), control)?;
        Ok(Worlds { given: Some(graph.into()), ..self.with_catalog(self.catalog.clone()) })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn grounder<'a>(&'a self, control: &'a Control) -> Grounder<'a> {
        self.store.grounder(&self.catalog, control)
    }

    /// Fails if, for what has changed since `older`, a factor cannot be grounded, or no world is possible and a quick
    /// search can tell.
    pub fn check(&self, older: &Catalog, control: &Control) -> Result<()> {
        for changed in Dependencies::new(&self.catalog).changed_since(older) {
            // With no factor only a cluster's evidence can fail. A table that is loaded first is not grounded twice.
            let may_fail = !changed.factors.is_empty()
                || ColumnId::all(&changed)
                    .any(|(_, table, column)| table.columns[column].is_cluster() && has_evidence(table, column));
            if may_fail {
                self.network_of(changed).graph(&self.store, Some(&Reads::new()), control)?;
            }
        }
        let is_uncertain = |name: &str| self.catalog.tables.get(name).is_some_and(|table| table.is_uncertain());
        [&self.known, &self.store.latest].iter().for_each(|networks| networks.lock().retain(is_uncertain));
        Ok(())
    }

    /// Once their catalog is the last commit.
    pub fn note_commit(&self) {
        self.store.archive.fit(&self.catalog);
    }

    /// Whatever reads these cells does so too, so this only sets the time apart.
    pub fn ground(&self, reads: &Reads, control: &Control) -> Result<()> {
        self.graph(reads, control).map(drop)
    }

    /// What the weakest of these columns' calibrations rests on, if any has one.
    pub fn basis(&self, reads: &Reads, control: &Control) -> Result<Option<Basis>> {
        let graph = self.graph_of(reads.iter().map(|(column, _)| *column), Some(&Reads::new()), control)?;
        Ok(reads.iter().filter_map(|(column, _)| graph.calibrations.basis(*column)).min())
    }

    /// About how many cells each batch of [`Worlds::draws`] holds. None if few are read, and all have evidence.
    pub fn cells_drawn(&self, reads: &Reads, control: &Control) -> Result<usize> {
        // It is the same whether or not they are grounded here.
        if let Some(rows) = self.store.extent_if_large(reads) {
            return Ok(rows);
        }
        let graph = self.graph(reads, control)?;
        Ok(graph.shards_of(&graph.must_draw(reads)?).iter().map(|shard| shard.cells).sum())
    }

    /// Batch 0 may overrun the deadline a little, and then comes alone, as a draft. Later ones are whole, or there are none.
    pub fn draws(&self, reads: &Reads, source: Source, batches: Range<u32>, budget: Budget) -> Result<Vec<Batch>> {
        let (graph, allotment) = (self.graph(reads, budget.control)?, self.allotment(reads, budget.control)?);
        Sampler::new(&self.store, &graph, reads, source, budget)?.draw(batches, allotment.as_deref())
    }

    /// `None` unless these cells are many, and of one network that workers can hold. It grounds none of them.
    pub fn allotment(&self, reads: &Reads, control: &Control) -> Result<Option<Arc<Allotment>>> {
        if self.store.workers.is_empty() || self.given.is_some() || self.store.extent_if_large(reads).is_none() {
            return Ok(None);
        }
        let columns = reads.iter().map(|(column, _)| *column);
        self.graph_of(columns, Some(&Reads::new()), control)?.allotment(&self.store, control)
    }

    /// The graph of all its networks, in which what has changed is grounded and checked.
    pub(crate) fn changed(&self, control: &Control) -> Result<Arc<Graph>> {
        self.graph_of(ColumnId::all(&self.catalog).map(|(column, ..)| column), Some(&Reads::new()), control)
    }

    /// The exact distribution of some cells of a column, and maybe of others, in the order of their rows. `None` unless
    /// their components are trees or small, with at most `most_values` values in all, and the budget suffices.
    pub fn marginals(
        &self,
        column: ColumnId,
        rows: &Arc<RowSet>,
        most_values: usize,
        model_error: ModelError,
        budget: Budget,
    ) -> Result<Option<Vec<Marginal>>> {
        let reads = vec![(column, rows.clone())];
        let graph = self.graph(&reads, budget.control)?;
        let components = graph.components(&reads)?;
        let values: usize = components.iter().map(|component| component.values()).sum();
        if !graph.in_doubt.is_empty() || values > most_values {
            return Ok(None);
        }
        let most_worlds = LISTED_WORLDS / components.len().max(1);
        let solve = |component: &&Component| {
            let subgraph = component.subgraph().ok()?;
            let (ground, calibrated) = (subgraph.graph(), &component.calibrated);
            let calibrated = if model_error == ModelError::Off { &[] } else { &calibrated[..] };
            let probabilities = calibration::marginals(&ground, calibrated, most_worlds, &|| budget.is_spent())?;
            (!budget.is_spent()).then(|| of_column(component, &probabilities, column))
        };
        let solved: Option<Vec<_>> = in_parallel(|| components.par_iter().map(solve).collect());
        let Some(mut marginals) = solved.map(|solved| solved.concat()) else { return Ok(None) };
        marginals.sort_by_key(|marginal| marginal.row);
        Ok(Some(marginals))
    }

    /// Gives `set` the column, the row and the value of these cells, and maybe others, in the likeliest world.
    pub fn likeliest(&self, reads: &Reads, control: &Control, set: &mut dyn FnMut(ColumnId, u32, u32)) -> Result<()> {
        let graph = self.graph(reads, control)?;
        let components = graph.components(reads)?;
        let search =
            || components.par_iter().map(|component| self.likeliest_of(component, &self.catalog, control)).collect();
        let worlds: Result<Vec<_>> = in_parallel(search);
        for (component, values) in components.iter().zip(worlds?) {
            let subgraph = component.subgraph()?;
            let kept = subgraph.kept_values();
            for ((variable, &value), (column, row)) in (0..).zip(values).zip(component.cells()) {
                set(column, row, kept(variable, value));
            }
        }
        Ok(())
    }

    /// By factor and value, for one cell without its evidence, while the others are as in the likeliest world.
    pub fn pulls(&self, table: &Table, column: usize, row: u32, control: &Control) -> Result<Vec<Pull>> {
        let reads = vec![(ColumnId::new(table, column), Arc::new(RowSet::from_iter([row])))];
        let stored = self.graph(&reads, control)?;
        let (mut catalog, no_evidence) = (stored.catalog.clone(), new_null_array(&table.columns[column].data_type, 1));
        catalog.table_mut(&table.name)?.update(&[row], &[(column, no_evidence)], control)?;
        let graph = Graph::new(&self.store, &catalog, &stored, None, control)?;
        let column = ColumnId::new(table, column);
        let components = graph.components(&reads)?;
        let component = components.first().expect("a free cell is in a component");
        let variable = component.cells().position(|cell| cell == (column, row)).expect("it was found there");
        let subgraph = component.subgraph()?;
        let (mut world, ground) = (self.likeliest_of(component, &catalog, control)?.to_vec(), subgraph.graph());
        let mut weights: BTreeMap<(&str, u32), f64> = BTreeMap::new();
        let named = ground.factors.iter().zip(subgraph.factor_names());
        for (factor, name) in named.filter(|(factor, _)| factor.variables().contains(&(variable as u32))) {
            for value in 0..ground.sizes[variable] {
                world[variable] = value;
                *weights.entry((name, value)).or_default() += factor.pull(variable as u32, &world);
            }
        }
        Ok(weights.into_iter().map(|((factor, value), weight)| Pull { factor: factor.into(), value, weight }).collect())
    }

    /// Those whose first batch is kept here, or by a worker that these very worlds were asked of.
    pub fn hard_components(&self, source: Source, control: &Control) -> Result<Vec<HardComponent>> {
        let mut hard = Vec::new();
        let mut shards = Vec::new();
        for network in ColumnId::all(&self.catalog).map(|(column, ..)| self.network(column)).unique_by(Arc::as_ptr) {
            // One that cannot be grounded has no worlds.
            let Ok(graph) = network.graph(&self.store, Some(&Reads::new()), control) else {
                control.check()?;
                continue;
            };
            shards.extend_from_slice(&graph.shards);
            if let Some(allotment) = graph.allotment.get().and_then(Option::as_ref).filter(|_| self.given.is_none()) {
                hard.extend(allotment.hard_components(&self.store, source, control)?);
            }
        }
        if let Some(given) = &self.given {
            shards.retain(|shard| !given.has(shard.ranges[0].column));
            shards.extend_from_slice(&given.shards);
        }
        for shard in shards {
            let Some(draws) = shard.complete(source, 0) else { continue };
            let drawn = shard.components.iter().zip(&draws.drawn);
            hard.extend(drawn.filter(|(_, drawn)| drawn.diagnosis.method != Method::Exact).map(
                |(component, drawn)| HardComponent {
                    first_cell: component.first_cell(),
                    cells: component.len(),
                    diagnosis: drawn.diagnosis,
                },
            ));
        }
        Ok(hard.into_iter().sorted_by_key(|it| it.first_cell).dedup_by(|a, b| a.first_cell == b.first_cell).collect())
    }

    fn likeliest_of<'a>(&self, component: &'a Component, catalog: &Catalog, control: &Control) -> Result<&'a [u32]> {
        component.check_fits(self.store.executor.memory_bytes())?;
        component.likeliest(catalog, control)
    }

    fn graph(&self, reads: &Reads, control: &Control) -> Result<Arc<Graph>> {
        self.graph_of(reads.iter().map(|(column, _)| *column), Some(reads), control)
    }

    /// Of these columns' networks, with the components of at least the cells that are read, or of all.
    pub(crate) fn graph_of(
        &self,
        columns: impl IntoIterator<Item = ColumnId>,
        reads: Option<&Reads>,
        control: &Control,
    ) -> Result<Arc<Graph>> {
        let stored = columns.into_iter().filter(|&column| self.given.iter().all(|given| !given.has(column)));
        let networks: Vec<Arc<Network>> = stored.map(|column| self.network(column)).collect();
        let graphs =
            networks.into_iter().unique_by(Arc::as_ptr).map(|network| network.graph(&self.store, reads, control));
        Ok(Graph::united(graphs.chain(self.given.clone().map(Ok)).collect::<Result<_>>()?))
    }

    fn network(&self, column: ColumnId) -> Arc<Network> {
        if let Some(network) = self.networks.lock().get(&column) {
            return network.clone();
        }
        let (_, table, _) = ColumnId::all(&self.catalog).find(|(own, ..)| *own == column).expect("it was planned here");
        self.network_of(Dependencies::new(&self.catalog).of([table.name.as_str()]))
    }

    fn network_of(&self, catalog: Catalog) -> Arc<Network> {
        let (mut known, mut latest) = (self.known.lock(), self.store.latest.lock());
        let network = Networks::find([&known, &latest], catalog, &self.store.memory.reserve);
        known.insert(&network);
        latest.insert(&network);
        self.networks.lock().extend(ColumnId::all(&network.catalog).map(|(column, ..)| (column, network.clone())));
        network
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
