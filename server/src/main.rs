//! The `marginalia` binary.
//!
//! [`serve`] opens a database and two doors onto it, [`http`] and [`postgres`]. Each door turns requests into calls
//! on a blocking `Session`, made through [`app::blocking`], and turns the rows that come back into bytes with
//! [`encode`]. The commands in [`cli`] are clients of the HTTP door.

mod access;
mod app;
mod cli;
mod cursor;
mod demo;
mod encode;
mod follow;
mod http;
mod listener;
mod metrics;
mod parameters;
mod postgres;
mod process;
mod serve;
mod tls;
mod upload;
mod worker;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A probabilistic database: SQL over uncertain data, answered with probabilities
#[derive(Parser)]
#[command(name = "marginalia", version)]
enum Command {
    /// Serve a sample corpus with a model and live views, keeping nothing
    Demo(serve::ServeOptions),
    /// Serve a data folder over HTTP and the PostgreSQL protocol
    Serve(serve::FolderOptions),
    /// Ground, sample, tag and evaluate for a server, keeping nothing
    Worker(worker::WorkerOptions),
    /// Run SQL on a server
    Sql(cli::sql::SqlOptions),
    /// Load files or folders into a table on a server, all or nothing
    Load(cli::load::LoadOptions),
    /// Copy a running server's data into a new folder, which `serve --data` can open
    Backup(cli::backup::BackupOptions),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(options) => demo::run(&options).map_err(Into::into),
        Command::Serve(options) => serve::folder(&options).map_err(Into::into),
        Command::Worker(options) => worker::run(&options).map_err(Into::into),
        Command::Sql(options) => cli::sql::run(options),
        Command::Load(options) => cli::load::run(options),
        Command::Backup(options) => cli::backup::run(options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(cli::Failure { status, message }) => {
            eprintln!("error: {}", cli::printable(&message));
            ExitCode::from(status as u8)
        }
    }
}
