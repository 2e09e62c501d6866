//! The sharpness and the biases, by Newton's method.
//!
//! They weigh two *statistics* of a world: its log weight under the model, and its count of each value. So the gradient
//! of the labels' log likelihood is the true statistics less the expected ones, and its curvature is their covariance.

use std::ops::RangeInclusive;

use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, in_parallel};
use rayon::prelude::*;

use super::matrix::{Matrix, dot};
use super::sample::{Sample, Worlds};
use super::{Labelled, PRIOR_SPREAD};
use crate::calibration::Calibration;
use crate::{Factor, Failure};

/// The commonest values get biases. The others have too few labels for one.
const MOST_FITTED_VALUES: usize = 64;
/// Of a batch, for the covariance.
const WORLDS_READ: usize = 128;
const MOST_STEPS: usize = 32;
/// The longest step of a bias, and of the logarithm of the sharpness.
const LONGEST_STEPS: (f64, f64) = (1.5, 0.7);
/// The fit ends when its next step is this small, squared, in standard errors. Sampling noise makes 1/128 for each.
const CLOSE_ENOUGH: f64 = 0.02;
/// In labels. The prior on a bias has heavy tails, since a model may be wrong by any factor about a rare value.
const STRONGEST_PULL: f64 = 0.25;
/// A value that the sample lacks may yet be as common as half a label (Jeffreys), once the prior has pulled.
const UNSEEN_LABELS: f64 = 0.5 + STRONGEST_PULL;
/// More values than this share what so many would get.
const MOST_UNSEEN: f64 = 4.0;
const SHARPNESSES: RangeInclusive<f64> = 0.01..=10.0;

/// Of the sample's counts under the correction.
pub(super) struct Moments {
    /// Those that are fitted, in the order of the vectors and matrices that go with these moments.
    pub values: Vec<u32>,
    /// For each value, its place among those.
    pub places: Vec<Option<usize>>,
    /// The log weight comes last.
    pub covariance: Matrix,
    /// The true statistics, less the expected ones.
    pub gradient: Vec<f64>,
}

/// Also gives worlds under the result.
pub(super) fn fit(
    sample: &Sample,
    calibration: &mut Calibration,
    fits_sharpness: bool,
) -> Result<(Vec<Worlds>, Moments), (usize, Failure)> {
    let mut worlds = sample.draw(calibration)?;
    let values = commonest(sample, &worlds, calibration.biases.len());
    let (last, mut damping, mut last_step) = (values.len(), 1.0, Vec::new());
    let imagined = imagined_labels(sample, &values);
    let mut nearest = None::<(f64, Calibration, _, _)>;
    for steps in 0.. {
        let moments = Moments::new(sample, &worlds, &values, calibration.biases.len(), fits_sharpness);
        let (mut gradient, mut curvature) = (moments.gradient.clone(), moments.covariance.clone());
        for (at, &value) in values.iter().enumerate() {
            let pull = calibration.biases[value as usize] / PRIOR_SPREAD.powi(2);
            gradient[at] += imagined[at] - pull.clamp(-STRONGEST_PULL, STRONGEST_PULL);
            curvature[(at, at)] += PRIOR_SPREAD.powi(-2);
        }
        // The logarithm of the sharpness has a standard normal prior.
        let sharpness = calibration.sharpness;
        if fits_sharpness {
            gradient[last] += moments.log_weight_of(&imagined) - sharpness.ln() / sharpness;
        }
        curvature[(last, last)] += sharpness.powi(-2);

        let step = curvature.cholesky().solve(&gradient);
        let distance = dot(&step, &gradient);
        if nearest.as_ref().is_none_or(|(least, ..)| distance < *least) {
            nearest = Some((distance, calibration.clone(), worlds, moments));
        }
        if distance < CLOSE_ENOUGH * step.len() as f64 || steps == MOST_STEPS {
            break;
        }
        // Unlabelled neighbours make the counts move further than their own covariance says. So steps shorten after one
        // that went too far, and lengthen again after one that fell short.
        damping = match dot(&last_step, &gradient) / distance {
            ..-0.5 => damping * 0.7,
            0.25.. => f64::min(damping / 0.7, 1.0),
            _ => damping,
        };
        let new_sharpness = (sharpness + step[last])
            .clamp(sharpness * (-LONGEST_STEPS.1).exp(), sharpness * LONGEST_STEPS.1.exp())
            .clamp(*SHARPNESSES.start(), *SHARPNESSES.end());
        let new_sharpness = sharpness + damping * (new_sharpness - sharpness);
        // The biases take the best step for that sharpness.
        let moved = |at: usize| gradient[at] * damping - curvature[(at, last)] * (new_sharpness - sharpness);
        let of_biases = Matrix::from_fn(last, |row, column| curvature[(row, column)]).cholesky();
        last_step = of_biases.solve(&(0..last).map(moved).collect_vec());
        let scale = LONGEST_STEPS.0 / last_step.iter().fold(LONGEST_STEPS.0, |longest, step| step.abs().max(longest));
        for (step, &value) in last_step.iter_mut().zip(&values) {
            *step *= scale;
            calibration.biases[value as usize] += *step;
        }
        last_step.push(new_sharpness - sharpness);
        calibration.sharpness = new_sharpness;
        worlds = sample.draw(calibration)?;
    }
    // Where a model has no doubt, its worlds show no curvature, and a step may overshoot.
    let (_, nearest, worlds, moments) = nearest.expect("a step was tried");
    *calibration = nearest;
    Ok((worlds, moments))
}

