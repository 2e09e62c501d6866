//! sqlparser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`. It also reads
//! `-2 ^ 2` as `-(2 ^ 2)`, and `~1 + 1` as `(~1) + 1`. This puts them right.
//!
//! Brackets are nodes of their own, so an operator directly above a looser one can only come from that fault.

use std::convert::Infallible;
use std::ops::ControlFlow;

use crate::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitMut, visit_expressions_mut};

pub fn mend(tree: &mut impl VisitMut) {
    let ControlFlow::Continue(()) = visit_expressions_mut(tree, |expression| {
        rotate(expression);
        bind_minus(expression);
        loosen_prefix(expression);
        ControlFlow::<Infallible>::Continue(())
    });
}

/// `tight(x, loose(y, z))` becomes `loose(tight(x, y), z)`.
fn rotate(tight: &mut Expr) {
    let (operand, binds_before_and) = match tight {
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => (right, true),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => (expr, true),
        Expr::BinaryOp { op: BinaryOperator::And, right, .. } => (right, false),
        _ => return,
    };
    let Expr::BinaryOp { left, op, right } = &mut **operand else { return };
    if *op == BinaryOperator::Or || (*op == BinaryOperator::And && binds_before_and) {
        let take = |expression: &mut Expr| std::mem::replace(expression, Expr::value(Value::Null));
        let (op, right) = (op.clone(), Box::new(take(right)));
        **operand = take(left);
        rotate(tight);
        *tight = Expr::BinaryOp { left: Box::new(take(tight)), op, right };
    }
}

fn bind_minus(expression: &mut Expr) {
    if let Expr::UnaryOp { op: UnaryOperator::Minus, expr } = expression
        && let Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } = &**expr
    {
        let mut base = Expr::UnaryOp { op: UnaryOperator::Minus, expr: left.clone() };
        bind_minus(&mut base);
        *expression = Expr::BinaryOp { left: Box::new(base), op: BinaryOperator::PGExp, right: right.clone() };
    }
}

fn loosen_prefix(expression: &mut Expr) {
    use UnaryOperator::{BitwiseNot, PGAbs, PGCubeRoot, PGSquareRoot};
    if let Expr::BinaryOp { left, op: sum @ (BinaryOperator::Plus | BinaryOperator::Minus), right } = expression
        && let Expr::UnaryOp { op: op @ (BitwiseNot | PGAbs | PGCubeRoot | PGSquareRoot), expr } = &**left
    {
        let operand = Expr::BinaryOp { left: expr.clone(), op: sum.clone(), right: right.clone() };
        *expression = Expr::UnaryOp { op: *op, expr: Box::new(operand) };
    }
}
