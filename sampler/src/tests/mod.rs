//! Seeded checks against enumeration and closed forms, and the graphs that they use.

mod circuits;
mod hard;
mod planted;
mod random_graphs;
mod sticky;

use itertools::Itertools;
use marginalia_base::BATCH_WORLDS;

use crate::random::{Random, Stream};
use crate::*;

pub const NEVER: f64 = f64::NEG_INFINITY;

enum Part {
    Table(Table),
    Tally(Table),
    Residue(Residue),
    Partition,
    Pair(Table),
    Census(Table),
}

/// A graph that owns its factors.
#[derive(Default)]
pub struct Example {
    pub sizes: Vec<u32>,
    parts: Vec<(Vec<u32>, Part)>,
}

/// Every combination of values, row-major.
pub fn combinations(sizes: &[u32]) -> impl Iterator<Item = Vec<u32>> + use<> {
    sizes.iter().map(|&size| 0..size).collect_vec().into_iter().multi_cartesian_product()
}

impl Example {
    pub fn new(variables: usize, size: u32) -> Example {
        Example { sizes: vec![size; variables], parts: Vec::new() }
    }

    fn tabulate(&self, variables: &[u32], mut weight: impl FnMut(&[u32]) -> f64) -> Table {
        let shape = variables.iter().map(|&variable| self.sizes[variable as usize]).collect_vec();
        Table::new(shape.clone(), combinations(&shape).map(|values| weight(&values)).collect())
    }

    pub fn table(&mut self, variables: &[u32], weight: impl FnMut(&[u32]) -> f64) {
        self.parts.push((variables.to_vec(), Part::Table(self.tabulate(variables, weight))));
    }

    pub fn tally(&mut self, variables: &[u32], weight: impl Fn(u32, u32) -> f64) {
        let table = self.tabulate(&variables[..2], |pair| weight(pair[0].min(pair[1]), pair[0].max(pair[1])));
        self.parts.push((variables.to_vec(), Part::Tally(table)));
    }

    /// A weight on how many of the variables are 1.
    pub fn count(&mut self, variables: &[u32], weight: impl FnMut(i128) -> f64) {
        self.matches(&variables.iter().map(|&variable| (variable, 1)).collect_vec(), weight)
    }

    /// A weight on how many of the variables have their value in a pattern.
    pub fn matches(&mut self, pattern: &[(u32, u32)], mut weight: impl FnMut(i128) -> f64) {
        let mut circuit = Circuit::default();
        let gates = pattern.iter().map(|&(variable, value)| (circuit.variable(variable), value)).collect_vec();
        let ones = gates.into_iter().map(|(gate, value)| (1, circuit.equals(gate, value.into()))).collect_vec();
        let sum = circuit.sum(&ones);
        let outputs =
            (0..=pattern.len() as i128).map(|count| (circuit.equals(sum, count), weight(count))).collect_vec();
        let (constant, residues) = circuit.into_residues(&outputs);
        self.table(&[pattern[0].0], |_| constant);
        self.parts.extend(residues.into_iter().map(|(variables, residue)| (variables, Part::Residue(residue))));
    }

    /// A weight on the product of two counts of 1, which is a residue of more than one sum.
    pub fn product_of_counts(&mut self, groups: [&[u32]; 2], weight: f64) {
        let mut circuit = Circuit::default();
        let counts = groups.map(|group| {
            let gates = group.iter().map(|&variable| circuit.variable(variable)).collect_vec();
            let ones = gates.into_iter().map(|gate| (1, circuit.equals(gate, 1))).collect_vec();
            circuit.sum(&ones)
        });
        let product = circuit.product(&counts);
        let (_, residues) = circuit.into_residues(&[(product, weight)]);
        self.parts.extend(residues.into_iter().map(|(variables, residue)| (variables, Part::Residue(residue))));
    }

    /// Tables, tallies and residues over a few variables; `zeros` is the share of weights that forbid.
    pub fn random(seed: u64, zeros: f64) -> Example {
        Example::scaled(seed, zeros, 1.0)
    }

    /// The same, with weights between `-scale` and `scale`.
    pub fn scaled(seed: u64, zeros: f64, scale: f64) -> Example {
        let random = &mut Random::new(seed, Stream::Search);
        let size = 2 + random.below(2) as u32;
        let mut example = Example::new(if size == 2 { 11 } else { 7 }, size);
        let alike = example.sizes.len() as u32;
        example.sizes.push(1 + random.below(4) as u32);
        let pick = |random: &mut Random, count: usize, among: u32| {
            (0..among).sorted_by_cached_key(|_| random.word()).take(count).collect_vec()
        };
        let weight =
            |random: &mut Random| if random.uniform() < zeros { NEVER } else { scale * (2.0 * random.uniform() - 1.0) };
        for arity in [1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3] {
            example.table(&pick(random, arity, alike + 1), |_| weight(random));
        }
        for _ in 0..random.below(3) {
            let (weights, reward) = ([(); 9].map(|()| weight(random) / 3.0), scale * random.uniform());
            // Sometimes the last two values are one class.
            let (members, last) = (2 + random.below(4), 1 + random.below(2) as u32);
            example.tally(&pick(random, members, alike), |a, b| {
                let (a, b) = (a.min(last), b.min(last));
                weights[(3 * a + b) as usize] + if a == b { reward } else { 0.0 }
            });
        }
        for _ in 0..random.below(3) {
            let members = 3 + random.below(9);
            example.count(&pick(random, members, alike + 1), |_| weight(random));
        }
        example
    }

