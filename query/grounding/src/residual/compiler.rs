//! From formulas to the gates of a circuit.

use std::sync::Arc;

use foldhash::HashMap;
use marginalia_sampler::{Circuit, Gate};

use super::lineage::{Atom, Derived, Formula, Lineage};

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
