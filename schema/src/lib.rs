//! Catalog, tables, durable storage and file formats.

mod error;

pub use error::{Code, Error, Result};
