//! The limits on a plan. Each use of a view, a common table or a subquery is a copy of it, so a short text can stand
//! for a plan that no rewrite would get through, or that no stack would hold.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::{Code, Result};

use crate::{from_datafusion, to_datafusion};

const MAX_PLAN_OPERATORS: usize = 10_000;
const MAX_EXPRESSION_PARTS: usize = 500_000;
const MAX_PLAN_DEPTH: usize = 1_600;

/// Takes no longer for a plan that is far past the limits.
pub fn check(plan: &LogicalPlan) -> Result<()> {
    visit(plan, 1, &mut 0).map(drop).map_err(from_datafusion)
}

fn visit(plan: &LogicalPlan, depth: usize, operators: &mut usize) -> datafusion::common::Result<TreeNodeRecursion> {
    *operators += 1;
    if *operators > MAX_PLAN_OPERATORS || depth > MAX_PLAN_DEPTH {
        let message = format!(
            "with its views and subqueries written out, the query passes the limit of \
             {MAX_PLAN_OPERATORS} operators, or of {MAX_PLAN_DEPTH} within each other"
        );
        let hint = "Store a part of it with CREATE TABLE AS, or as a materialized view.";
        return Err(to_datafusion(Code::STATEMENT_TOO_COMPLEX.error(message).with_hint(hint)));
    }
    plan.inputs().into_iter().try_for_each(|input| visit(input, depth + 1, operators).map(drop))?;
    plan.apply_subqueries(|subquery| visit(subquery, depth + 1, operators))
}

/// `nullif`, `BETWEEN` and the like repeat an operand, so each one within another doubles the whole.
pub fn check_expression(expression: &Expr) -> Result<()> {
    if parts(expression) <= MAX_EXPRESSION_PARTS {
        return Ok(());
    }
    let message = format!("written out, an expression passes the limit of {MAX_EXPRESSION_PARTS} parts");
    Err(Code::STATEMENT_TOO_COMPLEX.error(message).with_hint("Compute a part of it in a subquery."))
}

fn parts(expression: &Expr) -> usize {
    // A `coalesce` becomes a `CASE` that tests all but its last argument, and then gives it.
    let repeated = match expression {
        Expr::ScalarFunction(call) if call.name() == "coalesce" => call.args.len() - 1,
        _ => 0,
    };
    let (mut count, mut position) = (1, 0);
    let _ = expression.apply_children(|operand| {
        count += parts(operand) * if position < repeated { 2 } else { 1 };
        position += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
