//! A numeric as text, with the trailing zeros that PostgreSQL would give it.
//!
//! There each value has a scale of its own, and here each type. A numeric is *uniform* if PostgreSQL would give all its
//! values the scale of their type. For any other, the scale is worked out row by row from the operands, or the text is
//! refused. That takes the plan behind each column, so a cast to text is only marked, and [`Scales`] settles it later.

use std::cell::Cell;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use marginalia_base::Result;
use marginalia_values::numeric::{fixed_digits, is_unscaled, unknown_scale};
use marginalia_values::{cast, item_type};

use crate::{Typed, call, case, kernel};

/// Marks a cast that was not asked for, after which a value keeps its own scale in PostgreSQL.
pub(crate) const RESCALED: &str = "rescaled";
const UNSETTLED: &str = "numeric text";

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

/// A cast under a name, by which its scale is known even if the value is a constant.
pub(crate) fn marked(name: &str, value: Typed, to: &DataType) -> Typed {
    let target = to.clone();
    kernel::mark(name, value, to.clone(), move |values, _| cast(&values[0], &target))
}

/// The scales of expressions over one schema.
pub struct Scales<'a> {
    pub schema: &'a DFSchema,
    pub is_uniform_column: &'a dyn Fn(&Column) -> bool,
    /// How many more expressions may be looked at. One column may stand for many, each of which does too.
    pub steps: &'a Cell<usize>,
}

impl Scales<'_> {
    pub fn is_unsettled(expression: &Expr) -> bool {
        kernel::called(expression).is_some_and(|(name, _)| name == UNSETTLED)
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
            (_, Some((cast, _))) if cast.starts_with("numeric(") => true,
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
    fn of(&self, expression: &Expr) -> Option<Typed> {
        let number = self.typed(expression)?;
        if self.is_uniform(expression) {
            return fixed_scale(&number.data_type).map(|scale| Typed::constant(i32::from(scale)));
        }
        let of_all = |function, operands: &[Expr]| {
            call(function, operands.iter().map(|operand| self.of(operand)).collect::<Option<_>>()?).ok()
        };
        let is_float = |operand: &Expr| self.typed(operand).is_some_and(|it| it.data_type.is_floating());
        match (expression, kernel::called(expression)) {
            (Expr::Literal(value, _), _) if value.is_null() => Some(Typed::constant(0)),
            (Expr::Case(choice), _) if choice.expr.is_none() => {
                let branches =
                    choice.when_then_expr.iter().map(|(test, result)| Some((*test.clone(), self.of(result)?)));
                let otherwise = choice.else_expr.as_ref().map_or(Some(Typed::null()), |result| self.of(result))?;
                case(branches.collect::<Option<_>>()?, otherwise).ok()
            }
            (Expr::ScalarFunction(first), _) if first.name() == "coalesce" => {
                let branches = first.args.iter().map(|value| Some((value.clone().is_not_null(), self.of(value)?)));
                case(branches.collect::<Option<_>>()?, Typed::null()).ok()
            }
            (_, Some(("trim_scale", _))) => call("min_scale", vec![number]).ok(),
            (_, Some(("numeric", [operand]))) if is_float(operand) => call("min_scale", vec![number]).ok(),
            (_, Some((RESCALED | "numeric" | "negate" | "abs", [operand]))) => self.of(operand),
            (_, Some(("add" | "subtract" | "remainder", operands))) => of_all("greatest", operands),
            (_, Some(("multiply", operands))) => of_all("+", operands),
            (_, Some(("div", _))) => Some(Typed::constant(0)),
            (_, Some(("divide", operands))) => {
                let with_scales = operands.iter().map(|it| Some([self.typed(it)?, self.of(it)?]));
                call("quotient scale", with_scales.collect::<Option<Vec<_>>>()?.concat()).ok()
            }
            _ => None,
        }
    }
}
