//! Expressions: each form of the syntax as a call of `marginalia_functions`.

use std::cell::RefCell;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{
    self, AccessExpr, BinaryOperator, CeilFloorKind, Subscript, TrimWhereField, UnaryOperator,
};
use marginalia_dialect::tree::{self, at, last_name};
use marginalia_functions::comparison::{self, any_of, compare, compare_rows, is_in, quantified};
use marginalia_functions::{Typed, array, call, case, evaluate, foreign};

use super::calls::Calls;
use super::{Attribute, Scope, unsupported};
use crate::{Planner, rewrite, size};

/// The last step of a `SELECT` whose results an expression may use.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Rows,
    Groups,
    Windows,
    Sets,
}

#[derive(Clone, Copy)]
pub struct Binder<'a> {
    pub planner: &'a Planner<'a>,
    pub scope: &'a Scope<'a>,
    /// For messages.
    pub clause: &'static str,
    pub stage: Stage,
    pub calls: Option<&'a RefCell<Calls>>,
    /// Outputs that may be named where no column has the name.
    pub aliases: &'a [Attribute],
}

/// A literal, of a type if one is wanted.
pub fn constant(
    planner: &Planner,
    written: &ast::Expr,
    clause: &'static str,
    wanted: Option<&DataType>,
) -> Result<Typed> {
    let value = Binder::new(planner, &Scope::default(), clause).value(written)?;
    let value = match wanted {
        Some(wanted) if value.data_type.is_numeric() => value.cast(wanted),
        Some(wanted) => value.expect(wanted, clause),
        None => value.settled(),
    };
    let value = value.map_err(|error| at(error, written))?;
    if value.literal().is_some() {
        return Ok(value);
    }
    if rewrite::subqueries::has_subquery(&value.expr) {
        return Err(at(
            Code::FEATURE_NOT_SUPPORTED.error(format!("the argument of {clause} must be a constant")),
            written,
        ));
    }
    Ok(Typed::constant(evaluate(&rewrite::simplify::alone(value.expr)?)?))
}

impl<'a> Binder<'a> {
    pub fn new(planner: &'a Planner<'a>, scope: &'a Scope<'a>, clause: &'static str) -> Self {
        Binder { planner, scope, clause, stage: Stage::Rows, calls: None, aliases: &[] }
    }

    pub fn value(&self, written: &ast::Expr) -> Result<Typed> {
        let within_limits = |value: Typed| match written {
            ast::Expr::BinaryOp { left, .. } if row(left).is_none() => Ok(value),
            _ => size::check_expression(&value.expr).map(|()| value),
        };
        let value =
            self.unplaced(written).and_then(within_limits).inspect(|value| self.planner.note_type(written, value));
        value.map_err(|error| if error.position.is_some() { error } else { at(error, written) })
    }

