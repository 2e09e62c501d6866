//! Numbers and sets over the worlds of one batch.

mod counts;
mod sets;
mod sliced;

pub use counts::{Counts, Detached};
pub use sets::WorldSets;
