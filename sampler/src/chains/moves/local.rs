//! Moves of one or two variables. Each samples the distribution raised to the power `coldness`.

use crate::chains::adjacency::Adjacency;
use crate::chains::state::State;
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::random::Random;

/// Redraws each of the variables in turn from its conditional distribution.
pub fn gibbs(
    state: &mut State,
    adjacency: &Adjacency,
    variables: impl Iterator<Item = u32>,
    coldness: f64,
    random: &mut Random,
) {
    let mut scores = Vec::new();
    vectorized(
        #[inline(always)]
        || {
            for variable in variables {
                state.conditional(adjacency, variable, &mut scores);
                state.set(adjacency, variable, choose(&mut scores, Lanes::splat(coldness), random));
            }
        },
    )
}

/// In each lane a value, with a chance in proportion to the exponential of its score. It overwrites the scores.
#[inline(always)]
pub fn choose(scores: &mut [Lanes], coldness: Lanes, random: &mut Random) -> Indices {
    let (largest, mut total) = (Lanes::largest(scores), Lanes::ZERO);
    for score in &mut *scores {
        total += ((*score - largest) * coldness).exp();
        *score = total;
    }
    let (target, mut values) = (random.uniforms() * total, [0; LANES]);
    for sum in &scores[..scores.len() - 1] {
        values = each(|lane| values[lane] + u32::from(sum.0[lane] <= target.0[lane]));
    }
    values
}

/// Proposes a uniformly drawn value for each of the variables in turn.
pub fn metropolis(state: &mut State, adjacency: &Adjacency, variables: impl Iterator<Item = u32>, random: &mut Random) {
    vectorized(
        #[inline(always)]
        || {
            for variable in variables {
                let mut proposed = [any_values(adjacency, variable, random)];
                symmetric(state, adjacency, &[variable], &mut proposed, 1.0, random);
            }
        },
    )
}

/// The scopes in which one variable may be unable to change unless another makes up for it, as in "exactly three".
fn balanced_scopes<'a>(adjacency: &'a Adjacency) -> impl Iterator<Item = &'a [u32]> {
    let tallies = (0..).zip(&adjacency.mrf.tallies).filter(|tally| adjacency.classes(tally.0).repels);
    tallies.map(|tally| &tally.1.members[..]).chain(adjacency.mrf.residues.iter().map(|residue| &residue.0[..]))
}

/// Updates every variable once, and proposes a change to each in a balanced scope together with a random partner.
pub fn sweep(state: &mut State, adjacency: &Adjacency, coldness: f64, random: &mut Random) {
    gibbs(state, adjacency, 0..adjacency.mrf.len(), coldness, random);
    vectorized(
        #[inline(always)]
        || {
            for scope in balanced_scopes(adjacency) {
                for (at, &first) in scope.iter().enumerate() {
                    let second = scope[(at + 1 + random.below(scope.len() - 1)) % scope.len()];
                    let mut proposed = if adjacency.mrf.size(first) == adjacency.mrf.size(second) && random.below(4) > 0
                    {
                        [state.values[second as usize], state.values[first as usize]]
                    } else {
                        [any_values(adjacency, first, random), any_values(adjacency, second, random)]
                    };
                    symmetric(state, adjacency, &[first, second], &mut proposed, coldness, random);
                }
            }
        },
    )
}

/// Attempts a proposal that is as likely as its reverse.
#[inline(always)]
fn symmetric(
    state: &mut State,
    adjacency: &Adjacency,
    variables: &[u32],
    proposed: &mut [Indices],
    coldness: f64,
    random: &mut Random,
) {
    let terms = adjacency.terms(variables.iter().copied());
    state.attempt(
        adjacency,
        variables,
        proposed,
        #[inline(always)]
        |state| state.score(adjacency, &terms),
        #[inline(always)]
        |gain| random.accept(gain * coldness),
    );
}

#[inline(always)]
pub fn any_values(adjacency: &Adjacency, variable: u32, random: &mut Random) -> Indices {
    let scaled = random.uniforms() * adjacency.mrf.size(variable) as f64;
    each(|lane| scaled.0[lane] as u32)
}
