//! Each move, and the whole ladder, against all the worlds of small random graphs.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::adjacency::Adjacency;
use super::groups::{Group, Groups, Sightings};
use super::jump::Jump;
use super::moves::{Chain, Moves};
use crate::random::{Random, Stream};
use crate::{Circuit, Factor, Graph, Options, Request, Residue, Table, draw, likeliest};

const MEMBERS: u32 = 6;
/// The members, and then a path of two booleans.
const VARIABLES: [u32; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
/// From this seed on, members 1 and 2 each own one of those booleans, or member 2 the path of both.
const OWNED_PATHS: u64 = 8;

struct Case {
    links: Option<Vec<[u32; 2]>>,
    pairs: Vec<(Vec<u32>, Table)>,
    censuses: Vec<(Vec<u32>, Table)>,
    path: Table,
    residues: Vec<(Vec<u32>, Residue)>,
}

impl Case {
    fn new(seed: u64) -> Case {
        let random = &mut Random::new(seed, Stream::Search);
        let all = (0..MEMBERS).array_combinations::<2>();
        let links = seed
            .is_multiple_of(2)
            .then(|| all.clone().filter(|it| it[0] + 1 == it[1] || random.below(3) == 0).collect());
        let scopes = all.filter_map(|pair| Some([&pair[..], [&[][..], &[6], &[6, 7]].get(random.below(6))?].concat()));
        let mut scopes = scopes.collect_vec();
        if seed >= OWNED_PATHS {
            let owned = |pair: [u32; 2]| match seed < OWNED_PATHS + 2 {
                true => [1, 2].into_iter().filter(|it| pair.contains(it)).map(|it| it + 5).collect(),
                false => Vec::from_iter(pair.contains(&2).then_some(6 + (pair[0] + pair[1]) % 2)),
            };
            scopes = (0..MEMBERS).array_combinations().map(|pair| [&pair[..], &owned(pair)].concat()).collect();
        }
        let mut weights = |count: usize| (0..count).map(|_| 2.0 * random.uniform() - 1.0).collect_vec();
        let table = |scope: Vec<u32>| {
            let table = Table::new(vec![2; scope.len() - 1], weights(1 << (scope.len() - 1)));
            (scope, table)
        };
        let mut pairs = scopes.into_iter().map(table).collect_vec();
        pairs.push((vec![0, 5], Table::only(2, 0)));
        let census = |members: Vec<u32>| {
            let table = Table::new(vec![members.len() as u32 + 1], [vec![0.0], weights(members.len())].concat());
            (members, table)
        };
        let censuses = [(0..MEMBERS).collect(), vec![1, 3, 4]].map(census).into();
        // It rewards member 3 for being with member 0.
        let mut circuit = Circuit::default();
        let variable = circuit.variable(3);
        let outputs = Vec::from_iter((seed % 4 >= 2).then(|| (circuit.equals(variable, 0), 1.0)));
        let path = Table::new(vec![2, 2], weights(4));
        Case { links, pairs, censuses, path, residues: circuit.into_residues(&outputs).1 }
    }

    fn graph(&self) -> Graph<'_> {
        let mut factors = vec![
            Factor::Partition { variables: &VARIABLES[..6], links: self.links.as_deref() },
            Factor::Table { variables: &VARIABLES[6..], table: &self.path },
        ];
        factors.extend(self.pairs.iter().map(|(variables, table)| Factor::Pair { variables, table }));
        factors.extend(self.censuses.iter().map(|(variables, table)| Factor::Census { variables, table }));
        factors.extend(self.residues.iter().map(|(variables, residue)| Factor::Residue { variables, residue }));
        Graph { sizes: vec![2; 8], factors }
    }

    /// By brute force, sharing nothing with the sampler.
    fn exact(&self) -> BTreeMap<Vec<u32>, f64> {
        let values = VARIABLES.map(|variable| 0..if variable < MEMBERS { variable + 1 } else { 2 });
        let mut exact = BTreeMap::new();
        for world in values.into_iter().multi_cartesian_product() {
            let value = |variable: &u32| world[*variable as usize];
            let mut reached = VARIABLES.map(|variable| variable >= MEMBERS || value(&variable) == variable);
            for [a, b] in std::iter::repeat_n(self.links.iter().flatten(), 6).flatten() {
                let either = reached[*a as usize] || reached[*b as usize];
                if value(a) == value(b) {
                    (reached[*a as usize], reached[*b as usize]) = (either, either);
                }
            }
            if world[..6].iter().any(|first| value(first) != *first) || self.links.is_some() && reached.contains(&false)
            {
                continue;
            }
            let pairs = self.pairs.iter().map(|(scope, table)| {
                let together = u32::from(value(&scope[0]) == value(&scope[1]));
                table.log_weights()[scope[2..].iter().fold(together, |entry, it| 2 * entry + value(it)) as usize]
            });
            let counts = self.censuses.iter().flat_map(|(members, table)| {
                members.iter().map(value).counts().into_values().map(|count| table.log_weights()[count])
            });
            let residues = self.residues.iter().map(|it| it.1.log_weight(&it.0.iter().map(value).collect_vec()));
            let path = self.path.log_weights()[(2 * world[6] + world[7]) as usize];
            exact.insert(world.clone(), (pairs.chain(counts).chain(residues).sum::<f64>() + path).exp());
        }
        let total: f64 = exact.values().sum();
        exact.into_iter().map(|(world, weight)| (world, weight / total)).collect()
    }
}

