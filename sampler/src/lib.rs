//! Factor graphs over dense integers, and worlds drawn from them.

mod mask;

pub use mask::{BATCH_WORLDS, Mask};
