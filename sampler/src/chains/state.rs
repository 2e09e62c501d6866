//! The current worlds of sixteen independent chains, which all take the same kind of step at once.

use super::adjacency::{Adjacency, Terms};
use crate::circuit::Evaluation;
use crate::lanes::{Indices, LANES, Lanes, each, passing};
use crate::ragged::Ragged;

#[derive(Clone)]
pub struct State<'a> {
    pub values: Vec<Indices>,
    /// For each tally, how many of its members are in each class.
    pub counts: Ragged<Lanes>,
    /// For each residue: each chain's offset in its table, or else the gates of its circuit in each chain.
    offsets: Vec<Indices>,
    evaluations: Vec<Vec<Evaluation<'a>>>,
}

impl<'a> State<'a> {
    pub fn new(adjacency: &Adjacency<'a>, values: Vec<Indices>) -> State<'a> {
        let tallies = (0..).zip(&adjacency.mrf.tallies);
        let mut counts = Ragged::filled(tallies.clone().map(|tally| adjacency.classes(tally.0).len()), Lanes::ZERO);
        for (index, tally) in tallies {
            for (lane, &value) in tally.members.iter().flat_map(|&member| values[member as usize].iter().enumerate()) {
                counts[index][adjacency.classes(index).of_value[value as usize] as usize].0[lane] += 1.0;
            }
        }
        let residues = &adjacency.mrf.residues;
        let (mut offsets, mut evaluations) = (vec![[0; LANES]; residues.len()], vec![Vec::new(); residues.len()]);
        for (index, (variables, residue)) in residues.iter().enumerate() {
            let Some(table) = &adjacency.sums[index] else {
                let evaluation = |lane: usize| Evaluation::new(residue, |at| values[variables[at] as usize][lane]);
                evaluations[index].extend((0..LANES).map(evaluation));
                continue;
            };
            for (position, &variable) in (0..).zip(variables) {
                let steps = table.steps(position, &values[variable as usize]);
                offsets[index] = each(|lane| offsets[index][lane] + steps[lane]);
            }
        }
        State { counts, offsets, evaluations, values }
    }

    /// A world for each lane, taken round again if they are too few.
    pub fn of_worlds(adjacency: &Adjacency<'a>, worlds: &[Vec<u32>]) -> State<'a> {
        let values = (0..worlds[0].len()).map(|variable| each(|lane| worlds[lane % worlds.len()][variable]));
        State::new(adjacency, values.collect())
    }

    #[inline(always)]
    pub fn set(&mut self, adjacency: &Adjacency, variable: u32, new: Indices) {
        let old = std::mem::replace(&mut self.values[variable as usize], new);
        for &(residue, position) in &adjacency.residues[variable] {
            if let Some(table) = &adjacency.sums[residue as usize] {
                let (offsets, before, after) =
                    (self.offsets[residue as usize], table.steps(position, &old), table.steps(position, &new));
                self.offsets[residue as usize] = each(|lane| offsets[lane] - before[lane] + after[lane]);
            }
            for (lane, evaluation) in self.evaluations[residue as usize].iter_mut().enumerate() {
                evaluation.set(position, new[lane]);
            }
        }
        if adjacency.tallies[variable].is_empty() {
            return;
        }
        let mut changed = passing(|lane| old[lane] != new[lane]);
        while changed != 0 {
            let lane = changed.trailing_zeros() as usize;
            changed &= changed - 1;
            for &tally in &adjacency.tallies[variable] {
                let (counts, classes) = (&mut self.counts[tally], &adjacency.classes(tally).of_value);
                counts[classes[old[lane] as usize] as usize].0[lane] -= 1.0;
                counts[classes[new[lane] as usize] as usize].0[lane] += 1.0;
            }
        }
    }

    /// The sum of some terms in each chain's world.
    #[inline(always)]
    pub fn score(&self, adjacency: &Adjacency, terms: &Terms) -> Lanes {
        let mut total = Lanes::ZERO;
        for &variable in &terms.priors {
            total += Lanes::gather(&adjacency.mrf.priors[variable], &self.values[variable as usize]);
        }
        for &potential in &terms.potentials {
            total += adjacency.tables[potential as usize].read(&self.values);
        }
        for &tally in &terms.tallies {
            total += adjacency.classes(tally).score(&self.counts[tally]);
        }
        for &residue in &terms.residues {
            let evaluations = &self.evaluations[residue as usize];
            total += match &adjacency.sums[residue as usize] {
                Some(table) => table.read(&self.offsets[residue as usize]),
                None => Lanes(each(|lane| evaluations[lane].weight.penalized(adjacency.broken))),
            };
        }
        total
    }

    /// Sets `scores` to the log weight of each of a variable's values given all the others, up to a constant.
    #[inline(always)]
    pub fn conditional(&mut self, adjacency: &Adjacency, variable: u32, scores: &mut Vec<Lanes>) {
        let (prior, values) = (&adjacency.mrf.priors[variable], self.values[variable as usize]);
        Lanes::set_rows(scores, prior);
        for edge in &adjacency.edges[variable] {
            edge.add_to(scores, &self.values);
        }
        for &tally in &adjacency.tallies[variable] {
            let classes = adjacency.classes(tally);
            let own = each(|lane| classes.of_value[values[lane] as usize]);
            let (counts, mut last, mut pull) = (&self.counts[tally], None, Lanes::ZERO);
            for (score, &class) in scores.iter_mut().zip(&classes.of_value) {
                // The values of a class mostly follow one another.
                if last.replace(class) != Some(class) {
                    pull = Lanes::ZERO;
                    for &(other, weight) in &classes.pairs[class] {
                        let count = &counts[other as usize].0;
                        let itself = each(|lane| i32::from(own[lane] == other));
                        pull = Lanes(each(|lane| pull.0[lane] + (count[lane] - f64::from(itself[lane])) * weight));
                    }
                }
                *score += pull;
            }
        }
        for &(residue, position) in &adjacency.residues[variable] {
            if let Some(table) = &adjacency.sums[residue as usize] {
                table.add_to(scores, position, &values, &self.offsets[residue as usize]);
            }
            for (lane, evaluation) in self.evaluations[residue as usize].iter_mut().enumerate() {
                evaluation.survey(position, prior.len(), |value, weight| {
                    scores[value].0[lane] += weight.penalized(adjacency.broken)
                });
            }
        }
    }

    /// Gives the variables the `proposed` values, and takes them back in each chain unless `accept` likes the change in
    /// `score`. For Metropolis-Hastings, the score is the log weight less the log chance of being proposed.
    #[inline(always)]
    pub fn attempt(
        &mut self,
        adjacency: &Adjacency,
        variables: &[u32],
        proposed: &mut [Indices],
        score: impl Fn(&State) -> Lanes,
        accept: impl FnOnce(Lanes) -> [bool; LANES],
    ) -> [bool; LANES] {
        let before = score(self);
        for (&variable, values) in variables.iter().zip(proposed.iter_mut()) {
            let new = std::mem::replace(values, self.values[variable as usize]);
            self.set(adjacency, variable, new);
        }
        let accepted = accept(score(self) - before);
        for (&variable, old) in variables.iter().zip(proposed) {
            let new = self.values[variable as usize];
            self.set(adjacency, variable, each(|lane| if accepted[lane] { new[lane] } else { old[lane] }));
        }
        accepted
    }

    /// Trades worlds with another state in the chosen lanes.
    #[inline(always)]
    pub fn exchange(&mut self, other: &mut State<'a>, chosen: [bool; LANES]) {
        #[inline(always)]
        fn trade<T: Copy + Default>(first: &mut [T; LANES], second: &mut [T; LANES], chosen: &[bool; LANES]) {
            let (a, b) = (*first, *second);
            *first = each(|lane| if chosen[lane] { b[lane] } else { a[lane] });
            *second = each(|lane| if chosen[lane] { a[lane] } else { b[lane] });
        }
        for (first, second) in
            self.values.iter_mut().zip(&mut other.values).chain(self.offsets.iter_mut().zip(&mut other.offsets))
        {
            trade(first, second, &chosen);
        }
        for (first, second) in self.counts.items.iter_mut().zip(&mut other.counts.items) {
            trade(&mut first.0, &mut second.0, &chosen);
        }
        for (first, second) in self.evaluations.iter_mut().zip(&mut other.evaluations) {
            (0..first.len())
                .filter(|&lane| chosen[lane])
                .for_each(|lane| std::mem::swap(&mut first[lane], &mut second[lane]));
        }
    }
}
