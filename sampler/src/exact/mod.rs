//! Variable elimination, and exact draws from what it leaves behind.
//!
//! Summing a variable out of the factors that read it, its *bucket*, gives a new factor over its neighbours, its
//! *parents*. The bucket is also the variable's distribution given its parents, so once the parents have values, by
//! whatever means, the variable can be drawn exactly. Weights stay logarithms throughout, and nothing underflows.

mod backward;
mod expand;
mod forward;
mod marginals;
pub(crate) mod order;

pub(crate) use backward::Spread;
pub(crate) use expand::expand;
pub(crate) use forward::{Combine, Elimination};
pub use marginals::marginals;
