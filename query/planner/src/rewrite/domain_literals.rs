//! As for an enum, comparing an uncertain column with a value that it cannot take is a mistake.

use datafusion::arrow::array::{Array, ArrayRef, Scalar};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, LogicalPlan, Operator};
use marginalia_base::Code;
use marginalia_functions::comparison::keyed;
use marginalia_values::keys::key;

use super::{FreshNames, origin};
use crate::bind::at_column;
use crate::to_datafusion;

const MOST_VALUES_LISTED: usize = 20;

pub fn check(plan: &LogicalPlan) -> Result<()> {
    let compare = |compared: &Expr, literal: &Expr| {
        // A `real` is compared with a decimal as a double, and a value in a list by its key.
        let (operand, is_key) = keyed(compared).map_or((compared, false), |value| (value, true));
        let (operand, is_widened) = match operand {
            Expr::Cast(Cast { expr, .. }) => (&**expr, true),
            bare => (bare, false),
        };
        let (Expr::Column(column), Expr::Literal(value, _)) = (operand, literal) else { return Ok(()) };
        let Some((stored, at)) = plan.inputs().into_iter().find_map(|input| origin(input, column)) else {
            return Ok(());
        };
        let Some(domain) = stored.domain(at).filter(|_| !value.is_null()) else { return Ok(()) };
        let is_real = *domain.data_type() == DataType::Float32;
        if (is_widened && !is_real) || (is_key && !domain.data_type().is_floating()) {
            return Ok(());
        }
        let common = comparison_coercion(domain.data_type(), &value.data_type()).unwrap_or(domain.data_type().clone());
        let keys = |values: &ArrayRef| key(&cast(values, &common)?).map_err(to_datafusion);
        if eq(&keys(domain)?, &Scalar::new(keys(&value.to_array()?)?))?.true_count() > 0 {
            return Ok(());
        }
        let listed = (0..domain.len().min(MOST_VALUES_LISTED)).map(|row| array_value_to_string(domain, row));
        let listed = listed.collect::<Result<Vec<_>, _>>()?.join(", ");
        let more = if domain.len() > MOST_VALUES_LISTED { ", ..." } else { "" };
        let message = format!(
            "'{value}' is not a value of \"{}\", whose values are {listed}{more}",
            FreshNames::stem(&column.name)
        );
        let error = at_column(Code::INVALID_TEXT_REPRESENTATION.error(message), column);
        let hint = format!("A real has fewer digits than a number that is written bare. Write '{value}' in quotes.");
        Err(to_datafusion(if is_widened { error.with_hint(hint) } else { error }))
    };
    plan.apply_expressions(|expression| {
        expression.apply(|expression| {
            match expression {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
                    compare(left, right).and_then(|()| compare(right, left))?;
                }
                Expr::InList(list) => list.list.iter().try_for_each(|literal| compare(&list.expr, literal))?,
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}
