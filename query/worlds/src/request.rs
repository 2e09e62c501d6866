//! The terms in which worlds are asked for.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::Control;
use marginalia_grounding::{CellRange, ColumnId};
use marginalia_planner::tables::RowSet;
use marginalia_sampler::Options;
use marginalia_sampler::calibration::ModelError;

/// Some cells, by column.
pub type Reads = Vec<(ColumnId, Arc<RowSet>)>;

pub fn is_read(ranges: &[CellRange], reads: &Reads) -> bool {
    reads
        .iter()
        .any(|(column, rows)| ranges.iter().any(|range| range.column == *column && rows.overlaps(range.rows.clone())))
}

/// A sequence of batches of worlds. Equal sources give equal worlds at equal effort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Source {
    pub seed: Option<u64>,
    pub options: Options,
    pub model_error: ModelError,
}

/// How long work may go on. Past the deadline the answer is made of what there is; the control makes it an error.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub control: &'a Control,
    pub deadline: Instant,
}

impl Budget<'_> {
    pub fn is_spent(&self) -> bool {
        self.control.check().is_err() || Instant::now() >= self.deadline
    }
}

/// Which worlds a worker is asked for, and how long it may take.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Wanted {
    pub source: Source,
    pub batches: Range<u32>,
    microseconds: u64,
}

impl Wanted {
    pub fn new(source: Source, batches: Range<u32>, budget: Budget) -> Self {
        let microseconds = budget.deadline.saturating_duration_since(Instant::now()).as_micros() as u64;
        Wanted { source, batches, microseconds }
    }

    /// From now.
    pub fn budget<'a>(&self, control: &'a Control) -> Budget<'a> {
        Budget { control, deadline: Instant::now() + Duration::from_micros(self.microseconds) }
    }
}
