//! A component as it is sampled: its ground terms, and how its cells err.

use std::ops::Deref;
use std::sync::Arc;

use marginalia_base::{Code, Result};
use marginalia_grounding::{self as grounding, ColumnId};
use marginalia_sampler::calibration::Calibrated;

/// The sampler holds at least two floats for each value of each cell.
const VALUE_BYTES: usize = 16;

pub struct Component {
    pub ground: Arc<grounding::Component>,
    pub calibrated: Box<[Calibrated]>,
    /// As the ground component's, but they tell calibrations apart too. So a new one needs new worlds, and no grounding.
    pub hash: u128,
    pub version: u128,
}

impl Component {
    pub fn new(ground: Arc<grounding::Component>, calibrated: Vec<Calibrated>, calibrated_hash: u128) -> Self {
        let (hash, version) = (ground.hash ^ calibrated_hash, ground.version ^ calibrated_hash);
        Component { ground, calibrated: calibrated.into(), hash, version }
    }

    pub fn first_cell(&self) -> (ColumnId, u32) {
        (self.ranges[0].column, self.ranges[0].rows.start)
    }

    /// Of all its cells.
    pub fn values(&self) -> usize {
        self.ranges.iter().map(|range| range.rows.len() * range.kind.size() as usize).sum()
    }

    /// The sampler takes its first memory in a few large steps, too quickly for the watch on memory to stop it.
    pub fn check_fits(&self, memory_bytes: usize) -> Result<()> {
        let (cells, values) = (self.len(), self.values());
        if values <= memory_bytes / VALUE_BYTES {
            return Ok(());
        }
        let message = format!("{cells} connected cells with {values} values need more than the limit on query memory");
        Err(Code::OUT_OF_MEMORY.error(message).with_hint("Give the column fewer values, or raise the server's limit."))
    }
}

impl Deref for Component {
    type Target = grounding::Component;

    fn deref(&self) -> &Self::Target {
        &self.ground
    }
}
