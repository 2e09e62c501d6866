//! Catalog, tables, durable storage and file formats.

mod catalog;
mod column;
mod control;
mod error;
pub mod formats;
mod segment;
mod storage;
mod table;
mod types;

pub use catalog::{Catalog, Derivation, Factor, FactorKind, Model, View};
pub use column::{Column, Identity, MAX_DOMAIN_VALUES};
pub use control::{Control, Event, Progress};
pub use error::{Code, Error, Result};
pub use segment::{SEGMENT_ROWS, Segment};
pub use storage::{DATA_FILE, Storage};
pub use table::{Conflict, Key, KeyKind, MAX_COLUMNS, Table};
pub use types::{PLAIN_NUMERIC, UTC, assign, parse_boolean, show_value, storable_type, type_name};
