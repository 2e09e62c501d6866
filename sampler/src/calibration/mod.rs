//! The model's own error, as part of its worlds.
//!
//! A [`Calibration`] does two things to the variables of one column:
//!
//! 1. It *corrects* the graph by a sharpness and by biases, so that each variable's distribution is right on average
//!    (`corrected`).
//! 2. It gives every world a *tilt* of its own: a random log weight for each value, of which one part is shared by the
//!    whole column, one by each group, and one by each unit (`tilts`). Worlds then `trade` the places in which they
//!    differ, each towards its own tilt. That changes no variable's distribution, but makes variables err together.
//!
//! So a batch holds 1,024 draws of the error, for the price of one run of the sampler. [`fit`] learns all of it from
//! labelled units.

mod corrected;
mod fit;
#[cfg(test)]
mod tests;
mod tilts;
mod trade;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::Mask;
use smallvec::SmallVec;

use self::corrected::Corrected;
pub use self::fit::{Design, Label, Labelled, Misfit, fit};
pub use self::tilts::Tilts;
use self::trade::{Postings, STRETCH_WORLDS, STRETCHES};
use crate::request::Stop;
use crate::{Diagnosis, Draw, Factor, Failure, Graph, Method, Request};

/// A residue makes one patch of all its variables, which trade cannot tilt if they are more than this.
const MOST_TRADED_IN_RESIDUE: usize = 64;

/// For its bias and its tilt, a member of a partition has this value if it is the first of its cluster, and else 0.
pub const FIRST: u32 = 1;

/// How the variables of one column err. Biases and spreads are in log weights, and listed by value.
#[derive(Clone, Debug, PartialEq)]
pub struct Calibration {
    /// Columns that differ in it err independently.
    pub stream: u64,
    pub is_of_members: bool,
    /// Multiplies the weights of all factors but residues.
    pub sharpness: f64,
    pub biases: Vec<f64>,
    /// A value's shared tilt is the sum of each of its loadings times the normal deviate of that number.
    pub loadings: Vec<Vec<(u32, f64)>>,
    /// Of Student's t, which widens the shared tilt for a small sample. Infinite if it rests on none.
    pub degrees_of_freedom: f64,
    pub groupings: Vec<Grouping>,
}

/// One way to divide variables into groups that err differently.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grouping {
    /// Whether its groups are the units that are sampled, so that more labels would not make its spread smaller.
    pub is_unit: bool,
    /// The standard deviation of the tilt of a group that is not listed.
    pub spread: f64,
    /// By a hash of their keys.
    pub groups: BTreeMap<u64, Group>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// Of the column's rows.
    pub share: f64,
    pub biases: Vec<f64>,
    pub spreads: Vec<f64>,
}

/// Variables of a graph that err alike.
#[derive(Clone)]
pub struct Calibrated {
    pub variables: Range<u32>,
    pub calibration: Arc<Calibration>,
    pub groups: Groups,
}

/// A variable's group in each of a calibration's groupings.
pub type Groups = SmallVec<[u64; 2]>;

/// How much of a calibration worlds carry. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum ModelError {
    Off,
    /// The correction, with no tilt: what doubt would be left if the error were known.
    Corrected,
    /// The tilts that more labels would narrow.
    Shared,
    #[default]
    On,
}

impl Calibration {
    /// It changes nothing.
    pub fn neutral(stream: u64, values: usize) -> Self {
        Calibration {
            stream,
            is_of_members: false,
            sharpness: 1.0,
            biases: vec![0.0; values],
            loadings: vec![Vec::new(); values],
            degrees_of_freedom: f64::INFINITY,
            groupings: Vec::new(),
        }
    }

    /// It tilts the members of a partition towards more clusters, or fewer.
    pub fn of_members(stream: u64, spread: f64) -> Self {
        let loadings = vec![Vec::new(), Vec::from_iter((spread > 0.0).then_some((0, spread)))];
        Calibration { is_of_members: true, loadings, ..Calibration::neutral(stream, 2) }
    }
}

