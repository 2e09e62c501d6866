//! What the tests share: a client for a database in this process, and a runner of SQL scripts with recorded results.

mod client;
pub mod script;

pub use client::{Client, Reply, options};
