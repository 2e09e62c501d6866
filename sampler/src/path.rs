//! An exact draw of the variables along a path, by forward filtering and backward sampling.
//!
//! ```text
//! forward:   αₜ(x) = own weightₜ(x) · Σ_y transitionₜ(x, y) αₜ₋₁(y)
//! backward:  P(xₜ = y | xₜ₊₁ = x) ∝ αₜ(y) transitionₜ₊₁(x, y)
//! ```

use crate::random::Random;

/// A sum of scaled weights below this may have lost its largest term to underflow.
const TINY: f64 = 1e-200;

/// The log weights between a variable and the one before it, by its own value and then the other's. The first variable
/// of a path follows one that has a single value.
pub(crate) struct Transition {
    pub log_weights: Vec<f64>,
    /// The exponential of each less `largest`, so that most sums need none.
    scaled: Vec<f64>,
    largest: f64,
}

impl Transition {
    pub fn new(log_weights: Vec<f64>) -> Self {
        let largest = largest(&log_weights);
        Transition { scaled: log_weights.iter().map(|weight| (weight - largest).exp()).collect(), log_weights, largest }
    }
}

/// It draws from the distribution whose log weights are the path's times `beta`.
#[derive(Default)]
pub(crate) struct PathSampler {
    /// `ln α` for each variable in turn, and where each one's begin.
    forward: Vec<f64>,
    starts: Vec<usize>,
    scaled: Vec<f64>,
}

impl PathSampler {
    /// Adds a variable to the path. The caller adds each value's own log weight, times `beta`, to the result.
    #[inline]
    pub fn extend(&mut self, transition: &Transition, beta: f64) -> &mut [f64] {
        let PathSampler { forward, starts, scaled } = self;
        if starts.is_empty() {
            forward.clear();
            forward.push(0.0);
        }
        let before = starts.last().copied().unwrap_or(0)..forward.len();
        let top = largest(&forward[before.clone()]);
        scaled.clear();
        scaled.extend(forward[before.clone()].iter().map(|weight| (weight - top).exp()));
        let rows = transition.scaled.chunks(before.len()).zip(transition.log_weights.chunks(before.len()));
        for (row, log_row) in rows {
            let sum: f64 = row.iter().zip(&*scaled).map(|(a, b)| a * b).sum();
            forward.push(match beta == 1.0 && sum > TINY {
                true => top + transition.largest + sum.ln(),
                false => log_sum(log_row.iter().zip(&forward[before.clone()]).map(|(a, b)| beta * a + b)),
            });
        }
        starts.push(before.end);
        &mut forward[before.end..]
    }

    /// Gives `set` each variable's place and value, the last first, and leaves the path empty. `transition` gives again
    /// what each place was added with.
    #[inline]
    pub fn draw<'a>(
        &mut self,
        transition: impl Fn(usize) -> &'a Transition,
        beta: f64,
        random: &mut Random,
        mut set: impl FnMut(usize, u32),
    ) {
        let mut later_value = None;
        while let Some(start) = self.starts.pop() {
            let (place, own) = (self.starts.len(), &mut self.forward[start..]);
            if let Some(value) = later_value {
                let row = &transition(place + 1).log_weights[value * own.len()..];
                own.iter_mut().zip(row).for_each(|(weight, link)| *weight += beta * link);
            }
            let value = random.choose(own);
            set(place, value as u32);
            self.forward.truncate(start);
            later_value = Some(value);
        }
    }
}

fn largest(weights: &[f64]) -> f64 {
    weights.iter().copied().fold(f64::MIN, f64::max)
}

pub(crate) fn log_sum(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = weights.clone().fold(f64::MIN, f64::max);
    largest + weights.map(|weight| (weight - largest).exp()).sum::<f64>().ln()
}
