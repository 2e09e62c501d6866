//! Catalog, tables, durable storage and file formats.

mod catalog;
mod column;
mod control;
mod error;
mod segment;
mod table;

pub use catalog::{Catalog, Factor, FactorKind, View};
pub use column::{Column, Identity};
pub use control::{Control, Event, Progress};
pub use error::{Code, Error, Result};
pub use segment::{SEGMENT_ROWS, Segment};
pub use table::Table;
