//! A *joint move* (blocked sampling) redraws a whole group of tightly tied variables at once, such as every mention of a name of several words.
//!
//! It proposes from a simpler field of its variables, in which a mixture replaces each tally, and fields replace the
//! tables that are weak or reach outside. That field does not depend on the chains' worlds, so it is eliminated once,
//! and drawn from 1,024 worlds at a time. The Metropolis-Hastings rule then corrects for exactly what was replaced: a
//! poor fit costs rejections, never accuracy.

use foldhash::{HashSet, HashSetExt};
use itertools::Itertools;
use marginalia_base::Mask;

use super::groups::{self, Group, WEAK};
use super::history::{History, Link};
use super::mixture::Mixture;
use crate::chains::adjacency::{Adjacency, Terms};
use crate::chains::record::CHAIN_WORLDS;
use crate::chains::state::State;
use crate::exact::{Combine, Elimination, order};
use crate::field::MarkovField;
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};

/// Bucket entries that a joint move may cost for each of its values.
const ENTRIES_PER_VALUE: usize = 2048;
/// A world is hopeless if a joint move proposes one that is heavier by this many nats, a little more for each variable, and
/// this many times the proposal's error.
const HOPELESS: f64 = 24.0;
const DISTRUST: f64 = 4.0;

/// What a proposal gives up to be affordable.
#[derive(Clone, Copy)]
struct Compromise {
    /// Tables weaker than this become fields.
    weak: f64,
    /// Tallies that are tied by more than this for each member share a mixture.
    shared: f64,
}

/// No strong table is ever given up. Proposals from such a field would gather all chains in that field's best mode,
/// where they would agree, whether or not it is the true one's.
const COMPROMISES: [Compromise; 4] = [
    Compromise { weak: WEAK / 8.0, shared: f64::INFINITY },
    Compromise { weak: WEAK / 8.0, shared: 0.4 },
    Compromise { weak: WEAK, shared: 0.1 },
    Compromise { weak: WEAK, shared: 0.0 },
];

pub struct JointMove<'a> {
    pub variables: Vec<u32>,
    /// How often it is proposed in a step.
    pub repeats: usize,
    /// Over `variables`, and then the mixtures.
    proposal: Elimination<'a>,
    /// The terms that the proposal lacks, and what it has in their place.
    replaced: Terms,
    fields: Ragged<f64>,
    mixtures: Vec<Mixture>,
}

/// Proposals that one joint move has drawn ahead, and how the earlier ones fared.
#[derive(Clone, Default)]
pub struct Supply {
    /// For each variable, the binary digits of its value in each world.
    digits: Ragged<Mask>,
    left: usize,
    proposed: Vec<Indices>,
    offers: usize,
    accepted: usize,
}

impl Supply {
    /// The share of the proposals so far that chains took.
    pub fn acceptance(&self) -> f64 {
        self.accepted as f64 / self.offers as f64
    }
}

