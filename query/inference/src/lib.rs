//! Answers with error bars, from the worlds of a catalog.
//!
//! Follow `SELECT string FROM token WHERE label = 'PER'`:
//!
//! 1. [`Snapshot::query`] plans it. The `SELECT` that sums out worlds has become a table to compute (`query`).
//! 2. `convergence` asks the snapshot's worlds for a batch of the cells that the query reads.
//! 3. The plan runs once on the batch (`evaluation`), and `estimate` counts the worlds that hold each row.
//! 4. Steps 2 and 3 repeat until the errors are within the tolerance.
//!
//! Some answers are computed in place of steps 2 to 4 (`exact`), and so are some `means`. The others must allow for
//! `outliers`.
//!
//! A materialized view takes the same steps, in the background (`sharpener`), and keeps what step 3 computed (`materialized`).

mod context;
mod convergence;
mod delegation;
mod engine;
mod estimate;
mod evaluation;
mod exact;
mod excursion;
mod explain;
mod fan_out;
mod functions;
mod incremental;
mod materialized;
mod means;
mod outliers;
mod precision;
mod query;
mod rows;
mod settings;
mod sharpener;
mod snapshot;
mod summation;
mod view_state;

pub use engine::{Engine, Limits, Statistics};
pub use marginalia_worlds::calibration::Basis;
pub use rows::{Answer, Rows, Sampling, conform};
pub use settings::Settings;
pub use snapshot::{Description, Snapshot};
