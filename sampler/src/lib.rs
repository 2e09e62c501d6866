//! Factor graphs over dense integers, and worlds drawn from them.
//!
//! [`draw`] takes one connected [`Graph`] down a ladder, and stops at the first rung that suffices:
//!
//! 1. `search` drops the values that hard factors rule out.
//! 2. `exact` eliminates trees and paths, and then everything else if that is cheap. Eliminated variables are drawn
//!    exactly, for 1,024 worlds at once, by splitting a mask of worlds.
//! 3. `chains` samples what is left by Markov chains, with moves derived from the factors and thinning from measured
//!    autocorrelation, and says in a [`Diagnosis`] how far to trust them.
//!
//! A graph whose variables cluster rows has a ladder of its own, in `partitions`. [`calibration`] adds the model's own
//! error to the worlds of any graph.
//!
//! ```
//! use marginalia_sampler::{Factor, Graph, Options, Request, Table, draw};
//!
//! // Two coins that must agree.
//! let table = Table::new(vec![2, 2], vec![0.0, f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0]);
//! let graph = Graph { sizes: vec![2, 2], factors: vec![Factor::Table { variables: &[0, 1], table: &table }] };
//! let request = Request { options: Options::default(), seed: 1, effort: 0, batches: &[0], stop: &|| false };
//! let mut heads = Vec::new();
//! draw(&graph, &request, &mut |_, _, value, worlds| heads.extend((value == 1).then_some(*worlds))).unwrap();
//! assert_eq!(heads[0], heads[1]);
//! ```

pub mod calibration;
mod chains;
mod circuit;
mod exact;
mod field;
mod graph;
mod ladder;
mod lanes;
pub mod learn;
mod partitions;
mod path;
mod ragged;
mod random;
mod request;
mod search;
#[cfg(test)]
mod tests;

pub use circuit::{Circuit, Gate, Residue};
pub use exact::marginals;
pub use graph::{Factor, Graph, Table};
pub use ladder::{Draw, Sink, check, draft, draw, likeliest};
pub use request::{Diagnosis, Failure, Method, Options, Proposal, Request};
