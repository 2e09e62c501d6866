//! From SQL text to plans.
//!
//! 1. [`dialect`] parses a statement.
//! 2. `syntax` finds the blocks where worlds are summed out, and cuts each out as a table of its own.
//! 3. [`Planner`] has DataFusion make a logical plan, which `rewrite` frees of subqueries.
//! 4. [`Executor`] optimises it. A plan of certain columns runs there as it is.
//! 5. [`lower`] turns a plan that reads uncertain columns into the operators of `marginalia_algebra`.
//!
//! Factors and queries take the same road.

pub mod dialect;
mod error;
mod executor;
mod functions;
mod lower;
mod planner;
mod rewrite;
mod syntax;
pub mod tables;

pub use error::{from_datafusion, to_datafusion};
pub use executor::{Batches, Executor, STACK_BYTES, batch, collect_within, compile, nullable};
pub use lower::{Bound, Evaluation, Input, Leaf, Lowered, Scan, lower};
pub use planner::{Parameters, Planner};
pub use rewrite::null_safe_joins::same;
pub use rewrite::{FreshNames, is_cluster, project};
pub use syntax::{contains, replace};
