//! Every move on its own leaves the distribution as it is.

use itertools::Itertools;

use super::kernel::{Extra, Kernel};
use super::moves::joint::Supply;
use super::moves::jump::{Jump, Likeness};
use super::moves::local;
use super::moves::swendsen_wang::SwendsenWang;
use super::moves::tempering::{Ladder, Replicas};
use super::pilot::Pilot;
use super::state::State;
use super::*;
use crate::Proposal;
use crate::lanes::LANES;
use crate::tests::{Example, assert_binomial, errors};

const ROUNDS: usize = 250;

/// Makes exact draws from the enumeration, lets `prepare`'s move loose on them, and requires exact draws again.
fn assert_invariant(
    examples: impl Iterator<Item = Example>,
    prepare: impl for<'a> Fn(&'a Adjacency<'a>, &mut Random) -> Box<dyn FnMut(&mut State<'a>, &mut Random) + 'a>,
) {
    let (mut all, mut moved, mut tried) = (Vec::new(), 0, 0);
    let random = &mut Random::new(0, Stream::Search);
    for example in examples {
        let exact = example.enumerate();
        if exact.is_empty() {
            continue;
        }
        let sums = exact.iter().scan(0.0, |sum, world| Some(*sum + world.1).inspect(|next| *sum = *next)).collect_vec();
        let mrf = MarkovField::new(&example.graph());
        let adjacency = Adjacency::new(&mrf);
        let (mut step, mut worlds) = (prepare(&adjacency, random), Vec::new());
        for _ in 0..ROUNDS {
            let starts =
                [(); LANES].map(|()| random.uniform()).map(|draw| &exact[sums.partition_point(|&x| x < draw)].0);
            let mut state =
                State::new(&adjacency, (0..example.sizes.len()).map(|at| starts.map(|world| world[at])).collect());
            (0..3).for_each(|_| step(&mut state, random));
            for (lane, start) in starts.into_iter().enumerate() {
                worlds.push(state.values.iter().map(|values| values[lane]).collect_vec());
                moved += usize::from(worlds.last() != Some(start));
            }
        }
        tried += worlds.len();
        all.extend(errors(&exact, &worlds));
    }
    assert_binomial(&all);
    assert!(2 * moved > tried, "only {moved} of {tried} moved");
}

fn random_examples() -> impl Iterator<Item = Example> {
    (100..130).map(|seed| {
        let mut example = Example::random(seed, if seed % 2 == 0 { 0.0 } else { 0.05 });
        if seed % 3 == 0 {
            let variables = (0..example.sizes.len() as u32 - 1).collect_vec();
            example.product_of_counts([&variables[..4], &variables[4..]], -0.3);
        }
        example
    })
}

#[test]
fn sweeps_with_pairs_are_invariant() {
    assert_invariant(random_examples(), |adjacency, _| {
        Box::new(|state, random| local::sweep(state, adjacency, 1.0, random))
    });
}

#[test]
fn metropolis_is_invariant() {
    assert_invariant(random_examples(), |adjacency, _| {
        Box::new(|state, random| local::metropolis(state, adjacency, 0..adjacency.mrf.len(), random))
    });
}

#[test]
fn blocks_are_invariant() {
    assert_invariant(random_examples(), |adjacency, random| {
        let start = Start::new(adjacency, 0, random, &|| false).unwrap().state;
        let kernel = Kernel::new(adjacency, Proposal::Auto, &[], Extra::Nothing);
        let joints = Pilot::new(kernel, start, random, &|| false).unwrap().kernel.joints;
        let mut supplies = vec![Supply::default(); joints.len()];
        Box::new(move |state, random| {
            joints.iter().zip(&mut supplies).for_each(|(joint, supply)| joint.step(state, adjacency, supply, random))
        })
    });
}

#[test]
fn jumps_among_modes_are_invariant() {
    assert_invariant(random_examples(), |adjacency, random| {
        let mode = |share: f64| {
            let mut chances = adjacency.mrf.priors.like(0.0);
            chances.items.fill_with(|| 0.5 + random.uniform());
            (share, Likeness::new(chances))
        };
        let jump = Jump::among(adjacency, [0.0, -1.0].map(mode).into());
        Box::new(move |state, random| (0..8).for_each(|_| jump.step(state, adjacency, random)))
    });
}

#[test]
fn jumps_of_hubs_are_invariant() {
    assert_invariant(random_examples(), |adjacency, _| {
        let jumps = (0..3).map(|hub| Jump::of_hub(adjacency, hub)).collect_vec();
        Box::new(move |state, random| jumps.iter().for_each(|jump| jump.step(state, adjacency, random)))
    });
}

#[test]
fn clusters_are_invariant() {
    let examples = (0..30).map(|seed| {
        let (random, size) = (&mut Random::new(seed, Stream::Search), 2 + seed as u32 % 2);
        let mut example = Example::new(7, size);
        for pair in (0..7).array_combinations::<2>().step_by(2) {
            let (reward, lean) = (2.0 * random.uniform() - if size == 2 { 1.0 } else { 0.0 }, random.uniform() - 0.5);
            example.table(&pair, |x| reward * f64::from(x[0] == x[1]) + lean * f64::from(x[1]));
        }
        example.table(&[1, 3, 4], |_| random.uniform());
        example
    });
    assert_invariant(examples, |adjacency, _| {
        let clusters = SwendsenWang::new(adjacency).unwrap();
        Box::new(move |state, random| clusters.step(state, random))
    });
}

#[test]
fn trades_with_hot_chains_are_invariant() {
    assert_invariant(random_examples(), |adjacency, random| {
        let (mut ladder, mut replicas) = (Ladder::new(adjacency), Replicas::default());
        let mut state = Start::new(adjacency, 0, random, &|| false).unwrap().state;
        for round in 0..100 {
            ladder.step(&mut state, adjacency, &mut replicas, random);
            if round == 50 {
                ladder.adapt(&mut replicas);
            }
        }
        Box::new(move |state, random| ladder.step(state, adjacency, &mut replicas, random))
    });
}

#[test]
fn annealing_finds_the_heaviest_world() {
    for example in random_examples() {
        let graph = example.graph();
        if let Some((best, _)) = example.enumerate().into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            let found = anneal(MarkovField::new(&graph), &mut Random::new(0, Stream::Search), &|| false).unwrap();
            assert!((graph.log_weight(&found) - graph.log_weight(&best)).abs() < 1e-9);
        }
    }
}
