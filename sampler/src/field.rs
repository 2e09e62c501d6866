//! A Markov random field: the working form of a graph, which elimination rewrites and chains walk.

use std::borrow::Cow;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::ragged::Ragged;
use crate::{Factor, Graph, Residue};

/// A residue with at most this many combinations of values becomes a table at once.
const TABULATED: usize = 256;

pub(crate) type Scope = SmallVec<[u32; 4]>;

/// Log weights over two or more variables, row-major.
#[derive(Clone)]
pub(crate) struct Potential<'a> {
    pub scope: Scope,
    pub weights: Cow<'a, [f64]>,
}

/// A square table that applies to every pair of three or more variables.
#[derive(Clone)]
pub(crate) struct Tally<'a> {
    pub members: Vec<u32>,
    pub weights: &'a [f64],
}

#[derive(Clone)]
pub(crate) struct MarkovField<'a> {
    /// For each variable, the log weight of each value from all the factors that read nothing else.
    pub priors: Ragged<f64>,
    pub potentials: Vec<Potential<'a>>,
    pub tallies: Vec<Tally<'a>>,
    pub residues: Vec<(Vec<u32>, &'a Residue)>,
}

impl<'a> MarkovField<'a> {
    pub fn with_priors(priors: Ragged<f64>) -> MarkovField<'a> {
        MarkovField { priors, potentials: Vec::new(), tallies: Vec::new(), residues: Vec::new() }
    }

    pub fn new(graph: &Graph<'a>) -> MarkovField<'a> {
        let mut mrf = MarkovField::with_priors(Ragged::filled(graph.sizes.iter().map(|&size| size as usize), 0.0));
        for factor in &graph.factors {
            match *factor {
                Factor::Table { variables, table } | Factor::Tally { variables: variables @ [_, _], table } => {
                    mrf.add(variables, table.log_weights().into())
                }
                Factor::Tally { variables: [] | [_], .. } => {}
                Factor::Tally { variables, table } => {
                    mrf.tallies.push(Tally { members: variables.to_vec(), weights: table.log_weights() })
                }
                Factor::Residue { variables, residue }
                    if variables.len() == 1 || mrf.volume(variables) <= TABULATED =>
                {
                    mrf.add(variables, residue.tabulate(&mrf.sizes(variables)).into())
                }
                Factor::Residue { variables, residue } => mrf.residues.push((variables.to_vec(), residue)),
                _ => unreachable!("it has no partitions"),
            }
        }
        mrf
    }

    #[inline(always)]
    pub fn add(&mut self, scope: &[u32], weights: Cow<'a, [f64]>) {
        match *scope {
            [] => {}
            [variable] => self.add_prior(variable, &weights),
            _ => self.potentials.push(Potential { scope: Scope::from_slice(scope), weights }),
        }
    }

    #[inline(always)]
    pub fn add_prior(&mut self, variable: u32, weights: &[f64]) {
        self.priors[variable].iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
    }

    /// A field of the sorted variables `kept`, renumbered from 0, with these potentials and all tallies and residues.
    pub fn split_off(&mut self, kept: &[u32], potentials: Vec<Potential<'a>>) -> MarkovField<'a> {
        let priors = Ragged::from_rows(kept.iter().map(|&variable| self.priors[variable].iter().copied()));
        let (tallies, residues) = (std::mem::take(&mut self.tallies), std::mem::take(&mut self.residues));
        let mut rest = MarkovField { priors, potentials, tallies, residues };
        let scopes = rest.potentials.iter_mut().map(|potential| &mut potential.scope[..]);
        let scopes = scopes.chain(rest.tallies.iter_mut().map(|tally| &mut tally.members[..]));
        for variable in scopes.chain(rest.residues.iter_mut().map(|residue| &mut residue.0[..])).flatten() {
            *variable = kept.partition_point(|other| other < variable) as u32;
        }
        rest
    }

    /// The number of variables.
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.priors.len()
    }

    #[inline(always)]
    pub fn size(&self, variable: u32) -> usize {
        self.priors[variable].len()
    }

    pub fn sizes(&self, variables: &[u32]) -> Vec<usize> {
        variables.iter().map(|&variable| self.size(variable)).collect()
    }

    /// The number of combinations of the variables' values, saturating.
    #[inline(always)]
    pub fn volume(&self, variables: &[u32]) -> usize {
        variables.iter().fold(1, |volume, &variable| volume.saturating_mul(self.size(variable)))
    }

    /// How far apart a variable's values lie in a table over `scope`; 0 if it is not there.
    #[inline(always)]
    pub fn stride(&self, scope: &[u32], variable: u32) -> usize {
        scope.iter().position(|&other| other == variable).map_or(0, |at| self.volume(&scope[at + 1..]))
    }

    /// Whether each variable is read by a tally or a residue, and so cannot be eliminated.
    pub fn pinned(&self) -> Vec<bool> {
        let mut pinned = vec![false; self.len() as usize];
        let scopes = self.tallies.iter().map(|tally| &tally.members).chain(self.residues.iter().map(|x| &x.0));
        scopes.flatten().for_each(|&variable| pinned[variable as usize] = true);
        pinned
    }

    /// Drops the values that are not `allowed`, and returns the old number of each value that is left. A variable with
    /// one value leaves every table. Tallies and residues know values by number, so their variables keep them all.
    pub fn prune(&mut self, allowed: &Ragged<bool>) -> Ragged<u32> {
        for (prior, _) in self.priors.items.iter_mut().zip(&allowed.items).filter(|value| !value.1) {
            *prior = f64::NEG_INFINITY;
        }
        let pinned = &self.pinned();
        let kept = Ragged::from_rows((0..self.len()).map(|variable| {
            (0..self.size(variable) as u32)
                .filter(move |&value| pinned[variable as usize] || allowed[variable][value as usize])
        }));
        let priors = self.priors.rows().zip(kept.rows()).map(|(prior, kept)| kept.iter().map(|&x| prior[x as usize]));
        let priors = Ragged::from_rows(priors);
        self.priors = priors;
        for Potential { mut scope, mut weights } in std::mem::take(&mut self.potentials) {
            if self.volume(&scope) < weights.len() {
                let mut offsets = vec![0];
                for &variable in &scope {
                    let pairs = offsets.iter().cartesian_product(&kept[variable]);
                    offsets = pairs.map(|(offset, &value)| offset * allowed[variable].len() + value as usize).collect();
                }
                weights = offsets.into_iter().map(|offset| weights[offset]).collect();
            }
            scope.retain(|variable| self.size(*variable) > 1);
            self.add(&scope, weights);
        }
        kept
    }
}
