//! How wide the tilts must be.
//!
//! The sum of the sample's residuals would have the covariance `V = Σ r rᵀ` over samples, whatever the model. A shared
//! tilt `η` moves the sample's counts by `α C η`, where `C` is their covariance under the model, and `α` is how much of
//! that trade brings about. So `η` gets the covariance `C⁻¹ V C⁻¹ / α²`: the sandwich of Huber and White.
//!
//! `α`, and the spread of the units' tilts, are measured by letting the sample's own worlds trade.

use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, in_parallel};
use rayon::prelude::*;

use super::PRIOR_SPREAD;
use super::centre::Moments;
use super::matrix::{Matrix, dot};
use super::sample::{Sample, Worlds};
use crate::Failure;
use crate::calibration::trade::Postings;
use crate::calibration::{Calibration, ModelError, Tilts};

/// Tried in turn, until one is too narrow for the residuals. At the first, trade has sorted a unit's worlds nearly as far
/// as it can, so a wider one would only drown the shared tilt.
const UNIT_SPREADS: [f64; 5] = [2.2, 1.4, 0.8, 0.4, 0.0];
/// What the units' tilts then lack of the residuals' variance goes to the shared tilt, up to this share. So an answer
/// about as many units as the sample has is as wide as it should be.
const MOST_HANDED_ON: f64 = 0.25;
/// Of the shared tilt of a value that has no bias.
const UNFITTED_SPREAD: f64 = 1.0;
/// A value counts fully once the model expects this much variance of it in the sample.
const AMPLE_VARIANCE: f64 = 10.0;

pub(super) struct Residuals {
    /// `V`.
    pub covariance: Matrix,
    /// For each value, the sum of the variances of single variables.
    pub cell_variances: Vec<f64>,
}

impl Residuals {
    pub fn new(sample: &Sample, worlds: &[Worlds], moments: &Moments) -> Self {
        let (size, units) = (moments.values.len(), sample.design.units);
        let (mut by_unit, mut unit_variances) = (vec![vec![0.0; size]; units], vec![0.0; units]);
        let mut cell_variances = vec![0.0; size];
        for label in sample.labels() {
            moments.places[label.value as usize].iter().for_each(|&place| by_unit[label.unit as usize][place] += 1.0);
        }
        for marginal in sample.marginals(worlds) {
            if let Some(place) = moments.places[marginal.value as usize] {
                by_unit[marginal.unit as usize][place] -= marginal.probability;
                cell_variances[place] += marginal.variance();
                unit_variances[marginal.unit as usize] += marginal.variance();
            }
        }
        // The fit leans towards a unit by its share of the variance, and so hides that much of its residual.
        let total = unit_variances.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let mut covariance = Matrix::zero(size);
        for (residual, variance) in by_unit.iter().zip(unit_variances) {
            let unhidden = 1.0 - (variance / total).min(0.5);
            for (row, column) in (0..size).cartesian_product(0..size) {
                covariance[(row, column)] += residual[row] * residual[column] / unhidden;
            }
        }
        Residuals { covariance, cell_variances }
    }
}

pub(super) fn fit(
    sample: &Sample,
    worlds: &[Worlds],
    moments: &Moments,
    residuals: &Residuals,
    calibration: &mut Calibration,
) -> Result<(), (usize, Failure)> {
    let mut handed_on = 0.0;
    if let Some(unit) = calibration.groupings.iter().position(|grouping| grouping.is_unit) {
        let mut wider = None;
        for spread in UNIT_SPREADS {
            calibration.groupings[unit].spread = spread;
            let traded = Traded::new(sample, worlds, moments, calibration)?;
            let lack =
                mean(moments, |at| (residuals.covariance[(at, at)] / traded.unit_variances[at]).ln()).unwrap_or(0.0);
            if lack > 0.0 {
                let between = |(more, excess): (f64, f64)| spread + (more - spread) * lack / (lack + excess);
                calibration.groupings[unit].spread = wider.map_or(spread, between);
                handed_on = if wider.is_none() { MOST_HANDED_ON.min(1.0 - (-lack).exp()) } else { 0.0 };
                break;
            }
            wider = Some((spread, -lack));
        }
    }

    // The sampled units leave no doubt. Their share shrinks as rows are added, so no more than half is taken off.
    let unsampled = (1.0 - sample.design.sampled_share).max(0.5);
    calibration.loadings = loadings(moments, residuals, (unsampled + handed_on).sqrt());
    widen(sample, worlds, moments, calibration)?;
    calibration.degrees_of_freedom = sample.design.units as f64 - 1.0;
    Ok(())
}

