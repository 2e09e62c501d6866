//! DataFusion's joins visit every matching pair even where one match settles a row, so `word IN (SELECT word ...)`
//! would take time quadratic in the repeats of a word. This drops the repeats first.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan};

pub fn drop(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Join(
            join @ Join { join_type: JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark, .. },
        ) if !join.on.is_empty() && !join.right.schema().fields().is_empty() => {
            let columns = join.right.schema().columns().into_iter().map(Expr::from).collect();
            let right = Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(join.right, columns, Vec::new())?));
            Ok(Transformed::yes(LogicalPlan::Join(Join { right, ..join })))
        }
        plan => Ok(Transformed::no(plan)),
    }
}
