//! The operators' arithmetic on weights, done on formulas.

use std::sync::Arc;

use marginalia_algebra::Weight;
use marginalia_base::{Control, Result};

use super::lineage::{Atom, Derived, Formula, Lineage, Values};
use super::reachable::reachable;

impl Weight for Lineage {
    /// Each alternative's formula holds that of the one before, and formulas are walked recursively.
    const MOST_ALTERNATIVES: usize = 1 << 14;

    fn constant(count: i64) -> Self {
        Lineage { constant: count.into(), terms: Vec::new() }
    }

    fn is_zero(&self) -> bool {
        self.constant == 0 && self.terms.is_empty()
    }

    fn bits(&self) -> u32 {
        u128::BITS - self.largest().unsigned_abs().leading_zeros()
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

    fn split(weights: &[Self], control: &Control, visit: &mut dyn FnMut(&[i128], Self) -> Result<()>) -> Result<()> {
        let tuples = reachable(weights, control)?;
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
