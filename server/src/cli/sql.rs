//! `marginalia sql`: runs statements and prints the last one's result.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::client::{Client, ClientOptions};
use super::{Failure, Status, about, counted, cut_short, table};
use crate::http::header;

#[derive(clap::Args)]
pub struct SqlOptions {
    /// The statements, which run as one transaction [default: standard input]
    sql: Option<String>,
    /// Read the statements from this file
    #[arg(short, long, conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// How to print rows [default: table on a terminal, csv elsewhere]
    #[arg(long)]
    format: Option<Format>,
    /// A setting for these statements, such as tolerance=0.01
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, Value)>,
    /// The value of $1, then of $2, and so on
    #[arg(long = "param", value_name = "VALUE", allow_hyphen_values = true)]
    parameters: Vec<String>,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Aligned, with probability bars
    Table,
    /// Exact, for programs
    Csv,
    /// CSV in which no text can run as a formula
    Spreadsheet,
    Json,
    /// An Arrow IPC stream
    Arrow,
    Parquet,
}

pub fn run(options: SqlOptions) -> Result<(), Failure> {
    let text = match (options.sql, &options.file) {
        (Some(sql), _) => sql,
        (None, Some(file)) => std::fs::read_to_string(file).map_err(about(file))?,
        (None, None) if io::stdin().is_terminal() => {
            return Err(Status::Usage.because("give the SQL as an argument, with --file, or on standard input"));
        }
        (None, None) => io::read_to_string(io::stdin()).map_err(about(Path::new("standard input")))?,
    };
    let sql = text.trim_start_matches('\u{feff}');
    let format = options.format.unwrap_or(if io::stdout().is_terminal() { Format::Table } else { Format::Csv });
    let served = match format {
        Format::Table | Format::Arrow => "arrow",
        Format::Csv => "csv",
        Format::Spreadsheet => "spreadsheet",
        Format::Json => "json",
        Format::Parquet => "parquet",
    };

    let client = Client::new(&options.client)?;
    let body = json!({"sql": sql, "params": options.parameters, "settings": Map::from_iter(options.settings)});
    let request = client.request("POST", "/sql").query("format", served).set("Content-Type", "application/json");
    let response = client.send(request, body.to_string().as_bytes(), sql)?;

    let command = response.header(header::COMMAND).map(str::to_owned);
    let worlds = response.header(header::WORLDS).and_then(|worlds| worlds.parse().ok());
    let mut out = io::stdout().lock();
    let printed = match format {
        Format::Table => table::print(response.into_reader(), &mut out).and_then(|rows| match (rows, worlds) {
            (Some(rows), Some(worlds)) => {
                writeln!(out, "({}, from {})", counted(rows, "row"), counted(worlds, "world"))
            }
            (Some(rows), None) => writeln!(out, "({})", counted(rows, "row")),
            (None, _) => writeln!(out, "{}", command.unwrap_or_default()),
        }),
        _ => io::copy(&mut response.into_reader(), &mut out).map(drop),
    };
    match printed.and_then(|()| out.flush()) {
        // The reader of a pipe, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(cut_short(error)),
        Ok(()) => Ok(()),
    }
}

fn setting(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.into()))
}
