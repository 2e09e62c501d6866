//! From queries to plans.
//!
//! 1. `syntax` finds the `SELECT`s where worlds are summed out, and cuts each out as a table of its own.
//! 2. [`Planner`] has `bind` resolve names and types into a logical plan, which `rewrite` frees of subqueries.
//! 3. [`Executor`] optimises it. A plan of certain columns runs there as it is.
//! 4. [`lower`] turns a plan that reads uncertain columns into the operators of `marginalia_algebra`.
//!
//! Factors and queries take the same road.

mod bind;
mod checkpoint;
mod executor;
mod functions;
mod lower;
mod planner;
mod rewrite;
mod size;
mod syntax;
mod table_function;
pub mod tables;
mod upgrade;

pub use executor::{Batches, Executor, batch, collect_within, compile, nullable};
pub use lower::{Bound, Evaluation, Input, Leaf, Lowered, Scan, lower};
pub use marginalia_functions::{from_datafusion, to_datafusion};
pub use planner::{Parameters, Planner, System};
pub use rewrite::null_safe_joins::same;
pub use rewrite::{FreshNames, is_cluster, is_declared, project};
pub use table_function::{Call, Relation, TableFunction};
pub use upgrade::upgrade;
