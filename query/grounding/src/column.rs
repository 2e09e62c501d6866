//! Naming uncertain cells for good, by column and row.

use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use datafusion::arrow::util::display::array_value_to_string;
use itertools::Itertools;
use marginalia_schema::{Catalog, Table};
use xxhash_rust::xxh3::xxh3_64;

const MOST_CELLS_NAMED: usize = 6;

/// An uncertain column, by a hash of its name: the same in every snapshot and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct ColumnId(pub(crate) u64);

impl ColumnId {
    pub fn new(table: &Table, column: usize) -> Self {
        ColumnId(xxh3_64(format!("{}\0{}", table.name, table.columns[column].name).as_bytes()))
    }

    pub fn all(catalog: &Catalog) -> impl Iterator<Item = (ColumnId, &Arc<Table>, usize)> {
        let columns =
            catalog.tables.values().flat_map(|table| (0..table.columns.len()).map(move |column| (table, column)));
        let uncertain = columns.filter(|(table, column)| table.columns[*column].is_uncertain());
        uncertain.map(|(table, column)| (ColumnId::new(table, column), table, column))
    }
}

/// What a cell ranges over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellKind {
    /// A domain of this size.
    Values(u32),
    /// The rows of its block, one of which names its cluster. Such a cell is a *member*.
    Member,
}

impl CellKind {
    /// The size of its domain, which is empty for a member.
    pub fn size(self) -> u32 {
        match self {
            CellKind::Values(size) => size,
            CellKind::Member => 0,
        }
    }
}

/// Cells of one column in consecutive rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CellRange {
    pub column: ColumnId,
    pub kind: CellKind,
    pub rows: Range<u32>,
}

impl CellRange {
    /// Appends `range`, joined to the last one if it follows on from that.
    pub fn push(ranges: &mut Vec<CellRange>, range: CellRange) {
        match ranges.last_mut() {
            Some(last) if last.column == range.column && last.rows.end == range.rows.start => {
                last.rows.end = range.rows.end
            }
            _ => ranges.push(range),
        }
    }
}

/// The first few cells, by table, column and key, for a message.
pub fn describe_cells(catalog: &Catalog, cells: impl IntoIterator<Item = (ColumnId, u32)>) -> String {
    let describe = |(id, row): (ColumnId, u32)| {
        let (_, table, column) = ColumnId::all(catalog).find(|(own, ..)| *own == id)?;
        let value = |key: usize| {
            table.gather(key, &[row]).and_then(|value| Ok(array_value_to_string(&value, 0)?)).unwrap_or_default()
        };
        let key =
            table.primary_key.iter().map(|&key| format!("{} = {}", table.columns[key].name, value(key))).join(", ");
        Some(format!("{}.{} ({key})", table.name, table.columns[column].name))
    };
    let mut names: Vec<String> = cells.into_iter().unique().take(MOST_CELLS_NAMED + 1).filter_map(describe).collect();
    if let Some(more) = names.get_mut(MOST_CELLS_NAMED) {
        *more = "...".into();
    }
    names.join(", ")
}
