//! The commands that talk to a running server, over its HTTP interface.

pub mod backup;
mod client;
pub mod load;
pub mod sql;
mod table;

use std::fmt::Display;
use std::io;
use std::path::Path;

/// Why a command did not succeed.
pub struct Failure {
    pub status: Status,
    pub message: String,
}

/// The exit status. A wrong command line is 2, which is also what clap gives.
#[derive(Clone, Copy)]
pub enum Status {
    Failed = 1,
    Usage = 2,
    NoConnection = 3,
}

impl Status {
    fn because(self, message: impl Display) -> Failure {
        Failure { status: self, message: message.to_string() }
    }
}

impl From<marginalia_base::Error> for Failure {
    fn from(error: marginalia_base::Error) -> Self {
        let hint = error.hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
        Status::Failed.because(error.message + &hint)
    }
}

fn about(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Status::Failed.because(format_args!("{}: {error}", path.display()))
}

fn cut_short(error: io::Error) -> Failure {
    Status::Failed.because(format_args!("the output is incomplete: {error}"))
}

/// The text with its control characters spelled out, so that data cannot send commands to a terminal.
pub fn printable(text: &str) -> String {
    let spelled = |character: char| match character {
        '\n' => "\n".to_owned(),
        control if control.is_control() => control.escape_default().to_string(),
        other => other.to_string(),
    };
    text.chars().map(spelled).collect()
}

/// "1 row", "1,204 rows".
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
