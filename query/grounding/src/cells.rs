//! The cells of one grounding, each with a dense number.

use std::sync::Arc;

use marginalia_base::{Code, Result};
use marginalia_planner::tables::Stored;
use marginalia_schema::SEGMENT_ROWS;

use crate::blocks::Blocks;
use crate::column::{CellKind, CellRange, ColumnId};
use crate::grounder::Grounder;
use crate::region::Region;

/// The uncertain cells of a region, numbered in the order of their columns and rows.
#[derive(Default)]
pub struct Cells {
    /// For each cell: its evidence, `FREE` or `ABSENT`.
    states: Vec<u32>,
    /// The first cell of each segment, and the segment's cells.
    segments: Vec<(u32, CellRange)>,
    /// For each column, the first cell of each of its table's segments.
    bases: Vec<(ColumnId, Vec<u32>)>,
    /// The cluster columns. Their cells are *members*, and always free.
    pub clusters: Vec<(ColumnId, Arc<Blocks>)>,
}

const FREE: u32 = u32::MAX;
/// Deleted, or outside the region.
const ABSENT: u32 = u32::MAX - 1;

impl Cells {
    pub fn new(grounder: &Grounder, region: &Region) -> Result<Self> {
        let mut cells = Cells::default();
        for (id, table, column) in ColumnId::all(grounder.catalog) {
            if table.columns[column].is_cluster() {
                cells.clusters.push((id, Arc::new(Blocks::new(grounder, table, column, region)?)));
            }
            let kind =
                table.columns[column].domain().map_or(CellKind::Member, |domain| CellKind::Values(domain.len() as u32));
            let mut bases = vec![ABSENT; table.segments().len()];
            for (segment, rows) in Stored::new(table.clone()).within(region.rows(&table.name)).select(&[])?.segments() {
                let evidence = &table.evidence(segment, column)?;
                let first = (segment * SEGMENT_ROWS) as u32;
                if cells.states.len() + SEGMENT_ROWS >= ABSENT as usize {
                    return Err(Code::PROGRAM_LIMIT_EXCEEDED.error("a database may hold 4 billion uncertain cells"));
                }
                bases[segment] = cells.states.len() as u32;
                cells
                    .segments
                    .push((bases[segment], CellRange { column: id, kind, rows: first..first + evidence.len() as u32 }));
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
    #[inline(always)]
    pub fn are_free_and_distinct(&self, cells: &[u32]) -> bool {
        cells.iter().enumerate().all(|(at, &cell)| self.is_free(cell) && cells[..at].iter().all(|&other| other != cell))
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
        let (base, range) = &self.segments[self.segments.partition_point(|(base, _)| *base <= cell) - 1];
        (range.column, range.rows.start + cell - base)
    }

    /// The cells without evidence, in order, each as a range of one.
    pub fn free(&self) -> impl Iterator<Item = (u32, CellRange)> {
        let cells = self
            .segments
            .iter()
            .flat_map(|(base, range)| (*base..).zip(range.rows.clone()).map(move |(cell, row)| (cell, range, row)));
        cells
            .filter(|&(cell, ..)| self.is_free(cell))
            .map(|(cell, range, row)| (cell, CellRange { rows: row..row + 1, ..*range }))
    }
}
