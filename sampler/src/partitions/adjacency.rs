//! The working form of a graph with partitions.
//!
//! Each pair of members that is linked or compared has a *bond*, and a hidden variable that is 1 while the two share a
//! cluster. A [`Factor::Pair`] is then a table like any other.
//!
//! A forbidden combination weighs a `penalty` that outweighs all else. Chains can so descend to a possible world, and
//! once there, their chance of leaving rounds to zero.

use foldhash::HashMap;
use itertools::Itertools;

use super::paths::{self, Step};
use super::terms::{Term, Terms};
use crate::chains::lures::CROWD;
use crate::ragged::Ragged;
use crate::random::Random;
use crate::{Factor, Graph, Residue, Table};

/// It covers the weights of residues, whose range is not known.
const LEAST_PENALTY: f64 = 1e7;
/// A hub has this many times the terms of the average variable or pair.
const HUB_LEAD: usize = 4;

pub(super) struct Block<'a> {
    pub members: &'a [u32],
    /// Whether a cluster must be connected by links.
    pub is_linked: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Bond {
    pub other: u32,
    pub pair: u32,
    /// Whether it may be all that ties a member to its cluster.
    pub is_link: bool,
}

pub(super) struct Census<'a> {
    pub members: &'a [u32],
    /// By how many of them a cluster holds.
    pub weights: Vec<f64>,
}

pub(super) struct Adjacency<'a> {
    pub blocks: Vec<Block<'a>>,
    /// For each of the graph's variables that is a member, its block and its position there.
    pub places: Vec<Option<(u32, u32)>>,
    /// By member, in the order of the other members.
    pub bonds: Ragged<Bond>,
    /// Those of them that are links.
    pub links: Ragged<Bond>,
    /// For the graph's variables and then the pairs. A member has none.
    pub priors: Ragged<f64>,
    /// But for those along `paths`.
    pub terms: Terms<'a>,
    pub paths: Vec<Vec<Step>>,
    /// The numbers of those that each member [owns](paths::owned).
    pub paths_of: Ragged<u32>,
    pub censuses: Vec<Census<'a>>,
    pub censuses_of: Ragged<u32>,
    pub residues: Vec<(&'a [u32], &'a Residue)>,
    /// Each variable's residues, and its position in them.
    pub residues_of: Ragged<(u32, u32)>,
    /// Whether some residue reads a member.
    pub reads_members: bool,
    pub penalty: f64,
}

impl<'a> Adjacency<'a> {
    /// Without `long_paths`, each path is one variable.
    pub fn new(graph: &Graph<'a>, long_paths: bool) -> Adjacency<'a> {
        let (count, penalty) = (graph.sizes.len(), penalty(graph));
        let (mut blocks, mut places, mut pairs) = (Vec::new(), vec![None; count], Pairs::default());
        let (mut terms, mut censuses, mut residues) = (Vec::new(), Vec::new(), Vec::new());
        for factor in &graph.factors {
            let mut add = |scope, table: &'a Table| terms.push(Term { scope, weights: table.log_weights() });
            match *factor {
                Factor::Partition { variables: members, links } => {
                    (0..).zip(members).for_each(|(at, &it)| places[it as usize] = Some((blocks.len() as u32, at)));
                    for link in links.into_iter().flatten() {
                        pairs.number(link.map(|at| members[at as usize]), true);
                    }
                    blocks.push(Block { members, is_linked: links.is_some() });
                    if links.is_none() {
                        censuses.push(Census { members, weights: vec![0.0; members.len() + 1] });
                    }
                }
                Factor::Pair { variables, table } => {
                    let pair = count as u32 + pairs.number([variables[0], variables[1]], false);
                    add([pair].into_iter().chain(variables[2..].iter().copied()).collect(), table)
                }
                Factor::Census { variables, table } => {
                    censuses.push(Census { members: variables, weights: graded(table.log_weights(), penalty) })
                }
                Factor::Table { variables, table } => add(variables.into(), table),
                Factor::Tally { variables, table } => {
                    variables.iter().array_combinations().for_each(|[&a, &b]| add([a, b][..].into(), table))
                }
                Factor::Residue { variables, residue } => residues.push((variables, residue)),
            }
        }

        let size = |(&size, place): (&u32, &Option<_>)| if place.is_some() { 0 } else { size as usize };
        let sizes = graph.sizes.iter().zip(&places).map(size).chain(pairs.ends.iter().map(|_| 2));
        let mut priors = Ragged::filled(sizes, 0.0);
        for Term { scope, weights } in terms.extract_if(.., |term| term.scope.len() == 1) {
            priors[scope[0]].iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight.max(penalty));
        }
        let is_free = |member: u32| places[member as usize].is_some_and(|(block, _)| !blocks[block as usize].is_linked);
        let bonds = (count as u32..).zip(&pairs.ends).flat_map(|(pair, &([a, b], is_link))| {
            [(a, b), (b, a)].map(|(own, other)| (own, Bond { other, pair, is_link: is_link || is_free(own) }))
        });
        let bonds = Ragged::grouped(count, bonds.sorted_unstable_by_key(|(own, bond)| (*own, bond.other)));
        let read = (0..).zip(&residues).flat_map(|(at, it)| (0..).zip(it.0).map(move |(place, &it)| (it, (at, place))));
        let residues_of = Ragged::grouped(priors.len() as usize, read);
        let paths = paths::cut(&mut terms, &priors, count, &residues_of, penalty, long_paths);
        let ends = |pair: u32| Some(pairs.ends[(pair as usize).checked_sub(count)?].0);
        Adjacency {
            paths_of: paths::owned(&paths, &terms, count, &residues_of, ends),
            reads_members: residues.iter().flat_map(|it| it.0).any(|&variable| places[variable as usize].is_some()),
            terms: Terms::new(terms, &priors, penalty),
            censuses_of: owners(count, censuses.iter().map(|census| census.members)),
            blocks,
            places,
            links: Ragged::from_rows(bonds.rows().map(|bonds| bonds.iter().copied().filter(|bond| bond.is_link))),
            bonds,
            priors,
            paths,
            censuses,
            residues,
            residues_of,
            penalty,
        }
    }

