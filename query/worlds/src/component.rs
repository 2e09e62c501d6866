//! A component as it is sampled: its ground terms, and how its cells err.

use std::ops::Deref;
use std::sync::Arc;

use marginalia_grounding as grounding;
use marginalia_sampler::calibration::Calibrated;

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
}

impl Deref for Component {
    type Target = grounding::Component;

    fn deref(&self) -> &Self::Target {
        &self.ground
    }
}
