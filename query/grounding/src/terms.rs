//! Ground factors. Each is a *term*: a potential, which many terms share, and the free cells that it applies to.

use std::sync::Arc;

use foldhash::HashMap;
use marginalia_algebra::Chunk;
use marginalia_base::{Code, Error, Result};
use marginalia_planner::Bound;
use marginalia_sampler::{Factor, Residue, Table};
use marginalia_schema::Catalog;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128_with_seed};

use crate::blocks::Blocks;
use crate::cells::Cells;
use crate::column::{ColumnId, describe_cells};
use crate::conjunctive::{Signatures, Split};
use crate::grounder::Grounder;
use crate::planned::GIVEN;
use crate::residual::{self, Lineage};
use crate::shared::Shared;
use crate::walk::{Share, Sink, Walk};

/// Terms are collected in pages of about this many words, so that no huge vector is ever copied to grow.
const PAGE_WORDS: usize = 1 << 18;

/// The name under which a cluster column's own terms go. No identifier holds this character.
const EVIDENCE: &str = "\0";

/// Sums of larger weights would lose the small ones.
const LARGEST_WEIGHT: f64 = 1e12;

/// People write a huge negative weight to mean never.
pub fn as_meant(weight: f64) -> f64 {
    if weight < -LARGEST_WEIGHT { f64::NEG_INFINITY } else { weight }
}

pub fn is_invalid(weight: f64) -> bool {
    weight.is_nan() || weight > LARGEST_WEIGHT
}

pub struct Potential {
    /// The name of the factor that it came from.
    pub factor: Arc<str>,
    pub factor_hash: u64,
    pub fingerprint: u128,
    /// Among those of all the tracts of its grounding.
    pub(crate) number: u32,
    pub(crate) may_forbid_first_world: bool,
    form: Form,
}

enum Form {
    Table(Kind, Table),
    Residue(Box<Residue>),
    Partition(Option<Vec<[u32; 2]>>),
}

/// The kinds of [`Factor`] that have a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Table,
    Tally,
    Pair,
    Census,
}

impl Potential {
    pub fn applied<'a>(&'a self, variables: &'a [u32]) -> Factor<'a> {
        match &self.form {
            Form::Table(Kind::Table, table) => Factor::Table { variables, table },
            Form::Table(Kind::Tally, table) => Factor::Tally { variables, table },
            Form::Table(Kind::Pair, table) => Factor::Pair { variables, table },
            Form::Table(Kind::Census, table) => Factor::Census { variables, table },
            Form::Partition(links) => Factor::Partition { variables, links: links.as_deref() },
            Form::Residue(residue) => Factor::Residue { variables, residue },
        }
    }
}

impl Form {
    /// False only if it surely allows the world in which every cell has its first value, and every member is alone.
    fn may_forbid_first_world(&self) -> bool {
        match self {
            Form::Table(Kind::Table | Kind::Tally, table) => table.log_weights()[0] == f64::NEG_INFINITY,
            Form::Table(_, table) => table.forbids(),
            Form::Residue(residue) => residue.forbids(),
            Form::Partition(_) => false,
        }
    }
}

/// A term's first word has its potential's number, and in this many low bits the count of its cells. If those are zero,
/// the count is the next word. So terms can be walked without a look at their potentials, which lie far apart.
const COUNT_BITS: u32 = 2;
const LONGEST_SHORT_SCOPE: u32 = (1 << COUNT_BITS) - 1;

/// Appends a term over at least one cell.
#[inline(always)]
pub fn write(number: u32, cells: impl ExactSizeIterator<Item = u32>, words: &mut Vec<u32>) {
    assert!(number.leading_zeros() >= COUNT_BITS, "no memory holds so many potentials");
    match cells.len() as u32 {
        count @ 1..=LONGEST_SHORT_SCOPE => words.push(number << COUNT_BITS | count),
        count => words.extend([number << COUNT_BITS, count]),
    }
    words.extend(cells);
}