/// Over the fitted values, of which the rare ones count less.
fn mean(moments: &Moments, by_value: impl Fn(usize) -> f64) -> Option<f64> {
    let weighted = (0..moments.values.len()).map(|at| (by_value(at), moments.covariance[(at, at)].min(AMPLE_VARIANCE)));
    let known = weighted.filter(|(value, _)| value.is_finite());
    let (sum, total) = known.fold((0.0, 0.0), |(sum, total), (value, weight)| (sum + value * weight, total + weight));
    (total > 0.0).then(|| sum / total)
}

/// Until trade moves the counts as far as the tilts would, were they added to the weights.
fn widen(
    sample: &Sample,
    worlds: &[Worlds],
    moments: &Moments,
    calibration: &mut Calibration,
) -> Result<(), (usize, Failure)> {
    let (size, shared) =
        (moments.values.len(), shared_tilts(sample, moments, calibration, calibration.loadings.clone()));
    let predict = |place: usize| {
        let responses = moments.covariance.row(place);
        centred(
            (0..BATCH_WORLDS).map(|world| shared.iter().zip(responses).map(|(it, c)| it[world] * c).sum()).collect(),
        )
    };
    let predicted = (0..size).map(predict).collect_vec();
    let traded = Traded::new(sample, worlds, moments, calibration)?;
    let response = |at: usize| dot(&traded.totals[at], &predicted[at]) / dot(&predicted[at], &predicted[at]);
    let response = mean(moments, response).unwrap_or(1.0).clamp(0.1, 5.0);
    calibration.loadings.iter_mut().flatten().for_each(|(_, loading)| *loading /= response);
    for grouping in calibration.groupings.iter_mut().filter(|grouping| !grouping.is_unit) {
        let spreads = grouping.groups.values_mut().flat_map(|group| &mut group.spreads);
        spreads.chain([&mut grouping.spread]).for_each(|spread| *spread /= response);
    }

    // Values differ in their response, so one step of Newton's method mends what each count still lacks.
    let traded = Traded::new(sample, worlds, moments, calibration)?;
    let mut identity = vec![Vec::new(); calibration.loadings.len()];
    (0..).zip(&moments.values).for_each(|(number, &value)| identity[value as usize].push((number, 1.0)));
    let bread = with_prior(&moments.covariance, size).cholesky();
    for (number, deviates) in shared_tilts(sample, moments, calibration, identity).iter().enumerate() {
        let lack =
            |at: usize| (dot(&predicted[at], deviates) - dot(&traded.totals[at], deviates)) / BATCH_WORLDS as f64;
        for (&value, step) in moments.values.iter().zip(bread.solve(&(0..size).map(lack).collect_vec())) {
            calibration.loadings[value as usize][number].1 += step / response;
        }
    }
    Ok(())
}

/// Of each fitted value in each world, under these loadings.
fn shared_tilts(
    sample: &Sample,
    moments: &Moments,
    like: &Calibration,
    loadings: Vec<Vec<(u32, f64)>>,
) -> Vec<[f64; BATCH_WORLDS]> {
    let calibration = Calibration { loadings, ..Calibration::neutral(like.stream, like.biases.len()) };
    let mut tilts = Tilts::new(ModelError::On, sample.design.seed, 0);
    moments.values.iter().map(|&value| tilts.shared(&calibration, value).map(f64::from)).collect()
}

/// The first `size` rows and columns.
fn with_prior(matrix: &Matrix, size: usize) -> Matrix {
    Matrix::from_fn(size, |row, column| matrix[(row, column)] + f64::from(row == column) / PRIOR_SPREAD.powi(2))
}

