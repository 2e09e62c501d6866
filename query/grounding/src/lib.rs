//! From factors in SQL to the connected components of a factor graph.
//!
//! The catalog's [`Factors`] are planned as any query is. Each is grounded in one of two ways:
//!
//! - `conjunctive`: joins and filters give *tables* over tuples of cells, shared by content, or one *tally* for all the
//!   pairs of a group.
//! - `residual`: anything else runs on the operators that answer queries, with formulas in place of sampled worlds,
//!   and gives *residues*: small integer circuits.
//!
//! A cluster column adds a *partition* for each of its `blocks`. A factor that compares two of its cells, or counts a
//! cluster's rows, is conjunctive too.
//!
//! Evidence is conditioned away, and what stays connected is a [`Component`]. After a write, `changes` finds the
//! [`Region`] of rows whose factors may have changed, and only that is grounded again. A large region is cut into
//! [`Tracts`], which are grounded apart.
//!
//! One `walk` does both. It fills `terms` with weights for inference, and `training` with features for `TRAIN`.

mod blocks;
mod cells;
mod changes;
mod column;
mod component;
mod conditioning;
mod conjunctive;
mod factors;
mod grounder;
mod links;
mod planned;
mod plans;
mod ranges;
mod region;
mod residual;
mod shared;
mod slice_keys;
mod slices;
mod terms;
mod tiling;
mod tracts;
mod training;
mod walk;

pub use self::terms::Potential;
pub use blocks::{has_evidence, refuse_unlinked};
pub use column::{CellKind, CellRange, ColumnId, describe_cells};
pub use component::{Component, Subgraph};
pub use factors::Factors;
pub use grounder::Grounder;
pub use plans::{factor_query, features_plan, given_plan};
pub use region::Region;
pub use tiling::Tiling;
pub use tracts::{Ground, Tracts};
pub use training::{Target, Training, trained_factors};
