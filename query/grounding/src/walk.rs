//! The walk from one factor's plan to its terms. Inference and training differ only in their [`Sink`].
//!
//! Every step here is linear in a table's entries, so it is the same whether they are numbers or sums of features.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::logical_expr::LogicalPlan;
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_algebra::Chunk;
use marginalia_base::Result;
use marginalia_planner::Bound;

use crate::cells::Cells;
use crate::conditioning::{Axis, condition, tie_axes};
use crate::conjunctive::{Aspect, Group, Joins, Members, Signatures, Skeleton, Split, flatten};
use crate::grounder::Grounder;
use crate::region::Restriction;
use crate::residual::{self, Lineage};
use crate::terms::Kind;

/// What holds the terms of a factor, and says what its tables are made of.
pub trait Sink {
    /// A table is a list of these.
    type Item: Clone + PartialEq;
    /// Whether tables and terms must come in an order that depends only on the data. Joins give rows in any.
    const IS_ORDERED: bool;

    /// Visits the table of each signature in turn. If they are `alone`, the factor has no others.
    fn for_each_table(
        &mut self,
        split: &Split,
        signatures: &Signatures,
        alone: bool,
        grounder: &Grounder,
        visit: impl FnMut(&mut Self, &[Self::Item]),
    ) -> Result<()>;

    /// A table of `length` entries, made of those of another. Equal tables come out as equal lists.
    fn combine(table: &[Self::Item], length: usize, shares: impl Iterator<Item = Share>) -> Vec<Self::Item>;

    fn is_finite(table: &[Self::Item], entry: usize) -> bool;

    /// Keeps a table for terms to share, and numbers it. `None` if it can change no probability.
    fn keep(&mut self, kind: Kind, shape: &[u32], table: &[Self::Item]) -> Option<u32>;

    fn kept(&self, number: u32) -> &[Self::Item];

    /// Adds a term over distinct free cells, or over none. `named` are the cells to name if it is at fault.
    fn push(&mut self, kind: Kind, number: u32, free: &[u32], named: &[u32]) -> Result<()>;

    /// Adds the [`residual::rows`] of a factor that is not conjunctive.
    fn add_residues(&mut self, rows: Chunk<Lineage>, bound: Bound, grounder: &Grounder) -> Result<()>;
}

/// Adds `times` the entry `from` of one table to the entry `to` of another.
pub struct Share {
    pub to: usize,
    pub from: usize,
    pub times: f64,
}

impl Share {
    fn copy((to, from): (usize, usize)) -> Share {
        Share { to, from, times: 1.0 }
    }
}

pub struct Walk<'a, S> {
    grounder: &'a Grounder<'a>,
    cells: &'a Cells,
    sink: &'a mut S,
    /// What each table became under evidence.
    conditioned: HashMap<(u32, Vec<Axis>), Option<u32>>,
}

impl<'a, S: Sink> Walk<'a, S> {
    pub fn new(grounder: &'a Grounder<'a>, cells: &'a Cells, sink: &'a mut S) -> Self {
        Walk { grounder, cells, sink, conditioned: HashMap::default() }
    }

    pub fn ground(mut self, plan: &LogicalPlan, restriction: &Restriction, joins: &mut Joins) -> Result<()> {
        let Some(queries) = flatten(plan, restriction, self.cells)? else {
            let (rows, bound) = residual::rows(plan, restriction, self.grounder, self.cells)?;
            return self.sink.add_residues(rows, bound, self.grounder);
        };
        for query in &queries {
            let split = Split::new(query);
            if !self.try_groups(&split)? {
                self.add_tables(&split, queries.len() == 1, joins)?;
            }
        }
        Ok(())
    }

    fn add_tables(&mut self, split: &Split, alone: bool, joins: &mut Joins) -> Result<()> {
        let skeleton = Skeleton::of(split, joins, self.grounder)?;
        let Skeleton { parts, signatures } = if S::IS_ORDERED { skeleton.sorted()? } else { skeleton };
        let kind = if split.query.readings.is_empty() { Kind::Table } else { Kind::Pair };
        let (shape, mut tables) = (split.shape(), Vec::new());
        let keep = |sink: &mut S, table: &[S::Item]| tables.push(sink.keep(kind, &shape, table));
        self.sink.for_each_table(split, &signatures, alone, self.grounder, keep)?;

        let cells = self.cells;
        let numberings = split.cells().map(|(column, _)| cells.numbering(column)).collect_vec();
        let mut scope = vec![0; numberings.len()];
        for (columns, signatures) in parts {
            self.grounder.control.check()?;
            let rows: Vec<&[u32]> = columns.iter().map(|rows| &**rows.as_primitive::<UInt32Type>().values()).collect();
            for (term, signature) in signatures.into_iter().enumerate() {
                let Some(table) = tables[signature as usize] else { continue };
                for ((cell, number), rows) in scope.iter_mut().zip(&numberings).zip(&rows) {
                    *cell = number(rows[term]);
                }
                self.add_table(kind, &shape, table, &scope)?;
            }
        }
        Ok(())
    }

