//! A catalog's components. All that a write leaves as they were are shared with the catalog before, worlds and all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::ScalarValue;
use foldhash::HashSet;
use marginalia_base::{Code, Result};
use marginalia_dialect::{ast, quote_identifier};
use marginalia_grounding::{CellRange, ColumnId, Component, Factors, Grounder, Region, refuse_unlinked};
use marginalia_planner::tables::RowSet;
use marginalia_sampler::Failure;
use marginalia_schema::Catalog;
use rayon::prelude::*;

use crate::request::{Reads, is_read};
use crate::shard::Shard;

#[derive(Clone, Default)]
pub struct Graph {
    pub catalog: Catalog,
    pub shards: Vec<Arc<Shard>>,
    /// Cells for which the quick search found no world that satisfies the `GIVEN`. Every query must sample them.
    pub in_doubt: Reads,
    /// The tables that factors read.
    tables: BTreeSet<String>,
    untrained: Vec<(String, BTreeSet<ColumnId>)>,
}

impl Graph {
    pub fn new(
        grounder: Grounder,
        earlier: Option<&Graph>,
        given: Option<(&ast::Expr, &[ScalarValue])>,
        cells_grounded: &AtomicU64,
    ) -> Result<Graph> {
        let catalog = grounder.catalog;
        if let Some(earlier) = earlier.filter(|earlier| given.is_none() && earlier.is_same_for(catalog)) {
            return Ok(Graph { catalog: catalog.clone(), ..earlier.clone() });
        }
        let factors = Factors::new(grounder, given)?;
        let region = match earlier {
            Some(earlier) if earlier.is_only_extended_by(catalog) => factors.changes_since(&earlier.catalog)?,
            _ => Region::everything(),
        };
        let components = factors.ground(&region)?;
        cells_grounded.fetch_add(components.iter().map(|component| component.len() as u64).sum(), Ordering::Relaxed);

        let old_shards = earlier.map_or(&[][..], |earlier| &earlier.shards);
        let replaced: Option<Reads> =
            ColumnId::all(catalog).map(|(id, table, _)| Some((id, region.rows(&table.name)?))).collect();
        let replaced = replaced.filter(|_| !region.is_everything());
        let (shards, fresh) = reshard(old_shards, components, |ranges| {
            replaced.as_ref().is_none_or(|replaced| is_read(ranges, replaced))
        });

        let stop = || grounder.control.check().is_err();
        let failure = |component: &Arc<Component>| {
            Some((component.clone(), marginalia_sampler::check(&component.graph(), &stop).err()?))
        };
        let mut in_doubt = Reads::new();
        for (component, failure) in
            fresh.par_iter().filter(|component| component.forbids()).filter_map(failure).collect::<Vec<_>>()
        {
            grounder.control.check()?;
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
            tables: factors.tables(),
            untrained: factors.untrained(),
        })
    }

    /// Those that hold any of these cells.
    pub fn components(&self, reads: &Reads) -> Result<Vec<&Component>> {
        self.check_readable(reads)?;
        let components = self.shards_of(reads).into_iter().flat_map(|shard| &shard.components).map(Arc::as_ref);
        Ok(components.filter(|component| is_read(&component.ranges, reads)).collect())
    }

    pub fn shards_of(&self, reads: &Reads) -> Vec<&Arc<Shard>> {
        self.shards.iter().filter(|shard| is_read(&shard.extent, reads) && is_read(&shard.ranges, reads)).collect()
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

    /// Whether every old factor still means what it meant.
    fn is_only_extended_by(&self, catalog: &Catalog) -> bool {
        let Catalog { factors, views, .. } = &self.catalog;
        factors.iter().all(|(name, factor)| catalog.factors.get(name) == Some(factor))
            && views.iter().all(|(name, view)| view.materialized.is_some() || catalog.views.get(name) == Some(view))
    }

    /// Whether nothing changed that the graph depends on.
    fn is_same_for(&self, catalog: &Catalog) -> bool {
        let uncertain = ColumnId::all(catalog).chain(ColumnId::all(&self.catalog)).map(|(_, table, _)| &table.name);
        let is_same = |name| {
            catalog.tables.get(name).zip(self.catalog.tables.get(name)).is_some_and(|(new, old)| Arc::ptr_eq(new, old))
        };
        self.is_only_extended_by(catalog)
            && catalog.factors.len() == self.catalog.factors.len()
            && uncertain.chain(&self.tables).all(is_same)
    }
}

/// The shards once `components` take the place of those that are `replaced`, and the components that are new.
fn reshard(
    old: &[Arc<Shard>],
    components: Vec<Arc<Component>>,
    replaced: impl Fn(&[CellRange]) -> bool,
) -> (Vec<Arc<Shard>>, Vec<Arc<Component>>) {
    let grounded: HashSet<u128> = components.iter().map(|component| component.hash).collect();
    let (mut shards, mut loose) = (Vec::new(), Vec::new());
    let mut known: HashSet<u128> = HashSet::default();
    for shard in old {
        let is_touched = replaced(&shard.extent) && replaced(&shard.ranges);
        let survives = |component: &&Arc<Component>| {
            !is_touched || grounded.contains(&component.hash) || !replaced(&component.ranges)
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
            known.extend(shard.components.iter().map(|component| component.hash));
        }
    }
    let fresh: Vec<Arc<Component>> =
        components.into_iter().filter(|component| !known.contains(&component.hash)).collect();
    loose.extend(fresh.iter().map(|component| (component.clone(), None)));
    shards.extend(Shard::pack(loose));
    shards.sort_by_key(|shard| (shard.ranges[0].column, shard.ranges[0].rows.start));
    (shards, fresh)
}
