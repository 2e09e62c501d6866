//! The calibration of a partition, from the true size of each sampled member's cluster.
//!
//! The number of clusters is the sum over members of `1 / size`. So a unit's residual is its true sum, less the expected.
//!
//! 1. The bias, a log weight for each cluster, is the likeliest under a normal prior and those residuals.
//! 2. The tilt is as wide as the residuals leave their sum in doubt.
//! 3. Trade only rearranges doubt that worlds have. A model that is too sure for that loses sharpness until it is not.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, Mask};
use rayon::prelude::*;

use super::{Design, Labelled, Misfit};
use crate::calibration::corrected::Corrected;
use crate::calibration::trade::Postings;
use crate::calibration::{Calibrated, Calibration, FIRST, ModelError, Tilts};
use crate::request::Stop;
use crate::{Factor, Failure, Options, Request};

const SHARPNESSES: [f64; 5] = [1.0, 0.7, 0.5, 0.35, 0.25];
/// They are tried in turn, until the residuals change sign, or the tilt is wide enough.
const BIASES: [f64; 8] = [0.5, 1.0, 2.0, 3.0, 4.5, 6.5, 10.0, 15.0];
const SPREADS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
/// The standard deviation of the bias before any label is seen.
const PRIOR_SPREAD: f64 = 6.0;
/// The variance of half a pair that is wrongly parted or joined, for a sample that shows none.
const UNSEEN_VARIANCE: f64 = 0.125;
/// A tilt will do if it reaches this share of the width that is wanted.
const WIDE_ENOUGH: f64 = 0.85;

/// One component's worlds: each variable, a value, and where it has that.
type Spreads = Vec<(u32, u32, Mask)>;

struct Sample<'a> {
    components: &'a [Labelled<'a>],
    design: &'a Design,
    stop: Stop<'a>,
}

/// A correction, and the sample's worlds under it.
struct Trial {
    calibration: Calibration,
    worlds: Vec<Spreads>,
    /// The sum of the units' residuals, and its variance.
    residual: f64,
    variance: f64,
}

/// A label's value is the size of its member's true cluster.
pub fn fit(start: Calibration, components: &[Labelled], design: &Design, stop: Stop) -> Result<Calibration, Misfit> {
    let sample = Sample { components, design, stop };
    let start = Calibration { degrees_of_freedom: design.units as f64 - 1.0, ..start };
    let unsampled = (1.0 - design.sampled_share).max(0.0);
    let mut widest: Option<(f64, Calibration)> = None;
    for sharpness in SHARPNESSES {
        let mut trial = sample.centred(Calibration { sharpness, ..start.clone() })?;
        if trial.residual.powi(2) > 4.0 * (trial.variance + UNSEEN_VARIANCE) {
            continue;
        }
        let wanted = (unsampled * (trial.variance + UNSEEN_VARIANCE)).sqrt();
        let reached = sample.widen(&mut trial, wanted)?;
        // Errors that nobody has seen are no reason to lose sharpness.
        if reached >= WIDE_ENOUGH * (unsampled * trial.variance).sqrt() {
            return Ok(trial.calibration);
        }
        widest = widest.filter(|(width, _)| *width >= reached).or(Some((reached, trial.calibration)));
    }
    widest.map(|(_, calibration)| calibration).ok_or(Misfit::OutOfReach(FIRST))
}

