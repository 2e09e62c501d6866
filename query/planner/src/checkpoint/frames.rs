//! An aggregate over a sliding frame, computed afresh for each row, as PostgreSQL does where it has no exact inverse.
//!
//! DataFusion subtracts what leaves the frame. For floats that leaves a large value's rounding behind, or a NaN.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;

/// DataFusion's own, if that is exact.
pub fn sliding(function: &Arc<AggregateUDF>, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
    let is_exact = !call.return_type().is_floating() || ["min", "max"].contains(&function.name());
    let own = function.create_sliding_accumulator(call.clone())?;
    if is_exact && own.supports_retract_batch() {
        return Ok(own);
    }
    Ok(Box::new(Recomputed {
        function: function.clone(),
        returns: call.return_field,
        schema: call.schema.clone(),
        arguments: call.exprs.to_vec(),
        fields: call.expr_fields.to_vec(),
        ignores_nulls: call.ignore_nulls,
        frame: Vec::new(),
    }))
}

#[derive(Debug)]
struct Recomputed {
    function: Arc<AggregateUDF>,
    returns: FieldRef,
    schema: Schema,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    ignores_nulls: bool,
    /// The values of each argument.
    frame: Vec<ArrayRef>,
}

impl Accumulator for Recomputed {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        if self.frame.is_empty() {
            self.frame = entering.to_vec();
            return Ok(());
        }
        for (values, more) in self.frame.iter_mut().zip(entering) {
            *values = concat(&[values, more])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        for (values, first) in self.frame.iter_mut().zip(leaving) {
            *values = values.slice(first.len(), values.len() - first.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.function.accumulator(AccumulatorArgs {
            return_field: self.returns.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignores_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.arguments,
            expr_fields: &self.fields,
        })?;
        if !self.frame.is_empty() {
            fresh.update_batch(&self.frame)?;
        }
        fresh.evaluate()
    }

    fn size(&self) -> usize {
        self.frame.iter().map(Array::get_array_memory_size).sum()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window is not computed in parts")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
