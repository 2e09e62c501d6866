//! What a plan can scan: stored tables, and tables that the engine computes from sampled worlds.

mod computed;
mod pieces;
mod row_set;
mod select;
pub mod spans;
mod stored;

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};

pub use computed::{Computation, Computed, Statistic, Summation, fill_computed};
pub use pieces::Pieces;
pub use row_set::RowSet;
pub use select::one_of;
pub(crate) use spans::Spans;
pub use stored::{Stored, StoredColumn};

/// The table behind a scan, if it is a `T`.
pub fn provider<T: TableProvider>(scan: &TableScan) -> Option<Arc<T>> {
    let provider: Arc<dyn Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
    provider.downcast().ok()
}

pub fn scans<T: TableProvider>(plan: &LogicalPlan) -> Vec<(TableScan, Arc<T>)> {
    let mut scans = Vec::new();
    let visited = plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            scans.extend(provider(scan).map(|provider| (scan.clone(), provider)));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.expect("the visitor does not fail");
    scans
}

pub fn stored_scans(plan: &LogicalPlan) -> Vec<(TableScan, Arc<Stored>)> {
    scans(plan)
}

/// Whether a plan, whose scans list only the columns that it needs, differs from world to world.
pub fn is_uncertain(plan: &LogicalPlan) -> bool {
    stored_scans(plan).iter().any(|(scan, stored)| stored.projection(scan).iter().any(|&at| stored.is_uncertain(at)))
}