impl Sample<'_> {
    fn centred(&self, start: Calibration) -> Result<Trial, Misfit> {
        let with_bias = |bias: f64| self.trial(Calibration { biases: vec![0.0, bias], ..start.clone() });
        let mut best = with_bias(0.0)?;
        let (sign, mut last) = (best.residual.signum(), (0.0, best.residual));
        for bias in BIASES.map(|bias| sign * bias) {
            if (bias / PRIOR_SPREAD).powi(2) > best.misfit() && bias.abs() > BIASES[0] {
                break;
            }
            let trial = with_bias(bias)?;
            let (residual, is_past) = (trial.residual, trial.residual * sign < 0.0);
            let between = is_past.then(|| with_bias(last.0 + (bias - last.0) * last.1 / (last.1 - residual)));
            let trials = [best, trial].into_iter().chain(between.transpose()?);
            best = trials.min_by(|a, b| a.misfit().total_cmp(&b.misfit())).expect("there are some");
            if is_past {
                break;
            }
            last = (bias, residual);
        }
        Ok(best)
    }

    fn trial(&self, calibration: Calibration) -> Result<Trial, Misfit> {
        let shared = Arc::new(calibration.clone());
        let draw = |(number, Labelled { graph, .. }): (usize, &Labelled)| {
            let (request, mut spreads) = (self.request(number), Spreads::new());
            let keep = &mut |_, variable, value, worlds: &Mask| spreads.push((variable, value, *worlds));
            let corrected = Corrected::new(graph, &self.cells(number, &shared), &mut |_, _| 0.0);
            corrected.draw(crate::draw, &request, keep).map_err(|failure| (number, failure))?;
            Ok(spreads)
        };
        let worlds: Vec<Spreads> = self.components.par_iter().enumerate().map(draw).collect::<Result<_, Misfit>>()?;
        let mut residuals = vec![0.0; self.design.units];
        for (component, spreads) in self.components.iter().zip(&worlds) {
            component.labels.iter().flatten().for_each(|it| residuals[it.unit as usize] += 1.0 / f64::from(it.value));
            each_share(component, spreads, |unit, _, share| residuals[unit as usize] -= share / BATCH_WORLDS as f64);
        }
        let (residual, units) = (residuals.iter().sum::<f64>(), self.design.units as f64);
        let variance = residuals.iter().map(|it| (it - residual / units).powi(2)).sum::<f64>() * units / (units - 1.0);
        Ok(Trial { calibration, worlds, residual, variance })
    }

    /// Sets the tilt under which the sample's sum has this standard deviation, or the most that it can. Gives that.
    fn widen(&self, trial: &mut Trial, wanted: f64) -> Result<f64, Misfit> {
        let mut last = (0.0, 0.0);
        for spread in SPREADS {
            trial.calibration.loadings[FIRST as usize] = vec![(0, spread)];
            let width = self.width(trial)?;
            if width > wanted {
                let spread = last.0 + (spread - last.0) * (wanted - last.1) / (width - last.1);
                trial.calibration.loadings[FIRST as usize] = vec![(0, spread)];
                return Ok(wanted);
            }
            last = (spread, width);
        }
        Ok(last.1)
    }

    /// How far the sample's sum follows the tilt: their covariance, over the tilt's standard deviation.
    fn width(&self, trial: &Trial) -> Result<f64, Misfit> {
        let (calibration, mut tilts) = (Arc::new(trial.calibration.clone()), Tilts::new(ModelError::Shared, 0, 0));
        let tilt = tilts.shared(&calibration, FIRST).map(f64::from);
        let mean = tilt.iter().sum::<f64>() / BATCH_WORLDS as f64;
        let mut covariance = 0.0;
        for (number, (Labelled { graph, .. }, spreads)) in self.components.iter().zip(&trial.worlds).enumerate() {
            let mut postings = Postings::new(graph.sizes.len());
            spreads.iter().for_each(|(variable, value, worlds)| postings.add(*variable, *value, worlds));
            let traded = postings.trade(graph, &self.cells(number, &calibration), &mut tilts, number as u64, self.stop);
            traded.map_err(|failure: Failure| (number, failure))?;
            let add = |_, world: usize, share: f64| covariance += share * (tilt[world] - mean);
            each_share(&self.components[number], &postings.iter().collect_vec(), add);
        }
        Ok(covariance / (BATCH_WORLDS as f64 * tilt.iter().map(|it| (it - mean).powi(2)).sum::<f64>()).sqrt())
    }

    fn cells(&self, component: usize, calibration: &Arc<Calibration>) -> Vec<Calibrated> {
        let cells = self.components[component].calibrated.iter();
        cells.map(|cells| Calibrated { calibration: calibration.clone(), ..cells.clone() }).collect()
    }

    fn request(&self, component: usize) -> Request<'_> {
        let seed = self.design.seed.wrapping_add(component as u64);
        Request { options: Options::default(), seed, effort: 0, batches: &[0], stop: self.stop }
    }
}

impl Trial {
    /// Minus twice the logarithm of its posterior.
    fn misfit(&self) -> f64 {
        let bias = self.calibration.biases[FIRST as usize];
        self.residual.powi(2) / (self.variance + UNSEEN_VARIANCE) + (bias / PRIOR_SPREAD).powi(2)
    }
}

/// Visits each labelled member's unit, each world, and one over the size of its cluster there.
fn each_share(component: &Labelled, spreads: &[(u32, u32, Mask)], mut visit: impl FnMut(u32, usize, f64)) {
    let partitions = component.graph.factors.iter().filter(|factor| matches!(factor, Factor::Partition { .. }));
    let blocks: HashMap<u32, &[u32]> =
        partitions.flat_map(|it| it.variables().iter().map(|&member| (member, it.variables()))).collect();
    let named = spreads.iter().filter_map(|(member, value, worlds)| {
        Some((blocks.get(member)?[*value as usize], (component.labels[*member as usize], worlds)))
    });
    for (_, members) in named.sorted_by_key(|(first, _)| *first).chunk_by(|(first, _)| *first).into_iter() {
        let (members, mut sizes) = (members.map(|(_, member)| member).collect_vec(), [0.0; BATCH_WORLDS]);
        members.iter().for_each(|(_, worlds)| worlds.for_each(|world| sizes[world] += 1.0));
        for (label, worlds) in members.into_iter().filter_map(|(label, worlds)| Some((label?, worlds))) {
            worlds.for_each(|world| visit(label.unit, world, 1.0 / sizes[world]));
        }
    }
}
