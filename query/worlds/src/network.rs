//! The uncertain tables that factors connect. Each such network is grounded apart, when it is read or written, so
//! neither its cost nor its failure reaches any other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use marginalia_base::{Cache, Control, Evictable, Result};
use marginalia_schema::Catalog;
use parking_lot::Mutex;

use crate::graph::Graph;
use crate::request::Reads;
use crate::store::Store;

pub struct Network {
    /// Its tables, their factors, and whatever those read.
    pub catalog: Catalog,
    graph: Mutex<Grounded>,
    /// Held by whoever is grounding, so that others wait and do not repeat the work.
    grounding: Mutex<()>,
    last_used: Mutex<Instant>,
}

#[derive(Clone)]
enum Grounded {
    /// Until the graph is first needed, those that its tables had in earlier catalogs.
    Earlier(Vec<Arc<Graph>>),
    Own(Arc<Graph>),
}

impl Network {
    /// One of a stored catalog, which is grounded as it is read.
    pub fn stored(catalog: Catalog, reserve: &Cache) -> Arc<Network> {
        let ungrounded = Graph::ungrounded(&catalog).map(Arc::new);
        Network::new(catalog, Vec::from_iter(ungrounded), reserve)
    }

    fn new(catalog: Catalog, earlier: Vec<Arc<Graph>>, reserve: &Cache) -> Arc<Network> {
        let (graph, last_used) = (Mutex::new(Grounded::Earlier(earlier)), Mutex::new(Instant::now()));
        let network = Arc::new(Network { catalog, graph, grounding: Mutex::default(), last_used });
        reserve.register(&network);
        network
    }

    /// With the components of at least these cells, or of all.
    pub fn graph(&self, store: &Store, reads: Option<&Reads>, control: &Control) -> Result<Arc<Graph>> {
        *self.last_used.lock() = Instant::now();
        let grounded = self.graph.lock().clone();
        if let Grounded::Own(graph) = grounded
            && graph.lacking(reads).is_empty()
        {
            return Ok(graph);
        }
        let _grounding = control.lock(&self.grounding)?;
        let keep = |graph: Graph| {
            let graph = Arc::new(graph);
            *self.graph.lock() = Grounded::Own(graph.clone());
            graph
        };
        let grounded = self.graph.lock().clone();
        let graph = match grounded {
            Grounded::Own(graph) => graph,
            Grounded::Earlier(graphs) => keep(Graph::new(store, &self.catalog, &Graph::united(graphs), None, control)?),
        };
        Ok(graph.covering(store, reads, control)?.map_or(graph, keep))
    }

    fn latest_graphs(&self) -> Vec<Arc<Graph>> {
        match self.graph.lock().clone() {
            Grounded::Earlier(graphs) => graphs,
            Grounded::Own(graph) => vec![graph],
        }
    }
}

impl Evictable for Network {
    fn last_used(&self) -> Option<Instant> {
        self.latest_graphs().iter().any(|graph| !graph.shards.is_empty()).then(|| *self.last_used.lock())
    }

    /// Components are named by their content, so they come back with the same worlds.
    fn evict(&self) {
        let emptied = self.latest_graphs().into_iter().filter_map(|graph| Graph::ungrounded(&graph.catalog).ok());
        let emptied = Grounded::Earlier(emptied.map(Arc::new).collect());
        *self.graph.lock() = emptied;
    }
}

/// The last network that each uncertain table was in. Cheap to clone.
#[derive(Clone, Default)]
pub struct Networks(Arc<HashMap<String, Arc<Network>>>);

impl Networks {
    /// The network of exactly this catalog: one that is known, or else one that starts from the first that is.
    pub fn find(known: [&Networks; 2], catalog: Catalog, reserve: &Cache) -> Arc<Network> {
        let of_table = |name: &String| known.map(|networks| networks.0.get(name)).into_iter().flatten();
        if let Some(same) = catalog.tables.keys().flat_map(of_table).find(|network| network.catalog.is_same(&catalog)) {
            return same.clone();
        }
        let mut earlier: Vec<Arc<Graph>> = Vec::new();
        for network in catalog.tables.keys().filter_map(|name| of_table(name).next()) {
            for graph in network.latest_graphs() {
                if earlier.iter().all(|other| !other.shares_cells_with(&graph)) {
                    earlier.push(graph);
                }
            }
        }
        Network::new(catalog, earlier, reserve)
    }

    pub fn insert(&mut self, network: &Arc<Network>) {
        let uncertain = network.catalog.tables.values().filter(|table| table.is_uncertain());
        Arc::make_mut(&mut self.0).extend(uncertain.map(|table| (table.name.clone(), network.clone())));
    }

    /// Forgets all other tables.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        if !self.0.keys().all(|name| is_kept(name)) {
            Arc::make_mut(&mut self.0).retain(|name, _| is_kept(name));
        }
    }
}
