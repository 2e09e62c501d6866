//! The labelled components, and worlds of them under a calibration that is being tried.

use std::sync::Arc;

use marginalia_base::{BATCH_WORLDS, Mask, in_parallel};
use rayon::prelude::*;

use super::{Design, Label, Labelled};
use crate::calibration::{Calibrated, Calibration, Corrected};
use crate::random::mix;
use crate::request::Stop;
use crate::{Failure, Options, Request};

pub(super) struct Sample<'a> {
    pub components: &'a [Labelled<'a>],
    pub design: &'a Design,
    pub stop: Stop<'a>,
}

/// One batch of one component: a variable, a value, and the worlds in which it has that.
pub(super) type Worlds = Vec<(u32, u32, Mask)>;

impl Sample<'_> {
    /// Corrected, and not tilted. The seed is always the same, so that two calibrations differ by little noise.
    pub fn draw(&self, calibration: &Calibration) -> Result<Vec<Worlds>, (usize, Failure)> {
        let calibration = Arc::new(calibration.clone());
        let draw = |(number, component): (usize, &Labelled)| {
            let (seed, mut worlds) = (self.seed(number), Worlds::new());
            let request = Request { options: Options::default(), seed, effort: 0, batches: &[0], stop: self.stop };
            Corrected::new(&component.graph, &component.under(&calibration), &mut |_, _| 0.0)
                .draw(crate::draw, &request, &mut |_, variable, value, mask| worlds.push((variable, value, *mask)))
                .map_err(|failure| (number, failure))?;
            Ok(worlds)
        };
        in_parallel(|| self.components.par_iter().enumerate().map(draw).collect())
    }

    pub fn seed(&self, component: usize) -> u64 {
        mix(self.design.seed ^ mix(component as u64 + 1))
    }

    pub fn labels(&self) -> impl Iterator<Item = Label> {
        self.components.iter().flat_map(|component| component.labels.iter().flatten().copied())
    }

    /// The probability of each value that a labelled variable takes in these worlds.
    pub fn marginals(&self, worlds: &[Worlds]) -> impl Iterator<Item = Marginal> {
        self.components.iter().zip(worlds).enumerate().flat_map(|(component, (labelled, worlds))| {
            worlds.iter().filter_map(move |&(variable, value, mask)| {
                let (unit, probability) =
                    (labelled.labels[variable as usize]?.unit, f64::from(mask.count()) / BATCH_WORLDS as f64);
                Some(Marginal { component, variable, unit, value, probability })
            })
        })
    }
}

pub(super) struct Marginal {
    pub component: usize,
    pub variable: u32,
    pub unit: u32,
    pub value: u32,
    pub probability: f64,
}

impl Marginal {
    pub fn variance(&self) -> f64 {
        self.probability * (1.0 - self.probability)
    }
}

impl Labelled<'_> {
    pub(super) fn under(&self, calibration: &Arc<Calibration>) -> Vec<Calibrated> {
        self.calibrated.iter().map(|cells| Calibrated { calibration: calibration.clone(), ..cells.clone() }).collect()
    }

    /// Those of a calibrated variable.
    pub(super) fn groups(&self, variable: u32) -> &[u64] {
        &self.calibrated[self.calibrated.partition_point(|cells| cells.variables.end <= variable)].groups
    }
}
