//! The values that small formulas take together, by trying every value of their cells.
//!
//! A factor's expressions are evaluated for each result that an aggregate can have. One that no world gives could fail
//! them, by a division by zero or as a subquery's second row.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::lineage::{Atom, Derived, Formula, Lineage};

/// Atoms in the formulas, times the worlds of their cells.
const MOST_WORK: usize = 1 << 16;

/// In order. `None` if that would be too much work, or if they are plain sums, which need none of it.
pub fn enumerate(formulas: &[Lineage]) -> Option<Vec<Vec<i128>>> {
    formulas.iter().flat_map(|formula| &formula.terms).find(|(_, atom)| matches!(atom, Atom::Derived(_)))?;
    let mut survey = Survey { cells: BTreeMap::new(), atoms: 0, worlds: 1 };
    formulas.iter().try_for_each(|formula| survey.sum(formula))?;
    let cells: Vec<u32> = survey.cells.keys().copied().collect();
    let worlds = survey.cells.into_values().map(|values| values.choices()).multi_cartesian_product();
    let tuple = |values: Vec<Option<u32>>| {
        let world = World { cells: &cells, values };
        formulas.iter().map(|formula| world.sum(formula)).collect::<Vec<i128>>()
    };
    Some(worlds.map(tuple).collect::<BTreeSet<_>>().into_iter().collect())
}

struct Survey {
    cells: BTreeMap<u32, Named>,
    atoms: usize,
    worlds: usize,
}

/// The values of a cell that the formulas name. All its others are alike.
struct Named {
    size: u32,
    values: BTreeSet<u32>,
}

impl Named {
    fn count(&self) -> usize {
        (self.values.len() + 1).min(self.size as usize)
    }

    fn choices(&self) -> Vec<Option<u32>> {
        self.values.iter().copied().map(Some).chain([None]).take(self.count()).collect()
    }
}

impl Survey {
    fn sum(&mut self, lineage: &Lineage) -> Option<()> {
        lineage.terms.iter().try_for_each(|(_, atom)| {
            self.atoms += 1;
            match atom {
                &Atom::Is { cell, size, value } => {
                    let named = self.cells.entry(cell).or_insert(Named { size, values: BTreeSet::new() });
                    self.worlds /= named.count();
                    named.values.insert(value);
                    self.worlds *= named.count();
                    self.is_small()
                }
                Atom::Derived(derived) => self.is_small().and_then(|()| self.derived(derived)),
            }
        })
    }

    fn derived(&mut self, derived: &Derived) -> Option<()> {
        match &derived.formula {
            Formula::Product(factors) => factors.iter().try_for_each(|factor| self.sum(factor)),
            Formula::Equals(number, _) => self.derived(number),
            Formula::Sum(sum) => self.sum(sum),
        }
    }

    fn is_small(&self) -> Option<()> {
        (self.atoms * self.worlds <= MOST_WORK).then_some(())
    }
}

struct World<'a> {
    cells: &'a [u32],
    values: Vec<Option<u32>>,
}

impl World<'_> {
    fn sum(&self, lineage: &Lineage) -> i128 {
        let value = |atom: &Atom| match atom {
            Atom::Is { cell, value, .. } => {
                (self.values[self.cells.partition_point(|it| it < cell)] == Some(*value)).into()
            }
            Atom::Derived(derived) => self.derived(derived),
        };
        lineage.terms.iter().fold(lineage.constant, |sum, (times, atom)| sum + times * value(atom))
    }

    fn derived(&self, derived: &Derived) -> i128 {
        match &derived.formula {
            Formula::Product(factors) => factors.iter().map(|factor| self.sum(factor)).product(),
            Formula::Equals(number, value) => (self.derived(number) == *value).into(),
            Formula::Sum(sum) => self.sum(sum),
        }
    }
}
