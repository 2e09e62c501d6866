//! SampleRank (Wick, Rohanimanesh, Bellare, Culotta and McCallum, 2011): learning inside a Markov chain.
//!
//! Each move compares the proposed world with the current one, and with the targets. Where the weights do not prefer
//! the one with fewer errors by a margin, they step towards that, up to a limit. The result is their average.
//!
//! A proposal redraws a path of variables from its conditional distribution in a model that leans to errors, so
//! Metropolis-Hastings always accepts it.

use itertools::Itertools;

use super::components::{Component, Local};
use super::problem::{Features, Form, Problem};
use super::vectors::add_scaled;
use super::{Fit, Monitor, Options};
use crate::lanes::LANES;
use crate::path::{PathSampler, Transition};
use crate::ragged::Ragged;
use crate::random::{Random, Stream};
use crate::request::poll;
use crate::{Failure, likeliest};

const LONGEST_PATH: usize = 32;
/// In log weight, for each error. It leaves a known error rare enough that the chain spends its moves on new ones.
const MARGIN: f64 = 6.0;
/// In log weight, how much proposals lean to each error, so that they find the worlds that lie within the margin.
const LEANING: f32 = 3.0;
/// The most by which one comparison moves a weight for each count of its feature. It keeps wrong labels from ruling.
const LONGEST_STEP: f64 = 0.3;

pub(super) fn train(
    problem: &Problem,
    components: &[Component],
    options: &Options,
    monitor: Monitor,
) -> Result<Fit, Failure> {
    let terms = components.iter().flat_map(|component| &component.terms);
    let terms = terms.flat_map(|&term| problem.scopes[term].iter().map(move |&variable| (variable, term)));
    let mut walk = Walk {
        problem,
        terms: Ragged::grouped(problem.sizes.len(), terms),
        world: start(problem, components, monitor)?,
        weights: vec![0.0; problem.weights],
        lag: vec![0.0; problem.weights],
        moves: 1.0,
        random: Random::new(options.seed, Stream::Batch(0)),
    };
    for pass in 0..options.most_steps {
        (monitor.progress)(pass);
        let mut paths = walk.paths(components);
        (1..paths.len()).for_each(|last| paths.swap(last, walk.random.below(last + 1)));
        for path in paths {
            poll(monitor.stop)?;
            walk.step(&path);
        }
    }
    let weights = walk.weights.iter().zip(&walk.lag).map(|(weight, lag)| weight - (lag / walk.moves) as f32).collect();
    Ok(Fit { weights, steps: options.most_steps, converged: true, mixed: true })
}

/// A possible world that agrees with the targets.
fn start(problem: &Problem, components: &[Component], monitor: Monitor) -> Result<Vec<u32>, Failure> {
    let mut world = problem.targets.iter().map(|target| target.unwrap_or(0)).collect_vec();
    for component in components.iter().filter(|component| component.is_partial) {
        let constraints = component.terms.iter().copied().filter(|&term| problem.forbids(term)).collect();
        let local = Local::new(problem, component, constraints, &[], &[]);
        let values = likeliest(&local.graph(true), 0, monitor.stop).map_err(|failure| local.translate(failure))?;
        component.variables.iter().zip(values).for_each(|(&variable, value)| world[variable as usize] = value);
    }
    Ok(world)
}

struct Walk<'a> {
    problem: &'a Problem,
    /// Of each variable.
    terms: Ragged<u32>,
    world: Vec<u32>,
    weights: Vec<f32>,
    /// Each change of a weight times the moves before it, from which the average follows.
    lag: Vec<f64>,
    moves: f64,
    random: Random,
}

