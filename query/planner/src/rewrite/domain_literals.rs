//! As for an enum, comparing an uncertain column with a value that it cannot take is a mistake.

use datafusion::arrow::array::{Array, Scalar};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use marginalia_base::Code;

use super::{FreshNames, origin};
use crate::bind::at_column;
use crate::to_datafusion;

const MOST_VALUES_LISTED: usize = 20;

pub fn check(plan: &LogicalPlan) -> Result<()> {
    let compare = |column: &Expr, literal: &Expr| {
        let (Expr::Column(column), Expr::Literal(value, _)) = (column, literal) else { return Ok(()) };
        let Some((stored, at)) = plan.inputs().into_iter().find_map(|input| origin(input, column)) else {
            return Ok(());
        };
        let Some(domain) = stored.domain(at).filter(|_| !value.is_null()) else { return Ok(()) };
        let common = comparison_coercion(domain.data_type(), &value.data_type()).unwrap_or(domain.data_type().clone());
        if eq(&cast(domain, &common)?, &Scalar::new(cast(&value.to_array()?, &common)?))?.true_count() > 0 {
            return Ok(());
        }
        let listed = (0..domain.len().min(MOST_VALUES_LISTED)).map(|row| array_value_to_string(domain, row));
        let listed = listed.collect::<Result<Vec<_>, _>>()?.join(", ");
        let more = if domain.len() > MOST_VALUES_LISTED { ", ..." } else { "" };
        let message = format!(
            "'{value}' is not a value of \"{}\", whose values are {listed}{more}",
            FreshNames::stem(&column.name)
        );
        Err(to_datafusion(at_column(Code::INVALID_TEXT_REPRESENTATION.error(message), column)))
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
