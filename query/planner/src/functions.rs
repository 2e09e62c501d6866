//! Scalar functions of our own.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Float64Array, Int64Array};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use marginalia_base::Code;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::to_datafusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `observed(column)`: a cell's evidence. Planning replaces it by a hidden column.
    Observed,
    /// `stored_row(column)`: the number of the row that the column was read from. Likewise.
    StoredRow,
    /// The similarity of two texts, from 0 to 1.
    JaroWinkler,
    /// `hashtextextended(text, seed)`, as in PostgreSQL but with other values.
    HashText,
    /// `only_row(value, rows)`: the value of a scalar subquery, or an error if it has several rows.
    OnlyRow,
    /// `IS NOT DISTINCT FROM`, hidden from the optimiser.
    Same,
    /// Integer arithmetic that fails on overflow.
    Add,
    Subtract,
    Multiply,
    /// A sum of integers that was taken as a decimal, as an integer again.
    Total,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Builtin, Signature);

/// In the order of the enum, each with its name and its number of arguments.
const BUILTINS: [(Builtin, &str, usize); 10] = [
    (Builtin::Observed, "observed", 1),
    (Builtin::StoredRow, "stored_row", 1),
    (Builtin::JaroWinkler, "jaro_winkler", 2),
    (Builtin::HashText, "hashtextextended", 2),
    (Builtin::OnlyRow, "only_row", 2),
    (Builtin::Same, "same", 2),
    (Builtin::Add, "add", 2),
    (Builtin::Subtract, "subtract", 2),
    (Builtin::Multiply, "multiply", 2),
    (Builtin::Total, "total", 1),
];

static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; BUILTINS.len()]> = LazyLock::new(|| {
    BUILTINS.map(|(builtin, _, arity)| Arc::new(Function(builtin, Signature::any(arity, Volatility::Immutable)).into()))
});

impl Builtin {
    /// The ones that users may call.
    pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
        FUNCTIONS[..Builtin::OnlyRow as usize].iter().find(|function| function.name() == name).cloned()
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        FUNCTIONS[self as usize].call(arguments)
    }

    /// The arguments, if the expression is a call of this function.
    pub fn arguments(self, expression: &Expr) -> Option<&[Expr]> {
        match expression {
            Expr::ScalarFunction(call) if call.func == FUNCTIONS[self as usize] => Some(&call.args),
            _ => None,
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        BUILTINS[self.0 as usize].1
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.0 {
            Builtin::StoredRow => DataType::UInt32,
            Builtin::Same => DataType::Boolean,
            Builtin::JaroWinkler => DataType::Float64,
            Builtin::HashText | Builtin::Total => DataType::Int64,
            _ => arguments[0].clone(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = |values: &ColumnarValue, data_type| values.cast_to(&data_type, None)?.into_array(call.number_rows);
        match (self.0, &call.args[..]) {
            (Builtin::JaroWinkler, [a, b]) => {
                let (a, b) = (rows(a, DataType::Utf8View)?, rows(b, DataType::Utf8View)?);
                let pairs = std::iter::zip(a.as_string_view(), b.as_string_view());
                let similarities = pairs.map(|(a, b)| Some(strsim::jaro_winkler(a?, b?)));
                Ok(ColumnarValue::Array(Arc::new(Float64Array::from_iter(similarities))))
            }
            (Builtin::HashText, [text, seed]) => {
                let (text, seed) = (rows(text, DataType::Utf8View)?, rows(seed, DataType::Int64)?);
                let pairs = std::iter::zip(text.as_string_view(), seed.as_primitive::<Int64Type>());
                let hashes = pairs.map(|(text, seed)| Some(xxh3_64_with_seed(text?.as_bytes(), seed? as u64) as i64));
                Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter(hashes))))
            }
            (Builtin::Add, [left, right]) => apply(left, right, numeric::add),
            (Builtin::Subtract, [left, right]) => apply(left, right, numeric::sub),
            (Builtin::Multiply, [left, right]) => apply(left, right, numeric::mul),
            (Builtin::Total, [sum]) => sum.cast_to(&DataType::Int64, None).map_err(|_| {
                let error = Code::NUMERIC_VALUE_OUT_OF_RANGE.error("a sum is out of range for BIGINT");
                to_datafusion(error.with_hint("Cast what is summed to NUMERIC."))
            }),
            (Builtin::OnlyRow, [value, rows]) => {
                if rows.to_array(1)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
                    let message = "more than one row returned by a subquery used as an expression";
                    return Err(to_datafusion(Code::CARDINALITY_VIOLATION.error(message)));
                }
                Ok(value.clone())
            }
            _ => plan_err!("{} takes a column of a table", self.name()),
        }
    }
}
