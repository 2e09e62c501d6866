//! The SQL dialect and its lowering.
