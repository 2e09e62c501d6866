//! What a user may say of a file, where the file itself leaves two readings open.

use std::str::FromStr;

use marginalia_base::{Code, Error, Result, parse_boolean};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A WHATWG label. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// An unquoted field of CSV or TSV that is NULL in every column, as the empty one is.
    pub null: Option<String>,
    pub header: Option<HeaderLine>,
    /// The name of a workbook's sheet.
    pub sheet: Option<String>,
    pub decimal: Option<Decimal>,
    /// The columns of a new table that are text, whatever they hold.
    pub text: Vec<String>,
    /// The tags that the numbers from 0 stand for, among tokens in JSON.
    pub labels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderLine {
    Absent,
    /// The first line that is no title, even if it looks like a row.
    Present,
    At(u64),
}

impl FromStr for HeaderLine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.parse(), parse_boolean(text)) {
            (Ok(line @ 1..), _) => Ok(HeaderLine::At(line)),
            (_, Some(true)) => Ok(HeaderLine::Present),
            (_, Some(false)) => Ok(HeaderLine::Absent),
            _ => Err(Code::INVALID_PARAMETER_VALUE.error("header must be true, false or the number of a line")),
        }
    }
}

/// What is known of a file's decimal mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Decimal {
    #[default]
    Unknown,
    /// Some field has a decimal comma, so a point may set off thousands.
    MaybeComma,
    /// Semicolons separate the fields, as they do where a comma is the mark.
    LikelyComma,
    /// The same, but a point is PostgreSQL's.
    CommaOrPoint,
    Comma,
    Point,
}

impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "," | "comma" => Ok(Decimal::Comma),
            "." | "point" => Ok(Decimal::Point),
            _ => Err(Code::INVALID_PARAMETER_VALUE.error("decimal must be comma or point")),
        }
    }
}
