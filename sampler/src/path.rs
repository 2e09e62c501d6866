//! An exact draw of the variables along a path, by forward filtering and backward sampling.
//!
//! ```text
//! forward:   αₜ(x) = own weightₜ(x) · Σ_y transitionₜ(x, y) αₜ₋₁(y)
//! backward:  P(xₜ = y | xₜ₊₁ = x) ∝ αₜ(y) transitionₜ₊₁(x, y)
//! ```

use crate::random::Random;

/// A sum of scaled weights below this may have lost its largest term to underflow.
const TINY: f64 = 1e-100;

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
    /// For each value of each variable in turn, `α` is in proportion to `sum · exp(log)`. So a step needs no logarithm,
    /// unless its sum would be tiny.
    sums: Vec<f64>,
    logs: Vec<f64>,
    /// The same, where the largest of each variable is 1.
    scaled: Vec<f64>,
    /// Where each variable's begin.
    starts: Vec<usize>,
    /// What has been divided out of `α`, in the same form.
    divisor: (f64, f64),
}

impl PathSampler {
    /// Adds a variable to the path. The caller adds each value's own log weight, times `beta`, to the result.
    #[inline]
    pub fn extend(&mut self, transition: &Transition, beta: f64) -> &mut [f64] {
        if self.starts.is_empty() {
            [&mut self.sums, &mut self.logs, &mut self.scaled].into_iter().for_each(Vec::clear);
            self.sums.push(1.0);
            self.logs.push(0.0);
            self.divisor = (1.0, 0.0);
        }
        let (before, (peak, top)) = (self.scaled.len()..self.logs.len(), self.scale());
        self.divisor.1 += transition.largest;
        let rows = transition.scaled.chunks(before.len()).zip(transition.log_weights.chunks(before.len()));
        for (row, log_row) in rows {
            let sum: f64 = row.iter().zip(&self.scaled[before.clone()]).map(|(a, b)| a * b).sum();
            let (sum, log) = match beta == 1.0 && sum > TINY {
                true => (sum, 0.0),
                false => {
                    let terms = log_row.iter().zip(before.clone()).map(|(link, at)| beta * link + self.log(at));
                    (1.0, log_sum(terms) - (peak.ln() + top + transition.largest))
                }
            };
            self.sums.push(sum);
            self.logs.push(log);
        }
        self.starts.push(before.end);
        &mut self.logs[before.end..]
    }

    /// The logarithm of the sum over all the path's values. It leaves the path empty.
    pub fn sum(&mut self) -> f64 {
        self.starts.clear();
        self.finish()
    }

