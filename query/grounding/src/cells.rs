//! Naming uncertain cells: for good, by column and row, and for the length of one grounding, by a dense number.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use itertools::Itertools;
use marginalia_planner::tables::Stored;
use marginalia_schema::{Catalog, SEGMENT_ROWS, Table};
use marginalia_base::{Code, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::blocks::Blocks;
use crate::{Grounder, Region};

const MOST_CELLS_NAMED: usize = 6;

/// An uncertain column, by a hash of its name: the same in every snapshot and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// Cells of one column in consecutive rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub column: ColumnId,
    /// How many values each can take; 0 in a cluster column.
    pub size: u32,
    pub rows: Range<u32>,
}

impl Run {
    /// Appends `run`, joined to the last one if it follows on from that.
    pub fn push(runs: &mut Vec<Run>, run: Run) {
        match runs.last_mut() {
            Some(last) if last.column == run.column && last.rows.end == run.rows.start => last.rows.end = run.rows.end,
            _ => runs.push(run),
        }
    }
}

/// The first few cells, by table, column and key, for a message.
pub fn describe_cells(catalog: &Catalog, cells: impl IntoIterator<Item = (ColumnId, u32)>) -> String {
    let describe = |(id, row): (ColumnId, u32)| {
        let (_, table, column) = ColumnId::all(catalog).find(|(own, ..)| *own == id)?;
        let segment = &table.segments()[row as usize / SEGMENT_ROWS];
        let value = |key: usize| {
            array_value_to_string(&segment.columns()[key], row as usize % SEGMENT_ROWS).unwrap_or_default()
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

/// The uncertain cells of a region, numbered in the order of their columns and rows.
#[derive(Default)]
pub struct Cells {
    /// For each cell: its evidence, `FREE` or `ABSENT`.
    states: Vec<u32>,
    /// The first cell of each segment, and the segment's cells.
    segments: Vec<(u32, Run)>,
    /// For each column, the first cell of each of its table's segments.
    bases: Vec<(ColumnId, Vec<u32>)>,
    /// The cluster columns, which a region holds whole or not at all. Their cells are *members*, and always free.
    pub clusters: Vec<(ColumnId, Arc<Blocks>)>,
}

const FREE: u32 = u32::MAX;
/// Deleted, or outside the region.
const ABSENT: u32 = u32::MAX - 1;

impl Cells {
    pub fn new(grounder: &Grounder, region: &Region) -> Result<Self> {
        let mut cells = Cells::default();
        for (id, table, column) in ColumnId::all(grounder.catalog) {
            if table.columns[column].cluster && region.rows(&table.name).is_none_or(|rows| !rows.is_empty()) {
                cells.clusters.push((id, Arc::new(Blocks::new(grounder, table, column)?)));
            }
            let size = table.columns[column].domain.as_ref().map_or(0, |domain| domain.len() as u32);
            let mut bases = vec![ABSENT; table.segments().len()];
            for (segment, rows) in Stored::new(table.clone()).within(region.rows(&table.name)).select(&[])?.segments() {
                let evidence = &table.evidence(segment, column);
                let first = (segment * SEGMENT_ROWS) as u32;
                if cells.states.len() + SEGMENT_ROWS >= ABSENT as usize {
                    return Err(Code::PROGRAM_LIMIT_EXCEEDED.error("a database may hold 4 billion uncertain cells"));
                }
                bases[segment] = cells.states.len() as u32;
                cells
                    .segments
                    .push((bases[segment], Run { column: id, size, rows: first..first + evidence.len() as u32 }));
                let states = evidence
                    .iter()
                    .zip(rows)
                    .map(|(evidence, present)| if present { evidence.unwrap_or(FREE) } else { ABSENT });
                cells.states.extend(states);
            }
            cells.bases.push((id, bases));
        }
        Ok(cells)
    }

    pub fn len(&self) -> usize {
        self.states.len()
    }

    /// From a row of the region to its cell in a column.
    pub fn numbering(&self, column: ColumnId) -> impl Fn(u32) -> u32 + Sync {
        let (_, bases) = self.bases.iter().find(|(id, _)| *id == column).expect("every uncertain column is numbered");
        |row| bases[row as usize / SEGMENT_ROWS] + row % SEGMENT_ROWS as u32
    }

    pub fn is_free(&self, cell: u32) -> bool {
        self.states[cell as usize] == FREE
    }

    /// Whether a table applies to the cells as it is.
    #[inline]
    pub fn are_free_and_distinct(&self, cells: &[u32]) -> bool {
        cells.iter().enumerate().all(|(at, cell)| self.is_free(*cell) && !cells[..at].contains(cell))
            && (self.clusters.is_empty() || self.block(cells[0]).is_none_or(|own| self.block(cells[1]) == Some(own)))
    }

    pub fn blocks(&self, column: ColumnId) -> Option<&Arc<Blocks>> {
        self.clusters.iter().find(|(id, _)| *id == column).map(|(_, blocks)| blocks)
    }

    /// The block of a member.
    pub fn block(&self, cell: u32) -> Option<u32> {
        let (column, row) = self.name(cell);
        Some(self.blocks(column)?.place(row).0)
    }

    pub fn evidence(&self, cell: u32) -> Option<u32> {
        Some(self.states[cell as usize]).filter(|&state| state < ABSENT)
    }

    pub fn name(&self, cell: u32) -> (ColumnId, u32) {
        let (base, run) = &self.segments[self.segments.partition_point(|(base, _)| *base <= cell) - 1];
        (run.column, run.rows.start + cell - base)
    }

    /// The cells without evidence, in order, each as a run of one.
    pub fn free(&self) -> impl Iterator<Item = (u32, Run)> {
        let cells = self
            .segments
            .iter()
            .flat_map(|(base, run)| (*base..).zip(run.rows.clone()).map(move |(cell, row)| (cell, run, row)));
        cells
            .filter(|&(cell, ..)| self.is_free(cell))
            .map(|(cell, run, row)| (cell, Run { rows: row..row + 1, ..*run }))
    }
}
