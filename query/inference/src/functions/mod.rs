//! The table functions that look at worlds directly.

mod diagnostics;
mod marginals;
mod one_world;
mod why;

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use marginalia_planner::tables::{RowSet, Stored};
use marginalia_base::Result;

pub use self::diagnostics::diagnostics;
pub use self::marginals::marginals;
pub use self::one_world::{current_world, likeliest_world};
pub use self::why::why;

/// The rows that pass those of the filters that read only the `passed` columns of the table.
fn selected(stored: &Stored, filters: &[Expr], passed: impl Fn(usize) -> bool) -> Result<Arc<RowSet>> {
    let applies = |filter: &&Expr| {
        filter.column_refs().iter().all(|column| stored.table.position(&column.name).is_ok_and(&passed))
    };
    Ok(Arc::new(stored.select(&filters.iter().filter(applies).cloned().collect::<Vec<_>>())?))
}
