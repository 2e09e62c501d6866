//! Splits a circuit's outputs into independent residues.

use itertools::Itertools;
use marginalia_base::DisjointSets;

use super::residue::{Score, Weight};
use super::{Cases, Circuit, Gate, Node, Residue};

/// The weights that wait on each gate as they are pushed from the outputs towards the variables.
struct Pending {
    slopes: Vec<f64>,
    cases: Vec<Vec<Cases<Weight>>>,
}

impl Pending {
    fn require(&mut self, gate: u32, value: i128) {
        self.cases[gate as usize].push(Cases { listed: vec![(value, Weight::default())], otherwise: Weight::BROKEN });
    }
}

impl Circuit {
    /// Rewrites the log weight `sum(weight * gate)` as a constant and residues, each with the sorted ids of its
    /// variables. A weight of minus infinity forbids the worlds in which its gate is not 0.
    pub fn into_residues(self, outputs: &[(Gate, f64)]) -> (f64, Vec<(Vec<u32>, Residue)>) {
        let (constant, scores) = self.scores(outputs);

        // Gates that read one variable are copied into each residue that needs them; the others tie residues together.
        let is_leaf = |gate: u32| match self.nodes[gate as usize] {
            Node::Lookup(input, _) => matches!(self.nodes[input as usize], Node::Variable(_)),
            ref node => matches!(node, Node::Variable(_)),
        };
        let mut groups = DisjointSets::new(self.nodes.len());
        let mut visits = vec![u32::MAX; self.nodes.len()];
        for gate in self.reach(scores.iter().map(|score| score.0), &mut visits, 0) {
            let inputs = self.nodes[gate as usize].inputs();
            inputs.into_iter().filter(|&input| !is_leaf(input)).for_each(|input| groups.join(gate, input));
        }

        let scores = scores.into_iter().map(|score| (groups.root(score.0), score)).sorted_by_key(|score| score.0);
        let mut residues = Vec::new();
        for (_, group) in &scores.chunk_by(|score| score.0) {
            let scores = group.map(|score| score.1).collect_vec();
            let gates = self.reach(scores.iter().map(|score| score.0), &mut visits, residues.len() as u32 + 1);
            residues.push(self.extract(gates, scores));
        }
        (constant.log_weight(), residues)
    }

    /// Pushes each weight as near to the variables as it goes, since there it ties the fewest of them together.
    fn scores(&self, outputs: &[(Gate, f64)]) -> (Weight, Vec<(u32, Score)>) {
        let mut pending = Pending { slopes: vec![0.0; self.nodes.len()], cases: vec![Vec::new(); self.nodes.len()] };
        for &(Gate(gate), weight) in outputs {
            match weight {
                f64::NEG_INFINITY => pending.require(gate, 0),
                _ => pending.slopes[gate as usize] += weight,
            }
        }
        let (mut constant, mut scores) = (Weight::default(), Vec::new());
        for (gate, node) in self.nodes.iter().enumerate().rev() {
            let cases = Cases::sum(std::mem::take(&mut pending.cases[gate]).iter()).restricted(self.intervals[gate]);
            let mut score = Score { slope: pending.slopes[gate], cases };
            if score.is_zero() {
                continue;
            }
            if let Node::Lookup(input, cases) = node {
                pending.cases[*input as usize].push(cases.map(|result| score.at(result)));
                continue;
            }
            let only = score.cases.only(self.intervals[gate], Weight::is_possible);
            if let Some(value) = only.filter(|&value| self.require_of_inputs(gate, value, &mut pending)) {
                constant = constant + score.at(value);
                continue;
            }
            if let Node::Sum(offset, terms) = node {
                terms.iter().for_each(|term| pending.slopes[term.1 as usize] += score.slope * term.0 as f64);
                constant = constant + Weight::finite(std::mem::take(&mut score.slope) * *offset as f64);
            }
            if score.cases.listed.is_empty() {
                constant = constant + std::mem::take(&mut score.cases.otherwise);
            }
            if !score.is_zero() {
                scores.push((gate as u32, score));
            }
        }
        (constant, scores)
    }

    /// Passes on "this gate must have this value" if that fixes every input, as `NOT EXISTS` does.
    fn require_of_inputs(&self, gate: usize, value: i128, pending: &mut Pending) -> bool {
        let (low, high) = self.intervals[gate];
        match &self.nodes[gate] {
            Node::Constant(_) => {}
            Node::Sum(_, terms) if value == low || value == high => {
                for &(coefficient, input) in terms {
                    let (least, most) = self.intervals[input as usize];
                    pending.require(input, if (coefficient > 0) == (value == low) { least } else { most });
                }
            }
            &Node::Product(left, right)
                if value == 1 && [left, right].iter().all(|&x| self.intervals[x as usize].0 >= 0) =>
            {
                pending.require(left, 1);
                pending.require(right, 1);
            }
            _ => return false,
        }
        true
    }

    /// The gates that `roots` depend on, themselves included. `visit` must be new to `visits`.
    fn reach(&self, roots: impl Iterator<Item = u32>, visits: &mut [u32], visit: u32) -> Vec<u32> {
        let (mut stack, mut reached) = (roots.collect_vec(), Vec::new());
        while let Some(gate) = stack.pop() {
            if std::mem::replace(&mut visits[gate as usize], visit) != visit {
                reached.push(gate);
                stack.extend(self.nodes[gate as usize].inputs());
            }
        }
        reached
    }

    /// Renumbers some gates from 0, variables first.
    fn extract(&self, mut gates: Vec<u32>, scores: Vec<(u32, Score)>) -> (Vec<u32>, Residue) {
        let key = |gate: &u32| match self.nodes[*gate as usize] {
            Node::Variable(id) => Ok(id),
            _ => Err(*gate),
        };
        gates.sort_by_key(key);
        let local = |gate: u32| gates.partition_point(|other| key(other) < key(&gate)) as u32;
        let nodes = gates.iter().map(|&gate| match &self.nodes[gate as usize] {
            Node::Constant(value) => Node::Constant(*value),
            Node::Variable(_) => Node::Variable(local(gate)),
            Node::Sum(constant, terms) => Node::Sum(*constant, terms.iter().map(|x| (x.0, local(x.1))).collect()),
            Node::Product(left, right) => Node::Product(local(*left), local(*right)),
            Node::Lookup(input, cases) => Node::Lookup(local(*input), cases.clone()),
        });
        let residue = Residue::new(nodes.collect(), scores.into_iter().map(|(gate, score)| (local(gate), score)));
        (gates.iter().map_while(|gate| key(gate).ok()).collect(), residue)
    }
}