    /// Applies a kept table to cells, which may hold evidence or repeat.
    #[inline(always)]
    pub fn add_table(&mut self, kind: Kind, shape: &[u32], number: u32, scope: &[u32]) -> Result<()> {
        match self.cells.are_free_and_distinct(scope) {
            true => self.sink.push(kind, number, scope, scope),
            false => self.add_conditioned(kind, shape, number, scope),
        }
    }

    fn add_conditioned(&mut self, kind: Kind, shape: &[u32], number: u32, scope: &[u32]) -> Result<()> {
        let (axes, free) = tie_axes(self.cells, scope);
        let kind = if axes[0] == Axis::Free(0) { kind } else { Kind::Table };
        let conditioned = *self.conditioned.entry((number, axes)).or_insert_with_key(|(_, axes)| {
            let (shape, entries) = condition(shape, axes);
            let shares = entries.iter().copied().enumerate().map(Share::copy);
            let table = S::combine(self.sink.kept(number), entries.len(), shares);
            self.sink.keep(kind, &shape, &table)
        });
        conditioned.map_or(Ok(()), |number| self.sink.push(kind, number, &free, scope))
    }

    /// False, with no term added, unless the factor is one tally or census for each group.
    fn try_groups(&mut self, split: &Split) -> Result<bool> {
        let Some(members) = Members::of(split, self.grounder, self.cells)? else { return Ok(false) };
        let mut tables = Vec::new();
        let collect = |_: &mut S, table: &[S::Item]| tables.push(table.to_vec());
        self.sink.for_each_table(split, &members.signatures, false, self.grounder, collect)?;
        match members.census {
            Some(_) => self.try_censuses(&members, &tables),
            None => self.try_tallies(&members, &tables, split.shape()[0]),
        }
    }

    fn try_censuses(&mut self, members: &Members, tables: &[Vec<S::Item>]) -> Result<bool> {
        // An infinite weight for being apart cannot be taken away again, and reaches across blocks.
        if matches!(members.census, Some(Aspect::With(_))) && !tables.iter().all(|table| S::is_finite(table, 0)) {
            return Ok(false);
        }
        let mut numbers = HashMap::default();
        for Group { cells, signature } in &members.groups {
            let counts = cells.len() + 1;
            let number = *numbers.entry((signature, counts)).or_insert_with(|| {
                let shares = (0..counts).flat_map(|count| members.shares(count));
                self.sink.keep(
                    Kind::Census,
                    &[counts as u32],
                    &S::combine(&tables[*signature as usize], counts, shares),
                )
            });
            number.map_or(Ok(()), |number| self.sink.push(Kind::Census, number, cells, cells))?;
        }
        Ok(true)
    }

    /// A tally's table must be symmetric. Where each pair occurs in both orders, it is the sum of the two.
    fn try_tallies(&mut self, members: &Members, tables: &[Vec<S::Item>], size: u32) -> Result<bool> {
        let side = size as usize;
        let own = || (0..side * side).map(|entry| Share::copy((entry, entry)));
        let mirrored = || (0..side * side).map(|entry| Share::copy((entry, entry % side * side + entry / side)));
        let symmetric = |table: &Vec<S::Item>| match members.ordered {
            true => Some(S::combine(table, side * side, own().chain(mirrored()))),
            false => Some(S::combine(table, side * side, own()))
                .filter(|own| *own == S::combine(table, side * side, mirrored())),
        };
        let Some(tables) = tables.iter().map(symmetric).collect::<Option<Vec<_>>>() else { return Ok(false) };
        let numbers = tables.iter().map(|table| self.sink.keep(Kind::Tally, &[size; 2], table)).collect_vec();
        for Group { cells, signature } in &members.groups {
            self.grounder.control.check()?;
            numbers[*signature as usize].map_or(Ok(()), |number| self.add_tally(number, size, cells))?;
        }
        Ok(true)
    }

    /// Applies a kept table to every pair of the members. Those with evidence pull on each free one, and on each other.
    fn add_tally(&mut self, number: u32, size: u32, members: &[u32]) -> Result<()> {
        let (cells, side) = (self.cells, size as usize);
        let free = members.iter().copied().filter(|&cell| cells.is_free(cell)).collect_vec();
        let observed = members.iter().filter_map(|&cell| Some((cell, cells.evidence(cell)? as usize))).collect_vec();
        if !observed.is_empty() {
            // A pair with evidence matters only if it is forbidden, which two members of each value are enough to show.
            let mut seen = vec![0; side];
            let witnesses = observed.iter().filter(|&&(_, value)| {
                seen[value] += 1;
                seen[value] <= 2
            });
            for pair in witnesses.map(|&(cell, _)| cell).array_combinations::<2>() {
                self.add_table(Kind::Table, &[size; 2], number, &pair)?;
            }
            let rows = observed.iter().flat_map(|&(_, value)| (0..side).map(move |to| (to, value * side + to)));
            let pull = S::combine(self.sink.kept(number), side, rows.map(Share::copy));
            if let Some(pull) = self.sink.keep(Kind::Table, &[size], &pull) {
                free.iter().try_for_each(|&cell| self.sink.push(Kind::Table, pull, &[cell], &[cell]))?;
            }
        }
        if free.len() < 2 { Ok(()) } else { self.sink.push(Kind::Tally, number, &free, &free) }
    }
}