impl Walk<'_> {
    /// Cuts the variables at random into paths, in which only tables of two successive variables tie any together.
    fn paths(&mut self, components: &[Component]) -> Vec<Vec<u32>> {
        let (mut paths, mut visits) = (Vec::<Vec<u32>>::new(), vec![0; self.problem.forms.len()]);
        for &variable in components.iter().flat_map(|component| &component.variables) {
            let mut shared =
                self.terms[variable].iter().filter(|&&term| visits[term as usize] == paths.len()).peekable();
            let continues = paths.last().is_some_and(|path| {
                shared.peek().is_some() && shared.all(|&term| self.is_link(term, path[path.len() - 1], variable))
            });
            match paths.last_mut() {
                Some(path) if continues && self.random.below(LONGEST_PATH) > 0 => path.push(variable),
                _ => paths.push(vec![variable]),
            }
            self.terms[variable].iter().for_each(|&term| visits[term as usize] = paths.len());
        }
        paths
    }

    fn is_link(&self, term: u32, a: u32, b: u32) -> bool {
        matches!(self.problem.forms[term as usize], Form::Table(_))
            && [[a, b], [b, a]].iter().any(|pair| self.problem.scopes[term] == *pair)
    }

    fn step(&mut self, path: &[u32]) {
        let current = path.iter().map(|&variable| self.world[variable as usize]).collect_vec();
        let proposed = self.propose(path);
        let targets = path
            .iter()
            .zip(&proposed)
            .map(|(&variable, &value)| self.problem.targets[variable as usize].unwrap_or(value));
        let targets = targets.collect_vec();
        self.rank(path, &proposed, &current);
        if targets != current {
            self.rank(path, &proposed, &targets);
        }
        self.set(path, &proposed);
        self.moves += 1.0;
    }

    fn set(&mut self, path: &[u32], values: &[u32]) {
        path.iter().zip(values).for_each(|(&variable, &value)| self.world[variable as usize] = value);
    }

    fn propose(&mut self, path: &[u32]) -> Vec<u32> {
        let problem = self.problem;
        let (mut sampler, mut transitions, mut scores) = (PathSampler::default(), Vec::new(), Vec::new());
        for (at, &variable) in path.iter().enumerate() {
            let size = problem.sizes[variable as usize] as usize;
            let before = if at == 0 { 1 } else { problem.sizes[path[at - 1] as usize] as usize };
            let (mut own, mut joint) = (vec![0.0; size], vec![0.0; size * before]);
            for &term in &self.terms[variable] {
                let scope = &problem.scopes[term];
                if path.get(at + 1).is_some_and(|&next| self.is_link(term, variable, next)) {
                    continue;
                }
                match problem.forms[term as usize] {
                    Form::Table(table) if at > 0 && self.is_link(term, variable, path[at - 1]) => {
                        self.score(table, &mut scores);
                        let strides = if scope[0] == variable { (before, 1) } else { (1, size) };
                        for (value, joint) in joint.chunks_mut(before).enumerate() {
                            (0..before).for_each(|other| joint[other] += scores[value * strides.0 + other * strides.1]);
                        }
                    }
                    Form::Table(table) => {
                        self.score(table, &mut scores);
                        for (value, own) in (0..).zip(&mut own) {
                            *own += scores[problem.entry(scope, |other| {
                                if other == variable { value } else { self.world[other as usize] }
                            })];
                        }
                    }
                    Form::Tally(table) => {
                        self.score(table, &mut scores);
                        for &other in scope.iter().filter(|&&other| other != variable) {
                            add_scaled(
                                &mut own,
                                &scores[self.world[other as usize] as usize * size..],
                                size as u32,
                                1.0,
                            );
                        }
                    }
                    Form::Residue(residue) => {
                        let (residue, weight) = &problem.residues[residue as usize];
                        let times = weight.map_or(1.0, |weight| self.weights[weight as usize]);
                        for (value, own) in (0..).zip(&mut own) {
                            let values = scope
                                .iter()
                                .map(|&other| if other == variable { value } else { self.world[other as usize] });
                            *own += times * residue.log_weight(&values.collect_vec()) as f32;
                        }
                    }
                }
            }
            if let Some(target) = problem.targets[variable as usize] {
                own[target as usize] -= LEANING;
            }
            let transition = Transition::new(joint.into_iter().map(f64::from).collect());
            sampler.extend(&transition, 1.0).iter_mut().zip(own).for_each(|(weight, own)| *weight += f64::from(own));
            transitions.push(transition);
        }
        let mut values = vec![0; path.len()];
        sampler.draw(|place| &transitions[place], 1.0, &mut self.random, |place, value| values[place] = value);
        values
    }

    fn score(&self, table: u32, scores: &mut Vec<f32>) {
        scores.clear();
        scores.resize(self.problem.entries(table).len() + LANES, 0.0);
        self.problem.score_table(table, &self.weights, scores);
    }

    /// Compares two settings of the path, and steps if they are ranked wrongly or too closely.
    fn rank(&mut self, path: &[u32], a: &[u32], b: &[u32]) {
        let errors = |values: &[u32]| {
            path.iter()
                .zip(values)
                .filter(|&(&variable, &value)| {
                    self.problem.targets[variable as usize].is_some_and(|target| target != value)
                })
                .count()
        };
        let gap = errors(a).abs_diff(errors(b));
        if gap == 0 {
            return;
        }
        let (better, worse) = if errors(a) < errors(b) { (a, b) } else { (b, a) };
        let changed = (0..path.len()).filter(|&at| a[at] != b[at]);
        let terms = changed.flat_map(|at| &self.terms[path[at]]).copied().sorted_unstable().dedup().collect_vec();
        let (mut counts, mut lead) = (Vec::new(), 0.0);
        for (values, sign) in [(better, 1.0), (worse, -1.0)] {
            self.set(path, values);
            terms.iter().for_each(|&term| lead += sign * self.count(term, sign, &mut counts));
        }
        counts.sort_by_key(|count| count.0);
        let counts = counts
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| (same[0].0 as usize, same.iter().map(|count| count.1).sum::<f64>()));
        let counts = counts.collect_vec();
        lead += counts.iter().map(|&(weight, count)| f64::from(self.weights[weight]) * count).sum::<f64>();
        let step = (MARGIN * gap as f64 - lead) / counts.iter().map(|(_, count)| count * count).sum::<f64>();
        if step > 0.0 {
            let step = step.min(LONGEST_STEP);
            for (weight, count) in counts {
                self.weights[weight] += (step * count) as f32;
                self.lag[weight] += self.moves * step * count;
            }
        }
    }

    /// Lists `sign` times the features of a term in the current world, and returns its given log weight.
    fn count(&self, term: u32, sign: f64, counts: &mut Vec<(u32, f64)>) -> f64 {
        let (problem, value) = (self.problem, |variable: u32| self.world[variable as usize]);
        let scope = &problem.scopes[term];
        let mut count_entry = |table: u32, entry: usize, times: usize| {
            for &Features { entry: first, weight, length, scale } in &problem.features[table] {
                let offset = (entry as u32).wrapping_sub(first);
                counts.extend((offset < length).then(|| (weight + offset, sign * times as f64 * f64::from(scale))));
            }
            problem.tables[table as usize].given.as_ref().map_or(0.0, |given| times as f64 * given.log_weights()[entry])
        };
        match problem.forms[term as usize] {
            Form::Table(table) => count_entry(table, problem.entry(scope, value), 1),
            Form::Tally(table) => {
                let by_value = scope
                    .iter()
                    .map(|&member| value(member) as usize)
                    .sorted_unstable()
                    .dedup_with_count()
                    .collect_vec();
                let size = problem.sizes[scope[0] as usize] as usize;
                let pairs = by_value.iter().enumerate().flat_map(|(at, &(many, a))| {
                    by_value[..at]
                        .iter()
                        .map(move |&(others, b)| (a * size + b, many * others))
                        .chain([(a * size + a, many * (many - 1) / 2)])
                });
                pairs.filter(|pair| pair.1 > 0).map(|(entry, times)| count_entry(table, entry, times)).sum()
            }
            Form::Residue(residue) => {
                let (residue, weight) = &problem.residues[residue as usize];
                let amount = residue.log_weight(&scope.iter().map(|&variable| value(variable)).collect_vec());
                counts.extend(weight.map(|weight| (weight, sign * amount)));
                if weight.is_some() { 0.0 } else { amount }
            }
        }
    }
}
