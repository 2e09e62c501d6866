//! Numbers and sets over the worlds of one batch.

mod counts;
mod sets;
mod sliced;

pub use counts::Counts;
pub use sets::WorldSets;
