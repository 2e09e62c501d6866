//! Moves of one or two variables. Each samples the distribution raised to the power `coldness`.

use crate::chains::net::Net;
use crate::chains::state::State;
use crate::lanes::{Indices, LANES, Lanes, each, vectorized};
use crate::random::Random;

/// Redraws each of the variables in turn from its conditional distribution.
pub fn gibbs(state: &mut State, net: &Net, variables: impl Iterator<Item = u32>, coldness: f64, random: &mut Random) {
    let mut scores = Vec::new();
    vectorized(
        #[inline(always)]
        || {
            for variable in variables {
                state.conditional(net, variable, &mut scores);
                let (largest, mut total) = (Lanes::largest(&scores), Lanes::ZERO);
                for score in &mut scores {
                    total += ((*score - largest) * coldness).exp();
                    *score = total;
                }
                let (target, mut values) = (random.uniforms() * total, [0; LANES]);
                for sum in &scores[..scores.len() - 1] {
                    values = each(|lane| values[lane] + u32::from(sum.0[lane] <= target.0[lane]));
                }
                state.set(net, variable, values);
            }
        },
    )
}

/// Proposes a uniformly drawn value for each of the variables in turn.
pub fn metropolis(state: &mut State, net: &Net, variables: impl Iterator<Item = u32>, random: &mut Random) {
    vectorized(
        #[inline(always)]
        || {
            for variable in variables {
                let mut proposed = [any_values(net, variable, random)];
                symmetric(state, net, &[variable], &mut proposed, 1.0, random);
            }
        },
    )
}

/// The scopes in which one variable may be unable to change unless another makes up for it, as in "exactly three".
fn balanced_scopes<'a>(net: &'a Net) -> impl Iterator<Item = &'a [u32]> {
    let tallies = (0..).zip(&net.model.tallies).filter(|tally| net.classes(tally.0).repels);
    tallies.map(|tally| &tally.1.members[..]).chain(net.model.residues.iter().map(|residue| &residue.0[..]))
}

/// Updates every variable once, and proposes a change to each in a balanced scope together with a random partner.
pub fn sweep(state: &mut State, net: &Net, coldness: f64, random: &mut Random) {
    gibbs(state, net, 0..net.model.len(), coldness, random);
    vectorized(
        #[inline(always)]
        || {
            for scope in balanced_scopes(net) {
                for (at, &first) in scope.iter().enumerate() {
                    let second = scope[(at + 1 + random.below(scope.len() - 1)) % scope.len()];
                    let mut proposed = if net.model.size(first) == net.model.size(second) && random.below(4) > 0 {
                        [state.values[second as usize], state.values[first as usize]]
                    } else {
                        [any_values(net, first, random), any_values(net, second, random)]
                    };
                    symmetric(state, net, &[first, second], &mut proposed, coldness, random);
                }
            }
        },
    )
}

/// Attempts a proposal that is as likely as its reverse.
#[inline(always)]
fn symmetric(
    state: &mut State,
    net: &Net,
    variables: &[u32],
    proposed: &mut [Indices],
    coldness: f64,
    random: &mut Random,
) {
    let terms = net.terms(variables.iter().copied());
    state.attempt(
        net,
        variables,
        proposed,
        #[inline(always)]
        |state| state.score(net, &terms),
        #[inline(always)]
        |gain| random.accept(gain * coldness),
    );
}

#[inline(always)]
fn any_values(net: &Net, variable: u32, random: &mut Random) -> Indices {
    let scaled = random.uniforms() * net.model.size(variable) as f64;
    each(|lane| scaled.0[lane] as u32)
}
