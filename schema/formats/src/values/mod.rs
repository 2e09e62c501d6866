//! Cells of text into typed columns.
//!
//! The standard spelling is tried first, and is the fast path. Any other is read under two conventions: decimal point
//! and month first, or decimal comma and day first. A column takes the convention that fits all of its values; if
//! both fit and they disagree, as on `01/02/2024`, the file is refused.

pub mod missing;
mod plain;
mod spelling;
mod standard;

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_schema::Column;
use marginalia_values::storable_type;

use self::spelling::{Convention, respell};
pub use self::spelling::{may_be_thousands, needs_decimal_comma};
use super::Decimal;
use super::names::shown;

pub type Cell<'a> = Option<Cow<'a, str>>;

/// Some rows of one column, as each convention reads them.
pub struct Readings {
    arrays: [Result<ArrayRef>; 2],
    /// What to do if both conventions fit the whole column, where they disagree on these rows.
    tie: Option<Result<Convention>>,
}

impl Readings {
    fn agreed(array: ArrayRef) -> Self {
        Readings { arrays: [Ok(array.clone()), Ok(array)], tie: None }
    }

    /// Cells that would be kept as text, if they are [`plain`] values.
    pub fn plain(cells: &[Cell], decimal: Decimal) -> Option<Self> {
        plain::values(cells, decimal).map(Readings::agreed)
    }

    pub fn under(&self, convention: Convention) -> Result<ArrayRef> {
        self.arrays[convention as usize].clone()
    }

    /// The convention of a whole column.
    pub fn settle<'a>(mut parts: impl Iterator<Item = &'a Readings> + Clone) -> Result<Convention> {
        let fitted = |convention: Convention| parts.clone().position(|part| part.arrays[convention as usize].is_err());
        match Convention::BOTH.map(fitted) {
            [None, None] => parts.find_map(|part| part.tie.clone()).unwrap_or(Ok(Convention::American)),
            // If neither fits, the one that went further has the more telling error.
            [Some(american), european] if european.is_none_or(|part| part > american) => Ok(Convention::European),
            _ => Ok(Convention::American),
        }
    }
}

/// Reads the cells of one column of one portion.
pub struct ColumnReader<'a> {
    pub column: &'a Column,
    pub decimal: Decimal,
    /// Where a row of the portion is in the file, such as "line 7".
    pub place: &'a dyn Fn(usize) -> String,
}

