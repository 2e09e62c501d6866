//! The catalog, its tables, and their durable storage.

mod catalog;
mod chunk;
mod column;
mod dependencies;
mod replica;
mod segment;
mod stash;
mod storage;
mod table;

pub use catalog::{Catalog, Derivation, Factor, FactorKind, Model, View};
pub use chunk::Chunk;
pub use column::{Column, ColumnKind, Identity, MAX_DOMAIN_VALUES};
pub use dependencies::Dependencies;
pub use replica::{Chunks, Outline, Receipt, Replica};
pub use segment::{SEGMENT_ROWS, Segment};
pub use stash::Stash;
pub use storage::{DATA_FILE, Storage, ipc};
pub use table::{Conflict, Key, KeyKind, MAX_COLUMNS, Table};
