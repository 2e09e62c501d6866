//! One batch of worlds of some components.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashMap;
use marginalia_algebra::WorldSets;
use marginalia_base::{BATCH_WORLDS, Cache, Charge, Mask, Page, Result};
use marginalia_grounding::{CellKind, CellRange, ColumnId, Subgraph};
use marginalia_planner::tables::RowSet;
use marginalia_sampler::calibration::{self, Tilts};
use marginalia_sampler::{Diagnosis, Draw, Failure, Method, Request};

use crate::component::Component;

pub struct Draws {
    /// Equal to a shard's if they are of exactly its components.
    pub identity: u128,
    pub drawn: Vec<Drawn>,
    /// The positions in `drawn` of the components whose worlds are not as good as independent.
    pub weak: Vec<usize>,
    /// Whether every component was drawn exactly.
    pub independent: bool,
    /// The cells that did not keep one value throughout.
    pub varying: usize,
    /// One for each value that some cell takes.
    pub lists: Vec<(List, Arc<Page<Arc<Postings>>>)>,
    /// `None` if they are in the archive, and each list counts for itself.
    pub charge: Option<Charge>,
    /// Whether a list could not be read back from there.
    is_lost: AtomicBool,
}

/// The first cells of the first and of the last of some components.
pub type Span = [(ColumnId, u32); 2];

pub fn span(components: &[impl Deref<Target = Component>]) -> Option<Span> {
    Some([components.first()?.first_cell(), components.last()?.first_cell()])
}

/// Which postings these are.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct List {
    pub column: ColumnId,
    pub value: u32,
    /// How many values the column has, or `None` for a cluster column.
    size: Option<u32>,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Drawn {
    pub hash: u128,
    pub effort: u32,
    pub diagnosis: Diagnosis,
    /// No possible world was found, so its cells have no values. Nothing that reads them may use these draws.
    pub is_missing: bool,
}

/// The rows whose cell takes one value in some world, and those worlds. A cluster column has too many values for
/// that: it has one list, which says for each entry the row that `names` its cluster.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Postings {
    pub rows: Vec<u32>,
    pub worlds: WorldSets,
    pub names: Option<Vec<u32>>,
}

impl Postings {
    /// That of an entry, given the list's own.
    #[inline]
    pub fn value(&self, entry: usize, own: u32) -> u32 {
        self.names.as_ref().map_or(own, |names| names[entry])
    }

    /// Leaves it no spare room, and gives its size.
    pub fn shrink(&mut self) -> usize {
        self.rows.shrink_to_fit();
        self.worlds.shrink_to_fit();
        self.names.iter_mut().for_each(Vec::shrink_to_fit);
        let names = self.names.as_deref().map_or(0, size_of_val);
        size_of::<Self>() + size_of::<Page<Arc<Self>>>() + size_of_val(&*self.rows) + self.worlds.bytes() + names
    }
}

impl Draws {
    pub fn new(drawn: Vec<Drawn>, varying: usize, lists: Vec<(List, Arc<Page<Arc<Postings>>>)>) -> Draws {
        let is_weak = |drawn: &Drawn| !drawn.diagnosis.agree || drawn.diagnosis.effective_worlds < BATCH_WORLDS as f32;
        Draws {
            identity: identity(drawn.iter().map(|drawn| drawn.hash)),
            weak: (0..drawn.len()).filter(|&at| is_weak(&drawn[at])).collect(),
            independent: drawn.iter().all(|drawn| drawn.diagnosis.method == Method::Exact),
            varying,
            drawn,
            lists,
            charge: None,
            is_lost: AtomicBool::new(false),
        }
    }

    /// With their lists in memory, where the cache counts them.
    pub fn held(drawn: Vec<Drawn>, varying: usize, lists: Vec<(List, Postings)>, cache: &Cache) -> Draws {
        let page = |(list, mut postings): (List, Postings)| {
            let bytes = postings.shrink();
            (list, Page::new(Arc::new(postings), bytes))
        };
        let lists: Vec<_> = lists.into_iter().map(page).collect();
        let listed: usize = lists.iter().map(|(_, page)| page.bytes).sum();
        let charge = Some(cache.charge(size_of::<Draws>() + size_of_val(&*drawn) + listed));
        Draws { charge, ..Draws::new(drawn, varying, lists) }
    }