/// The columns of `C⁻¹ √V`, with the prior added to both, times `scale`.
fn loadings(moments: &Moments, residuals: &Residuals, scale: f64) -> Vec<Vec<(u32, f64)>> {
    let (size, model) = (moments.values.len(), &moments.covariance);
    // A sample that shows few errors of a value may have missed them, so there the model's own variance counts.
    let mut seen = with_prior(&residuals.covariance, size);
    for at in 0..size {
        let missed = (model[(at, at)] - residuals.covariance[(at, at)]).max(0.0);
        seen[(at, at)] += missed / (1.0 + model[(at, at)] / 2.0);
    }
    let (bread, root) = (with_prior(model, size).cholesky(), seen.cholesky());
    let unfitted = |(value, place): (u32, &Option<usize>)| {
        Vec::from_iter(place.is_none().then_some((size as u32 + value, UNFITTED_SPREAD)))
    };
    let mut loadings = (0..).zip(&moments.places).map(unfitted).collect_vec();
    for number in 0..size {
        let column = bread.solve(&(0..size).map(|row| root[(row, number)]).collect_vec());
        for (&value, loading) in moments.values.iter().zip(column) {
            loadings[value as usize].push((number as u32, loading * scale));
        }
    }
    loadings
}

/// The counts of each value among the labelled variables, after trade.
struct Traded {
    /// In each world.
    totals: Vec<Vec<f64>>,
    /// The sum over units of the variance of their own counts.
    unit_variances: Vec<f64>,
}

impl Traded {
    fn new(
        sample: &Sample,
        worlds: &[Worlds],
        moments: &Moments,
        calibration: &Calibration,
    ) -> Result<Self, (usize, Failure)> {
        let calibration = Arc::new(calibration.clone());
        let trade = |tilts: &mut Tilts, (number, worlds): (usize, &Worlds)| {
            let (component, mut counted) = (&sample.components[number], Vec::new());
            let mut postings = Postings::new(component.labels.len());
            worlds.iter().for_each(|(variable, value, mask)| postings.add(*variable, *value, mask));
            let (cells, seed) = (component.under(&calibration), sample.seed(number));
            postings.trade(&component.graph, &cells, tilts, seed, sample.stop).map_err(|failure| (number, failure))?;
            for (variable, value, mask) in postings.iter() {
                // A variable with no label may be of another column, with more values.
                let Some(label) = component.labels[variable as usize] else { continue };
                counted.extend(moments.places[value as usize].map(|place| ((label.unit, place), mask)));
            }
            Ok(counted)
        };
        let tilts = || Tilts::new(ModelError::On, sample.design.seed, 0);
        let counted: Vec<_> =
            in_parallel(|| worlds.par_iter().enumerate().map_init(tilts, trade).collect::<Result<_, _>>())?;

        let size = moments.values.len();
        let mut traded = Traded { totals: vec![vec![0.0; BATCH_WORLDS]; size], unit_variances: vec![0.0; size] };
        let in_order = counted.iter().flatten().sorted_by_key(|(key, _)| *key);
        for ((_, place), masks) in &in_order.chunk_by(|(key, _)| *key) {
            let mut counts = vec![0.0; BATCH_WORLDS];
            // Up to a constant, a common value is counted by the few worlds that lack it.
            for &(_, mask) in masks {
                let (rare, sign) = if mask.count() as usize > BATCH_WORLDS / 2 { (!mask, -1.0) } else { (mask, 1.0) };
                rare.for_each(|world| counts[world] += sign);
            }
            let counts = centred(counts);
            traded.unit_variances[place] += dot(&counts, &counts) / BATCH_WORLDS as f64;
            traded.totals[place].iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        Ok(traded)
    }
}

fn centred(mut by_world: Vec<f64>) -> Vec<f64> {
    let mean = by_world.iter().sum::<f64>() / by_world.len() as f64;
    by_world.iter_mut().for_each(|value| *value -= mean);
    by_world
}
