//! Answers with error bars, from kept worlds.
//!
//! Follow `SELECT string FROM token WHERE label = 'PER'`:
//!
//! 1. [`Snapshot::query`] plans it. The block that sums out worlds has become a table to compute (`statement`).
//! 2. The snapshot's factors are grounded to components, unless they already are (`worlds::graph`).
//! 3. The components that the query reads are sampled, 1,024 worlds at a time, unless those are kept
//!    (`worlds::sampling`).
//! 4. The plan runs once for each batch of worlds (`evaluation`), and `estimate` counts the worlds that hold each row.
//! 5. Steps 3 and 4 repeat until the errors are within the tolerance (`convergence`).
//!
//! Some answers are computed in place of steps 3 to 5 (`exact`).
//!
//! A materialized view takes the same steps, in the background, and keeps what step 4 computed (`materialized`).

mod convergence;
mod engine;
mod estimate;
mod evaluation;
mod exact;
mod explain;
mod functions;
mod materialized;
mod rows;
mod settings;
mod snapshot;
mod statement;
mod statistics;
mod worlds;

pub use engine::{Engine, Limits, Statistics};
pub use marginalia_planner::STACK_BYTES;
pub use rows::{Answer, Rows, Sampling};
pub use settings::Settings;
pub use snapshot::{Description, Snapshot};
