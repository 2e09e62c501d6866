//! Lays components out for belief propagation: a forest of their pairs, and the loops that it leaves over.

use std::ops::Range;

use foldhash::HashMap;
use marginalia_base::DisjointSets;
use smallvec::SmallVec;

use super::Loops;
use super::components::Component;
use super::problem::{Form, Problem};
use crate::ragged::Ragged;

/// Products of probabilities lose a value that given weights put further than this below another.
const WIDEST_RANGE: f64 = 30.0;

/// Components are dealt to threads in shards of about this many variables.
const SHARD_VARIABLES: usize = 2048;
/// Up to this many variables, sampling is quick whatever the weights are.
pub(super) const FEW_VARIABLES: usize = 256;
/// For each weight.
const FEW_TARGETS: usize = 10;

/// The components that propagation takes, and the others.
pub(super) struct Layout<'a> {
    pub shards: Vec<Shard>,
    pub sampled: Vec<&'a Component>,
}

impl<'a> Layout<'a> {
    pub fn new(problem: &Problem, components: &'a [Component], loops: Loops) -> Self {
        let targets = problem.truth.iter().flatten().count();
        let variables: usize = components.iter().map(|component| component.variables.len()).sum();
        let may_loop = match loops {
            Loops::Auto => problem.weights * FEW_TARGETS > targets && variables > FEW_VARIABLES,
            loops => loops == Loops::Propagated,
        };
        let (mut shards, mut sampled) = (vec![Shard::default()], Vec::new());
        for component in components {
            if shards[shards.len() - 1].nodes.len() >= SHARD_VARIABLES {
                shards.push(Shard::default());
            }
            if !shards.last_mut().is_some_and(|shard| shard.add(problem, component, may_loop)) {
                sampled.push(component);
            }
        }
        Layout { shards, sampled }
    }
}

/// The tables between two variables, each with whether its axes are in the other order.
pub(super) type Link = SmallVec<[(u32, bool); 4]>;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub variable: u32,
    pub size: u32,
    pub target: Option<u32>,
    /// An earlier node of its component, and the link whose rows are this node's values.
    pub parent: Option<(u32, u32)>,
}

/// Nodes of which every pair has the same link. If they are more than two, it is symmetric.
pub(super) struct Loop {
    pub members: Vec<u32>,
    pub link: u32,
}

/// One component. Its nodes are numbered from its first.
pub(super) struct Forest {
    pub nodes: Range<usize>,
    pub loops: Vec<Loop>,
    pub is_partial: bool,
}

/// Components that one thread takes in turn.
#[derive(Default)]
pub(super) struct Shard {
    pub forests: Vec<Forest>,
    pub nodes: Vec<Node>,
    /// For each node, where the entries of each of its own tables start.
    pub priors: Ragged<usize>,
    pub links: Vec<Link>,
    numbers: HashMap<Link, u32>,
}

impl Shard {
    /// False, with nothing added, if the component must be sampled.
    fn add(&mut self, problem: &Problem, component: &Component, may_loop: bool) -> bool {
        let count = component.variables.len();
        let place = |variable: &u32| component.variables.partition_point(|other| other < variable) as u32;
        let (mut priors, mut pairs, mut tallies) = (Vec::new(), Vec::new(), Vec::new());
        for &term in &component.terms {
            match (problem.forms[term as usize], &problem.scopes[term]) {
                (Form::Table(table) | Form::Tally(table), _)
                    if problem.tables[table as usize].given_range > WIDEST_RANGE =>
                {
                    return false;
                }
                (Form::Table(table), [only]) => priors.push((place(only), problem.entries(table).start)),
                (Form::Table(table), [a, b]) => pairs.push((place(a.min(b)), place(a.max(b)), table, a > b)),
                (Form::Tally(table), members) if may_loop && !problem.forbids(term) => tallies.push((table, members)),
                _ => return false,
            }
        }
        pairs.sort_unstable();
        let mut edges: Vec<(u32, u32, Link)> = pairs
            .chunk_by(|a, b| (a.0, a.1) == (b.0, b.1))
            .map(|same| (same[0].0, same[0].1, same.iter().map(|pair| (pair.2, pair.3)).collect()))
            .collect();
        // The forest should hold what matters most: constraints, and then the pairs of nearby rows.
        let forbids = |link: &Link| {
            link.iter()
                .any(|&(table, _)| problem.tables[table as usize].given.as_ref().is_some_and(|given| given.forbids()))
        };
        edges.sort_by_cached_key(|(a, b, link)| (!forbids(link), b - a));
        let mut trees = DisjointSets::new(count);
        let (branches, chords): (Vec<_>, Vec<_>) = edges.iter().partition(|&&(a, b, _)| {
            let apart = trees.root(a) != trees.root(b);
            trees.join(a, b);
            apart
        });
        if chords.iter().any(|(.., link)| !may_loop || forbids(link)) {
            return false;
        }

        let ends = branches.iter().flat_map(|(a, b, link)| [(*a, (*b, link)), (*b, (*a, link))]);
        let (neighbours, priors) = (Ragged::grouped(count, ends), Ragged::grouped(count, priors));
        let (first, mut nodes, mut stack) = (self.nodes.len(), vec![u32::MAX; count], Vec::new());
        for root in (0..count as u32).filter(|&root| trees.root(root) == root) {
            stack.push((root, None));
            while let Some((at, parent)) = stack.pop() {
                let (node, variable) = ((self.nodes.len() - first) as u32, component.variables[at as usize]);
                let (size, target) = (problem.sizes[variable as usize], problem.targets[variable as usize]);
                nodes[at as usize] = node;
                self.nodes.push(Node { variable, size, target, parent });
                self.priors.push(priors[at].iter().copied());
                for &(child, link) in neighbours[at].iter().filter(|(child, _)| nodes[*child as usize] == u32::MAX) {
                    let link = link.iter().map(|&(table, turned)| (table, turned != (child > at))).collect();
                    stack.push((child, Some((node, self.number(link)))));
                }
            }
        }
        let chords = chords.into_iter().map(|(a, b, link)| (vec![*a, *b], link.clone()));
        let tallies = tallies
            .into_iter()
            .map(|(table, members)| (members.iter().map(place).collect(), Link::from_slice(&[(table, false)])));
        let loops = chords.chain(tallies).map(|(members, link): (Vec<u32>, Link)| Loop {
            members: members.into_iter().map(|member| nodes[member as usize]).collect(),
            link: self.number(link),
        });
        let loops = loops.collect();
        self.forests.push(Forest { nodes: first..self.nodes.len(), loops, is_partial: component.is_partial });
        true
    }

    fn number(&mut self, link: Link) -> u32 {
        *self.numbers.entry(link).or_insert_with_key(|link| {
            self.links.push(link.clone());
            self.links.len() as u32 - 1
        })
    }
}
