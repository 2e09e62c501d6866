//! Tests of the real binary, through its ports and its command line.

#![expect(clippy::result_large_err, reason = "an error of the HTTP client holds a whole response")]

mod command_line;
mod crash;
mod demo;
mod docs;
mod extremes;
mod harness;
mod http;
mod hub;
mod memory;
mod operations;
mod protocol;
mod security;
mod soak;
mod threads;
mod workers;
