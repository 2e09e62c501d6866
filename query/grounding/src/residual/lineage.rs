//! How often a row occurs, as a formula in the cells.

use std::sync::Arc;

use foldhash::HashMap;
use marginalia_sampler::{Circuit, Gate};
use marginalia_base::Result;
use marginalia_algebra::Weight;

use super::reachable::reachable;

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
    formula: Formula,
    pub values: Values,
}

enum Formula {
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

    fn of(formula: Formula, values: Values) -> Self {
        Lineage { constant: 0, terms: vec![(1, Atom::Derived(Arc::new(Derived { formula, values })))] }
    }

    fn largest(&self) -> i128 {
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
    fn shared(&self) -> Arc<Derived> {
        match &self.terms[..] {
            [(1, Atom::Derived(derived))] if self.constant == 0 => derived.clone(),
            _ => Arc::new(Derived { values: Values::UpTo(self.largest()), formula: Formula::Sum(self.clone()) }),
        }
    }

    fn equals(number: &Arc<Derived>, value: i128) -> Self {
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

impl Weight for Lineage {
    fn constant(count: i64) -> Self {
        Lineage { constant: count.into(), terms: Vec::new() }
    }

    fn is_zero(&self) -> bool {
        self.constant == 0 && self.terms.is_empty()
    }

    fn add(&mut self, other: &Self, scale: i128) {
        self.constant += scale * other.constant;
        self.terms.extend(other.terms.iter().filter(|_| scale != 0).map(|(times, atom)| (scale * times, atom.clone())));
    }

    fn times(&self, other: &Self) -> Self {
        let mut product = Lineage::default();
        match (&self.terms[..], &other.terms[..]) {
            ([], _) => product.add(other, self.constant),
            (_, []) => product.add(self, other.constant),
            // A cell has one value at a time.
            (&[(a, Atom::Is { cell, value, .. })], &[(b, Atom::Is { cell: same, value: also, .. })])
                if cell == same && (self.constant, other.constant) == (0, 0) =>
            {
                product.terms.extend((value == also).then(|| (a * b, self.terms[0].1.clone())));
            }
            _ => {
                let largest = self.largest().saturating_mul(other.largest());
                product = Lineage::of(Formula::Product(vec![self.clone(), other.clone()]), Values::UpTo(largest));
            }
        }
        product
    }

    fn none(&self) -> Self {
        if self.terms.is_empty() || self.constant > 0 {
            Lineage::constant((self.constant == 0).into())
        } else {
            Lineage::equals(&self.shared(), 0)
        }
    }

    fn any(&self) -> Self {
        if self.constant == 0 && self.largest() == 1 { self.clone() } else { self.none().none() }
    }

    fn choice(alternatives: &[(i128, Self)]) -> Self {
        let mut chosen = Lineage::default();
        alternatives.iter().for_each(|(value, weight)| chosen.add(weight, *value));
        let values = alternatives.iter().map(|(value, _)| *value).chain([0]).collect();
        if chosen.terms.is_empty() { chosen } else { Lineage::of(Formula::Sum(chosen), Values::Listed(values)) }
    }

    fn split(weights: &[Self], visit: &mut dyn FnMut(&[i128], Self) -> Result<()>) -> Result<()> {
        let tuples = reachable(weights)?;
        let varies = |&(at, _): &(usize, &Lineage)| tuples.iter().any(|tuple| tuple[at] != tuples[0][at]);
        let numbers: Vec<(usize, Arc<Derived>)> =
            weights.iter().enumerate().filter(varies).map(|(at, weight)| (at, weight.shared())).collect();
        for tuple in &tuples {
            let mut tests: Vec<Lineage> =
                numbers.iter().map(|(at, number)| Lineage::equals(number, tuple[*at])).collect();
            let all =
                if tests.len() > 1 { Some(Lineage::of(Formula::Product(tests), Values::UpTo(1))) } else { tests.pop() };
            visit(tuple, all.unwrap_or(Lineage::constant(1)))?;
        }
        Ok(())
    }
}

/// Turns formulas into gates, each shared part once.
pub struct Compiler {
    pub circuit: Circuit,
    compiled: HashMap<*const Derived, Gate>,
}

impl Compiler {
    pub fn new(circuit: Circuit) -> Self {
        Compiler { circuit, compiled: HashMap::default() }
    }

    /// Gates and their multiples, which sum to the formula.
    pub fn terms(&mut self, lineage: &Lineage) -> Vec<(i128, Gate)> {
        let mut terms = Vec::from_iter((lineage.constant != 0).then(|| (lineage.constant, self.circuit.constant(1))));
        for (times, atom) in &lineage.terms {
            let gate = match atom {
                Atom::Is { cell, value, .. } => {
                    let variable = self.circuit.variable(*cell);
                    self.circuit.equals(variable, (*value).into())
                }
                Atom::Derived(derived) => self.derived(derived),
            };
            terms.push((*times, gate));
        }
        terms
    }

    fn sum(&mut self, lineage: &Lineage) -> Gate {
        let terms = self.terms(lineage);
        self.circuit.sum(&terms)
    }

    fn derived(&mut self, derived: &Arc<Derived>) -> Gate {
        if let Some(&gate) = self.compiled.get(&Arc::as_ptr(derived)) {
            return gate;
        }
        let gate = match &derived.formula {
            Formula::Sum(sum) => self.sum(sum),
            Formula::Equals(number, value) => {
                let number = self.derived(number);
                self.circuit.equals(number, *value)
            }
            Formula::Product(factors) => {
                let factors: Vec<Gate> = factors.iter().map(|factor| self.sum(factor)).collect();
                self.circuit.product(&factors)
            }
        };
        self.compiled.insert(Arc::as_ptr(derived), gate);
        gate
    }
}