impl<'a> JointMove<'a> {
    /// The smallest come first.
    pub fn fit_all(adjacency: &Adjacency<'a>, history: &History, stop: Stop) -> Result<Vec<JointMove<'a>>, Failure> {
        let (mut joints, mut groups) = (Vec::new(), groups::partition(adjacency, history, Link::strength));
        // Those joint moves reach every mode. Present ties alone make smaller ones, which are accepted more often.
        if history.has_failed {
            groups.extend(groups::partition(adjacency, history, |link| link.present));
        }
        let mut tried = HashSet::new();
        while let Some(Group { members, parts }) = groups.pop() {
            poll(stop)?;
            let variables = members.into_iter().sorted_unstable().dedup().collect_vec();
            if !tried.insert(variables.clone()) {
                continue;
            }
            let fits =
                COMPROMISES.iter().map(|&compromise| JointMove::fit(adjacency, &variables, compromise, history, stop));
            let Some(joint) = fits.filter_map(Result::transpose).next().transpose()? else {
                groups.extend(parts);
                continue;
            };
            // Tallies that share a mixture also get a joint move each, in which to part ways.
            let sharing =
                joint.mixtures.iter().filter(|mixture| mixture.tallies.len() > 1).flat_map(|mixture| &mixture.tallies);
            let members = sharing.map(|&tally| adjacency.mrf.tallies[tally as usize].members.clone());
            groups.extend(members.map(|members| Group { members, parts: Vec::new() }));
            joints.push(joint);
        }
        joints.sort_by_key(|joint| joint.variables.len());
        Ok(joints)
    }

    fn fit(
        adjacency: &Adjacency<'a>,
        variables: &[u32],
        Compromise { weak, shared }: Compromise,
        history: &History,
        stop: Stop,
    ) -> Result<Option<JointMove<'a>>, Failure> {
        let local = |scope: &[u32]| {
            scope.iter().map(|x| variables.binary_search(x).ok().map(|x| x as u32)).collect::<Option<Vec<_>>>()
        };
        let members = |tally: u32| &adjacency.mrf.tallies[tally as usize].members;
        let mut replaced = Terms { priors: Default::default(), ..adjacency.terms(variables.iter().copied()) };
        let inside = replaced.tallies.iter().copied().filter(|&tally| local(members(tally)).is_some()).collect_vec();
        let mixtures = groups::bundle(adjacency, &history.links, &inside, &replaced.potentials, shared);
        let mixtures = mixtures.into_iter().map(|tallies| Mixture::fit(adjacency, tallies, history)).collect_vec();

        let priors = variables.iter().map(|&variable| adjacency.mrf.priors[variable].to_vec());
        let offsets = mixtures.iter().map(|mixture| mixture.planes.iter().map(|plane| plane.offset).collect());
        let mut mrf = MarkovField::with_priors(Ragged::from_rows(priors.chain(offsets)));
        for (center, mixture) in (variables.len() as u32..).zip(&mixtures) {
            for (at, &tally) in (0..).zip(&mixture.tallies) {
                let pairs = mixture.planes.iter().cartesian_product(&adjacency.classes(tally).of_value);
                let spoke = pairs.map(|(plane, &class)| plane.fields[at][class as usize]).collect_vec();
                local(members(tally))
                    .into_iter()
                    .flatten()
                    .for_each(|member| mrf.add(&[center, member], spoke.clone().into()));
            }
        }
        let mut fields = Ragged::filled(adjacency.mrf.sizes(variables), 0.0);
        for index in std::mem::take(&mut replaced.potentials) {
            let (potential, link) = (&adjacency.mrf.potentials[index as usize], &history.links[index as usize]);
            if let Some(scope) = local(&potential.scope).filter(|_| link.strength() > weak) {
                mrf.add(&scope, potential.weights.clone());
                continue;
            }
            replaced.potentials.push(index);
            for (variable, field) in potential.scope.iter().zip(link.fields.rows()) {
                if let Ok(at) = variables.binary_search(variable) {
                    mrf.add_prior(at as u32, field);
                    fields[at as u32].iter_mut().zip(field).for_each(|(sum, weight)| *sum += weight);
                }
            }
        }

        let budget = ENTRIES_PER_VALUE * history.reach() * mrf.priors.items.len();
        let Some(order) = order::complete(&mrf, budget, 1, stop)? else { return Ok(None) };
        let (proposal, _) = Elimination::new(mrf, &order, Combine::Sum, stop)?;
        Ok(Some(JointMove { variables: variables.to_vec(), repeats: 1, proposal, replaced, fields, mixtures }))
    }

    /// Roughly the nanoseconds of its proposals in one step.
    pub fn cost(&self) -> f64 {
        let planes = self.mixtures.iter().flat_map(|mixture| &mixture.planes).map(|plane| plane.fields.items.len());
        (self.repeats * (10 * self.fields.items.len() + 2 * planes.sum::<usize>())) as f64
    }

