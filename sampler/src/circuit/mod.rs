//! Integer circuits: the form of a factor with an aggregate or a subquery.
//!
//! `SELECT -0.1 * count(*) * count(*) FROM t WHERE label = 'a'` is a sum of `equals(variable, a)`, and an output
//! `equals(sum, n)` for each `n`. A [`Circuit`] folds all that depends on a single gate into one lookup, so those
//! outputs end as one table of weights on the sum, and a move that changes one variable visits three gates.

mod aim;
mod bounds;
mod cases;
mod diagram;
mod residue;
mod split;
mod sum;

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

pub(crate) use bounds::Bounds;
use cases::Cases;
pub(crate) use diagram::Diagram;
pub(crate) use residue::Evaluation;
pub use residue::Residue;
pub(crate) use sum::WeighedSum;

/// An integer that depends on the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Gate(u32);

/// The least and the greatest value.
pub(crate) type Interval = (i128, i128);

/// A gate's inputs have smaller numbers than the gate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Node {
    Constant(i128),
    Variable(u32),
    Sum(i128, Vec<(i128, u32)>),
    Product(u32, u32),
    /// Its input is never another lookup.
    Lookup(u32, Cases<i128>),
}

impl Node {
    fn inputs(&self) -> Vec<u32> {
        match self {
            Node::Constant(_) | Node::Variable(_) => vec![],
            Node::Sum(_, terms) => terms.iter().map(|term| term.1).collect(),
            Node::Product(left, right) => vec![*left, *right],
            Node::Lookup(input, _) => vec![*input],
        }
    }

    /// Encloses the gate's values, given intervals that enclose those of the earlier gates.
    fn interval(&self, intervals: &[Interval]) -> Interval {
        match self {
            Node::Constant(value) => (*value, *value),
            Node::Variable(_) => (0, u32::MAX.into()),
            Node::Sum(constant, terms) => terms.iter().fold((*constant, *constant), |sum, &(coefficient, input)| {
                let term = multiply((coefficient, coefficient), intervals[input as usize]);
                (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1))
            }),
            Node::Product(left, right) => multiply(intervals[*left as usize], intervals[*right as usize]),
            Node::Lookup(input, cases) => enclose(cases.within(intervals[*input as usize])),
        }
    }
}

fn enclose(values: impl IntoIterator<Item = i128>) -> Interval {
    values.into_iter().fold((i128::MAX, i128::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

fn multiply((a, b): Interval, (c, d): Interval) -> Interval {
    enclose([a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)])
}

/// Builds gates, folding constants and sharing equal gates.
#[derive(Default)]
pub struct Circuit {
    nodes: Vec<Node>,
    intervals: Vec<Interval>,
    known: HashTable<u32>,
}

impl Circuit {
    /// The index of a variable's value; `id` is the caller's.
    pub fn variable(&mut self, id: u32) -> Gate {
        self.intern(Node::Variable(id))
    }

    pub fn constant(&mut self, value: i128) -> Gate {
        self.intern(Node::Constant(value))
    }

    pub fn as_constant(&self, gate: Gate) -> Option<i128> {
        match self.nodes[gate.0 as usize] {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// 1 where the gate has this value, and 0 elsewhere.
    pub fn equals(&mut self, gate: Gate, value: i128) -> Gate {
        match &self.nodes[gate.0 as usize] {
            Node::Lookup(input, cases) => self.lookup(*input, cases.map(|result| i128::from(result == value))),
            _ => self.lookup(gate.0, Cases { listed: vec![(value, 1)], otherwise: 0 }),
        }
    }

    /// The sum of the gates, each times its coefficient.
    pub fn sum(&mut self, terms: &[(i128, Gate)]) -> Gate {
        let (mut constant, mut plain, mut lookups) = (0i128, Vec::new(), Vec::new());
        for &(coefficient, Gate(gate)) in terms {
            match &self.nodes[gate as usize] {
                Node::Constant(value) => constant = constant.wrapping_add(coefficient.wrapping_mul(*value)),
                Node::Lookup(input, cases) => lookups.push((*input, cases.map(|x| x.wrapping_mul(coefficient)))),
                _ => plain.push((coefficient, gate)),
            }
        }
        plain.sort_by_key(|term| term.1);
        let merged = plain.chunk_by(|a, b| a.1 == b.1).map(|run| (run.iter().map(|term| term.0).sum(), run[0].1));
        let mut terms: Vec<(i128, u32)> = merged.filter(|term| term.0 != 0).collect();

        lookups.sort_by_key(|lookup| lookup.0);
        for run in lookups.chunk_by(|a, b| a.0 == b.0) {
            let (input, cases) = (run[0].0, Cases::sum(run.iter().map(|lookup| &lookup.1)));
            if terms.is_empty() && run.len() == lookups.len() {
                return self.lookup(input, cases.map(|x| x.wrapping_add(constant)));
            }
            let gate = self.lookup(input, cases);
            match self.as_constant(gate) {
                Some(value) => constant = constant.wrapping_add(value),
                None => terms.push((1, gate.0)),
            }
        }
        match terms[..] {
            [(1, gate)] if constant == 0 => Gate(gate),
            _ => self.intern(Node::Sum(constant, terms)),
        }
    }

    /// Multiplies as a balanced tree, so that a change to one factor passes through few gates.
    pub fn product(&mut self, factors: &[Gate]) -> Gate {
        let (left, right) = match factors {
            [] => return self.constant(1),
            [only] => return *only,
            _ => factors.split_at(factors.len() / 2),
        };
        let (left, right) = (self.product(left), self.product(right));
        match (&self.nodes[left.0 as usize], &self.nodes[right.0 as usize]) {
            (Node::Constant(value), _) => self.sum(&[(*value, right)]),
            (_, Node::Constant(value)) => self.sum(&[(*value, left)]),
            (Node::Lookup(input, a), Node::Lookup(other, b)) if input == other => self.lookup(*input, a.times(b)),
            _ => self.intern(Node::Product(left.0.min(right.0), left.0.max(right.0))),
        }
    }

    fn lookup(&mut self, input: u32, cases: Cases<i128>) -> Gate {
        self.intern(Node::Lookup(input, cases.restricted(self.intervals[input as usize])))
    }

    fn intern(&mut self, node: Node) -> Gate {
        let interval = node.interval(&self.intervals);
        let node = if interval.0 == interval.1 { Node::Constant(interval.0) } else { node };
        let hash = |node: &Node| FixedState::default().hash_one(node);
        let Circuit { nodes, intervals, known } = self;
        let entry = known.entry(hash(&node), |&gate| nodes[gate as usize] == node, |&gate| hash(&nodes[gate as usize]));
        let gate = *entry.or_insert(nodes.len() as u32).get();
        if gate as usize == nodes.len() {
            nodes.push(node);
            intervals.push(interval);
        }
        Gate(gate)
    }
}