/// The terms that were written to `words`, as the numbers of their potentials and their cells.
pub fn read(mut words: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    std::iter::from_fn(move || {
        let first = *words.split_off_first()?;
        let count = Some(first & LONGEST_SHORT_SCOPE)
            .filter(|&count| count > 0)
            .or_else(|| words.split_off_first().copied())?;
        Some((first >> COUNT_BITS, words.split_off(..count as usize)?))
    })
}

pub struct Terms<'a> {
    pub cells: &'a Cells,
    catalog: &'a Catalog,
    shared: &'a Shared,
    pub potentials: Vec<Arc<Potential>>,
    pub pages: Vec<Vec<u32>>,
    /// Of the factor being grounded: its name, and its potentials by content.
    factor: Arc<str>,
    known: HashMap<u128, u32>,
    /// For each potential, whether it holds a weight that is invalid.
    invalid: Vec<bool>,
    /// Room for a table while it is hashed.
    bytes: Vec<u8>,
}

impl<'a> Terms<'a> {
    pub fn new(cells: &'a Cells, catalog: &'a Catalog, shared: &'a Shared) -> Self {
        let (potentials, factor, known, invalid, bytes) = Default::default();
        Terms { cells, catalog, shared, potentials, pages: vec![Vec::new()], factor, known, invalid, bytes }
    }

    pub fn begin_factor(&mut self, name: &str) {
        self.factor = name.into();
        self.known.clear();
    }

    /// What a cluster column says by itself: its blocks, and its evidence.
    pub fn add_partitions(&mut self, column: ColumnId, blocks: &Blocks, grounder: &Grounder) -> Result<()> {
        self.begin_factor(EVIDENCE);
        let cells = self.cells;
        let (cell, mut members) = (cells.numbering(column), Vec::new());
        for (block, rows) in blocks.rows.iter().enumerate() {
            let links = blocks.links.as_ref().map(|links| &links[block]);
            let mut hasher = Xxh3::with_seed(u64::MAX - u64::from(links.is_some()));
            links.into_iter().flatten().flatten().for_each(|position| hasher.update(&position.to_le_bytes()));
            let number = self.intern(hasher.digest128(), false, || Form::Partition(links.cloned()));
            members.extend(rows.iter().map(|&row| cell(row)));
            self.write(number, &members, &members)?;
            members.clear();
        }
        let together = self.intern_table(Kind::Pair, &[2], &[f64::NEG_INFINITY, 0.0]);
        let mut walk = Walk::new(grounder, cells, self);
        blocks.evidence.iter().try_for_each(|pair| walk.add_table(Kind::Pair, &[2], together, &pair.map(&cell)))
    }

    pub fn add_residue(&mut self, residue: Residue, cells: &[u32]) -> Result<()> {
        let number = self.intern(residue.fingerprint().into(), false, || Form::Residue(Box::new(residue)));
        self.write(number, cells, cells)
    }

    /// A weight that every world has. It matters only if it forbids them all, or is no number.
    pub fn add_constant(&self, weight: f64, cells: &[u32]) -> Result<()> {
        if weight.is_finite() { Ok(()) } else { self.refuse(weight, cells) }
    }

    /// The error for a weight that is invalid, or that forbids every world.
    pub fn refuse(&self, weight: f64, cells: &[u32]) -> Result<()> {
        let cells = describe_cells(self.catalog, cells.iter().map(|&cell| self.cells.name(cell)));
        let place = if cells.is_empty() { cells } else { format!(" at {cells}") };
        if weight == f64::NEG_INFINITY {
            return Err(no_possible_world(&[&self.factor], &place));
        }
        let message = format!("factor \"{}\" gives the weight {weight:?}{place}", self.factor);
        Err(Code::NUMERIC_VALUE_OUT_OF_RANGE
            .error(message)
            .with_hint("A weight is a number up to 1e12, or minus infinity to forbid a world."))
    }

    fn intern_table(&mut self, kind: Kind, shape: &[u32], weights: &[f64]) -> u32 {
        self.bytes.clear();
        shape.iter().for_each(|size| self.bytes.extend(size.to_le_bytes()));
        weights.iter().for_each(|weight| self.bytes.extend(weight.to_le_bytes()));
        let table = || Table::new(shape.to_vec(), weights.iter().copied().map(as_meant).collect());
        let fingerprint = xxh3_128_with_seed(&self.bytes, kind as u64);
        self.intern(fingerprint, weights.iter().copied().any(is_invalid), || Form::Table(kind, table()))
    }

