//! The operators that look at more than one row at a time.

pub mod aggregate;
pub mod each_world;
mod groups;
pub mod join;
mod measure;
pub mod spans;
pub mod window;
