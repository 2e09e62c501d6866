//! PostgreSQL's operators, functions and aggregates, as DataFusion expressions.
//!
//! Each takes [`Typed`] arguments, chooses its meaning from their types as PostgreSQL does, and writes out every
//! conversion. So DataFusion's own rules of coercion find nothing to decide.

pub mod aggregates;
mod arithmetic;
pub mod comparison;
mod error;
pub mod foreign;
mod forms;
mod kernel;
mod library;
mod overload;
pub mod scales;
pub mod shifts;
mod sizes;
mod typed;
mod value;

pub use arithmetic::in_floats;
pub use error::{from_datafusion, to_datafusion};
pub use forms::{array, call, case, immutable, is_defined, names, returns_set};
pub use kernel::{can_fail, computes, evaluate, needs_guard};
pub use typed::{ParameterType, Typed, common_type, unify};
