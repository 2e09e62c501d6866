//! Changes to a table's declaration, which its rows must go on obeying.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};

use super::Table;
use crate::{Chunk, Column, SEGMENT_ROWS};

pub const MAX_COLUMNS: usize = 1600;

impl Table {
    pub fn rename(&mut self, name: impl Into<String>) {
        self.name = name.into();
        self.renew_id();
    }

    pub fn rename_column(&mut self, position: usize, name: impl Into<String>) -> Result<()> {
        self.columns[position].name = name.into();
        self.redefined()
    }

    pub fn set_nullable(&mut self, position: usize, nullable: bool) -> Result<()> {
        let name = &self.columns[position].name;
        if nullable && self.primary_key.contains(&position) {
            return Err(Code::INVALID_TABLE_DEFINITION.error(format!("column \"{name}\" is in a primary key")));
        }
        for segment in self.segments.iter().filter(|segment| !nullable && segment.chunks[position].null_count() > 0) {
            if segment.live_values(position)?.null_count() > 0 {
                return Err(Code::NOT_NULL_VIOLATION.error(format!("column \"{name}\" contains null values")));
            }
        }
        self.columns[position].nullable = nullable;
        // Arrow refuses a NULL in such a column even in a row that was deleted.
        self.compact()?;
        self.redefined()
    }

    /// Replaces the column at `position`, or adds one there at the end. `values` has one for each live row, in order.
    pub fn put_column(&mut self, position: usize, column: Column, values: &ArrayRef) -> Result<()> {
        self.compact()?;
        let replaced = position..self.columns.len().min(position + 1);
        for (number, segment) in self.segments.iter_mut().enumerate() {
            let values = values.slice(number * SEGMENT_ROWS, segment.len());
            Arc::make_mut(segment).chunks.splice(replaced.clone(), [Chunk::new(column.encode(&values)?)]);
        }
        self.columns.splice(replaced, [column]);
        self.redefined()?;
        self.keys.iter().filter(|key| key.columns.contains(&position)).try_for_each(|key| self.check_all_rows(key))
    }

    /// Keys that hold the column go with it.
    pub fn drop_column(&mut self, position: usize) -> Result<()> {
        self.columns.remove(position);
        self.keys.retain(|key| !key.columns.contains(&position));
        for column in self.keys.iter_mut().flat_map(|key| &mut key.columns) {
            *column -= usize::from(*column > position);
        }
        self.redefined()?;
        for segment in &mut self.segments {
            Arc::make_mut(segment).chunks.remove(position);
        }
        Ok(())
    }

    /// Checks the declaration after a change, and gives the table a new id.
    pub(super) fn redefined(&mut self) -> Result<()> {
        if self.columns.is_empty() {
            return Err(Code::INVALID_TABLE_DEFINITION.error(format!("table \"{}\" needs a column", self.name)));
        }
        if self.columns.len() > MAX_COLUMNS {
            return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(format!("a table can have at most {MAX_COLUMNS} columns")));
        }
        if let Some(name) = self.columns.iter().map(|column| &column.name).duplicates().next() {
            return Err(repeated_column(name));
        }
        if let Some(column) = self.columns.iter().find(|column| column.is_uncertain() && !column.nullable) {
            let message = format!("uncertain column \"{}\" cannot be NOT NULL or an identity", column.name);
            let hint = "It has a value in every world, and NULL is how a row leaves that value open.";
            return Err(Code::INVALID_TABLE_DEFINITION.error(message).with_hint(hint));
        }
        let primary = self.keys.iter().find(|key| key.kind == super::KeyKind::Primary);
        self.primary_key = primary.map_or(Vec::new(), |key| key.columns.clone());
        self.renew_id();
        Ok(())
    }
}

pub(super) fn repeated_column(name: &str) -> Error {
    Code::DUPLICATE_COLUMN.error(format!("column \"{name}\" is specified more than once"))
}
