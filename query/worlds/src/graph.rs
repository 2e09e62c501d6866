//! A network's components. All that a write leaves as they were are shared with the catalog before, worlds and all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result, in_parallel};
use marginalia_dialect::{ast, quote_identifier};
use marginalia_grounding::{self as grounding, CellRange, ColumnId, Factors, Ground, Region, refuse_unlinked};
use marginalia_planner::tables::{RowSet, Stored};
use marginalia_sampler::Failure;
use marginalia_schema::{Catalog, Table};
use rayon::prelude::*;

use crate::allotment::Allotment;
use crate::calibration::Calibrations;
use crate::component::Component;
use crate::packing::{Packing, reshard};
use crate::request::{Reads, is_read};
use crate::shard::Shard;
use crate::store::Store;

type Rows = BTreeMap<String, Arc<RowSet>>;

#[derive(Clone, Default)]
pub struct Graph {
    pub catalog: Catalog,
    pub shards: Vec<Arc<Shard>>,
    /// By table, the rows whose components it lacks. They were checked when they were written, and wait to be read.
    ungrounded: Rows,
    /// Cells for which the quick search found no world that satisfies the `GIVEN`. Every query must sample them.
    pub in_doubt: Reads,
    pub calibrations: Calibrations,
    untrained: Vec<(String, BTreeSet<ColumnId>)>,
    /// A bound on the rows of its largest factor, in any tract.
    pub most_factor_rows: usize,
    /// Once a large read or write has asked for it.
    pub allotment: Arc<OnceLock<Option<Arc<Allotment>>>>,
}

impl Graph {
    /// Of a catalog that is known to be sound, with nothing grounded yet.
    pub fn ungrounded(catalog: &Catalog) -> Result<Graph> {
        let uncertain = catalog.tables.values().filter(|table| table.is_uncertain());
        let rows = uncertain.map(|table| Ok((table.name.clone(), Arc::new(Stored::new(table.clone()).select(&[])?))));
        Ok(Graph { catalog: catalog.clone(), ungrounded: rows.collect::<Result<_>>()?, ..Graph::default() })
    }

    /// Grounds and checks all that differs from `earlier`.
    pub fn new(
        store: &Store,
        catalog: &Catalog,
        earlier: &Graph,
        given: Option<(&ast::Expr, &[ScalarValue])>,
        control: &Control,
    ) -> Result<Graph> {
        let grounder = store.grounder(catalog, control);
        let factors = Factors::new(grounder, given)?;
        let mut tracts = match earlier.is_only_extended_by(catalog) {
            true => factors.changed_tracts(&earlier.catalog)?,
            false => factors.all_tracts()?,
        };
        let start = Graph {
            catalog: catalog.clone(),
            calibrations: Calibrations::new(catalog, &earlier.calibrations)?,
            untrained: factors.untrained(),
            ..Graph::default()
        };
        if tracts.are_many()
            && given.is_none()
            && let Some(allotment) = start.allotment(store, control)?
            && allotment.is_sound(store, control)?
        {
            return start.without(store, earlier, &tracts.whole);
        }
        let mut ground = factors.ground(&tracts, earlier.ground(), &store.memory)?;
        if !tracts.whole.is_everything() {
            // Small writes must not add up to a factor that a restart cannot ground. The sum counts all of a slice each
            // time that it changes, so once it passes the limit, only grounding everything can tell.
            ground.factor_rows += earlier.most_factor_rows;
            if ground.factor_rows > grounder.most_rows && given.is_none() {
                tracts = factors.all_tracts()?;
                ground = factors.ground(&tracts, earlier.ground(), &store.memory)?;
            }
        }
        let mut graph = start.with(store, earlier, (&tracts.whole, ground), Packing::Anew)?;
        graph.search(earlier, given.is_some(), control)?;
        // After a restart that sum is unknown, so a write also grounds the tracts that it lies in.
        let beside = |(id, table, _): (ColumnId, &Arc<Table>, usize)| {
            Some((id, Arc::new(tracts.whole.rows(&table.name)?.whole_segments())))
        };
        let beside = ColumnId::all(catalog).filter(|_| !graph.ungrounded.is_empty()).filter_map(beside).collect();
        Ok(graph.covering(store, Some(&beside), control)?.unwrap_or(graph))
    }

    pub fn allotment(&self, store: &Store, control: &Control) -> Result<Option<Arc<Allotment>>> {
        if let Some(known) = self.allotment.get() {
            return Ok(known.clone());
        }
        let made = Allotment::new(store, &self.catalog, control)?.map(Arc::new);
        Ok(self.allotment.get_or_init(|| made).clone())
    }