/// As `draw` does, with the tilts of each of the request's batches.
pub fn draw(
    draw: Draw,
    graph: &Graph,
    calibrated: &[Calibrated],
    request: &Request,
    tilts: &mut [Tilts],
    sink: &mut dyn FnMut(usize, u32, u32, &Mask),
) -> Result<Vec<Diagnosis>, Failure> {
    let error = tilts.first().map_or(ModelError::Off, |tilts| tilts.error);
    if calibrated.is_empty() || error == ModelError::Off {
        return draw(graph, request, sink);
    }
    let mut batches: Vec<Postings> = tilts.iter().map(|_| Postings::new(graph.sizes.len())).collect();
    let diagnoses = if error == ModelError::Corrected {
        return Corrected::new(graph, calibrated, &mut |_, _| 0.0).draw(draw, request, sink);
    } else if is_too_wide(graph, calibrated) {
        let each = batches.iter_mut().zip(tilts).zip(request.batches.chunks(1));
        let of_batch = |((postings, tilts), batches)| {
            draw_tilted(draw, graph, calibrated, &Request { batches, ..*request }, tilts, postings)
        };
        each.map(of_batch).collect::<Result<_, _>>()?
    } else {
        let keep = &mut |batch: usize, variable, value, worlds: &Mask| batches[batch].add(variable, value, worlds);
        let diagnoses = Corrected::new(graph, calibrated, &mut |_, _| 0.0).draw(draw, request, keep)?;
        for (postings, tilts) in batches.iter_mut().zip(tilts) {
            postings.trade(graph, calibrated, tilts, request.seed, request.stop)?;
        }
        diagnoses
    };
    for (batch, postings) in batches.iter().enumerate() {
        postings.iter().for_each(|(variable, value, worlds)| sink(batch, variable, value, &worlds));
    }
    Ok(diagnoses)
}

/// As [`crate::marginals`], averaged over the draws of the error.
pub fn marginals(graph: &Graph, calibrated: &[Calibrated], most_worlds: usize, stop: Stop) -> Option<Vec<f64>> {
    if calibrated.is_empty() {
        return crate::marginals(graph, most_worlds, stop);
    }
    let corrected = (!is_too_wide(graph, calibrated)).then(|| Corrected::new(graph, calibrated, &mut |_, _| 0.0))?;
    crate::marginals(&corrected.graph(), most_worlds, stop)
}

fn is_too_wide(graph: &Graph, calibrated: &[Calibrated]) -> bool {
    let is_wide =
        |it: &Factor| matches!(it, Factor::Residue { variables, .. } if variables.len() > MOST_TRADED_IN_RESIDUE);
    graph.factors.iter().any(is_wide) && calibrated.iter().any(|cells| !cells.calibration.is_of_members)
}

/// One batch, each stretch of which comes from the graph with one tilt added to its weights.
fn draw_tilted(
    draw: Draw,
    graph: &Graph,
    calibrated: &[Calibrated],
    request: &Request,
    tilts: &mut Tilts,
    postings: &mut Postings,
) -> Result<Diagnosis, Failure> {
    let mut worst: Option<Diagnosis> = None;
    for stretch in 0..STRETCHES {
        let mut own = Mask::NONE;
        (0..STRETCH_WORLDS).for_each(|world| own.insert(stretch * STRETCH_WORLDS + world));
        // The tilt of members is as wide as trade needs it, which would swamp their weights.
        let tilt = &mut |cells: &Calibrated, value| match cells.calibration.is_of_members {
            true => 0.0,
            false => tilts.of_stretch(cells, value, stretch),
        };
        let tilted = Corrected::new(graph, calibrated, tilt);
        let request = Request { seed: request.seed.wrapping_add(stretch as u64), ..*request };
        let drawn = tilted.draw(draw, &request, &mut |_, variable, value, worlds| {
            postings.add(variable, value, &(*worlds & own));
        })?;
        let rank = |diagnosis: &Diagnosis| (diagnosis.agree, diagnosis.effective_worlds);
        worst = worst.filter(|worst| rank(worst) <= rank(&drawn[0])).or(Some(drawn[0]));
    }
    Ok(Diagnosis { method: Method::Tilted, ..worst.expect("a batch has stretches") })
}
