//! A numeric as text, with the trailing zeros that PostgreSQL would give it.
//!
//! There each value has a scale of its own, and here each type. A numeric is *uniform* if PostgreSQL would give all its
//! values the scale of their type. For any other, the scale is worked out row by row from the operands, or the text is
//! refused. That takes the plan behind each column, so a cast to text is only marked, and [`Scales`] settles it later.
//! It also tells a quotient, a root or a power the scale of its operands, by which that is rounded.

use std::cell::Cell;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use marginalia_base::Result;
use marginalia_values::numeric::{WIDE, fixed_digits, is_unscaled, unknown_scale};
use marginalia_values::{cast, item_type, type_name};

use crate::{Typed, call, case, kernel};

/// Marks a cast that was not asked for, after which a value keeps its own scale in PostgreSQL.
pub(crate) const RESCALED: &str = "rescaled";
/// Starts the name of a cast to `numeric(p, s)` that was asked for.
const DECLARED: &str = "as ";
const UNSETTLED: &str = "numeric text";
/// The functions whose digits depend on their operands' scale, each with the one that gives its own, if one does.
const INEXACT: [(&str, Option<&str>); 4] = [
    ("divide", Some("quotient scale")),
    ("sqrt", Some("root scale")),
    ("root of quotient", Some("quotient scale")),
    ("power", None),
];
/// Ends the name of such a function that takes the scale as its last argument.
const AT_SCALE: &str = " at";

/// The type itself, or that of an array's items.
fn innermost(data_type: &DataType) -> &DataType {
    item_type(data_type).unwrap_or(data_type)
}

/// `None` unless it is an integer or a fixed numeric.
fn fixed_scale(data_type: &DataType) -> Option<u8> {
    let number = Some(innermost(data_type)).filter(|number| !is_unscaled(number))?;
    fixed_digits(number).map(|(_, scale)| scale)
}

/// A cast to the type that a value shares with others.
pub(crate) fn to_common(value: Typed, to: &DataType) -> Result<Typed> {
    let from = value.working_type();
    let is_exact = fixed_scale(&from).is_some() && innermost(to).is_decimal() && from != *to;
    // Any other cast would pass for one that gives each value the type's scale.
    let is_uniform = fixed_scale(&from) == fixed_scale(to) && (value.literal().is_some() || from.is_integer());
    if is_exact && !is_uniform { Ok(marked(RESCALED, value, to)) } else { value.cast(to) }
}

/// The cast, if it makes text of a numeric whose scale is in doubt.
pub(crate) fn unsettled(value: &Typed, to: &DataType) -> Option<Typed> {
    let is_known = value.literal().is_some_and(|it| it.is_null() || fixed_scale(&value.data_type).is_some());
    let is_in_doubt = innermost(&value.data_type).is_decimal() && innermost(to).is_string() && !is_known;
    is_in_doubt.then(|| marked(UNSETTLED, value.clone(), to))
}

/// A cast to `numeric(p, s)`, after which PostgreSQL too gives each value that scale.
pub fn declared(value: Typed, to: &DataType) -> Result<Typed> {
    let number = if value.data_type.is_numeric() { value } else { value.cast(to)? };
    Ok(marked(&format!("{DECLARED}{}", type_name(to)), number, to))
}

pub fn is_declared(expression: &Expr) -> bool {
    kernel::called(expression).is_some_and(|(name, _)| name.starts_with(DECLARED))
}

/// A cast to plain `numeric`. Each value keeps its scale, but a table that is made of them has none.
pub fn undeclared(value: Typed) -> Result<Typed> {
    let is_fixed =
        value.data_type.is_decimal() && fixed_digits(&value.data_type).is_some() && value.literal().is_none();
    let own = value.data_type.clone();
    if is_fixed { Ok(marked(RESCALED, value, &own)) } else { value.coerce(&WIDE) }
}

