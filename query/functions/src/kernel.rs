//! A function from arrays to an array, in the form in which DataFusion calls it.

use std::fmt;
use std::hash::{Hash, Hasher};

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use marginalia_base::Result;

use crate::{Typed, from_datafusion, to_datafusion};

/// It is told the number of rows. A constant argument has one row, which stands for them all.
type Body = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// The name and the types decide the body.
struct Kernel {
    name: String,
    returns: DataType,
    signature: Signature,
    body: Box<Body>,
}

/// A call, or its value if the arguments are constants. One that fails is left to fail when a row reaches it.
pub fn call(
    name: impl Into<String>,
    arguments: Vec<Typed>,
    returns: DataType,
    body: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Typed {
    fold(Kernel::new(name.into(), arguments.len(), returns, Volatility::Immutable, Box::new(body)), arguments)
}

/// A call that stays one even if its argument is a constant, for a later step to find.
pub fn mark(
    name: &str,
    argument: Typed,
    returns: DataType,
    body: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Typed {
    let kernel = Kernel::new(name.into(), 1, returns.clone(), Volatility::Immutable, Box::new(body));
    Typed::new(ScalarUDF::from(kernel).call(vec![argument.expr]), returns)
}

pub fn volatile(name: &str, returns: DataType, body: fn(usize) -> ArrayRef) -> Typed {
    let kernel =
        Kernel::new(name.into(), 0, returns.clone(), Volatility::Volatile, Box::new(move |_, rows| Ok(body(rows))));
    Typed::new(ScalarUDF::from(kernel).call(Vec::new()), returns)
}

fn fold(kernel: Kernel, arguments: Vec<Typed>) -> Typed {
    let constants: Option<Vec<ArrayRef>> =
        arguments.iter().map(|argument| argument.literal()?.to_array().ok()).collect();
    let value =
        constants.and_then(|constants| ScalarValue::try_from_array(&(kernel.body)(&constants, 1).ok()?, 0).ok());
    value.map(Typed::constant).unwrap_or_else(|| {
        let returns = kernel.returns.clone();
        Typed::new(ScalarUDF::from(kernel).call(arguments.into_iter().map(|argument| argument.expr).collect()), returns)
    })
}

/// The name and the arguments, if the expression calls a kernel.
pub fn called(expression: &Expr) -> Option<(&str, &[Expr])> {
    let Expr::ScalarFunction(call) = expression else { return None };
    call.func.inner().downcast_ref::<Kernel>().map(|kernel| (&*kernel.name, &call.args[..]))
}

/// The operands of a cast, of arithmetic, or of another of this crate's functions.
pub fn computes(expression: &Expr) -> Option<&[Expr]> {
    called(expression).map(|(_, arguments)| arguments)
}

/// Functions that have a value for all arguments, ours and DataFusion's.
const TOTAL: &str = "key,ordinal,from ordinal,flagged,text,btrim,ltrim,rtrim,left,right,strpos,starts_with,md5,\
                     lower,upper,character_length,reverse,greatest,least";

/// Whether some row could make it fail.
pub fn can_fail(expression: &Expr) -> bool {
    expression.exists(|part| Ok(is_partial(part))).unwrap_or(true)
}

/// Whether it can fail on ordinary values, as a division can, so that a user would guard it with a condition.
pub fn needs_guard(expression: &Expr) -> bool {
    let only_overflows = |name: &str| ["add", "subtract", "multiply", crate::scales::RESCALED].contains(&name);
    let is_guarded = |part: &Expr| is_partial(part) && called(part).is_some_and(|(name, _)| !only_overflows(name));
    expression.exists(|part| Ok(is_guarded(part))).unwrap_or(true)
}

fn is_partial(expression: &Expr) -> bool {
    matches!(expression, Expr::ScalarFunction(call) if !TOTAL.split(',').contains(call.name()))
}

/// The value of an expression that reads no column.
pub fn evaluate(expression: &Expr) -> Result<ScalarValue> {
    let options = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &options)?;
    let physical = create_physical_expr(expression, &DFSchema::empty(), &ExecutionProps::new(), &Default::default());
    let value = physical.and_then(|physical| physical.evaluate(&row)?.into_array(1));
    value.and_then(|value| ScalarValue::try_from_array(&value, 0)).map_err(from_datafusion)
}

impl Kernel {
    fn new(name: String, arity: usize, returns: DataType, volatility: Volatility, body: Box<Body>) -> Self {
        let signature = if arity == 0 { Signature::nullary(volatility) } else { Signature::any(arity, volatility) };
        Kernel { name, returns, signature, body }
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// DataFusion asks for this at each level of an expression, so naming all of a deep one would take cubic time.
    fn schema_name(&self, arguments: &[Expr]) -> datafusion::common::Result<String> {
        const LEVELS: usize = 10;
        Ok(abridged(&self.name, arguments, LEVELS))
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let is_constant = !call.args.is_empty() && call.args.iter().all(|it| matches!(it, ColumnarValue::Scalar(_)));
        let arguments = call.args.into_iter().map(|argument| argument.into_array(1)).collect::<Result<Vec<_>, _>>()?;
        let values = (self.body)(&arguments, if is_constant { 1 } else { call.number_rows }).map_err(to_datafusion)?;
        Ok(if is_constant { ScalarValue::try_from_array(&values, 0)?.into() } else { values.into() })
    }
}

fn abridged(name: &str, arguments: &[Expr], levels: usize) -> String {
    let shown = |argument: &Expr| match called(argument) {
        Some(_) if levels == 0 => "...".to_owned(),
        Some((name, arguments)) => abridged(name, arguments, levels - 1),
        None => argument.schema_name().to_string(),
    };
    format!("{name}({})", arguments.iter().map(shown).join(","))
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    /// DataFusion takes two calls for one if their names and their hashes agree.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.returns).hash(state);
    }
}
