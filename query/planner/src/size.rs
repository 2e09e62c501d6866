//! The limits on a plan. Each use of a view, a common table or a subquery is a copy of it, so a short text can stand
//! for a plan that no rewrite would get through, or that no stack would hold.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::{Code, Error, Result};

use crate::{from_datafusion, to_datafusion};

const MAX_PLAN_OPERATORS: usize = 10_000;
const MAX_EXPRESSION_PARTS: usize = 500_000;
const MAX_PLAN_DEPTH: usize = 1_600;
const MAX_SUBSTITUTED_TERMS: usize = 100_000;

/// Takes no longer for a plan that is far past the limits.
pub fn check(plan: &LogicalPlan) -> Result<()> {
    visit(plan, 1, &mut 0).map(drop).map_err(from_datafusion)
}

pub fn check_operators(count: usize) -> Result<()> {
    if count > MAX_PLAN_OPERATORS { Err(too_complex(&format!("{MAX_PLAN_OPERATORS} operators"))) } else { Ok(()) }
}

fn visit(plan: &LogicalPlan, depth: usize, operators: &mut usize) -> datafusion::common::Result<TreeNodeRecursion> {
    *operators += 1;
    check_operators(*operators).map_err(to_datafusion)?;
    if depth > MAX_PLAN_DEPTH {
        return Err(to_datafusion(too_complex(&format!("{MAX_PLAN_DEPTH} operators within each other"))));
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

pub fn parts(expression: &Expr) -> usize {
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

/// The optimiser moves a condition down by putting expressions in place of its columns, which can double it at each
/// step. Returns, for each of the plan's columns, about how many terms that would add.
pub fn check_conditions(plan: &LogicalPlan) -> Result<Vec<usize>> {
    let inputs = plan.inputs();
    let added: Vec<Vec<usize>> = inputs.iter().map(|input| check_conditions(input)).collect::<Result<_>>()?;
    let is_plain = added.iter().flatten().all(|&terms| terms == 0);
    // `own` is what each operator of the expression itself counts for.
    let terms = |expression: &Expr, own: usize| {
        let mut terms: usize = 0;
        let visited = expression.apply(|part| {
            let of_input = |(input, added): (&&LogicalPlan, &Vec<usize>)| {
                added.get(input.schema().maybe_index_of_column(part.try_as_col()?)?).copied()
            };
            terms = terms.saturating_add(match part {
                Expr::Column(_) if !is_plain => inputs.iter().zip(&added).find_map(of_input).unwrap_or(0),
                Expr::Column(_) | Expr::Alias(_) => 0,
                _ => own,
            });
            Ok(TreeNodeRecursion::Continue)
        });
        visited.map(|_| terms).expect("the visitor does not fail")
    };
    match plan {
        LogicalPlan::Projection(projection) => Ok(projection.expr.iter().map(|output| terms(output, 1)).collect()),
        LogicalPlan::Aggregate(aggregate) => Ok(aggregate.group_expr.iter().map(|group| terms(group, 1)).collect()),
        _ if is_plain => Ok(Vec::new()),
        LogicalPlan::Filter(_) | LogicalPlan::Join(_)
            if plan.expressions().iter().any(|condition| terms(condition, 0) > MAX_SUBSTITUTED_TERMS) =>
        {
            Err(too_complex(&format!("{MAX_SUBSTITUTED_TERMS} terms in one condition")))
        }
        LogicalPlan::Union(_) => {
            let largest =
                |column: usize| added.iter().filter_map(|added| added.get(column).copied()).max().unwrap_or(0);
            Ok((0..plan.schema().fields().len()).map(largest).collect())
        }
        _ => {
            let padded = |(input, added): (&&LogicalPlan, &Vec<usize>)| {
                (0..input.schema().fields().len())
                    .map(|column| added.get(column).copied().unwrap_or(0))
                    .collect::<Vec<_>>()
            };
            Ok(inputs.iter().zip(&added).flat_map(padded).collect())
        }
    }
}

fn too_complex(limit: &str) -> Error {
    let message = format!("with its views and subqueries written out, the query passes the limit of {limit}");
    Code::STATEMENT_TOO_COMPLEX.error(message).with_hint("Store a part of it with CREATE TABLE AS.")
}
