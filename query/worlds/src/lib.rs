//! The grounded factor graph, and the worlds that are kept of it.
//!
//! Components are packed into *shards* of a few thousand cells. A shard's *draws* are one batch of its worlds, stored
//! by value, so that `label = 'PER'` reads only the cells that are ever `PER`. A [`Batch`] is the draws of all the
//! shards that a query reads. World number `w` is every component's own draw number `w`.

mod batch;
mod draws;
mod graph;
mod sampling;
mod shard;

use std::sync::Arc;

use marginalia_grounding::{ColumnId, Run};
use marginalia_planner::tables::RowSet;

pub use self::batch::{Batch, Quality};
pub use self::graph::Graph;
pub use self::sampling::Sampler;
pub use self::shard::Source;

/// The cells that a query reads.
pub type Reads = Vec<(ColumnId, Arc<RowSet>)>;

pub fn is_read(runs: &[Run], reads: &Reads) -> bool {
    reads.iter().any(|(column, rows)| runs.iter().any(|run| run.column == *column && rows.overlaps(run.rows.clone())))
}
