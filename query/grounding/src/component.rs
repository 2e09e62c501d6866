//! A connected part of the factor graph: the unit of sampling, of caching, and of what a write invalidates.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use marginalia_base::{Code, Control, DisjointSets, Error, Frame, Pack, Result};
use marginalia_sampler::{Factor, Failure, Graph};
use marginalia_schema::Catalog;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use crate::column::{CellKind, CellRange, ColumnId, describe_cells};
use crate::terms::{self, Potential, Terms, describe_factors, no_possible_world};

/// Fewer words than this are not worth a visit to the disk.
const LEAST_SPILLED_WORDS: usize = 64;
/// Nor are fewer bytes than this of a whole tract worth keeping a file open for.
const LEAST_SPILLED_BYTES: usize = 1 << 18;

pub struct Component {
    /// Of its cells and their potentials. It names the component's seed and its kept worlds, so two coins that are
    /// alike still fall apart, and a component that a write leaves as it was keeps its worlds.
    pub hash: u128,
    /// Of the hash and of the names of its factors, which its worlds do not depend on.
    pub version: u128,
    /// Its variables, in order.
    pub ranges: Box<[CellRange]>,
    /// False if a possible world is plain to see.
    pub needs_search: bool,
    /// Over those variables, in an order that depends on nothing but their content.
    terms: Words,
    pub(crate) potentials: Arc<[Arc<Potential>]>,
    likeliest: OnceLock<Box<[u32]>>,
}

enum Words {
    Held(Box<[u32]>),
    Spilled(Frame),
}

/// A component with its terms at hand.
pub struct Subgraph<'a> {
    component: &'a Component,
    words: Cow<'a, [u32]>,
}

impl Component {
    pub fn len(&self) -> usize {
        self.ranges.iter().map(|range| range.rows.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// In memory, and without its potentials, which many components share.
    pub fn bytes(&self) -> usize {
        let terms = if let Words::Held(words) = &self.terms { size_of_val(&**words) } else { 0 };
        size_of::<Self>() + size_of_val(&*self.ranges) + terms
    }

    pub fn cells(&self) -> impl Iterator<Item = (ColumnId, u32)> {
        self.ranges.iter().flat_map(|range| range.rows.clone().map(|row| (range.column, row)))
    }

    pub fn subgraph(&self) -> Result<Subgraph<'_>> {
        let words = match &self.terms {
            Words::Held(words) => Cow::Borrowed(&**words),
            Words::Spilled(frame) => frame.read()?.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
        };
        Ok(Subgraph { component: self, words })
    }

    /// The values of the most probable world that can be found. They depend on nothing but the component.
    pub fn likeliest(&self, catalog: &Catalog, control: &Control) -> Result<&[u32]> {
        if let Some(world) = self.likeliest.get() {
            return Ok(world);
        }
        let subgraph = self.subgraph()?;
        let world = marginalia_sampler::likeliest(&subgraph.graph(), self.hash as u64, &|| control.check().is_err());
        let world = control.check().and(world.map_err(|failure| subgraph.explain(&failure, catalog)))?;
        Ok(self.likeliest.get_or_init(|| world.into()))
    }

    /// `words` number the tract's own `potentials`. The result numbers those of all tracts, and has yet to be given them.
    fn new(
        ranges: Vec<CellRange>,
        words: Vec<u32>,
        potentials: &[Arc<Potential>],
        unset: &Arc<[Arc<Potential>]>,
    ) -> Self {
        let (mut terms, mut bytes) = (Vec::with_capacity(words.len()), Vec::with_capacity(words.len() * 12));
        for range in &ranges {
            bytes.extend(range.column.0.to_le_bytes());
            bytes.extend([range.kind.size(), range.rows.start, range.rows.end].into_iter().flat_map(u32::to_le_bytes));
        }
        let (mut names, mut needs_search) = (0, false);
        for (potential, variables) in in_order(&words, potentials, ranges.iter().map(|range| range.rows.len()).sum()) {
            names = potential.factor_hash.wrapping_add(u64::wrapping_mul(names, 31));
            needs_search |= potential.may_forbid_first_world;
            terms::write(potential.number, variables.iter().copied(), &mut terms);
            bytes.extend(potential.fingerprint.to_le_bytes());
            variables.iter().for_each(|variable| bytes.extend(variable.to_le_bytes()));
        }
        let hash = xxh3_128(&bytes);
        Component {
            hash,
            version: hash ^ u128::from(names),
            ranges: ranges.into(),
            needs_search,
            terms: Words::Held(terms.into()),
            potentials: unset.clone(),
            likeliest: OnceLock::new(),
        }
    }

    /// Moves their terms to a working file, unless the disk is full.
    pub(crate) fn spill(components: &mut [Component], pack: &Arc<Pack>) {
        let encoded = components.iter_mut().filter_map(|component| match &component.terms {
            Words::Held(words) if words.len() >= LEAST_SPILLED_WORDS => {
                let bytes = words.iter().map(|word| word.to_le_bytes()).collect_vec().into_flattened();
                Some((component, bytes))
            }
            _ => None,
        });
        let (large, bytes): (Vec<_>, Vec<_>) = encoded.unzip();
        if bytes.iter().map(Vec::len).sum::<usize>() < LEAST_SPILLED_BYTES {
            return;
        }
        let frames = pack.append(&bytes).unwrap_or_default();
        std::iter::zip(large, frames).for_each(|(component, frame)| component.terms = Words::Spilled(frame));
    }

    /// The components of the free cells, in the order of their first cells.
    pub(crate) fn assemble(terms: Terms) -> Vec<Component> {
        let Terms { cells, potentials, pages, .. } = terms;
        let mut sets = DisjointSets::new(cells.len());
        for (_, scope) in pages.iter().flat_map(|page| terms::read(page)) {
            scope.windows(2).for_each(|pair| sets.join(pair[0], pair[1]));
        }
        // A root is its set's first cell, so one pass in order can overwrite each root with its component's number.
        let (mut numbers, mut variables) = (sets.into_roots(), vec![0; cells.len()]);
        let mut parts: Vec<(Vec<CellRange>, Vec<u32>)> = Vec::new();
        let mut sizes = Vec::new();
        for (cell, range) in cells.free() {
            let root = numbers[cell as usize];
            let number = if root == cell { parts.len() } else { numbers[root as usize] as usize };
            if root == cell {
                parts.push(Default::default());
                sizes.push(0);
            }
            (numbers[cell as usize], variables[cell as usize]) = (number as u32, sizes[number]);
            sizes[number] += 1;
            CellRange::push(&mut parts[number].0, range);
        }
        for page in pages {
            for (number, scope) in terms::read(&page) {
                let (_, words) = &mut parts[numbers[scope[0] as usize] as usize];
                terms::write(number, scope.iter().map(|&cell| variables[cell as usize]), words);
            }
        }
        let unset = Arc::default();
        parts.into_par_iter().map(|(ranges, words)| Component::new(ranges, words, &potentials, &unset)).collect()
    }
}

/// The terms over this many variables, by their scopes and then their content.
fn in_order<'a>(
    words: &'a [u32],
    potentials: &'a [Arc<Potential>],
    variables: usize,
) -> Vec<(&'a Potential, &'a [u32])> {
    let read = terms::read(words).map(|(number, scope)| (&*potentials[number as usize], scope)).collect_vec();
    // Counting by the first variable leaves only short runs to compare.
    let mut starts = vec![0; variables + 1];
    read.iter().for_each(|(_, scope)| starts[scope[0] as usize + 1] += 1);
    (0..variables).for_each(|variable| starts[variable + 1] += starts[variable]);
    // Potentials lie far apart, so each term gets the start of its key in one pass, whose cache misses overlap.
    let mut order = vec![(0, 0); read.len()];
    for (term, (potential, scope)) in read.iter().enumerate() {
        let key_start =
            scope.get(1).map_or((potential.fingerprint >> 65) as u64, |&second| 1 << 63 | u64::from(second));
        let start = &mut starts[scope[0] as usize];
        order[*start] = (key_start, term);
        *start += 1;
    }
    let key = |term: usize| (read[term].1, read[term].0.fingerprint);
    for (&start, &end) in [0].iter().chain(&starts).tuple_windows() {
        order[start..end].sort_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(&key(b.1))));
    }
    order.into_iter().map(|(_, term)| read[term]).collect()
}

