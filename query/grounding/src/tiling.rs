//! Tracts that can stand alone: each is grounded as well from its own rows as from the whole catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use marginalia_algebra::Node;
use marginalia_base::Result;
use marginalia_planner::tables::{RowSet, StoredColumn};

use crate::factors::Factors;
use crate::ranges::Ranges;
use crate::slice_keys::{Scans, SliceKey, keys};

pub struct Tiling {
    /// The uncertain table, and the column of it that is cut.
    pub table: String,
    pub(crate) column: usize,
    /// For each tract, its rows of each table that is cut. It needs all of any other.
    pub tracts: Vec<BTreeMap<String, Arc<RowSet>>>,
}

impl Factors<'_> {
    pub fn tiling(&self) -> Result<Option<Tiling>> {
        Ranges::new(self)?.filter(Ranges::can_stand_alone).map(|ranges| ranges.tiling()).transpose()
    }
}

impl Tiling {
    /// Whether the rows of a node are the union of those that it has in each tract.
    pub fn is_local(&self, node: &Node, scans: &Scans) -> bool {
        let leaves = node.leaves();
        if leaves.iter().any(|&leaf| scans[leaf].is_none_or(|scan| scan.stored.table.name != self.table)) {
            return false;
        }
        let holds = |key: &SliceKey, wanted: StoredColumn| {
            let column = |leaf: usize| Some(scans[leaf]?.stored.columns[key.column(leaf)?]);
            leaves.iter().all(|&leaf| column(leaf) == Some(wanted))
        };
        let keeps_to_tracts =
            |key: &SliceKey| holds(key, StoredColumn::Declared(self.column)) || holds(key, StoredColumn::RowNumber);
        match node.operator.is_linear() {
            true => node.inputs.iter().all(|input| self.is_local(input, scans)),
            false => keys(node, scans).iter().any(keeps_to_tracts),
        }
    }
}