/// A cast under a name, by which its scale is known even if the value is a constant.
pub(crate) fn marked(name: &str, value: Typed, to: &DataType) -> Typed {
    let target = to.clone();
    kernel::mark(name, value, to.clone(), move |values, _| cast(&values[0], &target))
}

/// A call as it was before it was told its operands' scale.
pub(crate) fn without_scale<'a>(name: &'a str, arguments: &'a [Expr]) -> (&'a str, &'a [Expr]) {
    name.strip_suffix(AT_SCALE).map_or((name, arguments), |name| (name, &arguments[..arguments.len() - 1]))
}

/// The scales of expressions over one schema.
pub struct Scales<'a> {
    pub schema: &'a DFSchema,
    pub is_uniform_column: &'a dyn Fn(&Column) -> bool,
    /// The scale in each row of a column that is not uniform.
    pub of_column: &'a dyn Fn(&Column) -> Option<Expr>,
    /// How many more expressions may be looked at. One column may stand for many, each of which does too.
    pub steps: &'a Cell<usize>,
}

impl Scales<'_> {
    pub fn is_unsettled(expression: &Expr) -> bool {
        kernel::called(expression).is_some_and(|(name, _)| name == UNSETTLED)
    }

    pub fn is_inexact(expression: &Expr) -> bool {
        kernel::called(expression).is_some_and(|(name, _)| INEXACT.iter().any(|(inexact, _)| *inexact == name))
    }

    /// What takes the place of a call that [`Scales::is_inexact`], if its operands have scales that their types do not show.
    pub fn with_scale(&self, expression: &Expr) -> Option<Expr> {
        let (name, operands) = kernel::called(expression)?;
        // Integers and floats count as uniform.
        if operands.iter().all(|operand| self.is_uniform(operand)) || expression.is_volatile() {
            return None;
        }
        Some(self.at_scale(&format!("{name}{AT_SCALE}"), operands)?.expr)
    }

    /// A function of the operands and the largest of their scales.
    fn at_scale(&self, function: &str, operands: &[Expr]) -> Option<Typed> {
        let arguments = operands.iter().map(|operand| self.typed(operand)).chain([self.of_all("greatest", operands)]);
        call(function, arguments.collect::<Option<_>>()?).ok()
    }

    fn of_all(&self, function: &str, operands: &[Expr]) -> Option<Typed> {
        call(function, operands.iter().map(|operand| self.of(operand)).collect::<Option<_>>()?).ok()
    }

    /// What takes the place of a marked cast to text.
    pub fn settle(&self, expression: &Expr) -> Result<Option<Expr>> {
        let Some((UNSETTLED, [number])) = kernel::called(expression) else { return Ok(None) };
        let (number, text) = self.typed(number).zip(self.typed(expression)).ok_or_else(unknown_scale)?;
        if self.is_uniform(&number.expr) {
            return Ok(Some(number.printed(&text.data_type).expr));
        }
        let scale = self.of(&number.expr).filter(|scale| number.data_type.is_decimal() && !scale.expr.is_volatile());
        Ok(Some(call("text at scale", vec![number, scale.ok_or_else(unknown_scale)?])?.expr))
    }

    fn typed(&self, expression: &Expr) -> Option<Typed> {
        self.steps.set(self.steps.get().checked_sub(1)?);
        Some(Typed::new(expression.clone(), expression.get_type(self.schema).ok()?))
    }

    /// What is no numeric counts as uniform.
    pub fn is_uniform(&self, expression: &Expr) -> bool {
        let Some(Typed { data_type, .. }) = self.typed(expression) else { return false };
        if !innermost(&data_type).is_decimal() {
            return true;
        }
        let all = |operands: &[Expr]| operands.iter().all(|operand| self.is_uniform(operand));
        match (expression, kernel::called(expression)) {
            _ if fixed_scale(&data_type).is_none() => false,
            (Expr::Column(column), _) => (self.is_uniform_column)(column),
            (_, Some((RESCALED, [operand]))) => {
                let own_scale = self.typed(operand).and_then(|own| fixed_scale(&own.data_type));
                own_scale == fixed_scale(&data_type) && self.is_uniform(operand)
            }
            (Expr::Cast(_), _) | (_, Some(("round" | "trunc" | "ceil" | "floor" | "sign", _))) => true,
            (_, Some((cast, _))) if cast.starts_with("numeric(") || cast.starts_with(DECLARED) => true,
            (Expr::AggregateFunction(call), _) => all(&call.params.args),
            (Expr::WindowFunction(call), _) => all(&call.params.args),
            _ => {
                let visit =
                    |it| Ok(if self.is_uniform(it) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop });
                matches!(expression.apply_children(visit), Ok(TreeNodeRecursion::Continue))
            }
        }
    }

    /// The scale of an exact number in each row, by PostgreSQL's rules.
    pub fn of(&self, expression: &Expr) -> Option<Typed> {
        let number = self.typed(expression)?;
        if self.is_uniform(expression) {
            return fixed_scale(&number.data_type).map(|scale| Typed::constant(i32::from(scale)));
        }
        let first_that = |holds: &dyn Fn(Expr) -> Expr, values: &[Expr]| {
            let branches = values.iter().map(|value| Some((holds(value.clone()), self.of(value)?)));
            case(branches.collect::<Option<_>>()?, Typed::null()).ok()
        };
        let is_float = |operand: &Expr| self.typed(operand).is_some_and(|it| it.data_type.is_floating());
        match (expression, kernel::called(expression).map(|(name, arguments)| without_scale(name, arguments))) {
            (Expr::Alias(alias), _) => self.of(&alias.expr),
            (Expr::Column(column), _) => Some(Typed::new((self.of_column)(column)?, DataType::Int32)),
            (Expr::Literal(value, _), _) if value.is_null() => Some(Typed::constant(0)),
            (Expr::Case(choice), _) if choice.expr.is_none() => {
                let branches =
                    choice.when_then_expr.iter().map(|(test, result)| Some((*test.clone(), self.of(result)?)));
                let otherwise = choice.else_expr.as_ref().map_or(Some(Typed::null()), |result| self.of(result))?;
                case(branches.collect::<Option<_>>()?, otherwise).ok()
            }
            (Expr::ScalarFunction(first), _) if first.name() == "coalesce" => {
                first_that(&Expr::is_not_null, &first.args)
            }
            (Expr::ScalarFunction(extreme), _) if ["greatest", "least"].contains(&extreme.name()) => {
                first_that(&|value| value.eq(expression.clone()), &extreme.args)
            }
            // These have the places that were asked for, even if their type does not tell.
            (_, Some(("round" | "trunc", [_, places]))) => {
                call("greatest", vec![self.typed(places)?, Typed::constant(0)]).ok()
            }
            _ if is_declared(expression) => fixed_digits(&number.data_type).map(|it| Typed::constant(i32::from(it.1))),
            (_, Some(("trim_scale", _))) => call("min_scale", vec![number]).ok(),
            (_, Some(("numeric", [operand]))) if is_float(operand) => call("min_scale", vec![number]).ok(),
            (_, Some((RESCALED | "numeric" | "negate" | "abs" | "limb 0", [operand]))) => self.of(operand),
            (_, Some(("total", [limb, ..]))) if !self.is_uniform(limb) => self.of(limb),
            (_, Some(("add" | "subtract" | "remainder", operands))) => self.of_all("greatest", operands),
            (_, Some(("multiply", operands))) => self.of_all("+", operands),
            (_, Some(("div", _))) => Some(Typed::constant(0)),
            (_, Some((name, operands))) => {
                self.at_scale(INEXACT.iter().find(|(inexact, _)| *inexact == name)?.1?, operands)
            }
            _ => None,
        }
    }
}