impl Subgraph<'_> {
    pub fn terms(&self) -> impl Iterator<Item = (&Potential, &[u32])> {
        let potentials = &self.component.potentials;
        terms::read(&self.words).map(|(number, variables)| (&*potentials[number as usize], variables))
    }

    pub fn graph(&self) -> Graph<'_> {
        let sizes =
            self.component.ranges.iter().flat_map(|range| range.rows.clone().map(|_| range.kind.size())).collect();
        Graph { sizes, factors: self.terms().map(|(potential, variables)| potential.applied(variables)).collect() }
    }

    /// From a variable and the sampler's value for it, the value that worlds keep. For a member that is the row which
    /// names its cluster.
    pub fn kept_values(&self) -> impl Fn(u32, u32) -> u32 {
        let (mut rows, mut blocks) = (Vec::new(), Vec::new());
        if self.component.ranges.iter().any(|range| range.kind == CellKind::Member) {
            rows.extend(self.component.cells().map(|(_, row)| row));
            blocks.resize(rows.len(), None);
            for (potential, variables) in self.terms() {
                if let Factor::Partition { .. } = potential.applied(variables) {
                    variables.iter().for_each(|&member| blocks[member as usize] = Some(variables));
                }
            }
        }
        move |variable, value| match blocks.get(variable as usize) {
            Some(Some(members)) => rows[members[value as usize] as usize],
            _ => value,
        }
    }

    /// For each of the graph's factors, the name of the one that it was grounded from.
    pub fn factor_names(&self) -> Vec<&str> {
        self.terms().map(|(potential, _)| &*potential.factor).collect()
    }

    /// The sampler's failure, in the user's terms.
    pub fn explain(&self, failure: &Failure, catalog: &Catalog) -> Error {
        let (Failure::Impossible { variables, factors } | Failure::NotFound { variables, factors }) = failure else {
            return Code::QUERY_CANCELED.error("sampling was stopped");
        };
        let (names, cells) = (self.factor_names(), self.component.cells().collect::<Vec<_>>());
        let factors: Vec<&str> = factors.iter().map(|&factor| names[factor]).sorted().dedup().collect();
        let place =
            format!(" at {}", describe_cells(catalog, variables.iter().map(|&variable| cells[variable as usize])));
        if let Failure::Impossible { .. } = failure {
            return no_possible_world(&factors, &place);
        }
        let message =
            format!("no world was found that satisfies {}{place}, though one may exist", describe_factors(&factors));
        Code::OBJECT_NOT_IN_PREREQUISITE_STATE
            .error(message)
            .with_hint("Raise time_budget, or give evidence for some of these cells.")
    }
}
