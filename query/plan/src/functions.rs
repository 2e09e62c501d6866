//! Scalar functions of our own.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use marginalia_schema::Code;

use crate::to_datafusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `observed(column)`: a cell's evidence. Planning replaces it by a hidden column.
    Observed,
    /// `stored_row(column)`: the number of the row that the column was read from. Likewise.
    StoredRow,
    /// `only_row(value, rows)`: the value of a scalar subquery, or an error if it has several rows.
    OnlyRow,
    /// `IS NOT DISTINCT FROM`, hidden from the optimiser.
    Same,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Builtin, Signature);

static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 4]> = LazyLock::new(|| {
    [(Builtin::Observed, 1), (Builtin::StoredRow, 1), (Builtin::OnlyRow, 2), (Builtin::Same, 2)].map(
        |(builtin, arity)| Arc::new(ScalarUDF::from(Function(builtin, Signature::any(arity, Volatility::Immutable)))),
    )
});

impl Builtin {
    /// The ones that users may call.
    pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
        FUNCTIONS[..2].iter().find(|function| function.name() == name).cloned()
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
        ["observed", "stored_row", "only_row", "same"][self.0 as usize]
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.0 {
            Builtin::Observed | Builtin::OnlyRow => arguments[0].clone(),
            Builtin::StoredRow => DataType::UInt32,
            Builtin::Same => DataType::Boolean,
        })
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.0 != Builtin::OnlyRow {
            return plan_err!("{} takes a column of a table", self.name());
        }
        let rows = call.args[1].to_array(1)?;
        if rows.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            let message = "more than one row returned by a subquery used as an expression";
            return Err(to_datafusion(Code::CARDINALITY_VIOLATION.error(message)));
        }
        Ok(call.args.swap_remove(0))
    }
}
