//! PostgreSQL's values in Arrow's arrays: their types, their text, and the casts between them.
//!
//! Queries, writes and loads all convert through [`cast`] or [`assign`], so a value means the same in each.

mod array_text;
pub mod calendar;
mod cast;
pub mod interval;
pub mod keys;
pub mod numeric;
mod text;
mod timestamp_text;
mod types;

pub use cast::{assign, can_cast, cast};
pub use text::{Printer, printer, show_value};
pub use timestamp_text::parse_zone;
pub use types::{INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UTC, item_type, storable_type, type_name, working_type};
