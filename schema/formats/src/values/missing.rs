//! The usual markers of a missing value, which are NULL in a column that is not text.

use std::collections::BTreeMap;
use std::sync::Mutex;

use itertools::Itertools;
use marginalia_base::{Control, Result};

use super::{Cell, ColumnReader, Readings};
use crate::names::shown;

const MARKERS: [&str; 19] = [
    "NA", "N/A", "N.A.", "#N/A", "<NA>", "NULL", "None", "NaT", "\\N", "-", "?", "#DIV/0!", "#VALUE!", "#REF!",
    "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!",
];

pub fn is_missing(text: &str) -> bool {
    let trimmed = text.trim();
    !text.ends_with(|c: char| c.is_ascii_digit()) && MARKERS.iter().any(|it| it.eq_ignore_ascii_case(trimmed))
}

/// How often each marker was read as NULL, by column.
#[derive(Default)]
pub struct Missing(Mutex<BTreeMap<String, BTreeMap<String, usize>>>);

impl Missing {
    /// Markers are looked for only in cells that cannot be read as they are.
    pub fn read(&self, reader: &ColumnReader, cells: &mut [Cell]) -> Result<Readings> {
        match reader.read(cells) {
            Err(_) if self.blank(&reader.column.name, cells) => reader.read(cells),
            readings => readings,
        }
    }

    /// Makes NULL of each marker, and says whether there was one.
    fn blank(&self, column: &str, cells: &mut [Cell]) -> bool {
        let markers = cells.iter_mut().filter_map(|cell| cell.take_if(|text| is_missing(text))).counts();
        let mut columns = self.0.lock().expect("counting does not panic");
        for (marker, count) in &markers {
            *columns.entry(column.to_owned()).or_default().entry(marker.trim().to_owned()).or_default() += count;
        }
        !markers.is_empty()
    }

    pub fn report(self, control: &Control) {
        for (column, markers) in self.0.into_inner().expect("counting does not panic") {
            let markers = markers.iter().map(|(marker, count)| format!("{} ({count})", shown(marker))).join(", ");
            control.notice(format!("column {}: read as NULL: {markers}", shown(&column)));
        }
    }
}