    fn intern(&mut self, fingerprint: u128, invalid: bool, form: impl FnOnce() -> Form) -> u32 {
        *self.known.entry(fingerprint).or_insert_with(|| {
            let (factor, factor_hash) = (&self.factor, xxh3_64(self.factor.as_bytes()));
            let make = |number| {
                let form = form();
                let may_forbid_first_world = form.may_forbid_first_world();
                Potential { factor: factor.clone(), factor_hash, fingerprint, number, may_forbid_first_world, form }
            };
            self.potentials.push(self.shared.potential((factor_hash, fingerprint), make));
            self.invalid.push(invalid);
            self.potentials.len() as u32 - 1
        })
    }

    #[inline(always)]
    fn write(&mut self, number: u32, free: &[u32], named: &[u32]) -> Result<()> {
        if (self.invalid[number as usize] || free.is_empty())
            && let Form::Table(_, table) = &self.potentials[number as usize].form
        {
            return match table.log_weights().iter().find(|&&weight| is_invalid(weight)) {
                Some(&weight) => self.refuse(weight, named),
                None => self.add_constant(table.log_weights()[0], named),
            };
        }
        if self.pages.last().is_some_and(|page| page.len() + 2 + free.len() > PAGE_WORDS) {
            self.pages.push(Vec::with_capacity(PAGE_WORDS));
        }
        write(number, free.iter().copied(), self.pages.last_mut().expect("there is always one"));
        Ok(())
    }
}

impl Sink for Terms<'_> {
    /// The log weight of one entry.
    type Item = f64;
    const IS_ORDERED: bool = false;

    fn for_each_table(
        &mut self,
        split: &Split,
        signatures: &Signatures,
        _: bool,
        grounder: &Grounder,
        mut visit: impl FnMut(&mut Self, &[f64]),
    ) -> Result<()> {
        let (shared, factor) = (self.shared, self.factor.clone());
        shared.for_each_table(&factor, split, signatures, grounder, |weights| visit(self, weights))
    }

    fn combine(table: &[f64], length: usize, shares: impl Iterator<Item = Share>) -> Vec<f64> {
        let mut sums = vec![0.0; length];
        shares.for_each(|Share { to, from, times }| sums[to] += times * table[from]);
        sums
    }

    fn is_finite(table: &[f64], entry: usize) -> bool {
        table[entry].is_finite()
    }

    fn keep(&mut self, kind: Kind, shape: &[u32], weights: &[f64]) -> Option<u32> {
        let is_flat = weights.iter().all(|weight| weight.is_finite() && *weight == weights[0]);
        (!is_flat).then(|| self.intern_table(kind, shape, weights))
    }

    fn kept(&self, number: u32) -> &[f64] {
        let Form::Table(_, table) = &self.potentials[number as usize].form else { unreachable!("it was kept") };
        table.log_weights()
    }

    #[inline(always)]
    fn push(&mut self, _: Kind, number: u32, free: &[u32], named: &[u32]) -> Result<()> {
        self.write(number, free, named)
    }

    fn add_residues(&mut self, rows: Chunk<Lineage>, bound: Bound, grounder: &Grounder) -> Result<()> {
        residual::add_weighted(rows, bound, grounder, self)
    }
}

/// How a message names some factors.
pub fn describe_factors(factors: &[&str]) -> String {
    let name = |factor: &&str| match *factor {
        GIVEN => "the GIVEN condition".into(),
        EVIDENCE => "the evidence".into(),
        _ => format!("\"{factor}\""),
    };
    factors.iter().map(name).collect::<Vec<String>>().join(" and ")
}

pub fn no_possible_world(factors: &[&str], place: &str) -> Error {
    let error =
        Code::CHECK_VIOLATION.error(format!("no possible world satisfies {}{place}", describe_factors(factors)));
    error.with_hint("Evidence, assertions, ALONG and weights of minus infinity must leave at least one world.")
}
