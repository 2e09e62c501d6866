//! How often a row occurs, as a formula in the cells.

use std::sync::Arc;

/// A constant plus multiples of atoms. Sums stay open in this way so that the values which they can reach are known.
#[derive(Clone, Default)]
pub struct Lineage {
    pub(super) constant: i128,
    pub(super) terms: Vec<(i128, Atom)>,
}

#[derive(Clone)]
pub(super) enum Atom {
    /// One if a cell, of `size` values, has this one.
    Is {
        cell: u32,
        size: u32,
        value: u32,
    },
    Derived(Arc<Derived>),
}

pub(super) struct Derived {
    pub formula: Formula,
    pub values: Values,
}

pub(super) enum Formula {
    Product(Vec<Lineage>),
    Equals(Arc<Derived>, i128),
    Sum(Lineage),
}

/// All the values that a formula can take, and maybe more.
pub(super) enum Values {
    UpTo(i128),
    Listed(Vec<i128>),
}

impl Lineage {
    pub fn is(cell: u32, size: u32, value: u32) -> Self {
        Lineage { constant: 0, terms: vec![(1, Atom::Is { cell, size, value })] }
    }

    pub(super) fn of(formula: Formula, values: Values) -> Self {
        Lineage { constant: 0, terms: vec![(1, Atom::Derived(Arc::new(Derived { formula, values })))] }
    }

    pub(super) fn largest(&self) -> i128 {
        let largest = |atom: &Atom| match atom {
            Atom::Is { .. } => 1,
            Atom::Derived(derived) => match &derived.values {
                Values::UpTo(largest) => *largest,
                Values::Listed(values) => values.iter().copied().max().unwrap_or(0),
            },
        };
        self.terms
            .iter()
            .fold(self.constant, |sum, (times, atom)| sum.saturating_add(largest(atom).saturating_mul(*times.max(&0))))
    }

    /// The formula as one atom, which is cheap to copy and is compiled once.
    pub(super) fn shared(&self) -> Arc<Derived> {
        match &self.terms[..] {
            [(1, Atom::Derived(derived))] if self.constant == 0 => derived.clone(),
            _ => Arc::new(Derived { values: Values::UpTo(self.largest()), formula: Formula::Sum(self.clone()) }),
        }
    }

    pub(super) fn equals(number: &Arc<Derived>, value: i128) -> Self {
        Lineage::of(Formula::Equals(number.clone(), value), Values::UpTo(1))
    }

    /// A few of the cells that it reads, to name in a message.
    pub fn some_cells(&self) -> Vec<u32> {
        fn within(derived: &Derived) -> Vec<u32> {
            match &derived.formula {
                Formula::Product(factors) => factors.iter().take(2).flat_map(Lineage::some_cells).collect(),
                Formula::Equals(number, _) => within(number),
                Formula::Sum(sum) => sum.some_cells(),
            }
        }
        match self.terms.first() {
            Some((_, Atom::Is { cell, .. })) => vec![*cell],
            Some((_, Atom::Derived(derived))) => within(derived),
            None => Vec::new(),
        }
    }
}
