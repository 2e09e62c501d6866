//! Rewrites of conditions.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, lit};
use marginalia_functions::needs_guard;

use super::replace_in_place;
use crate::size::parts;

/// `i <> 0 AND 10 / i > 1`: DataFusion would work out both sides for all rows, and this only where the left allows.
/// It is true where the condition is, and may be NULL where that is false.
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

/// As [`guarded`] for one `AND` or `OR`, with the same value in all three cases. One side has to be written twice. That
/// is the smaller, so that a nest of them does not double at each level.
fn lazy(expression: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = expression else {
        return None;
    };
    if !needs_guard(right) {
        return None;
    }
    let decisive = Box::new(lit(*op == Operator::Or));
    let (mut branches, mut undecided) = (vec![(decisive.clone(), decisive)], left.clone());
    if parts(right) < parts(left) || left.is_volatile() {
        branches.push((lit(*op == Operator::And).into(), right.clone()));
        *undecided = lit(ScalarValue::Boolean(None));
    }
    let otherwise = Expr::BinaryExpr(BinaryExpr { left: undecided, op: *op, right: right.clone() });
    Some(Expr::Case(Case::new(Some(left.clone()), branches, Some(otherwise.into()))))
}

/// With each `AND` and `OR` in it [`lazy`].
pub fn lazily(expression: Expr) -> Expr {
    let each = |part| Ok(lazy(&part).map_or(Transformed::no(part), Transformed::yes));
    expression.transform_up(each).expect("it does not fail").data
}

pub fn guard(mut plan: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    match &mut plan {
        LogicalPlan::Filter(filter) => filter.predicate = guarded(std::mem::take(&mut filter.predicate)),
        LogicalPlan::Join(join) => join.filter = join.filter.take().map(guarded),
        LogicalPlan::TableScan(_) => return Ok(Transformed::no(plan)),
        _ => {}
    }
    Ok(Transformed::yes(replace_in_place(plan, lazy)?.data))
}

/// `a OR (NULL AND b)` is true only where `a` is.
pub fn without_unknown(condition: Expr) -> Expr {
    let is_never_true = |part: &Expr| split_conjunction(part).contains(&&lit(ScalarValue::Boolean(None)));
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) if is_never_true(&right) => *left,
        other => other,
    }
}