/// What is added to the count of each of these values. The labelled ones give up what the others get.
fn imagined_labels(sample: &Sample, values: &[u32]) -> Vec<f64> {
    let counts = sample.labels().map(|label| label.value).counts();
    let unseen = values.iter().filter(|value| !counts.contains_key(value)).count() as f64;
    let labels = values.iter().filter_map(|value| counts.get(value)).sum::<usize>() as f64;
    let each = UNSEEN_LABELS * MOST_UNSEEN / unseen.max(MOST_UNSEEN);
    values.iter().map(|value| counts.get(value).map_or(each, |&count| -each * unseen * count as f64 / labels)).collect()
}

fn commonest(sample: &Sample, worlds: &[Worlds], values: usize) -> Vec<u32> {
    let mut counts = vec![0.0; values];
    sample.labels().for_each(|label| counts[label.value as usize] += 1.0);
    sample.marginals(worlds).for_each(|marginal| counts[marginal.value as usize] += marginal.probability);
    let by_count = (0..values as u32).sorted_by(|&a, &b| f64::total_cmp(&counts[b as usize], &counts[a as usize]));
    by_count.take(MOST_FITTED_VALUES).sorted().collect()
}

impl Moments {
    /// What a world's log weight gains with these changes of its counts, by regression.
    fn log_weight_of(&self, counts: &[f64]) -> f64 {
        const RIDGE: f64 = 1e-3;
        let ridged = |row, column| self.covariance[(row, column)] + RIDGE * f64::from(row == column);
        dot(&Matrix::from_fn(counts.len(), ridged).cholesky().solve(counts), self.covariance.row(counts.len()))
    }

    fn new(sample: &Sample, worlds: &[Worlds], values: &[u32], size: usize, with_weights: bool) -> Self {
        let mut places = vec![None; size];
        values.iter().enumerate().for_each(|(place, &value)| places[value as usize] = Some(place));
        let last = values.len();
        let of_some = |(components, worlds): (&[Labelled], &[Worlds])| {
            let (mut covariance, mut weight_gradient) = (Matrix::zero(last + 1), 0.0);
            for (component, worlds) in components.iter().zip(worlds) {
                let mut statistics = counts(component, worlds, &places, last);
                if let Some((truth, drawn)) = log_weights(component, worlds).filter(|_| with_weights) {
                    weight_gradient += truth - drawn.iter().sum::<f64>() / WORLDS_READ as f64;
                    statistics.push((last, drawn));
                }
                add_covariance(&mut covariance, statistics);
            }
            (covariance, weight_gradient)
        };
        // Floats are summed in the same order on any number of threads.
        let chunks = sample.components.par_chunks(16).zip(worlds.par_chunks(16));
        let (mut covariance, mut gradient) = (Matrix::zero(last + 1), vec![0.0; last + 1]);
        for (part, weight_gradient) in in_parallel(|| chunks.map(of_some).collect::<Vec<_>>()) {
            covariance.add(&part);
            gradient[last] += weight_gradient;
        }
        sample.labels().filter_map(|label| places[label.value as usize]).for_each(|place| gradient[place] += 1.0);
        for marginal in sample.marginals(worlds) {
            places[marginal.value as usize].iter().for_each(|&place| gradient[place] -= marginal.probability);
        }
        Moments { values: values.to_vec(), places, covariance, gradient }
    }
}