    /// Gives it the components of `earlier` but for a region, which is known to be sound and waits to be read.
    fn without(self, store: &Store, earlier: &Graph, region: &Region) -> Result<Graph> {
        let ground = Ground { factor_rows: earlier.most_factor_rows, ..Ground::default() };
        let mut graph = self.with(store, earlier, (region, ground), Packing::Anew)?;
        for (table, live) in Graph::ungrounded(&graph.catalog)?.ungrounded {
            let rows = region.rows(&table).map_or(live.clone(), |rows| rows.intersection(&live).into());
            Arc::make_mut(graph.ungrounded.entry(table).or_default()).unite(&rows);
        }
        graph.ungrounded.retain(|_, rows| !rows.is_empty());
        Ok(graph)
    }

    /// Its components, without their calibration.
    fn ground(&self) -> impl Iterator<Item = &Arc<grounding::Component>> {
        self.shards.iter().flat_map(|shard| &shard.components).map(|component| &component.ground)
    }

    /// The rows of these cells, or of all, that are not grounded.
    pub fn lacking(&self, reads: Option<&Reads>) -> Rows {
        let Some(reads) = reads.filter(|_| !self.ungrounded.is_empty()) else { return self.ungrounded.clone() };
        let mut lacking = Rows::new();
        for (id, table, _) in ColumnId::all(&self.catalog) {
            let read = reads.iter().filter(|(column, _)| *column == id);
            let rows = read.filter_map(|(_, rows)| Some(rows.intersection(self.ungrounded.get(&table.name)?)));
            for rows in rows.filter(|rows| !rows.is_empty()) {
                Arc::make_mut(lacking.entry(table.name.clone()).or_default()).unite(&rows);
            }
        }
        lacking
    }

    /// The same graph with the components of these cells, or of all. `None` if it has them.
    pub fn covering(&self, store: &Store, reads: Option<&Reads>, control: &Control) -> Result<Option<Graph>> {
        let lacking = self.lacking(reads);
        if lacking.is_empty() {
            return Ok(None);
        }
        let factors = Factors::new(store.grounder(&self.catalog, control), None)?;
        let tracts = factors.tracts_of(&lacking)?;
        let mut ground = factors.ground(&tracts, self.ground(), &store.memory)?;
        ground.factor_rows = ground.factor_rows.max(self.most_factor_rows);
        Graph { shards: Vec::new(), ..self.clone() }
            .with(store, self, (&tracts.whole, ground), Packing::Apart)
            .map(Some)
    }

    /// Gives it the components of a region, and those of `earlier` elsewhere.
    fn with(
        mut self,
        store: &Store,
        earlier: &Graph,
        (region, ground): (&Region, Ground),
        packing: Packing,
    ) -> Result<Graph> {
        let Ground { components: mut by_tract, factor_rows } = ground;
        let cells = by_tract.iter().flatten().map(|component| component.len() as u64).sum();
        store.cells_grounded.fetch_add(cells, Ordering::Relaxed);

        let replaced: Option<Reads> =
            ColumnId::all(&self.catalog).map(|(id, table, _)| Some((id, region.rows(&table.name)?))).collect();
        let replaced = replaced.filter(|_| !region.is_everything());
        let is_replaced = |ranges: &[CellRange]| replaced.as_ref().is_none_or(|replaced| is_read(ranges, replaced));
        let is_recalibrated = !self.calibrations.is_same(&earlier.calibrations);
        if is_recalibrated {
            by_tract.push(earlier.ground().filter(|component| !is_replaced(&component.ranges)).cloned().collect());
        }
        let calibrated = by_tract.into_iter().map(|ground| self.calibrations.apply(&self.catalog, ground));
        let components = calibrated.flatten_ok().try_collect()?;
        let replaced = replaced.as_ref().filter(|_| !is_recalibrated);
        self.shards = reshard(&earlier.shards, components, &store.memory, replaced, packing);

        let rest = |(table, rows): (&String, &Arc<RowSet>)| {
            let rows = rows.difference(&*region.rows(table)?);
            (!rows.is_empty()).then(|| (table.clone(), Arc::new(rows)))
        };
        Ok(Graph {
            ungrounded: earlier.ungrounded.iter().filter_map(rest).collect(),
            most_factor_rows: factor_rows,
            ..self
        })
    }