    /// The number of the graph's variables.
    pub fn len(&self) -> u32 {
        self.places.len() as u32
    }

    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.blocks.iter().flat_map(|block| block.members).copied()
    }

    /// The graph's variables that are not members.
    pub fn others(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).filter(|&variable| self.places[variable as usize].is_none())
    }

    /// Those of them that sway many others, or many pairs.
    pub fn hubs(&self) -> Vec<u32> {
        let degrees = (0..self.priors.len()).map(|variable| self.terms.degree(variable)).filter(|&degree| degree > 0);
        let least = (HUB_LEAD * degrees.clone().sum::<usize>() / degrees.count().max(1)).max(CROWD);
        self.others().filter(|&other| self.terms.degree(other) >= least).collect()
    }

    pub fn is_linked(&self, member: u32) -> bool {
        self.places[member as usize].is_some_and(|(block, _)| self.blocks[block as usize].is_linked)
    }

    pub fn links(&self, member: u32) -> impl Iterator<Item = u32> {
        self.links[member].iter().map(|link| link.other)
    }

    /// A member that competes with this one for their common neighbour, drawn without regard to any world.
    pub fn rival(&self, member: u32, random: &mut Random) -> Option<u32> {
        let mut step = |from: u32| self.links[from].get(random.below(self.links[from].len())).map(|link| link.other);
        step(member).and_then(step)
    }

    /// A member of one of this one's censuses, maybe itself. A block without links is a census too.
    pub fn partner(&self, member: u32, random: &mut Random) -> u32 {
        let censuses = &self.censuses_of[member];
        let members = self.censuses[censuses[random.below(censuses.len())] as usize].members;
        members[random.below(members.len())]
    }
}

/// Pairs of members, numbered as they are first seen, and whether each is a link.
#[derive(Default)]
struct Pairs {
    numbers: HashMap<[u32; 2], u32>,
    ends: Vec<([u32; 2], bool)>,
}

impl Pairs {
    fn number(&mut self, [a, b]: [u32; 2], is_link: bool) -> u32 {
        let number = *self.numbers.entry([a.min(b), a.max(b)]).or_insert_with(|| {
            self.ends.push(([a, b], false));
            self.ends.len() as u32 - 1
        });
        self.ends[number as usize].1 |= is_link;
        number
    }
}

/// For each variable, the scopes that hold it.
pub(super) fn owners<'s>(variables: usize, scopes: impl Iterator<Item = &'s [u32]>) -> Ragged<u32> {
    Ragged::grouped(variables, (0..).zip(scopes).flat_map(|(at, scope)| scope.iter().map(move |&it| (it, at))))
}

fn penalty(graph: &Graph) -> f64 {
    let largest = |table: &Table| {
        table.log_weights().iter().filter(|weight| weight.is_finite()).fold(0.0, |largest, it| it.abs().max(largest))
    };
    let bound = |factor: &Factor| match *factor {
        Factor::Table { table, .. } | Factor::Pair { table, .. } => largest(table),
        Factor::Tally { variables, table } => largest(table) * (variables.len() as f64).powi(2),
        Factor::Census { variables, table } => {
            let each = (1..).zip(&table.log_weights()[1..]).map(|(size, weight)| weight.abs() / f64::from(size));
            each.filter(|each| each.is_finite()).fold(0.0, f64::max) * variables.len() as f64
        }
        Factor::Partition { .. } | Factor::Residue { .. } => 0.0,
    };
    -LEAST_PENALTY - 4.0 * graph.factors.iter().map(bound).sum::<f64>()
}

/// A forbidden count weighs a penalty for each step to an allowed one, which shows moves the way.
fn graded(weights: &[f64], penalty: f64) -> Vec<f64> {
    let mut graded = weights.to_vec();
    for (from, to) in (0..weights.len()).tuple_windows().chain((0..weights.len()).rev().tuple_windows()) {
        if !weights[to].is_finite() {
            graded[to] = graded[to].max(graded[from].min(0.0) + penalty);
        }
    }
    graded
}
