//! Running jobs on other machines, by the planner and the transport of `datafusion-distributed`.
//!
//! A [`Job`] is plain data, and this crate knows nothing of what it means. A server holds its [`Workers`], and gives a job
//! to each one of the [`Team`] that is up. A [`Worker`] runs the [`Jobs`] that it knows, and streams their replies back.
//! Whatever goes wrong, the server's caller is left to do the work itself, so a worker can cost time and nothing else.

mod job;
mod link;
mod pass;
mod plan;
mod team;
mod worker;
mod workers;

pub use job::{Job, Jobs, Reply};
pub use team::Team;
pub use worker::{Identity, Worker};
pub use workers::{Traffic, Workers};