    /// Proposes new values for the joint move in every chain.
    pub fn step(&self, state: &mut State, adjacency: &Adjacency, supply: &mut Supply, random: &mut Random) {
        vectorized(
            #[inline(always)]
            || {
                self.propose(supply, random);
                let accepted = state.attempt(
                    adjacency,
                    &self.variables,
                    &mut supply.proposed,
                    #[inline(always)]
                    |state| self.excess(state, adjacency),
                    #[inline(always)]
                    |change| random.accept(change),
                );
                supply.offers += LANES;
                supply.accepted += accepted.iter().filter(|&&accepted| accepted).count();
            },
        )
    }

    /// Far out in the tail a proposal's small errors add up, and Metropolis-Hastings can keep a chain in a world of no
    /// weight at all. This lifts chains out of such worlds, and returns whether there were any. It leaves a chain where
    /// the errors are not small beside the gain: such a proposal may as easily be wrong about where to go.
    pub fn rescue(&self, state: &mut State, adjacency: &Adjacency, supply: &mut Supply, random: &mut Random) -> bool {
        self.climb(state, adjacency, HOPELESS + self.variables.len() as f64 / 8.0, DISTRUST, supply, random)
    }

    /// Takes a proposal wherever it is heavier by `margin`, plus `distrust` times its error. This is no sampler.
    pub fn climb(
        &self,
        state: &mut State,
        adjacency: &Adjacency,
        margin: f64,
        distrust: f64,
        supply: &mut Supply,
        random: &mut Random,
    ) -> bool {
        let terms = adjacency.terms(self.variables.iter().copied());
        vectorized(
            #[inline(always)]
            || {
                self.propose(supply, random);
                let is_better = state.attempt(
                    adjacency,
                    &self.variables,
                    &mut supply.proposed,
                    #[inline(always)]
                    |state| match distrust {
                        0.0 => state.score(adjacency, &terms),
                        _ => state.score(adjacency, &terms) + self.excess(state, adjacency) * distrust,
                    },
                    #[inline(always)]
                    |gain| each(|lane| gain.0[lane] > margin),
                );
                is_better.contains(&true)
            },
        )
    }

    /// Each chain takes the next bit of its own word of the supply's masks.
    #[inline(always)]
    fn propose(&self, supply: &mut Supply, random: &mut Random) {
        if supply.left == 0 {
            let digits = self.fields.rows().map(|values| values.len().next_power_of_two().ilog2() as usize);
            (supply.digits, supply.left) = (Ragged::filled(digits, Mask::NONE), CHAIN_WORLDS);
            self.proposal.draw(Vec::new(), random, &mut |variable, spread| {
                for (value, worlds) in spread.iter().filter(|_| variable < self.fields.len()) {
                    let digits = supply.digits[variable].iter_mut().enumerate();
                    digits.filter(|digit| value >> digit.0 & 1 == 1).for_each(|digit| *digit.1 |= *worlds);
                }
            });
        }
        supply.left -= 1;
        supply.proposed.resize(self.variables.len(), [0; LANES]);
        for (variable, values) in (0..).zip(&mut supply.proposed) {
            *values = [0; LANES];
            for digit in supply.digits[variable].iter().rev() {
                *values = each(|lane| 2 * values[lane] + (digit.0[lane] >> supply.left & 1) as u32);
            }
        }
    }

    /// The true log weight less the proposal's.
    #[inline(always)]
    fn excess(&self, state: &State, adjacency: &Adjacency) -> Lanes {
        let mut stand_ins = Lanes::ZERO;
        for (at, &variable) in (0..).zip(&self.variables) {
            stand_ins += Lanes::gather(&self.fields[at], &state.values[variable as usize]);
        }
        for mixture in &self.mixtures {
            stand_ins += mixture.score(&state.counts);
        }
        state.score(adjacency, &self.replaced) - stand_ins
    }
}