    /// Gives `set` each variable's place and value, the last first, and leaves the path empty. `transition` gives again
    /// what each place was added with. Returns the [sum](Self::sum).
    #[inline]
    pub fn draw<'a>(
        &mut self,
        transition: impl Fn(usize) -> &'a Transition,
        beta: f64,
        random: &mut Random,
        mut set: impl FnMut(usize, u32),
    ) -> f64 {
        let sum = self.finish();
        let mut later_value = None;
        while let Some(start) = self.starts.pop() {
            let (place, own) = (self.starts.len(), start..self.scaled.len());
            let row = later_value.map(|value| (transition(place + 1), value * own.len()));
            if let Some((transition, row)) = row {
                self.scaled[start..].iter_mut().zip(&transition.scaled[row..]).for_each(|(own, link)| *own *= link);
            }
            let total: f64 = self.scaled[start..].iter().sum();
            let value = match row {
                Some((transition, row)) if beta != 1.0 || total <= TINY => {
                    for (at, link) in own.zip(&transition.log_weights[row..]) {
                        self.scaled[at] = self.log(at) + beta * link;
                    }
                    random.choose(&mut self.scaled[start..])
                }
                _ => {
                    let (point, mut reached) = (random.uniform() * total, 0.0);
                    let is_reached = |weight: &f64| {
                        reached += weight;
                        point < reached
                    };
                    self.scaled[start..].iter().position(is_reached).unwrap_or(0)
                }
            };
            set(place, value as u32);
            self.scaled.truncate(start);
            later_value = Some(value);
        }
        sum
    }

    /// Scales the last variable's weights, and gives the logarithm of the sum over all the path's values.
    #[inline]
    fn finish(&mut self) -> f64 {
        let last = self.scaled.len();
        self.scale();
        (self.scaled[last..].iter().sum::<f64>() * self.divisor.0).ln() + self.divisor.1
    }

    /// Scales the last variable's weights, and gives what they were divided by.
    #[inline]
    fn scale(&mut self) -> (f64, f64) {
        let start = self.scaled.len();
        let top = largest(&self.logs[start..]);
        let weights = self.sums[start..].iter().zip(&self.logs[start..]);
        self.scaled.extend(weights.map(|(sum, &log)| if log == top { *sum } else { sum * (log - top).exp() }));
        let peak = largest(&self.scaled[start..]);
        self.scaled[start..].iter_mut().for_each(|weight| *weight /= peak);
        let (sum, log) = (self.divisor.0 * peak, self.divisor.1 + top);
        self.divisor = if (TINY..TINY.recip()).contains(&sum) { (sum, log) } else { (1.0, log + sum.ln()) };
        (peak, top)
    }

    fn log(&self, at: usize) -> f64 {
        self.logs[at] + if self.sums[at] == 1.0 { 0.0 } else { self.sums[at].ln() }
    }
}

fn largest(weights: &[f64]) -> f64 {
    weights.iter().copied().fold(f64::MIN, f64::max)
}

pub(crate) fn log_sum(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = weights.clone().fold(f64::MIN, f64::max);
    largest + weights.map(|weight| (weight - largest).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::random::Stream;

    /// With the larger spreads, most sums underflow.
    #[test]
    fn paths_match_enumeration_at_any_scale() {
        for (seed, (spread, beta)) in (0..).zip([1.0, 300.0, 1e7].into_iter().cartesian_product([1.0, 0.5, 1.0, 1.0])) {
            let random = &mut Random::new(seed, Stream::Search);
            let mut weights =
                |count| (0..count).map(|_| 2.0 * random.uniform() + spread * random.below(3) as f64).collect_vec();
            let steps = [3, 9, 9, 9].map(|entries| (Transition::new(weights(entries)), weights(3)));
            let weigh = |path: &Vec<usize>| {
                let entry = |at: usize| if at == 0 { path[0] } else { 3 * path[at] + path[at - 1] };
                beta * (0..4).map(|at| steps[at].0.log_weights[entry(at)] + steps[at].1[path[at]]).sum::<f64>()
            };
            let all = (0..4).map(|_| 0..3).multi_cartesian_product().collect_vec();
            let (total, sampler) = (log_sum(all.iter().map(weigh)), &mut PathSampler::default());
            let filter = |sampler: &mut PathSampler| {
                for (transition, own) in &steps {
                    sampler.extend(transition, beta).iter_mut().zip(own).for_each(|(sum, own)| *sum += beta * own);
                }
            };
            filter(sampler);
            assert!((sampler.sum() - total).abs() < 1e-6, "{spread}, {beta}");
            let draw = |_| {
                let mut path = vec![0; 4];
                filter(sampler);
                let sum = sampler.draw(|at| &steps[at].0, beta, random, |at, value| path[at] = value as usize);
                assert!((sum - total).abs() < 1e-6, "{spread}, {beta}");
                path
            };
            let counts = (0..20_000).map(draw).counts();
            for path in &all {
                let share = counts.get(path).map_or(0.0, |&count| count as f64 / 20_000.0);
                assert!((share - (weigh(path) - total).exp()).abs() < 0.015, "{spread}, {beta}: {path:?}");
            }
        }
    }
}
