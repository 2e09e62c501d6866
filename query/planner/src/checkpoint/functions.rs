//! Checkpoints within one batch. A join may try millions of pairs before it gives a row, and a window may aggregate
//! its whole partition for each row.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ExprSchemable, Join, LogicalPlan, ReversedUDAF,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition,
};
use marginalia_base::Control;

use crate::to_datafusion;

pub fn within_operator(plan: LogicalPlan, control: &Control) -> Result<Transformed<LogicalPlan>> {
    let check = || Check(control.clone());
    match plan {
        LogicalPlan::Join(mut join @ Join { filter: Some(_), .. }) => {
            let both = join.left.schema().join(join.right.schema())?;
            let condition = join.filter.take().expect("matched").cast_to(&DataType::Boolean, &both)?;
            let function = CheckedCondition { check: check(), signature: Signature::any(1, Volatility::Volatile) };
            join.filter = Some(ScalarUDF::from(function).call(vec![condition]));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        LogicalPlan::Window(mut window) => {
            for mut call in &mut window.window_expr {
                while let Expr::Alias(alias) = call {
                    call = &mut alias.expr;
                }
                if let Expr::WindowFunction(call) = call
                    && let WindowFunctionDefinition::AggregateUDF(inner) = &mut call.fun
                {
                    *inner = Arc::new(CheckedAggregate { inner: inner.clone(), check: check() }.into());
                }
            }
            Ok(Transformed::yes(LogicalPlan::Window(window)))
        }
        plan => Ok(Transformed::no(plan)),
    }
}

/// A plan has one control, so all its checks are alike.
#[derive(Clone, Debug)]
struct Check(Control);

impl Check {
    fn pass(&self) -> Result<()> {
        self.0.check().map_err(to_datafusion)
    }
}

impl PartialEq for Check {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Check {}

impl Hash for Check {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The identity on conditions.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedCondition {
    check: Check,
    signature: Signature,
}

impl ScalarUDFImpl for CheckedCondition {
    fn name(&self) -> &str {
        "checked"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.check.pass().map(|()| call.args.swap_remove(0))
    }
}

/// As much of an aggregate as a window uses.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedAggregate {
    inner: Arc<AggregateUDF>,
    check: Check,
}

impl AggregateUDFImpl for CheckedAggregate {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn window_function_schema_name(&self, parameters: &WindowFunctionParams) -> Result<String> {
        self.inner.window_function_schema_name(parameters)
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(data_type)
    }

    /// DataFusion computes a frame that ends with its partition from the other end.
    fn reverse_expr(&self) -> ReversedUDAF {
        match self.inner.reverse_udf() {
            // These would give their items backwards.
            _ if ["array_agg", "string_agg"].contains(&self.name()) => ReversedUDAF::NotSupported,
            ReversedUDAF::Reversed(inner) => {
                ReversedUDAF::Reversed(Arc::new(CheckedAggregate { inner, check: self.check.clone() }.into()))
            }
            other => other,
        }
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(CheckedAccumulator { inner: self.inner.accumulator(arguments)?, check: self.check.clone() }))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let inner = super::frames::sliding(&self.inner, arguments)?;
        Ok(Box::new(CheckedAccumulator { inner, check: self.check.clone() }))
    }
}

#[derive(Debug)]
struct CheckedAccumulator {
    inner: Box<dyn Accumulator>,
    check: Check,
}

impl Accumulator for CheckedAccumulator {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.check.pass().and_then(|()| self.inner.evaluate())
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