    /// Of the list at this position.
    pub fn postings(&self, list: usize) -> Result<Arc<Postings>> {
        self.lists[list].1.get().map_err(|error| {
            self.is_lost.store(true, Ordering::Relaxed);
            error.with_hint("Run the statement again, and these worlds will be drawn anew.")
        })
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    pub fn is_archived(&self) -> bool {
        self.charge.is_none()
    }

    /// The draws of these components, each from the last of the `sources` that has it.
    pub fn merge(components: &[Arc<Component>], sources: &[Arc<Draws>], cache: &Cache) -> Result<Arc<Draws>> {
        let wanted = identity(components.iter().map(|component| component.hash));
        if let Some(last) = sources.last().filter(|last| last.identity == wanted) {
            return Ok(last.clone());
        }
        let all = sources
            .iter()
            .enumerate()
            .flat_map(|(source, draws)| draws.drawn.iter().map(move |drawn| (drawn.hash, (source, *drawn))));
        let latest: HashMap<u128, (usize, Drawn)> = all.collect();
        let mut builder = Builder::default();
        let mut taken: Vec<Vec<&CellRange>> = vec![Vec::new(); sources.len()];
        for component in components {
            let (source, drawn) = latest[&component.hash];
            builder.drawn.push(drawn);
            taken[source].extend(&component.ranges);
        }
        for (source, ranges) in sources.iter().zip(taken).filter(|(_, ranges)| !ranges.is_empty()) {
            let mut rows: HashMap<ColumnId, RowSet> = HashMap::default();
            for (at, &(List { column, value, size }, _)) in source.lists.iter().enumerate() {
                let own = ranges.iter().filter(|range| range.column == column);
                let rows = rows.entry(column).or_insert_with(|| own.flat_map(|range| range.rows.clone()).collect());
                let (place, postings) =
                    (builder.place(column, size.map_or(CellKind::Member, CellKind::Values)), source.postings(at)?);
                for (index, &row) in postings.rows.iter().enumerate().filter(|(_, row)| rows.contains(**row)) {
                    builder.push(place, row, postings.value(index, value), &postings.worlds.get(index).support());
                }
            }
        }
        Ok(Arc::new(builder.finish(components.iter().map(|component| component.len()).sum(), cache)))
    }
}

#[derive(Default)]
pub struct Builder {
    drawn: Vec<Drawn>,
    columns: Vec<(ColumnId, Vec<Postings>)>,
    steady: usize,
}

impl Builder {
    /// Adds a component to a builder for each of the request's batches. If it is stopped, they are of no further use.
    pub fn draw(
        builders: &mut [Builder],
        (component, subgraph): (&Component, &Subgraph),
        draw: Draw,
        request: &Request,
        tilts: &mut [Tilts],
    ) -> Result<(), Failure> {
        let mut cells = Vec::with_capacity(component.len());
        for range in &component.ranges {
            let place = builders.iter_mut().fold(0, |_, builder| builder.place(range.column, range.kind));
            cells.extend(range.rows.clone().map(|row| (place, row)));
        }
        let hash = component.ground.hash;
        let seed = (hash >> 64) as u64 ^ (hash as u64).wrapping_mul(request.seed.wrapping_mul(2) | 1) ^ request.seed;
        let kept = subgraph.kept_values();
        let (graph, request) = (subgraph.graph(), Request { seed, ..*request });
        let diagnoses = calibration::draw(
            draw,
            &graph,
            &component.calibrated,
            &request,
            tilts,
            &mut |batch, variable, value, worlds| {
                let (place, row) = cells[variable as usize];
                builders[batch].push(place, row, kept(variable, value), worlds);
            },
        )?;
        for (builder, diagnosis) in builders.iter_mut().zip(diagnoses) {
            builder.drawn.push(Drawn { hash: component.hash, effort: request.effort, diagnosis, is_missing: false });
        }
        Ok(())
    }

    pub fn add_missing(&mut self, component: &Component) {
        let diagnosis = Diagnosis {
            method: Method::Exact,
            chains: 0,
            thinning: 0,
            effective_worlds: 0.0,
            agree: false,
            improvable: true,
        };
        self.drawn.push(Drawn { hash: component.hash, effort: 0, diagnosis, is_missing: true });
    }

    fn place(&mut self, column: ColumnId, kind: CellKind) -> usize {
        let place = self.columns.iter().position(|(own, _)| *own == column).unwrap_or_else(|| {
            self.columns.push((column, Vec::new()));
            self.columns.len() - 1
        });
        let values = &mut self.columns[place].1;
        match kind {
            CellKind::Values(size) => values.resize_with(size as usize, Postings::default),
            CellKind::Member => values.resize_with(1, || Postings { names: Some(Vec::new()), ..Postings::default() }),
        }
        place
    }

    #[inline]
    fn push(&mut self, place: usize, row: u32, value: u32, worlds: &Mask) {
        let postings = match &mut self.columns[place].1[..] {
            [only] => only,
            lists => &mut lists[value as usize],
        };
        postings.names.iter_mut().for_each(|names| names.push(value));
        postings.rows.push(row);
        postings.worlds.push(worlds);
        self.steady += usize::from(postings.worlds.is_full(postings.rows.len() - 1));
    }

    pub fn finish(self, cells: usize, cache: &Cache) -> Draws {
        let mut lists = Vec::new();
        for (column, values) in self.columns {
            let size = values[0].names.is_none().then_some(values.len() as u32);
            let taken = (0..).zip(values).filter(|(_, postings)| !postings.rows.is_empty());
            lists.extend(taken.map(|(value, postings)| (List { column, value, size }, postings)));
        }
        Draws::held(self.drawn, cells - self.steady, lists, cache)
    }
}

/// Tells one list of components from any other.
pub fn identity(hashes: impl Iterator<Item = u128>) -> u128 {
    hashes.fold(0, |identity, hash| identity.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835) ^ hash)
}