    /// Adds unrelated variables in a large tally, so that the graph cannot be eliminated completely.
    pub fn add_bystanders(&mut self) {
        let first = self.sizes.len() as u32;
        self.sizes.extend([2; 40]);
        self.tally(&(first..first + 40).collect_vec(), |_, _| 0.0);
    }

    pub fn graph(&self) -> Graph<'_> {
        let factors = self.parts.iter().map(|(variables, part)| match part {
            Part::Table(table) => Factor::Table { variables, table },
            Part::Tally(table) => Factor::Tally { variables, table },
            Part::Residue(residue) => Factor::Residue { variables, residue },
            Part::Partition => Factor::Partition { variables, links: None },
            Part::Pair(table) => Factor::Pair { variables, table },
            Part::Census(table) => Factor::Census { variables, table },
        });
        Graph { sizes: self.sizes.clone(), factors: factors.collect() }
    }

    /// Every world, with its probability; nothing if none is possible.
    pub fn enumerate(&self) -> Vec<(Vec<u32>, f64)> {
        let graph = self.graph();
        let worlds = combinations(&self.sizes).map(|world| (graph.log_weight(&world), world));
        let worlds = worlds.filter(|world| world.0 > NEVER).collect_vec();
        let largest = worlds.iter().map(|world| world.0).fold(NEVER, f64::max);
        let total: f64 = worlds.iter().map(|world| (world.0 - largest).exp()).sum();
        worlds.into_iter().map(|(weight, world)| (world, (weight - largest).exp() / total)).collect()
    }

    pub fn draw(&self, options: Options, effort: u32, batches: &[u32]) -> Result<Sample, Failure> {
        self.sample(draw, &Request { options, seed: 7, effort, batches, stop: &|| false })
    }

    pub fn sample(&self, draw: Draw, request: &Request) -> Result<Sample, Failure> {
        let mut worlds = vec![vec![u32::MAX; self.sizes.len()]; request.batches.len() * BATCH_WORLDS];
        let diagnoses = draw(&self.graph(), request, &mut |index, variable, value, mask| {
            assert!(!mask.is_empty());
            mask.for_each(|lane| {
                let former = std::mem::replace(&mut worlds[index * BATCH_WORLDS + lane][variable as usize], value);
                assert_eq!(former, u32::MAX, "two values in one world");
            });
        })?;
        assert!(worlds.iter().all(|world| world.iter().zip(&self.sizes).all(|(value, size)| value < size)));
        Ok(Sample { worlds, diagnoses })
    }

    /// Raises the effort as a caller does, up to `last_effort`.
    pub fn converge(&self, proposal: Proposal, last_effort: u32, batches: u32) -> Sample {
        let options = Options { proposal, ..Options::default() };
        let samples = (0..=last_effort).map(|effort| self.draw(options, effort, &(0..batches).collect_vec()).unwrap());
        samples.find_or_last(Sample::converged).unwrap()
    }
}

#[derive(Debug, PartialEq)]
pub struct Sample {
    pub worlds: Vec<Vec<u32>>,
    pub diagnoses: Vec<Diagnosis>,
}

impl Sample {
    pub fn converged(&self) -> bool {
        self.diagnoses.iter().all(|diagnosis| diagnosis.agree && diagnosis.effective_worlds >= 640.0)
    }

    pub fn share(&self, event: impl Fn(&[u32]) -> bool) -> f64 {
        self.worlds.iter().filter(|world| event(world)).count() as f64 / self.worlds.len() as f64
    }

    /// Requires convergence, and an estimate within five binomial errors of the truth.
    pub fn assert_near(&self, truth: f64, event: impl Fn(&[u32]) -> bool) {
        assert!(self.converged(), "{:?}", self.diagnoses);
        let (share, count) = (self.share(event), self.worlds.len() as f64);
        assert!(
            (share - truth).abs() <= 5.0 * (truth * (1.0 - truth) / count).sqrt() + 3.0 / count,
            "{share} for {truth}"
        );
    }
}

/// For each value of each pair of neighbouring variables, the error of its share of `worlds` in binomial standard errors.
/// No world may be impossible.
pub fn errors(exact: &[(Vec<u32>, f64)], worlds: &[Vec<u32>]) -> Vec<f64> {
    assert!(
        worlds.iter().all(|world| exact.binary_search_by(|known| known.0.cmp(world)).is_ok()),
        "an impossible world"
    );
    let mut cells = vec![(0.0, 0.0); worlds[0].len() * 16];
    let places =
        |world: &[u32]| (1..world.len()).map(|at| at * 16 + (world[at - 1] * 4 + world[at]) as usize).collect_vec();
    exact.iter().for_each(|(world, chance)| places(world).into_iter().for_each(|place| cells[place].0 += chance));
    worlds.iter().flat_map(|world| places(world)).for_each(|place| cells[place].1 += 1.0);
    let count = worlds.len() as f64;
    let common = cells.into_iter().filter(|(truth, _)| truth * (1.0 - truth) * count > 20.0);
    common.map(|(truth, seen)| (seen - truth * count).abs() / (truth * (1.0 - truth) * count).sqrt()).collect()
}

/// Requires what independent, exact draws would give.
pub fn assert_binomial(errors: &[f64]) {
    let covered = errors.iter().filter(|&&error| error < 2.0).count() as f64 / errors.len() as f64;
    let worst = errors.iter().copied().fold(0.0, f64::max);
    assert!(worst < 5.0 && (0.9..0.99).contains(&covered), "worst {worst}, and {covered} of {} covered", errors.len());
}