/// Pearson's test of independent worlds, with the rare ones pooled.
#[track_caller]
fn assert_follows(worlds: Vec<Vec<u32>>, exact: &BTreeMap<Vec<u32>, f64>, what: &str) {
    let (count, mut seen) = (worlds.len() as f64, worlds.into_iter().counts());
    let possible = exact.iter().filter(|(_, chance)| **chance > 0.0);
    let cells = possible.map(|(world, chance)| (seen.remove(world).unwrap_or(0) as f64, chance * count));
    let (mut cells, rare): (Vec<_>, Vec<_>) = cells.partition(|cell| cell.1 >= 10.0);
    assert!(seen.is_empty(), "{what} reaches impossible worlds: {seen:?}");
    cells.push(rare.into_iter().fold((1.0, 1.0), |sum, cell| (sum.0 + cell.0, sum.1 + cell.1)));
    let statistic: f64 = cells.iter().map(|(seen, expected)| (seen - expected).powi(2) / expected).sum();
    let freedom = cells.len() as f64;
    assert!(statistic < freedom + 4.5 * (2.0 * freedom).sqrt(), "{what}: χ² is {statistic} with {freedom} degrees");
}

fn drawn(graph: &Graph, options: Options, batches: u32) -> Vec<Vec<u32>> {
    let (numbers, mut worlds) = ((0..batches).collect_vec(), vec![vec![0; graph.sizes.len()]; 1024 * batches as usize]);
    let request = Request { options, seed: 1, effort: 0, batches: &numbers, stop: &|| false };
    draw(graph, &request, &mut |batch, variable, value, mask| {
        mask.for_each(|world| worlds[batch * 1024 + world][variable as usize] = value)
    })
    .unwrap();
    worlds
}

#[test]
fn listed_worlds_are_exact() {
    for case in (0..8).map(Case::new) {
        let exact = case.exact();
        assert_follows(drawn(&case.graph(), Options::default(), 16), &exact, "listing");
        let best = exact.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0;
        assert_eq!(&likeliest(&case.graph(), 0, &|| false).unwrap(), best);
    }
}

/// Exact worlds stay exact under each move alone.
#[test]
fn every_move_is_invariant() {
    let step = |name: &str, chain: &mut Chain, member: u32| match name {
        "reseat" => chain.reseat(member),
        "wander" if !chain.state.adjacency.is_linked(member) => chain.wander(member),
        "split or merge" => chain.regroup(member, false),
        "groups" if member == 0 => chain.groups.iter().for_each(|&group| chain.reseat_group(group)),
        "carry" => chain.carry(Group::of_one(chain.state.adjacency, &(1 + member % 2))),
        "carry groups" if member == 0 => chain.groups.iter().for_each(|&group| chain.carry(group)),
        "jump" if member.is_multiple_of(3) => chain.jump.unwrap().step(chain),
        "sweep" | "sweep with groups" if member == 0 => chain.sweep(Moves::All),
        _ => {}
    };
    let names = ["reseat", "wander", "split or merge", "groups", "jump", "sweep", "sweep with groups"];
    let carried = (OWNED_PATHS..OWNED_PATHS + 4).cartesian_product(["carry", "carry groups"]);
    for (seed, name) in (0..4).cartesian_product(names).chain(carried) {
        let case = Case::new(seed);
        let graph = case.graph();
        let adjacency = Adjacency::new(&graph, true);
        let jump = Jump::between([vec![0, 1, 1, 3, 4, 4], vec![0, 0, 0, 0, 0, 5]]);
        let (starts, mut sightings) = (drawn(&graph, Options::default(), 16), Sightings::default());
        sightings.add(&adjacency, &starts[..if name.ends_with("groups") { 40 } else { 0 }]);
        let groups = Groups::new(&adjacency, &sightings);
        let groups = groups.iter().collect_vec();
        let (mut chain, mut changed) = (Chain::new(&adjacency, Random::new(seed, Stream::Search)), 0);
        (chain.groups, chain.jump) = (&groups, (name == "jump").then_some(&jump));
        let moved = starts.into_iter().map(|start| {
            chain.state = super::State::of_world(&adjacency, &start);
            (0..MEMBERS).cycle().take(18).for_each(|member| step(name, &mut chain, member));
            let world = chain.state.world();
            changed += usize::from(world != start);
            world
        });
        assert_follows(moved.collect(), &case.exact(), &format!("{name}, seed {seed}"));
        let least_changed = if ["groups", "carry groups"].contains(&name) { 2000 } else { 8000 };
        assert!(changed > least_changed || name == "wander" && case.links.is_some(), "{name}, seed {seed}: {changed}");
    }
}

#[test]
fn chains_count_the_clusters_of_forty_members() {
    let members = (0..40).collect_vec();
    let graph = Graph { sizes: vec![0; 40], factors: vec![Factor::Partition { variables: &members, links: None }] };
    let worlds = drawn(&graph, Options::default(), 2);
    let mean = worlds.iter().map(|world| world.iter().unique().count() as f64).sum::<f64>() / 2048.0;
    // By Dobiński's formula for Bell's numbers, the mean is B(n + 1) / B(n) - 1.
    let bell = |n| (1..80).map(|k| f64::from(k).powi(n) / (1..=k).map(f64::from).product::<f64>()).sum::<f64>();
    assert!((mean - (bell(41) / bell(40) - 1.0)).abs() < 0.2, "{mean}");
}