    /// Fails if a quick search proves that a component which `earlier` lacks has no possible world.
    fn search(&mut self, earlier: &Graph, has_given: bool, control: &Control) -> Result<()> {
        let [own, old] = [&*self, earlier].map(|graph| graph.shards.iter().map(Arc::as_ptr).collect::<HashSet<_>>());
        let doubtful = |graph: &Graph, shared: &HashSet<_>| {
            let shards = graph.shards.iter().filter(|shard| !shared.contains(&Arc::as_ptr(shard)));
            shards.flat_map(|shard| &shard.components).filter(|it| it.needs_search).cloned().collect_vec()
        };
        let known: HashSet<u128> = doubtful(earlier, &own).iter().map(|component| component.version).collect();
        let mut fresh = doubtful(self, &old);
        fresh.retain(|component| !known.contains(&component.version));

        let stop = || control.check().is_err();
        let doubt = |component: &Arc<Component>| {
            let subgraph = component.subgraph()?;
            match marginalia_sampler::check(&subgraph.graph(), &stop) {
                Ok(()) => Ok(None),
                Err(Failure::NotFound { .. }) => Ok(has_given.then(|| component.first_cell())),
                Err(failure) => control.check().and(Err(subgraph.explain(&failure, &self.catalog))),
            }
        };
        let doubts: Vec<Result<_>> =
            if fresh.is_empty() { Vec::new() } else { in_parallel(|| fresh.par_iter().map(doubt).collect()) };
        let cells =
            doubts.into_iter().flatten_ok().map_ok(|(column, row)| (column, Arc::new(RowSet::from_iter([row]))));
        self.in_doubt = cells.try_collect()?;
        Ok(())
    }

    /// One graph of several that share no cells.
    pub fn united(mut graphs: Vec<Arc<Graph>>) -> Arc<Graph> {
        if graphs.len() == 1 {
            return graphs.remove(0);
        }
        // Graphs of different moments stand for no catalog, so all of them is grounded again. Their worlds still serve.
        let catalog = graphs.iter().try_fold(Catalog::default(), |all, graph| all.united(&graph.catalog));
        let mut united = Graph { catalog: catalog.unwrap_or_default(), ..Graph::default() };
        for graph in graphs {
            united.shards.extend_from_slice(&graph.shards);
            united.ungrounded.extend(graph.ungrounded.clone());
            united.in_doubt.extend_from_slice(&graph.in_doubt);
            united.calibrations.extend(&graph.calibrations);
            united.untrained.extend_from_slice(&graph.untrained);
            united.most_factor_rows = united.most_factor_rows.max(graph.most_factor_rows);
        }
        Arc::new(united)
    }

    pub fn has(&self, column: ColumnId) -> bool {
        ColumnId::all(&self.catalog).any(|(own, ..)| own == column)
    }

    pub fn shares_cells_with(&self, other: &Graph) -> bool {
        self.catalog.tables.values().any(|table| table.is_uncertain() && other.catalog.tables.contains_key(&table.name))
    }

    /// Those that hold any of these cells.
    pub fn components(&self, reads: &Reads) -> Result<Vec<&Component>> {
        self.check_readable(reads)?;
        let components = self.shards_of(reads).into_iter().flat_map(|shard| &shard.components).map(Arc::as_ref);
        Ok(components.filter(|component| is_read(&component.ranges, reads)).collect())
    }

    pub fn shards_of(&self, reads: &Reads) -> Vec<&Arc<Shard>> {
        self.shards.iter().filter(|shard| shard.holds(reads)).collect()
    }

    /// These cells, and those that every query must sample.
    pub fn must_draw(&self, reads: &Reads) -> Result<Reads> {
        self.check_readable(reads)?;
        Ok([&reads[..], &self.in_doubt].concat())
    }

    /// Fails if the cells cannot be sampled: they await training, or are too many to cluster.
    fn check_readable(&self, reads: &Reads) -> Result<()> {
        for (_, table, column) in ColumnId::all(&self.catalog).filter(|it| reads.iter().any(|read| read.0 == it.0)) {
            refuse_unlinked(&self.catalog, table, column)?;
        }
        for (factor, columns) in &self.untrained {
            if let Some((_, table, column)) = ColumnId::all(&self.catalog)
                .find(|(id, ..)| columns.contains(id) && reads.iter().any(|read| read.0 == *id))
            {
                let error = Code::OBJECT_NOT_IN_PREREQUISITE_STATE
                    .error(format!("the learned factor \"{factor}\" has no weights yet"));
                let (name, column) = (quote_identifier(&table.name), &table.columns[column]);
                let labelled = format!("Run TRAIN {name} SET {} = <the true value>", quote_identifier(&column.name));
                let owner = self.catalog.models.iter().find(|(_, model)| model.factors.contains(factor));
                return Err(error.with_hint(match owner.map(|(name, model)| (quote_identifier(name), model)) {
                    Some((name, model)) if model.parameters.is_some() => format!("Run TRAIN MODEL {name}."),
                    Some((name, _)) if column.is_cluster() => {
                        format!("{labelled}, or TRAIN MODEL {name} if it needs no labels.")
                    }
                    _ => format!("{labelled}."),
                }));
            }
        }
        Ok(())
    }

    /// Whether it is of some catalog, and every factor of that still means what it meant.
    fn is_only_extended_by(&self, catalog: &Catalog) -> bool {
        let Catalog { tables, factors, views, .. } = &self.catalog;
        !tables.is_empty()
            && factors.iter().all(|(name, factor)| catalog.factors.get(name) == Some(factor))
            && views.iter().all(|(name, view)| catalog.views.get(name) == Some(view))
    }
}
