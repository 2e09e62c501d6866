//! `INSERT ... ON CONFLICT`.
//!
//! The key's index finds the rows in the way. `DO UPDATE` then runs over two small tables of equal length, those rows
//! and the excluded ones, so it never scans the table itself.

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::{concat, take_arrays};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::{ConflictTarget, Filter, OnConflict, Query, Write, quote_identifier};
use marginalia_schema::{Conflict, Key, Table};

use super::returning::certain_table;
use super::update::{self, Matches};
use crate::execution::Execution;

pub fn execute(
    execution: &Execution,
    write: &Write,
    on_conflict: &OnConflict,
    table: &mut Table,
    batches: &[Vec<ArrayRef>],
) -> Result<Vec<u32>> {
    let arbiters = arbiters(table, &on_conflict.target)?;
    if batches.is_empty() {
        return Ok(Vec::new());
    }
    let mut proposed = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        let pieces: Vec<ArrayRef> = batches.iter().map(|batch| column.convert(&batch[position])).try_collect()?;
        proposed.push(concat(&pieces.iter().map(|piece| &**piece).collect::<Vec<&dyn Array>>())?);
    }
    let pick = |indices: &[u32]| take_arrays(&proposed, &UInt32Array::from(indices.to_vec()), None);
    let conflicts = table.conflicts(&arbiters, &proposed)?;
    // For each proposed row, the stored row that it became or changed.
    let mut written = vec![None; conflicts.len()];

    if !on_conflict.assignments.is_empty() {
        let stored = |(conflict, index): (&Option<Conflict>, u32)| match conflict {
            Some(Conflict::StoredRow(row)) => Some((*row, index)),
            _ => None,
        };
        let (rows, indices): (Vec<u32>, Vec<u32>) = conflicts.iter().zip(0..).filter_map(stored).sorted().unzip();
        if conflicts.contains(&Some(Conflict::EarlierRow)) || rows.iter().tuple_windows().any(|(a, b)| a == b) {
            let error = Code::CARDINALITY_VIOLATION.error("ON CONFLICT DO UPDATE cannot affect a row a second time");
            return Err(error.with_hint("Give each key only once."));
        }
        let paired = execution.with_tables(tables(table, &rows, pick(&indices)?, execution.control)?);
        let mut matches = Matches::find(&paired, &query(write, table, on_conflict)?)?;
        for row in &mut matches.rows {
            written[indices[*row as usize] as usize] = Some(rows[*row as usize]);
            *row = rows[*row as usize];
        }
        matches.assign(execution, &on_conflict.assignments, table)?;
    }

    let fresh: Vec<u32> = conflicts.iter().positions(Option::is_none).map(|index| index as u32).collect();
    for (&index, row) in fresh.iter().zip(table.insert(vec![pick(&fresh)?], execution.control)?) {
        written[index as usize] = Some(row);
    }
    Ok(written.into_iter().flatten().collect())
}

fn arbiters<'a>(table: &'a Table, target: &ConflictTarget) -> Result<Vec<&'a Key>> {
    let key = match target {
        ConflictTarget::Any => return Ok(table.unique_keys().collect()),
        ConflictTarget::Constraint(name) => table.unique_keys().find(|key| key.name == *name),
        ConflictTarget::Columns(names) => {
            let columns = table.positions(names)?;
            table.unique_keys().find(|key| key.columns.iter().sorted().eq(columns.iter().sorted()))
        }
    };
    let missing = || Code::INVALID_COLUMN_REFERENCE.error("no primary key or unique constraint matches ON CONFLICT");
    Ok(vec![key.ok_or_else(missing)?])
}

/// The stored rows, still uncertain where the table is, and beside them the excluded ones.
pub fn tables(table: &Table, rows: &[u32], excluded: Vec<ArrayRef>, control: &Control) -> Result<[Table; 2]> {
    let mut existing = table.clone();
    existing.truncate();
    existing.rename("#existing");
    existing.insert(vec![table.read(rows)?], control)?;
    Ok([existing, certain_table("#excluded", table, excluded, control)?])
}

pub fn query(write: &Write, table: &Table, on_conflict: &OnConflict) -> Result<Query> {
    let (alias, column) = (quote_identifier(&write.alias), quote_identifier(&table.columns[0].name));
    let from = format!(
        "\"#existing\" AS {alias} JOIN \"#excluded\" AS excluded \
         ON stored_row({alias}.{column}) = stored_row(excluded.{column})"
    );
    let filter = Filter { from: Vec::new(), condition: on_conflict.condition.clone() };
    update::query_from(&from, write, table, &update::computed(table, &on_conflict.assignments)?, &filter)
}
