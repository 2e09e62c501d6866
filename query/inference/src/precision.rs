//! How far an answer may be trusted.

use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precision {
    pub worlds: u64,
    /// The smallest tolerance that the answer meets. Infinite if chains disagree, and zero if it is exact.
    pub tolerance: f64,
}

impl Precision {
    pub fn exact(settings: &Settings) -> Self {
        Precision { worlds: settings.worlds.unwrap_or(1), tolerance: 0.0 }
    }

    pub fn meets(&self, settings: &Settings) -> bool {
        self.tolerance <= settings.tolerance && (self.tolerance == 0.0 || self.worlds >= settings.worlds.unwrap_or(0))
    }

    pub fn worst(self, other: Precision) -> Precision {
        // An exact answer needed no worlds, so its count says nothing.
        let sampled = [self, other].into_iter().filter(|precision| precision.tolerance > 0.0);
        let worlds = sampled.map(|precision| precision.worlds).min().unwrap_or(self.worlds);
        Precision { worlds, tolerance: self.tolerance.max(other.tolerance) }
    }
}
