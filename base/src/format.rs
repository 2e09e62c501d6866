//! The formats of files, as statements and requests name them.

use std::str::FromStr;

use crate::{Code, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// With a header. The delimiter is found from the file.
    Csv,
    Tsv,
    /// One object a line, or all rows in one array.
    Json,
    /// One sheet of a workbook, read as its CSV would be.
    Xlsx,
    Parquet,
    /// An Arrow IPC stream.
    Arrow,
    /// One token a line, with its tag.
    Conll,
    /// Prose, one document a file.
    Text,
    /// The input of PostgreSQL's `COPY`: columns by position, and nothing guessed.
    Copy(CopyOptions),
    /// The binary format of `COPY`.
    Binary,
}

impl Format {
    const OF_FILES: [Format; 8] = {
        use Format::*;
        [Csv, Tsv, Json, Xlsx, Parquet, Arrow, Conll, Text]
    };

    /// Those that a user may name, as a message lists them.
    pub fn names() -> String {
        Format::OF_FILES.each_ref().map(Format::name).join(", ")
    }

    /// The format that a file's extension stands for.
    pub fn of_file(name: &str) -> Option<Format> {
        let name = name.to_lowercase();
        match name.strip_suffix(".gz").unwrap_or(&name) {
            name if name.ends_with(".conll.txt") => Some(Format::Conll),
            name => match name.rsplit_once('.')?.1 {
                "csv" => Some(Format::Csv),
                "tsv" | "tab" => Some(Format::Tsv),
                "jsonl" | "ndjson" | "json" => Some(Format::Json),
                "xlsx" | "xlsm" => Some(Format::Xlsx),
                "parquet" => Some(Format::Parquet),
                "arrow" | "arrows" => Some(Format::Arrow),
                "conll" | "conllu" | "iob" | "iob2" | "bio" | "bioes" => Some(Format::Conll),
                "txt" | "text" | "md" => Some(Format::Text),
                _ => None,
            },
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Format::Csv => "csv",
            Format::Tsv => "tsv",
            Format::Json => "jsonl",
            Format::Xlsx => "xlsx",
            Format::Parquet => "parquet",
            Format::Arrow => "arrow",
            Format::Conll => "conll",
            Format::Text => "text",
            Format::Copy(_) => "copy",
            Format::Binary => "binary",
        }
    }

    /// Whether the rows are tokens, numbered on from the table's last.
    pub fn is_tokens(&self) -> bool {
        matches!(self, Format::Conll | Format::Text)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        // One reader takes both lines of objects and an array of them.
        let name = if name.eq_ignore_ascii_case("json") { "jsonl" } else { name };
        Format::OF_FILES.into_iter().find(|format| format.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let error = Code::INVALID_PARAMETER_VALUE.error(format!("unknown format \"{name:.60}\""));
            error.with_hint(format!("The formats are {}.", Format::names()))
        })
    }
}

/// The options of `COPY ... FROM`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    pub csv: bool,
    pub header: bool,
    pub delimiter: u8,
    pub null: String,
    pub quote: u8,
    pub escape: u8,
    pub force_null: Vec<String>,
    pub force_not_null: Vec<String>,
}

impl CopyOptions {
    pub fn text() -> Self {
        CopyOptions { csv: false, delimiter: b'\t', null: "\\N".to_owned(), ..CopyOptions::csv() }
    }

    pub fn csv() -> Self {
        CopyOptions {
            csv: true,
            header: false,
            delimiter: b',',
            null: String::new(),
            quote: b'"',
            escape: b'"',
            force_null: Vec::new(),
            force_not_null: Vec::new(),
        }
    }
}
