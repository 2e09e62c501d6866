//! Functions that stand for something in a plan, and that the rewrites know by sight.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use marginalia_base::Code;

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

/// In the order of the enum, each with its name and its number of arguments.
const BUILTINS: [(Builtin, &str, usize); 4] = [
    (Builtin::Observed, "observed", 1),
    (Builtin::StoredRow, "stored_row", 1),
    (Builtin::OnlyRow, "only_row", 2),
    (Builtin::Same, "same", 2),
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
            _ => arguments[0].clone(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (self.0, &call.args[..]) {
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
