//! A factor with its plan.

use std::collections::BTreeSet;

use datafusion::logical_expr::LogicalPlan;
use marginalia_base::{Code, Error};
use marginalia_planner::tables::stored_scans;

use crate::column::ColumnId;

/// The name of the factor that a `GIVEN` adds. No identifier can be empty.
pub const GIVEN: &str = "";

#[derive(Clone)]
pub(crate) struct PlannedFactor {
    pub name: String,
    /// Optimised. Its one column is the weight.
    pub plan: LogicalPlan,
    /// A learned factor without weights, which is not grounded.
    pub untrained: bool,
}

impl PlannedFactor {
    pub fn columns(&self) -> BTreeSet<ColumnId> {
        let mut columns = BTreeSet::new();
        for (scan, stored) in stored_scans(&self.plan) {
            let uncertain = stored.projection(&scan).into_iter().filter(|&column| stored.is_uncertain(column));
            columns.extend(uncertain.map(|column| ColumnId::new(&stored.table, column)));
        }
        columns
    }

    pub fn tables(&self) -> impl Iterator<Item = String> + use<> {
        stored_scans(&self.plan).into_iter().map(|(_, stored)| stored.table.name.clone())
    }
}

/// Places in a factor's text would be taken for places in the statement that is running.
pub fn blamed(name: &str, error: Error) -> Error {
    let is_named =
        [Code::CHECK_VIOLATION, Code::QUERY_CANCELED].contains(&error.code) || error.message.starts_with("factor ");
    if is_named || name == GIVEN {
        return error;
    }
    Error { message: format!("factor \"{name}\": {}", error.message), position: None, ..error }
}
