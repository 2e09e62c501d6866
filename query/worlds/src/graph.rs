//! A network's components. All that a write leaves as they were are shared with the catalog before, worlds and all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::ScalarValue;
use foldhash::HashSet;
use marginalia_base::{Code, Control, Memory, Result, in_parallel};
use marginalia_dialect::{ast, quote_identifier};
use marginalia_grounding::{CellRange, ColumnId, Factors, Grounder, Region, refuse_unlinked};
use marginalia_planner::tables::RowSet;
use marginalia_sampler::Failure;
use marginalia_schema::Catalog;
use rayon::prelude::*;

use crate::calibration::Calibrations;
use crate::component::Component;
use crate::request::{Reads, is_read};
use crate::shard::Shard;
use crate::store::Store;

#[derive(Clone, Default)]
pub struct Graph {
    pub catalog: Catalog,
    pub shards: Vec<Arc<Shard>>,
    /// Cells for which the quick search found no world that satisfies the `GIVEN`. Every query must sample them.
    pub in_doubt: Reads,
    pub calibrations: Calibrations,
    untrained: Vec<(String, BTreeSet<ColumnId>)>,
    /// A bound on the rows of its largest factor.
    most_factor_rows: usize,
}

impl Graph {
    pub fn new(
        store: &Store,
        catalog: &Catalog,
        earlier: &Graph,
        given: Option<(&ast::Expr, &[ScalarValue])>,
        control: &Control,
    ) -> Result<Graph> {
        let peak_rows = AtomicUsize::new(0);
        let grounder = Grounder { peak_rows: Some(&peak_rows), ..store.grounder(catalog, control) };
        let factors = Factors::new(grounder, given)?;
        let mut region = match earlier.is_only_extended_by(catalog) {
            true => factors.changes_since(&earlier.catalog)?,
            false => Region::everything(),
        };
        let mut components = factors.ground(&region)?;
        let mut most_factor_rows = peak_rows.swap(0, Ordering::Relaxed);
        if !region.is_everything() {
            // Small writes must not add up to a factor that a restart cannot ground. The sum counts all of a slice each
            // time that it changes, so once it passes the limit, only grounding everything can tell.
            most_factor_rows += earlier.most_factor_rows;
            if most_factor_rows > grounder.most_rows && given.is_none() {
                region = Region::everything();
                components = factors.ground(&region)?;
                most_factor_rows = peak_rows.load(Ordering::Relaxed);
            }
        }
        let cells = components.iter().map(|component| component.len() as u64).sum();
        store.cells_grounded.fetch_add(cells, Ordering::Relaxed);

        let replaced: Option<Reads> =
            ColumnId::all(catalog).map(|(id, table, _)| Some((id, region.rows(&table.name)?))).collect();
        let replaced = replaced.filter(|_| !region.is_everything());
        let is_replaced = |ranges: &[CellRange]| replaced.as_ref().is_none_or(|replaced| is_read(ranges, replaced));
        let calibrations = Calibrations::new(catalog, &earlier.calibrations)?;
        let is_recalibrated = !calibrations.is_same(&earlier.calibrations);
        if is_recalibrated {
            let old = earlier.shards.iter().flat_map(|shard| &shard.components);
            components.extend(old.filter(|component| !is_replaced(&component.ranges)).map(|it| it.ground.clone()));
        }
        let components = calibrations.apply(catalog, components)?;
        let replaced = replaced.as_ref().filter(|_| !is_recalibrated);
        let (shards, fresh) = reshard(&earlier.shards, components, &store.memory, replaced);

        let stop = || control.check().is_err();
        let failure = |component: &Arc<Component>| {
            Some((component.clone(), marginalia_sampler::check(&component.graph(), &stop).err()?))
        };
        let mut in_doubt = Reads::new();
        let forbidding = fresh.par_iter().filter(|component| component.forbids());
        for (component, failure) in in_parallel(|| forbidding.filter_map(failure).collect::<Vec<_>>()) {
            control.check()?;
            match failure {
                Failure::NotFound { .. } if given.is_none() => {}
                Failure::NotFound { .. } => in_doubt.extend(
                    component.cells().take(1).map(|(column, row)| (column, Arc::new(RowSet::from_iter([row])))),
                ),
                failure => return Err(component.explain(&failure, catalog)),
            }
        }
        Ok(Graph {
            catalog: catalog.clone(),
            shards,
            in_doubt,
            calibrations,
            untrained: factors.untrained(),
            most_factor_rows,
        })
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

/// The shards once `components` take the place of those with `replaced` cells, or of all; and the components that are new.
fn reshard(
    old: &[Arc<Shard>],
    components: Vec<Arc<Component>>,
    memory: &Memory,
    replaced: Option<&Reads>,
) -> (Vec<Arc<Shard>>, Vec<Arc<Component>>) {
    let grounded: HashSet<u128> = components.iter().map(|component| component.version).collect();
    let (mut shards, mut loose) = (Vec::new(), Vec::new());
    let mut known: HashSet<u128> = HashSet::default();
    for shard in old {
        let is_touched = replaced.is_none_or(|cells| shard.holds(cells));
        let survives = |component: &&Arc<Component>| {
            !is_touched
                || grounded.contains(&component.version)
                || replaced.is_some_and(|it| !is_read(&component.ranges, it))
        };
        // Small shards are packed again with what is new, or many small writes would leave as many shards.
        let stays_whole =
            !shard.is_small() && (!is_touched || shard.components.iter().all(|component| survives(&component)));
        if stays_whole {
            shards.push(shard.clone());
        } else {
            loose.extend(shard.components.iter().filter(survives).map(|component| (component.clone(), Some(shard))));
        }
        if is_touched {
            known.extend(shard.components.iter().map(|component| component.version));
        }
    }
    let fresh: Vec<Arc<Component>> =
        components.into_iter().filter(|component| !known.contains(&component.version)).collect();
    loose.extend(fresh.iter().map(|component| (component.clone(), None)));
    shards.extend(Shard::pack(loose, memory));
    shards.sort_by_key(|shard| (shard.ranges[0].column, shard.ranges[0].rows.start));
    (shards, fresh)
}