impl ColumnReader<'_> {
    pub fn read(&self, cells: &[Cell]) -> Result<Readings> {
        let data_type = &self.column.data_type;
        let Ok(array) = self.parse(cells) else { return self.read_respelled(cells) };
        let mut readings = Readings::agreed(array);
        if data_type.is_numeric()
            && !data_type.is_integer()
            && let Some(row) = cells.iter().position(|cell| cell.as_ref().is_some_and(|text| text.contains('.')))
        {
            let mut pointed = cells.iter().flatten().filter(|text| text.contains('.'));
            if matches!(self.decimal, Decimal::MaybeComma | Decimal::LikelyComma | Decimal::Comma)
                && pointed.all(|text| may_be_thousands(text))
            {
                return self.read_respelled(cells);
            }
            let cause = "has a decimal point, but other rows have a decimal comma";
            readings.arrays[Convention::European as usize] = Err(self.invalid(row, &cells[row], cause));
        }
        Ok(readings)
    }

    /// Reads values that are typed already. Going by way of text refuses what a cast would round or cut.
    pub fn convert(&self, array: &ArrayRef) -> Result<Readings> {
        let (from, to) = (array.data_type(), &self.column.data_type);
        let is_lossless = to == &DataType::Utf8View
            || (from.is_integer() && to.is_integer())
            || storable_type(from).is_ok_and(|stored| &stored == to)
            || matches!((from, to), (DataType::Timestamp(..), DataType::Timestamp(..)));
        if is_lossless
            && let Ok(array) = cast(array, to)
            && self.first_misfit(&array).is_none()
        {
            return Ok(Readings::agreed(array));
        }
        let text = cast(array, &DataType::Utf8View).map_err(|error| {
            let name = shown(&self.column.name);
            Code::DATATYPE_MISMATCH.error(format!("column {name} of type {from} cannot be read: {error}"))
        })?;
        self.read(&text.as_string_view().iter().map(|text| text.map(Cow::Borrowed)).collect_vec())
    }

    fn read_respelled(&self, cells: &[Cell]) -> Result<Readings> {
        let favours_comma = !matches!(self.decimal, Decimal::Unknown | Decimal::Point);
        let parsed = Convention::BOTH.map(|convention| {
            let respelled = cells.iter().map(|cell| respell(cell.as_ref()?, self.column, convention, favours_comma));
            self.parse(&respelled.collect_vec())
        });
        let tie = match &parsed {
            [Err(american), Err(european)] => {
                let row = *american.max(european);
                return Err(self.refusal(row, &cells[row]));
            }
            [Ok(american), Ok(european)] => {
                let compare = make_comparator(american, european, Default::default())?;
                (0..cells.len()).find(|&row| compare(row, row).is_ne()).map(|row| self.break_tie(row, &cells[row]))
            }
            _ => None,
        };
        let mixed = |row: usize| self.invalid(row, &cells[row], "is not spelled as the column's other values are");
        Ok(Readings { arrays: parsed.map(|array| array.map_err(mixed)), tie })
    }

    /// The column, or the first row that it cannot hold.
    fn parse(&self, cells: &[Cell]) -> Result<ArrayRef, usize> {
        let array = standard::parse(cells, &self.column.data_type)?;
        self.first_misfit(&array).map_or(Ok(array), Err)
    }

    fn first_misfit(&self, array: &ArrayRef) -> Option<usize> {
        let Some(domain) = self.column.domain() else {
            let nulls = array.nulls().filter(|_| !self.column.nullable)?;
            return nulls.iter().position(|is_valid| !is_valid);
        };
        let (domain, values) = (cast(domain, &DataType::Utf8View).ok()?, cast(array, &DataType::Utf8View).ok()?);
        let domain: HashSet<_> = domain.as_string_view().iter().chain([None]).collect();
        values.as_string_view().iter().position(|value| !domain.contains(&value))
    }

    fn break_tie(&self, row: usize, cell: &Cell) -> Result<Convention> {
        let (cause, hint) = match self.column.data_type.is_numeric() {
            true => match self.decimal {
                Decimal::Point => return Ok(Convention::American),
                Decimal::Comma => return Ok(Convention::European),
                Decimal::LikelyComma | Decimal::CommaOrPoint
                    if cell.as_ref().is_some_and(|text| text.contains(',')) =>
                {
                    return Ok(Convention::European);
                }
                _ => ("is ambiguous: its mark may set off decimals or thousands", "Set decimal to comma or point."),
            },
            false => ("is ambiguous: the day or the month may come first", "Write dates as 2024-01-31."),
        };
        let mut error = self.invalid(row, cell, cause).with_hint(format!("{hint} Or declare the column as text."));
        error.code = Code::DATA_EXCEPTION;
        Err(error)
    }

    /// Why no convention reads a cell.
    fn refusal(&self, row: usize, cell: &Cell) -> Error {
        let data_type = &self.column.data_type;
        let text = cell.as_deref().unwrap_or_default().trim();
        let (code, cause) = match (self.column.domain(), data_type) {
            _ if text.is_empty() => (Code::NOT_NULL_VIOLATION, "is empty, but the column needs a value".to_owned()),
            (Some(domain), _) => {
                let values = cast(domain, &DataType::Utf8View).unwrap_or_else(|_| domain.clone());
                let values = values.as_string_view_opt().into_iter().flatten().flatten().take(20).map(shown).join(", ");
                let more = if domain.len() > 20 { ", ..." } else { "" };
                (Code::INVALID_TEXT_REPRESENTATION, format!("is not among the column's values: {values}{more}"))
            }
            _ if data_type.is_numeric() && standard::is_out_of_range(text, data_type) => {
                (Code::NUMERIC_VALUE_OUT_OF_RANGE, "is out of the column's range".to_owned())
            }
            _ => (Code::INVALID_TEXT_REPRESENTATION, format!("is not {}", standard::description(data_type))),
        };
        let mut error = self.invalid(row, cell, &cause);
        error.code = code;
        error
    }

    fn invalid(&self, row: usize, cell: &Cell, cause: &str) -> Error {
        let value = cell.as_deref().map_or("the field".to_owned(), shown);
        let (place, name) = ((self.place)(row), shown(&self.column.name));
        Code::INVALID_TEXT_REPRESENTATION.error(format!("{place}, column {name}: {value} {cause}"))
    }
}

fn cast(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}
