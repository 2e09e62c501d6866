//! From factors in SQL to the connected components of a factor graph.
//!
//! A [`Model`] is the catalog's factors, planned as any query is. Each is grounded in one of two ways:
//!
//! - `conjunctive`: joins and filters give *tables* over tuples of cells, shared by content, or one *tally* for all the
//!   pairs of a group.
//! - `residual`: anything else runs on the operators that answer queries, with formulas in place of sampled worlds,
//!   and gives *residues*: small integer circuits.
//!
//! A cluster column adds a *partition* for each of its `blocks`. A factor that compares two of its cells, or counts a
//! cluster's rows, is conjunctive too.
//!
//! Evidence is conditioned away, and what stays connected is a [`Component`]. After a write, `slices` finds the
//! [`Region`] of rows whose factors may have changed, and only that is grounded again.
//!
//! For `TRAIN`, `training` grounds learned factors in the same two ways, to features in place of weights.

mod blocks;
mod cells;
mod component;
mod conjunctive;
mod factor;
mod model;
mod residual;
mod slices;
mod terms;
mod training;

pub use blocks::{has_evidence, refuse_unlinked};
pub use cells::{ColumnId, Run, describe_cells};
pub use component::Component;
pub use factor::{factor_query, given_plan};
pub use model::{GIVEN, Grounder, Model};
pub use slices::Region;
pub use training::{Target, Training};
