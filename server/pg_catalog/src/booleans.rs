//! `indisprimary = 'f'`: a quoted literal takes the type of what it is compared with, which only the planner knows.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ExprSchemable, lit};
use marginalia_base::parse_boolean;

#[derive(Debug)]
pub struct QuotedBooleans;

impl ExprPlanner for QuotedBooleans {
    fn plan_binary_op(&self, mut operation: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let truth = operation.right.as_literal().and_then(|value| parse_boolean(value.try_as_str()??));
        if let Some(truth) = truth.filter(|_| matches!(operation.left.get_type(schema), Ok(DataType::Boolean))) {
            operation.right = lit(truth);
        }
        Ok(PlannerResult::Original(operation))
    }
}