    pub fn all<'e>(&self, written: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        written.into_iter().map(|value| self.value(value)).collect()
    }

    pub fn condition(&self, written: &ast::Expr) -> Result<Expr> {
        self.truth(written, self.clause)
    }

    fn truth(&self, written: &ast::Expr, construct: &str) -> Result<Expr> {
        Ok(self.value(written)?.expect(&DataType::Boolean, construct).map_err(|error| at(error, written))?.expr)
    }

    fn call<const N: usize>(&self, name: &str, arguments: [&ast::Expr; N]) -> Result<Typed> {
        call(name, self.all(arguments)?)
    }

    fn unplaced(&self, written: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        let test = |value: &ast::Expr, test: fn(Expr) -> Expr| Ok(Typed::boolean(test(self.truth(value, "IS")?)));
        let negate = |negated: bool, holds: Typed| if negated { Typed::boolean(!holds.expr) } else { holds };
        match written {
            Identifier(name)
                if !self.scope.sees(&marginalia_dialect::normalize(name))
                    && let Some(output) = self.output(written, self.aliases)? =>
            {
                Ok(output)
            }
            Identifier(name) => self.scope.column(std::slice::from_ref(name)),
            CompoundIdentifier(path) => self.scope.column(path),
            Nested(inner) => self.value(inner),
            Value(value) => self.literal(&value.value),
            TypedString(typed) => self.cast(self.literal(&typed.value.value)?, &typed.data_type),
            Interval(interval) => self.interval(interval),
            Cast { kind, expr, data_type, format: None, array: false } => self.written_cast(kind, expr, data_type),
            Function(function) => self.function(function),
            Array(items) => array(self.all(&items.elem)?),
            CompoundFieldAccess { root, access_chain } => self.subscripts(root, access_chain),
            Collate { expr, collation } if ["C", "POSIX", "default", "ucs_basic"].contains(&&*last_name(collation)) => {
                self.value(expr)
            }
            Collate { collation, .. } => {
                Err(unsupported(format!("collation {collation}")).with_hint("Text sorts by code point, as in \"C\"."))
            }

            UnaryOp { op: UnaryOperator::Not, expr } => Ok(Typed::boolean(!self.truth(expr, "NOT")?)),
            UnaryOp { .. } if let Some(digits) = signed_number(written) => Typed::number(&digits),
            UnaryOp { op, expr } => self.call(&op.to_string(), [expr]),
            BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(Typed::boolean(self.truth(left, "AND")?.and(self.truth(right, "AND")?)))
            }
            BinaryOp { left, op: BinaryOperator::Or, right } => {
                Ok(Typed::boolean(self.truth(left, "OR")?.or(self.truth(right, "OR")?)))
            }
            BinaryOp { op: BinaryOperator::Overlaps, .. } => {
                Err(unsupported("OVERLAPS").with_hint("Write start1 < end2 AND start2 < end1."))
            }
            BinaryOp { left, op: BinaryOperator::PGCustomBinaryOperator(path), right }
                if let [schema, symbol] = &path[..]
                    && schema == "datafusion" =>
            {
                foreign::matches(symbol, self.value(left)?, self.value(right)?)
            }
            BinaryOp { left, op, right } => self.binary(left, &symbol(op), right),
            IsDistinctFrom(left, right) => self.binary(left, "IS DISTINCT FROM", right),
            IsNotDistinctFrom(left, right) => self.binary(left, "IS NOT DISTINCT FROM", right),
            IsNull(value) => self.each_field(value, Expr::is_null),
            IsNotNull(value) => self.each_field(value, Expr::is_not_null),
            IsTrue(value) => test(value, Expr::is_true),
            IsNotTrue(value) => test(value, Expr::is_not_true),
            IsFalse(value) => test(value, Expr::is_false),
            IsNotFalse(value) => test(value, Expr::is_not_false),
            IsUnknown(value) => test(value, Expr::is_null),
            IsNotUnknown(value) => test(value, Expr::is_not_null),
            Between { expr, negated, low, high } => Ok(negate(
                *negated,
                Typed::boolean(self.binary(expr, ">=", low)?.expr.and(self.binary(expr, "<=", high)?.expr)),
            )),
            InList { expr, list, negated } if row(expr).is_some() => {
                let tests = list.iter().map(|item| self.binary(expr, "=", item).map(|test| test.expr)).try_collect()?;
                Ok(negate(*negated, Typed::boolean(any_of(tests))))
            }
            InList { expr, list, negated } => Ok(negate(*negated, is_in(self.value(expr)?, self.all(list)?)?)),
            Like { negated, any, expr, pattern, escape_char } | ILike { negated, any, expr, pattern, escape_char } => {
                let operator = format!(
                    "{}~~{}",
                    if *negated { "!" } else { "" },
                    if matches!(written, ILike { .. }) { "*" } else { "" }
                );
                match (tree::called(pattern), escape_char) {
                    (_, None) if *any => self.quantified(expr, &operator, false, pattern),
                    (Some((name, all)), None)
                        if name == "all"
                            && let [array] = tree::arguments(all)[..] =>
                    {
                        self.quantified(expr, &operator, true, array)
                    }
                    _ => call(&operator, vec![self.value(expr)?, self.escaped("like_escape", pattern, escape_char)?]),
                }
            }
            SimilarTo { negated, expr, pattern, escape_char } => Ok(negate(
                *negated,
                call("~", vec![self.value(expr)?, self.escaped("similar_to_escape", pattern, escape_char)?])?,
            )),
            AnyOp { left, compare_op, right, .. } => self.quantified(left, &symbol(compare_op), false, right),
            AllOp { left, compare_op, right } => self.quantified(left, &symbol(compare_op), true, right),
            InSubquery { expr, subquery, negated } => {
                Ok(negate(*negated, self.compare_with_rows(expr, Operator::Eq, false, subquery)?))
            }
            Exists { subquery, negated } => Ok(negate(*negated, self.exists(subquery)?)),
            Subquery(subquery) => self.scalar_subquery(subquery),
            Case { .. } if self.stage == Stage::Sets => {
                Binder { stage: Stage::Windows, clause: "CASE", ..*self }.unplaced(written)
            }
            Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.value(operand)?.settled()).transpose()?;
                if operand.as_ref().is_some_and(|operand| operand.expr.is_volatile()) {
                    return Err(
                        unsupported("CASE of a volatile value").with_hint("Compute the value in a subquery in FROM.")
                    );
                }
                let branch = |branch: &ast::CaseWhen| {
                    let condition = match &operand {
                        Some(operand) => compare(operand.clone(), Operator::Eq, self.value(&branch.condition)?)?.expr,
                        None => rewrite::conditions::guarded(self.truth(&branch.condition, "CASE/WHEN")?),
                    };
                    Ok((condition, self.value(&branch.result)?))
                };
                let branches = conditions.iter().map(branch).collect::<Result<_>>()?;
                case(branches, else_result.as_ref().map_or(Ok(Typed::null()), |result| self.value(result))?)
            }

            AtTimeZone { timestamp, time_zone } => self.call("timezone", [time_zone, timestamp]),
            Extract { field, expr, .. } => {
                call("extract", vec![Typed::quoted(field.to_string().trim_matches('\'')), self.value(expr)?])
            }
            Ceil { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.call("ceil", [expr])
            }
            Floor { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.call("floor", [expr])
            }
            Position { expr, r#in } => self.call("position", [r#in, expr]),
            Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let from = substring_from.as_ref().map_or(Ok(Typed::constant(1)), |from| self.value(from))?;
                let arguments = [self.value(expr)?, from].into_iter().chain(self.all(substring_for.as_deref())?);
                call(if *shorthand { "substr" } else { "substring" }, arguments.collect())
            }
            Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                call(
                    name,
                    self.all(
                        [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                    )?,
                )
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => call(
                "overlay",
                self.all([&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))?,
            ),
            Tuple(_) => {
                Err(unsupported("a row as a value").with_hint("Compare it with another row, or select its fields."))
            }
            other => Err(unsupported(other)),
        }
    }

    fn binary(&self, left: &ast::Expr, symbol: &str, right: &ast::Expr) -> Result<Typed> {
        match (row(left), comparison::operator(symbol), row(right)) {
            (Some(left), Some(operator), Some(right)) => compare_rows(self.all(left)?, operator, self.all(right)?),
            _ => self.call(symbol, [left, right]),
        }
    }

    /// A row is NULL if all its fields are, and not NULL if none is.
    fn each_field(&self, value: &ast::Expr, test: fn(Expr) -> Expr) -> Result<Typed> {
        let fields = self.all(row(value).unwrap_or(vec![value]))?;
        Ok(Typed::boolean(
            fields.into_iter().map(|field| test(field.expr)).reduce(Expr::and).unwrap_or(Typed::constant(true).expr),
        ))
    }

    fn escaped(&self, function: &str, pattern: &ast::Expr, escape: &Option<ast::ValueWithSpan>) -> Result<Typed> {
        let pattern = self.value(pattern)?;
        match escape {
            Some(escape) => call(function, vec![pattern, self.literal(&escape.value)?]),
            None if function == "like_escape" => Ok(pattern),
            None => call(function, vec![pattern, Typed::quoted("\\")]),
        }
    }

    fn quantified(&self, value: &ast::Expr, symbol: &str, all: bool, among: &ast::Expr) -> Result<Typed> {
        match (among, comparison::operator(symbol)) {
            (ast::Expr::Nested(inner), _) if !matches!(**inner, ast::Expr::Subquery(_)) => {
                self.quantified(value, symbol, all, inner)
            }
            (ast::Expr::Subquery(rows), Some(operator)) => self.compare_with_rows(value, operator, all, rows),
            _ => quantified(self.value(value)?, symbol, all, self.value(among)?),
        }
    }

    fn subscripts(&self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        if let (ast::Expr::Identifier(schema), [AccessExpr::Dot(ast::Expr::Function(function)), steps @ ..]) =
            (root, chain)
        {
            let name = [vec![ast::ObjectNamePart::Identifier(schema.clone())], function.name.0.clone()].concat();
            return self.subscripts(
                &ast::Expr::Function(ast::Function { name: ast::ObjectName(name), ..function.clone() }),
                steps,
            );
        }
        // The parser takes a function's schema, above, and the column of `table.column[1]` for a row and a field.
        let fields = chain
            .iter()
            .map_while(|step| if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name) } else { None });
        let path = tree::column_path(root).map(|path| path.iter().chain(fields).cloned().collect_vec());
        let (value, steps) = match &path {
            Some(path) => {
                (self.scope.column(path)?, &chain[path.len() - tree::column_path(root).map_or(0, <[_]>::len)..])
            }
            None => (self.value(root)?, chain),
        };
        let bound = |bound: &Option<ast::Expr>, default: i32| {
            bound.as_ref().map_or(Ok(Typed::constant(default)), |bound| self.value(bound))
        };
        steps.iter().try_fold(value, |array, step| match step {
            _ if steps.len() > 1 => Err(unsupported("more than one subscript")),
            _ if !array.data_type.is_nested() => {
                Err(Code::DATATYPE_MISMATCH.error("only an array can have a subscript"))
            }
            AccessExpr::Subscript(Subscript::Index { index }) => call("array item", vec![array, self.value(index)?]),
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                call("array slice", vec![array, bound(lower_bound, 1)?, bound(upper_bound, i32::MAX)?])
            }
            other => Err(unsupported(other)),
        })
    }
}

/// The fields of `(a, b)` or `ROW(a, b)`.
pub fn row(written: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match written {
        ast::Expr::Nested(inner) => row(inner),
        ast::Expr::Tuple(fields) => Some(fields.iter().collect()),
        _ => tree::called(written).filter(|(name, _)| name == "row").map(|(_, call)| tree::arguments(call)),
    }
}

/// A minus belongs to the number after it, even through brackets, so it has a say in its type.
fn signed_number(written: &ast::Expr) -> Option<String> {
    match written {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => Some(digits.clone()),
        ast::Expr::Nested(inner) => signed_number(inner),
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            let digits = signed_number(expr)?;
            Some(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned))
        }
        _ => None,
    }
}

fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(path) => path.last().cloned().unwrap_or_default(),
        BinaryOperator::Spaceship => "IS NOT DISTINCT FROM".to_owned(),
        other => other.to_string(),
    }
}
