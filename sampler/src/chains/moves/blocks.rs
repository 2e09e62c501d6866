//! Redraws a whole group of tightly tied variables at once, such as every mention of a name of several words.
//!
//! A block proposes from a simpler model of its variables, in which a hub replaces each tally, and fields replace the
//! tables that are weak or reach outside. That model does not depend on the chains' worlds, so it is eliminated once,
//! and drawn from 1,024 worlds at a time. The Metropolis-Hastings rule then corrects for exactly what was replaced: a
//! poor fit costs rejections, never accuracy.

use itertools::Itertools;

use super::hub::Hub;
use super::links::{self, Link, WEAK};
use super::local;
use crate::chains::net::{Net, Terms};
use crate::chains::record::CHAIN_WORLDS;
use crate::chains::state::State;
use crate::exact::{Combine, Elimination, Spread, order};
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::model::Model;
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

/// Bucket entries that a block may cost for each of its values.
const ENTRIES_PER_VALUE: usize = 2048;

/// What chains have seen, from which proposals are fitted.
pub struct Experience {
    /// For each variable, the share of each value, none of them 0.
    pub beliefs: Ragged<f64>,
    /// The tallies' counts at some moments.
    pub counts: Vec<Ragged<Lanes>>,
}

pub struct Block<'a> {
    pub variables: Vec<u32>,
    /// Over `variables`, and then the hubs.
    proposal: Elimination<'a>,
    /// The terms that the proposal lacks, and what it has in their place.
    replaced: Terms,
    fields: Ragged<f64>,
    hubs: Vec<(u32, Hub)>,
}

/// Proposals that one block has drawn ahead.
#[derive(Clone, Default)]
pub struct Supply {
    spreads: Vec<Spread>,
    left: usize,
    proposed: Vec<Indices>,
}

impl<'a> Block<'a> {
    pub fn fit_all(net: &Net<'a>, experience: &Experience, stop: Stop) -> Result<Vec<Block<'a>>, Failure> {
        let links =
            net.model.potentials.iter().map(|x| Link::measure(&net.model, x, &experience.beliefs)).collect_vec();
        let mut blocks = Vec::new();
        for variables in links::group(net, &links) {
            poll(stop)?;
            // The weakest tables give way until the rest can be afforded.
            for weak in [WEAK / 8.0, WEAK, WEAK * 8.0, WEAK * 32.0, f64::INFINITY] {
                if let Some(block) = Block::fit(net, &variables, &links, weak, experience, stop)? {
                    blocks.push(block);
                    break;
                }
            }
        }
        Ok(blocks)
    }

    fn fit(
        net: &Net<'a>,
        variables: &[u32],
        links: &[Link],
        weak: f64,
        experience: &Experience,
        stop: Stop,
    ) -> Result<Option<Block<'a>>, Failure> {
        let local = |scope: &[u32]| {
            scope.iter().map(|x| variables.binary_search(x).ok().map(|x| x as u32)).collect::<Option<Vec<_>>>()
        };
        let members = |tally: u32| &net.model.tallies[tally as usize].members;
        let mut replaced = Terms { priors: Default::default(), ..net.terms(variables.iter().copied()) };
        let hubs = replaced.tallies.iter().filter(|&&tally| local(members(tally)).is_some()).map(|&tally| {
            let seen = experience.counts.iter().map(|counts| &counts[tally]).collect_vec();
            (tally, Hub::fit(net.classes(tally), members(tally).len(), &seen))
        });
        let hubs = hubs.collect_vec();

        let priors = variables.iter().map(|&variable| net.model.priors[variable].to_vec());
        let offsets = hubs.iter().map(|(_, hub)| hub.planes.iter().map(|plane| plane.offset).collect());
        let mut model = Model::with_priors(Ragged::from_rows(priors.chain(offsets)));
        for (center, (tally, hub)) in (variables.len() as u32..).zip(&hubs) {
            let classes = &net.classes(*tally).of_value;
            let spoke = hub
                .planes
                .iter()
                .flat_map(|plane| classes.iter().map(|&class| plane.field[class as usize]))
                .collect_vec();
            local(members(*tally))
                .into_iter()
                .flatten()
                .for_each(|member| model.add(&[center, member], spoke.clone().into()));
        }
        let mut fields = Ragged::filled(net.model.sizes(variables), 0.0);
        for index in std::mem::take(&mut replaced.potentials) {
            let (potential, link) = (&net.model.potentials[index as usize], &links[index as usize]);
            if let Some(scope) = local(&potential.scope).filter(|_| link.strength > weak) {
                model.add(&scope, potential.weights.clone());
                continue;
            }
            replaced.potentials.push(index);
            for (variable, field) in potential.scope.iter().zip(link.fields.rows()) {
                if let Ok(at) = variables.binary_search(variable) {
                    model.add_prior(at as u32, field);
                    fields[at as u32].iter_mut().zip(field).for_each(|(sum, weight)| *sum += weight);
                }
            }
        }

        let budget = ENTRIES_PER_VALUE * model.priors.items.len();
        let Some(order) = order::complete(&model, budget, 1, stop)? else { return Ok(None) };
        let (proposal, _) = Elimination::new(model, &order, Combine::Sum, stop)?;
        Ok(Some(Block { variables: variables.to_vec(), proposal, replaced, fields, hubs }))
    }

    /// Proposes new values for the block in every chain.
    pub fn step(&self, state: &mut State, net: &Net, supply: &mut Supply, random: &mut Random) {
        vectorized(
            #[inline(always)]
            || {
                self.propose(supply, random);
                state.attempt(
                    net,
                    &self.variables,
                    &mut supply.proposed,
                    random,
                    #[inline(always)]
                    |state| self.excess(state, net),
                );
            },
        )
    }

    /// Takes a proposal only where it is heavier. This is no sampler, but it climbs.
    pub fn climb(&self, state: &mut State, net: &Net, supply: &mut Supply, random: &mut Random) {
        self.propose(supply, random);
        local::symmetric(state, net, &self.variables, &mut supply.proposed, 1e6, random);
    }

    /// Each chain takes the next bit of its own word of the supply's masks.
    #[inline(always)]
    fn propose(&self, supply: &mut Supply, random: &mut Random) {
        if supply.left == 0 {
            (supply.spreads, supply.left) = (self.proposal.complete(Vec::new(), random), CHAIN_WORLDS);
        }
        supply.left -= 1;
        supply.proposed.clear();
        for spread in &supply.spreads[..self.variables.len()] {
            let mut values = [0; LANES];
            for (value, worlds) in spread {
                values =
                    each(|lane| if worlds.0[lane] >> supply.left & 1 == 1 { u64::from(*value) } else { values[lane] });
            }
            supply.proposed.push(each(|lane| values[lane] as u32));
        }
    }

    /// The true log weight less the proposal's.
    #[inline(always)]
    fn excess(&self, state: &State, net: &Net) -> Lanes {
        let mut stand_ins = Lanes::ZERO;
        for (at, &variable) in (0..).zip(&self.variables) {
            stand_ins += Lanes::gather(&self.fields[at], &state.values[variable as usize]);
        }
        for (tally, hub) in &self.hubs {
            stand_ins += hub.score(&state.counts[*tally]);
        }
        state.score(net, &self.replaced) - stand_ins
    }
}
