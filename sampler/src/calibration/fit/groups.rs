//! Biases by group.
//!
//! The biases of one grouping are taken to be normal around 0, with a spread `τ` that is itself inferred. For one group
//! and value, the residual is then `R = J · bias + noise`, where `J` is how fast the count follows the bias. So
//!
//! ```text
//! R        ~ Normal(0, τ² |J|² + N)          N is the variance of the noise
//! bias | R ~ Normal(τ² J R / (τ² |J|² + N), τ² N / (τ² |J|² + N))
//! ```
//!
//! `|J|²` also counts what the other values' biases do to the count.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::centre::Moments;
use super::matrix::dot;
use super::sample::{Sample, Worlds};
use super::spread::Residuals;
use crate::calibration::{Calibration, Group};

/// The values of `τ` that are weighed. They are evenly spaced, and its prior is half-Cauchy (Gelman, 2006).
const SPREADS: usize = 60;
const SPREAD_STEP: f64 = 0.04;
const PRIOR_SCALE: f64 = 0.3;

/// What the sample shows of one value in one group.
#[derive(Clone, Copy, Default)]
struct Evidence {
    residual: f64,
    response: f64,
    squared_response: f64,
    noise: f64,
    /// Of the value's variance in the whole sample.
    share: f64,
}

/// Whether any grouping has biases now.
pub(super) fn fit(
    sample: &Sample,
    worlds: &[Worlds],
    moments: &Moments,
    residuals: &Residuals,
    calibration: &mut Calibration,
) -> bool {
    let values = calibration.biases.len();
    let fitted = (0..calibration.groupings.len()).filter(|&at| !calibration.groupings[at].is_unit).collect_vec();
    for &number in &fitted {
        let groups = evidence(sample, worlds, moments, residuals, calibration, number);
        let posterior = posterior_of_spread(&groups, moments.values.len());
        let grouping = &mut calibration.groupings[number];
        grouping.spread = posterior.iter().map(|(spread, chance)| chance * spread * spread).sum::<f64>().sqrt();
        for (key, by_value) in groups {
            let share = sample.design.shares[number].get(&key).copied().unwrap_or(0.0);
            let mut group = Group { share, biases: vec![0.0; values], spreads: vec![grouping.spread; values] };
            for (&value, evidence) in moments.values.iter().zip(by_value) {
                (group.biases[value as usize], group.spreads[value as usize]) = evidence.bias(&posterior);
            }
            grouping.groups.insert(key, group);
        }
    }
    !fitted.is_empty()
}

/// By group and fitted value. The residuals are what the biases of earlier groupings leave.
fn evidence(
    sample: &Sample,
    worlds: &[Worlds],
    moments: &Moments,
    residuals: &Residuals,
    calibration: &Calibration,
    grouping: usize,
) -> BTreeMap<u64, Vec<Evidence>> {
    let (size, covariance) = (moments.values.len(), &moments.covariance);
    let mut groups: BTreeMap<u64, Vec<Evidence>> = BTreeMap::new();
    let mut note = |key: u64, value: u32, residual: f64, variance: f64| {
        let by_value = groups.entry(key).or_insert_with(|| vec![Evidence::default(); size]);
        if let Some(place) = moments.places[value as usize] {
            by_value[place].residual += residual;
            by_value[place].share += variance / residuals.cell_variances[place].max(f64::MIN_POSITIVE);
        }
    };
    for component in sample.components {
        let labels = (0..).zip(&component.labels).filter_map(|(variable, label)| Some((variable, (*label)?)));
        labels.for_each(|(variable, label)| note(component.groups(variable)[grouping], label.value, 1.0, 0.0));
    }
    for marginal in sample.marginals(worlds) {
        let (keys, variance) = (sample.components[marginal.component].groups(marginal.variable), marginal.variance());
        let earlier = calibration.groupings[..grouping].iter().zip(keys);
        let bias: f64 = earlier.filter_map(|(it, key)| Some(it.groups.get(key)?.biases[marginal.value as usize])).sum();
        note(keys[grouping], marginal.value, -marginal.probability - variance * bias, variance);
    }
    for (place, evidence) in groups.values_mut().flat_map(|by_value| by_value.iter_mut().enumerate()) {
        let responses = &covariance.row(place)[..size];
        evidence.response = evidence.share * responses[place];
        evidence.squared_response = evidence.share.powi(2) * dot(responses, responses);
        evidence.noise = evidence.share * residuals.covariance[(place, place)].max(responses[place]);
    }
    groups
}

/// Each value of `τ` with its probability.
fn posterior_of_spread(groups: &BTreeMap<u64, Vec<Evidence>>, values: usize) -> Vec<(f64, f64)> {
    // A group's residuals add up to nothing, so one of them tells nothing new.
    let independent = 1.0 - 1.0 / values as f64;
    let log_posterior = |spread: f64| {
        let likelihood: f64 = groups.values().flatten().map(|evidence| evidence.log_likelihood(spread)).sum();
        independent * likelihood - (1.0 + (spread / PRIOR_SCALE).powi(2)).ln()
    };
    let spreads = (0..SPREADS).map(|step| (step as f64 + 0.5) * SPREAD_STEP);
    let logs = spreads.clone().map(log_posterior).collect_vec();
    let largest = logs.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logs.iter().map(|log| (log - largest).exp()).sum();
    spreads.zip(logs).map(|(spread, log)| (spread, (log - largest).exp() / total)).collect()
}

impl Evidence {
    fn log_likelihood(&self, spread: f64) -> f64 {
        // A normal density says nothing of a count that is hardly expected, or that the column's own bias has fitted.
        if self.noise < 0.5 || self.share > 0.95 {
            return 0.0;
        }
        let variance = (spread * spread * self.squared_response + self.noise) * (1.0 - self.share);
        -0.5 * (variance.ln() + self.residual.powi(2) / variance)
    }

    /// Its mean and standard deviation, over all values of `τ`.
    fn bias(&self, posterior: &[(f64, f64)]) -> (f64, f64) {
        let (mut mean, mut square) = (0.0, 0.0);
        let noise = self.noise.max(f64::EPSILON);
        for (spread, chance) in posterior {
            let shrinkage = spread * spread / (spread * spread * self.squared_response + noise);
            // A count grows exponentially with its bias, and not in a line.
            let bias = (shrinkage * self.response * self.residual).clamp(-3.0 * spread, 3.0 * spread);
            mean += chance * bias;
            square += chance * (bias * bias + shrinkage * noise);
        }
        (mean, (square - mean * mean).max(0.0).sqrt())
    }
}
