//! Grounding a large network a range of slices at a time. Such a *tract* holds whole components.
//!
//! Tracts bound the memory of grounding, keep its joins in the processor's cache, and let a query after a restart
//! ground only what it reads. They change no component.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use marginalia_base::{Memory, Pack, Progress, Result, side_by_side};
use marginalia_planner::tables::RowSet;
use marginalia_schema::Catalog;

use crate::cells::Cells;
use crate::component::Component;
use crate::factors::Factors;
use crate::grounder::Grounder;
use crate::ranges::Ranges;
use crate::region::{Part, Region};
use crate::shared::Shared;

/// About what a row takes while its tract is grounded, times the share of the budget that is left to all else.
const BUDGET_BYTES_PER_ROW: usize = 2048;

/// A closed region, and how it is cut.
pub struct Tracts {
    pub whole: Region,
    /// Empty if it is not cut.
    parts: Vec<Region>,
}

pub struct Ground {
    /// By tract.
    pub components: Vec<Vec<Arc<Component>>>,
    /// A bound on the rows of the largest factor.
    pub factor_rows: usize,
}

impl Tracts {
    fn uncut(whole: Region) -> Self {
        Tracts { whole, parts: Vec::new() }
    }

    /// `whole` has any rows that none of the parts holds, since they were deleted.
    fn of(parts: Vec<Region>, mut whole: Part) -> Self {
        for (table, rows) in parts.iter().flat_map(|part| &part.0).flat_map(|part| &part.rows) {
            whole.grow(table, rows);
        }
        Tracts { whole: Region(Some(whole)), parts }
    }
}

impl Factors<'_> {
    pub fn all_tracts(&self) -> Result<Tracts> {
        let parts = Ranges::new(self)?.map(|ranges| ranges.regions(|_| Ok(true))).transpose()?;
        Ok(Tracts { whole: Region::everything(), parts: parts.unwrap_or_default() })
    }

    /// Those that hold any of these rows, by table.
    pub fn tracts_of(&self, rows: &BTreeMap<String, Arc<RowSet>>) -> Result<Tracts> {
        let Some(ranges) = Ranges::new(self)? else { return Ok(Tracts::uncut(Region::everything())) };
        Ok(Tracts::of(ranges.regions(|range| range.holds_any(self.grounder.catalog, rows))?, Part::default()))
    }

    /// Those in which terms may differ from the terms of an older catalog with no more factors.
    pub fn changed_tracts(&self, older: &Catalog) -> Result<Tracts> {
        let slices = self.changes_since(older)?;
        if !slices.is_everything() {
            return Ok(Tracts::uncut(slices));
        }
        let (catalog, ranges) = (self.grounder.catalog, Ranges::new(self)?);
        let changed = ranges.as_ref().map(|ranges| ranges.changed_rows(older)).transpose()?.flatten();
        let Some((ranges, changed)) = ranges.zip(changed) else { return self.all_tracts() };
        let parts =
            ranges.regions(|range| Ok(range.holds_any(catalog, &changed)? || range.holds_any(older, &changed)?))?;
        let rows = changed.into_iter().filter(|(table, _)| catalog.tables[table].is_uncertain()).collect();
        Ok(Tracts::of(parts, Part { rows, ..Part::default() }))
    }

    /// The limit on a factor's rows holds for each tract, and `in_all` for their sum too.
    pub fn ground(&self, tracts: &Tracts, in_all: bool, memory: &Memory) -> Result<Ground> {
        let regions = if tracts.parts.is_empty() { std::slice::from_ref(&tracts.whole) } else { &tracts.parts };
        let (shared, is_one_of_many) = (Shared::default(), regions.len() > 1);
        let pack = is_one_of_many.then(|| memory.scratch()).flatten();
        let (next, factor_rows) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let ground = |(number, region): (usize, &Region)| {
            let peak_rows = AtomicUsize::new(0);
            let grounder = Grounder { peak_rows: Some(&peak_rows), is_one_of_many, ..self.grounder };
            let factors = Factors { grounder, factors: self.factors.clone(), alongs: self.alongs.clone() };
            let components = factors.components(region, &shared, pack.as_ref())?;
            let rows = peak_rows.load(Ordering::Relaxed);
            let sum = rows + factor_rows.fetch_add(rows, Ordering::Relaxed);
            self.grounder.within_limit(if in_all { sum } else { rows })?;
            if is_one_of_many {
                grounder.control.progress(Progress {
                    task: "grounding",
                    done: number as u64,
                    total: regions.len() as u64,
                });
            }
            Ok((number, components))
        };
        // A failure leaves no tract for the other threads.
        let stop = |_: &_| next.store(regions.len(), Ordering::Relaxed);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|at| Some((at, regions.get(at)?)));
        let work = || std::iter::from_fn(take).map(|tract| ground(tract).inspect_err(stop)).collect::<Result<Vec<_>>>();
        let most_at_once = (memory.most_bytes / BUDGET_BYTES_PER_ROW / self.grounder.tract_rows).max(1);
        let by_thread: Result<Vec<_>> = side_by_side(most_at_once.min(regions.len()), work).into_iter().collect();
        let (by_thread, potentials) = (by_thread?, shared.into_potentials());
        let complete = |mut component: Component| {
            component.potentials = potentials.clone();
            Arc::new(component)
        };
        let in_order = by_thread.into_iter().flatten().sorted_by_key(|(number, _)| *number);
        let components = in_order.map(|(_, components)| components.into_iter().map(complete).collect()).collect();
        Ok(Ground { components, factor_rows: factor_rows.into_inner() })
    }

    /// With a `pack`, neither the terms nor the certain rows that they came from stay in memory.
    fn components(&self, region: &Region, shared: &Shared, pack: Option<&Arc<Pack>>) -> Result<Vec<Component>> {
        let cells = Cells::new(&self.grounder, region)?;
        let mut components = Component::assemble(self.terms(region, &cells, shared)?);
        if let Some(pack) = pack {
            Component::spill(&mut components, pack);
            region.release_certain_rows(self.grounder.catalog);
        }
        Ok(components)
    }
}
