//! Learning a calibration from a random sample of labelled units.
//!
//! A unit's *residual* is how many of its variables truly have each value, less how many the model expects to.
//!
//! 1. `centre` finds the sharpness and the biases under which the residuals add up to nothing. A total is then right
//!    on average over samples, however wrong the model is.
//! 2. `groups` gives each group its own biases, shrunk by how much the groups are seen to differ.
//! 3. `spread` makes the shared tilt as wide as the residuals leave their sum in doubt, and the units' tilts as wide as
//!    the residuals themselves.
//!
//! The `members` of a partition have residuals of another kind, and a fit of their own.

mod centre;
mod groups;
mod matrix;
mod members;
mod sample;
mod spread;

use std::collections::BTreeMap;

use self::sample::Sample;
use super::{Calibrated, Calibration};
use crate::request::Stop;
use crate::{Failure, Graph};

/// The standard deviation of a bias before any label is seen.
const PRIOR_SPREAD: f64 = 2.0;

/// A component that holds labelled variables.
pub struct Labelled<'a> {
    pub graph: Graph<'a>,
    /// Of the one column.
    pub calibrated: Vec<Calibrated>,
    /// For each variable.
    pub labels: Vec<Option<Label>>,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub unit: u32,
    pub value: u32,
}

/// How the sample stands to the whole column.
pub struct Design {
    /// They are numbered from 0.
    pub units: usize,
    /// Of all the units that answers will be about.
    pub sampled_share: f64,
    /// For each grouping, each group's share of the column's rows.
    pub shares: Vec<BTreeMap<u64, f64>>,
    pub seed: u64,
}

pub enum Misfit {
    /// With the number of its component.
    Failure(usize, Failure),
    /// The model is so sure that no correction gives this value its true count.
    OutOfReach(u32),
}

impl From<(usize, Failure)> for Misfit {
    fn from((component, failure): (usize, Failure)) -> Self {
        Misfit::Failure(component, failure)
    }
}

/// `start` is neutral, but for the groupings that it lists.
pub fn fit(start: Calibration, components: &[Labelled], design: &Design, stop: Stop) -> Result<Calibration, Misfit> {
    if start.is_of_members {
        return members::fit(start, components, design, stop);
    }
    let (sample, mut calibration) = (Sample { components, design, stop }, start);
    let (mut worlds, moments) = centre::fit(&sample, &mut calibration, true)?;
    let residuals = spread::Residuals::new(&sample, &worlds, &moments);
    let is_missed = |&at: &usize| {
        // The prior and the imagined labels leave a residual of a few at most.
        let (residual, variance) = (moments.gradient[at], moments.covariance[(at, at)]);
        residual.powi(2) > residuals.covariance[(at, at)] + 16.0 || residual > 0.9 && variance < 0.1
    };
    if let Some(place) = (0..moments.values.len()).find(is_missed) {
        return Err(Misfit::OutOfReach(moments.values[place]));
    }
    if groups::fit(&sample, &worlds, &moments, &residuals, &mut calibration) {
        (worlds, _) = centre::fit(&sample, &mut calibration, false)?;
    }
    spread::fit(&sample, &worlds, &moments, &residuals, &mut calibration)?;
    Ok(calibration)
}
