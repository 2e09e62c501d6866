//! Circuits against plain arithmetic.

use super::*;
use crate::circuit::Evaluation;

/// Builds random gates over four variables, beside their values in every world.
fn random_gates(random: &mut Random, worlds: &[Vec<u32>]) -> (Circuit, Vec<(Gate, Vec<i128>)>) {
    let mut circuit = Circuit::default();
    let column = |value: &dyn Fn(usize) -> i128| (0..worlds.len()).map(value).collect_vec();
    let mut gates = (0..4).map(|x| (circuit.variable(10 * x), column(&|w| worlds[w][x as usize].into()))).collect_vec();
    gates.push((circuit.constant(1), column(&|_| 1)));
    for _ in 0..14 {
        let [a, b, c] = [(); 3].map(|()| &gates[random.below(gates.len()).max(random.below(gates.len()))]);
        let [x, y] = [(); 2].map(|()| random.below(4) as i128 - 1);
        gates.push(match random.below(5) {
            0 => (circuit.sum(&[(x, a.0), (y, b.0), (1, c.0)]), column(&|w| x * a.1[w] + y * b.1[w] + c.1[w])),
            1 => (circuit.sum(&[(1, a.0), (x, b.0)]), column(&|w| a.1[w] + x * b.1[w])),
            2 => (circuit.product(&[a.0, b.0]), column(&|w| a.1[w] * b.1[w])),
            _ => (circuit.equals(a.0, x), column(&|w| (a.1[w] == x).into())),
        });
    }
    (circuit, gates)
}

#[test]
fn residues_add_up_to_the_outputs() {
    let worlds = combinations(&[3; 4]).collect_vec();
    for seed in 0..2000 {
        let random = &mut Random::new(seed, Stream::Search);
        let (circuit, gates) = random_gates(random, &worlds);
        let outputs = [(); 3]
            .map(|()| (&gates[8 + random.below(11)], if random.below(4) == 0 { NEVER } else { random.uniform() }));
        let (constant, residues) = circuit.into_residues(&outputs.map(|(gate, weight)| (gate.0, weight)));
        let mut evaluations = residues.iter().map(|residue| Evaluation::new(&residue.1, |_| 0)).collect_vec();
        for (at, world) in worlds.iter().enumerate() {
            let truth: f64 = outputs
                .iter()
                .filter(|x| x.0.1[at] != 0)
                .map(|(gate, weight)| match *weight {
                    NEVER => NEVER,
                    weight => weight * gate.1[at] as f64,
                })
                .sum();
            let (mut whole, mut incremental) = (constant, constant);
            for ((ids, residue), evaluation) in residues.iter().zip(&mut evaluations) {
                let values = ids.iter().map(|id| world[*id as usize / 10]).collect_vec();
                (0..).zip(&values).for_each(|(position, &value)| evaluation.set(position, value));
                whole += residue.log_weight(&values);
                incremental += evaluation.weight.log_weight();
            }
            for total in [whole, incremental] {
                assert!(total == truth || (total - truth).abs() < 1e-6, "seed {seed}: {total} for {truth}");
            }
        }
    }
}

#[test]
fn outputs_split_unless_they_share_a_sum() {
    let build = |first: u32, weight: f64| {
        let (mut circuit, mut outputs) = (Circuit::default(), Vec::new());
        for group in [first..first + 3, first + 2..first + 5] {
            let ones = group.map(|id| circuit.variable(id)).collect_vec();
            let ones = ones.into_iter().map(|gate| (1, circuit.equals(gate, 1))).collect_vec();
            let sum = circuit.sum(&ones);
            outputs.extend((0..4).map(|count| (circuit.equals(sum, count), weight * (count * count) as f64)));
        }
        circuit.into_residues(&outputs).1
    };
    let residues = build(0, -0.1);
    assert_eq!(residues.iter().map(|residue| residue.0.clone()).collect_vec(), [[0, 1, 2], [2, 3, 4]]);
    assert_eq!(residues[0].1.fingerprint(), build(50, -0.1)[0].1.fingerprint());
    assert_ne!(residues[0].1.fingerprint(), build(0, -0.2)[0].1.fingerprint());
}

#[test]
fn not_exists_splits_into_its_rows() {
    let mut example = Example::new(50, 3);
    example.count(&(0..50).collect_vec(), |count| if count == 0 { 0.0 } else { NEVER });
    assert!(example.graph().factors.iter().all(|factor| factor.variables().len() == 1));
    example.converge(Proposal::Auto, 0, 1).assert_near(1.0, |world| !world.contains(&1));
}

/// `P(k) ∝ C(n, k) · 4ⁿ⁻ᵏ · exp(weight(k))`, whether partial sums are eliminated or chains run.
#[test]
fn a_weight_on_a_large_count_tilts_its_binomial() {
    for (variables, bystanders) in [(60, false), (200, true)] {
        let weight = |count: i128| -0.02 * (count as f64 - 5.0).powi(2);
        let mut example = Example::new(variables, 5);
        example.count(&(0..variables as u32).collect_vec(), weight);
        if bystanders {
            example.add_bystanders();
        }
        let ways = |count: usize| (0..count).map(|at| (variables - at) as f64 / (4 * (at + 1)) as f64).product::<f64>();
        let masses = (0..=variables).map(|count| ways(count) * weight(count as i128).exp()).collect_vec();
        let (sample, mode) =
            (example.converge(Proposal::Auto, 1, 4), masses.iter().position_max_by(|a, b| a.total_cmp(b)));
        assert_eq!(sample.diagnoses[0].method == Method::Exact, !bystanders);
        for bound in [mode.unwrap() - 2, mode.unwrap() + 2] {
            let truth = masses[..bound].iter().sum::<f64>() / masses.iter().sum::<f64>();
            sample.assert_near(truth, |world| world[..variables].iter().filter(|&&value| value == 1).count() < bound);
        }
    }
}
