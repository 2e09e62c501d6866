//! Rewrites of a condition of which it matters only whether it is true.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, lit};
use marginalia_functions::needs_guard;

/// `i <> 0 AND 10 / i > 1`: DataFusion would work out both sides for all rows, and this only where the left allows.
pub fn guarded(condition: Expr) -> Expr {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = condition else {
        return condition;
    };
    let is_guarded = needs_guard(&right);
    let (left, right) = (Box::new(guarded(*left)), Box::new(guarded(*right)));
    match (is_guarded, op) {
        (false, _) => Expr::BinaryExpr(BinaryExpr { left, op, right }),
        (true, Operator::And) => Expr::Case(Case::new(None, vec![(left, right)], None)),
        (true, _) => Expr::Case(Case::new(None, vec![(left, lit(true).into())], Some(right))),
    }
}

pub fn guard(plan: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    Ok(match plan {
        LogicalPlan::Filter(mut filter) if needs_guard(&filter.predicate) => {
            filter.predicate = guarded(filter.predicate);
            Transformed::yes(LogicalPlan::Filter(filter))
        }
        LogicalPlan::Join(mut join) if join.filter.as_ref().is_some_and(needs_guard) => {
            join.filter = join.filter.map(guarded);
            Transformed::yes(LogicalPlan::Join(join))
        }
        plan => Transformed::no(plan),
    })
}

/// `a OR (NULL AND b)` is true only where `a` is.
pub fn without_unknown(condition: Expr) -> Expr {
    let is_never_true = |part: &Expr| split_conjunction(part).contains(&&lit(ScalarValue::Boolean(None)));
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) if is_never_true(&right) => *left,
        other => other,
    }
}