/// Of the worlds of a batch, those that are read.
fn read(world: usize) -> Option<usize> {
    const STRIDE: usize = BATCH_WORLDS / WORLDS_READ;
    world.is_multiple_of(STRIDE).then_some(world / STRIDE)
}

/// The place of each value that labelled variables take, and how many do in each world.
fn counts(component: &Labelled, worlds: &Worlds, places: &[Option<usize>], fitted: usize) -> Vec<(usize, Vec<f64>)> {
    let mut counts = vec![Vec::new(); fitted];
    for (_, value, mask) in worlds.iter().filter(|(variable, ..)| component.labels[*variable as usize].is_some()) {
        if let Some(place) = places[*value as usize] {
            counts[place].resize(WORLDS_READ, 0.0);
            mask.for_each(|world| read(world).into_iter().for_each(|world| counts[place][world] += 1.0));
        }
    }
    counts.into_iter().enumerate().filter(|(_, counts)| !counts.is_empty()).collect()
}

/// What the sharpness multiplies, in the true world and in each that is read. `None` unless the true world is known in
/// full, and possible.
fn log_weights(component: &Labelled, worlds: &Worlds) -> Option<(f64, Vec<f64>)> {
    let truth: Vec<u32> = component.labels.iter().map(|label| Some(label.as_ref()?.value)).collect::<Option<_>>()?;
    let is_sharpened = |factor: &&Factor| matches!(factor, Factor::Table { .. } | Factor::Tally { .. });
    let factors = component.graph.factors.iter().filter(is_sharpened);
    let true_weight = Some(factors.clone().map(|factor| factor.log_weight(&truth)).sum::<f64>());
    let true_weight = true_weight.filter(|weight| weight.is_finite())?;
    // Most variables have their true value in most worlds, so only the factors of the others are read again.
    let mut values = vec![truth.clone(); WORLDS_READ];
    let mut differing = vec![0u128; truth.len()];
    for (variable, value, mask) in worlds.iter().filter(|(variable, value, _)| truth[*variable as usize] != *value) {
        mask.for_each(|world| {
            if let Some(world) = read(world) {
                values[world][*variable as usize] = *value;
                differing[*variable as usize] |= 1 << world;
            }
        });
    }
    let mut drawn = vec![true_weight; WORLDS_READ];
    for factor in factors {
        let mut worlds = factor.variables().iter().fold(0, |any, &variable| any | differing[variable as usize]);
        let in_truth = factor.log_weight(&truth);
        while worlds != 0 {
            let world = worlds.trailing_zeros() as usize;
            drawn[world] += factor.log_weight(&values[world]) - in_truth;
            worlds &= worlds - 1;
        }
    }
    Some((true_weight, drawn))
}

fn add_covariance(covariance: &mut Matrix, mut statistics: Vec<(usize, Vec<f64>)>) {
    for (_, by_world) in &mut statistics {
        let mean = by_world.iter().sum::<f64>() / WORLDS_READ as f64;
        by_world.iter_mut().for_each(|statistic| *statistic -= mean);
    }
    for ((row, first), (column, second)) in statistics.iter().cartesian_product(&statistics) {
        covariance[(*row, *column)] += dot(first, second) / (WORLDS_READ - 1) as f64;
    }
}
