//! Tests of the real binary, through its ports and its command line.

mod command_line;
mod demo;
mod docs;
mod harness;
mod http;
mod operations;
mod protocol;
mod security;
