//! The possible worlds of a catalog: which components exist, and the worlds that are drawn and kept of them.
//!
//! [`Worlds`] is the whole interface. It is asked in plain data, which cells and which batches, and what it gives is a
//! function of that and of the catalog. Grounding, effort, memory and eviction are its own affair.
//!
//! Components are packed into *shards* of a few thousand cells. A shard's *draws* are one batch of its worlds, stored
//! by value, so that `label = 'PER'` reads only the cells that are ever `PER`. A [`Batch`] is the draws of all the
//! shards that a query reads. World number `w` is every component's own draw number `w`.

mod allotment;
mod archive;
mod batch;
pub mod calibration;
mod component;
mod draws;
mod graph;
mod lots;
mod network;
mod packing;
mod request;
mod sampling;
mod shard;
mod store;
mod worlds;

pub use allotment::{Allotment, Lot};
pub use batch::{Batch, Occurrence, Quality};
pub use lots::Lots;
pub use request::{Budget, Reads, Source, Wanted};
pub use store::Store;
pub use worlds::{HardComponent, Marginal, Pull, Worlds};
