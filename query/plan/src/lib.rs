//! The SQL dialect and its lowering.

pub mod dialect;
