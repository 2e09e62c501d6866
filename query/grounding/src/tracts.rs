//! Grounding a large network a range of slices at a time. Such a *tract* holds whole components.
//!
//! Tracts bound the memory of grounding, keep its joins in the processor's cache, and let a query after a restart
//! ground only what it reads. They change no component.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use itertools::{Either, Itertools};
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

#[derive(Default)]
pub struct Ground {
    /// By tract.
    pub components: Vec<Vec<Arc<Component>>>,
    /// The most rows that a factor grounded to in one tract.
    pub factor_rows: usize,
}

impl Tracts {
    pub fn are_many(&self) -> bool {
        self.parts.len() > 1
    }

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

    /// The limit on a factor's rows holds for each tract. Any of the `earlier` components that come out again may be used
    /// in place of their equals.
    pub fn ground<'c>(
        &self,
        tracts: &Tracts,
        earlier: impl Iterator<Item = &'c Arc<Component>>,
        memory: &Memory,
    ) -> Result<Ground> {
        let regions = if tracts.parts.is_empty() { std::slice::from_ref(&tracts.whole) } else { &tracts.parts };
        let (is_one_of_many, peak_rows) = (regions.len() > 1, AtomicUsize::new(0));
        let grounder = Grounder { peak_rows: Some(&peak_rows), is_one_of_many, ..self.grounder };
        let work = Work {
            factors: Factors { grounder, factors: self.factors.clone(), alongs: self.alongs.clone() },
            regions,
            next: AtomicUsize::new(0),
            shared: Shared::default(),
            pack: is_one_of_many.then(|| memory.scratch()).flatten(),
            known: earlier.take_while(|_| is_one_of_many).map(|component| (component.version, component)).collect(),
        };
        let most_at_once = (memory.most_bytes / BUDGET_BYTES_PER_ROW / grounder.tract_rows).clamp(1, regions.len());
        let by_thread = side_by_side(most_at_once, || std::iter::from_fn(|| work.next_tract()).collect_vec());
        let grounded: Vec<Tract> = by_thread.into_iter().flatten().try_collect()?;

        let potentials = work.shared.into_potentials();
        let complete = |mut component: Component| {
            component.potentials = potentials.clone();
            Arc::new(component)
        };
        let all = |Tract { known, fresh }| known.into_iter().chain(fresh.into_iter().map(complete)).collect();
        Ok(Ground {
            components: grounded.into_iter().map(all).collect(),
            factor_rows: peak_rows.load(Ordering::Relaxed),
        })
    }
}

/// What the threads of one grounding have in common.
struct Work<'a> {
    factors: Factors<'a>,
    regions: &'a [Region],
    next: AtomicUsize,
    shared: Shared,
    /// With one, neither the terms nor the certain rows that they came from stay in memory.
    pack: Option<Arc<Pack>>,
    /// By version. To spill one again would keep a second copy of it for as long as any of its tract lasts.
    known: HashMap<u128, &'a Arc<Component>>,
}

/// The components of one.
struct Tract {
    known: Vec<Arc<Component>>,
    fresh: Vec<Component>,
}

impl Work<'_> {
    /// A failure leaves no tract for any thread.
    fn next_tract(&self) -> Option<Result<Tract>> {
        let (number, grounder) = (self.next.fetch_add(1, Ordering::Relaxed), self.factors.grounder);
        let region = self.regions.get(number)?;
        if grounder.is_one_of_many {
            grounder.control.progress(Progress {
                task: "grounding",
                done: number as u64,
                total: self.regions.len() as u64,
            });
        }
        Some(self.ground(region).inspect_err(|_| self.next.store(self.regions.len(), Ordering::Relaxed)))
    }

    fn ground(&self, region: &Region) -> Result<Tract> {
        let cells = Cells::new(&self.factors.grounder, region)?;
        let components = Component::assemble(self.factors.terms(region, &cells, &self.shared)?);
        let (known, mut fresh): (Vec<_>, Vec<_>) =
            components.into_iter().partition_map(|component| match self.known.get(&component.version) {
                Some(&known) => Either::Left(known.clone()),
                None => Either::Right(component),
            });
        if let Some(pack) = &self.pack {
            Component::spill(&mut fresh, pack);
            region.release_certain_rows(self.factors.grounder.catalog);
        }
        Ok(Tract { known, fresh })
    }
}
