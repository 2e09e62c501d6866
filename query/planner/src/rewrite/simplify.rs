//! Simplifying expressions, by rules that hold in three-valued logic. Several of DataFusion's own lose a NULL.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use marginalia_functions::{evaluate, in_floats, needs_guard};

use crate::from_datafusion;

#[derive(Debug)]
pub struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let input = match (&plan, &plan.inputs()[..]) {
            (LogicalPlan::TableScan(scan), _) if scan.filters.is_empty() => return Ok(Transformed::no(plan)),
            (LogicalPlan::TableScan(scan), _) => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?.into()
            }
            (_, [input]) => input.schema().clone(),
            (_, inputs) => merge_schema(inputs).into(),
        };
        let context = SimplifyContext::builder().with_schema(input).with_config_options(config.options());
        let context = context.with_query_execution_start_time(config.query_execution_start_time()).build();
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(simplify(expression, &context)?.update_data(|simpler| name.restore(simpler)))
        })
        .map(|simpler| simpler.update_data(without_constant_keys))
    }
}

/// DataFusion would drop a join's key of which one side has become a constant, so it is made a condition again.
fn without_constant_keys(plan: LogicalPlan) -> LogicalPlan {
    let LogicalPlan::Join(mut join) = plan else { return plan };
    let constant = join.on.extract_if(.., |(left, right)| !left.any_column_refs() || !right.any_column_refs());
    let conditions: Vec<Expr> = constant.map(|(left, right)| left.eq(right)).collect();
    join.filter = conjunction(join.filter.into_iter().chain(conditions));
    LogicalPlan::Join(join)
}

/// An expression that reads no column.
pub fn alone(expression: Expr) -> marginalia_base::Result<Expr> {
    Ok(simplify(expression, &SimplifyContext::builder().with_current_time().build()).map_err(from_datafusion)?.data)
}

fn simplify(expression: Expr, context: &SimplifyContext) -> Result<Transformed<Expr>> {
    expression.transform_up(|part| match step(&part, context)? {
        Some(simpler) if matches!(simpler, Expr::Literal(..)) => Ok(Transformed::yes(simpler)),
        Some(simpler) => Ok(Transformed::yes(step(&simpler, context)?.unwrap_or(simpler))),
        None => Ok(Transformed::no(part)),
    })
}

/// The operands are already simple.
fn step(expression: &Expr, context: &SimplifyContext) -> Result<Option<Expr>> {
    if let Expr::ScalarFunction(ScalarFunction { func, args }) = expression
        && marginalia_functions::computes(expression).is_none()
        && let ExprSimplifyResult::Simplified(simpler) = func.simplify(args.clone(), context)?
        && simpler != *expression
    {
        return Ok(Some(simplify(simpler, context)?.data));
    }
    // One that fails is left to fail when a row reaches it.
    if is_constant(expression)
        && let Ok(value) = evaluate(expression)
    {
        return Ok(Some(lit(value)));
    }
    Ok(match expression {
        Expr::Not(inner) => negation(inner),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => binary(left, *op, right),
        Expr::Case(case) => branches(case),
        _ => in_floats(expression, context.schema()),
    })
}

fn is_constant(expression: &Expr) -> bool {
    let is_operation = !matches!(
        expression,
        Expr::Alias(_)
            | Expr::Column(_)
            | Expr::Literal(..)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::OuterReferenceColumn(..)
    );
    let mut has_variable = false;
    let _ = expression.apply_children(|operand| {
        has_variable |= operand.as_literal().is_none();
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    });
    is_operation && !has_variable && !expression.is_volatile_node()
}

fn truth(expression: &Expr) -> Option<bool> {
    if let Some(ScalarValue::Boolean(truth)) = expression.as_literal() { *truth } else { None }
}

fn negation(expression: &Expr) -> Option<Expr> {
    let negated = |operand: &Expr| negation(operand).unwrap_or_else(|| !operand.clone());
    Some(match expression {
        Expr::Not(inner) => *inner.clone(),
        Expr::IsNull(value) => Expr::IsNotNull(value.clone()),
        Expr::IsNotNull(value) => Expr::IsNull(value.clone()),
        Expr::InList(list) => Expr::InList(InList { negated: !list.negated, ..list.clone() }),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => negated(left).or(negated(right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => negated(left).and(negated(right)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => binary_expr(*left.clone(), op.negate()?, *right.clone()),
        _ => return None,
    })
}

fn binary(left: &Expr, operator: Operator, right: &Expr) -> Option<Expr> {
    match (operator, truth(left), truth(right)) {
        (Operator::And | Operator::Or, Some(known), _) => {
            Some(if known == (operator == Operator::Or) { left } else { right }.clone())
        }
        (Operator::And | Operator::Or, _, Some(known)) => {
            Some(if known == (operator == Operator::Or) { right } else { left }.clone())
        }
        (Operator::Eq, _, Some(true)) => Some(left.clone()),
        (Operator::Or, ..) => factored(left, right),
        _ if left.as_literal().is_some() && right.as_literal().is_none() => {
            Some(binary_expr(right.clone(), operator.swap()?, left.clone()))
        }
        _ => None,
    }
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, in which `a` may be the key of a join.
fn factored(left: &Expr, right: &Expr) -> Option<Expr> {
    let (first, second) = (split_conjunction(left), split_conjunction(right));
    let is_shared =
        |part: &Expr| first.contains(&part) && second.contains(&part) && !part.is_volatile() && !needs_guard(part);
    let shared = conjunction(first.iter().copied().filter(|part| is_shared(part)).cloned())?;
    let rest = |parts: &[&Expr]| conjunction(parts.iter().copied().filter(|part| !is_shared(part)).cloned());
    Some(rest(&first).zip(rest(&second)).map_or(shared.clone(), |(left, right)| shared.and(left.or(right))))
}

/// Without the branches that a constant condition rules out.
fn branches(case: &Case) -> Option<Expr> {
    let at = case
        .when_then_expr
        .iter()
        .position(|(condition, _)| condition.as_literal().is_some())
        .filter(|_| case.expr.is_none())?;
    let mut case = case.clone();
    let (condition, result) = case.when_then_expr.remove(at);
    if truth(&condition) == Some(true) {
        case.when_then_expr.truncate(at);
        case.else_expr = Some(result);
    }
    if case.when_then_expr.is_empty() { case.else_expr.map(|result| *result) } else { Some(Expr::Case(case)) }
}
