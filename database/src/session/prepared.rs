//! `PREPARE` and `EXECUTE`. The statements that a client prepares through a protocol are its connection's.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::{Parsed, Value};
use marginalia_planner::from_datafusion;
use marginalia_schema::Column;

use super::{Description, Output, Session, Statement};
use crate::write::values;

const MAX_PREPARED: usize = 10_000;

pub struct Prepared {
    statement: Statement,
    /// An argument is converted as if it were stored in one of these.
    parameters: Vec<Column>,
}

impl Session {
    pub(super) fn prepare(&mut self, name: &str, declared: &[Column], parsed: Parsed) -> Result<Output> {
        if self.prepared.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Code::DUPLICATE_PREPARED_STATEMENT.error(message));
        }
        if self.prepared.len() == MAX_PREPARED {
            let message = format!("this session has reached the limit of {MAX_PREPARED} prepared statements");
            return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Run DEALLOCATE ALL."));
        }
        let statement = self.statement(parsed)?;
        let types = self.describe_statement(&statement, &types_of(declared))?.parameters;
        let column = |(data_type, number): (Option<DataType>, usize)| {
            Column::new(format!("${number}"), data_type.unwrap_or(DataType::Utf8View))
        };
        let parameters = types.into_iter().zip(1..).map(column).collect();
        self.prepared.insert(name.to_owned(), Arc::new(Prepared { statement, parameters }));
        Ok(Output::done("PREPARE"))
    }

    pub(super) fn describe_prepared(&mut self, name: &str) -> Result<Description> {
        let prepared = self.prepared(name)?;
        self.describe_statement(&prepared.statement, &types_of(&prepared.parameters))
    }

    pub(super) fn execute_prepared(&mut self, name: &str, arguments: &[Value], control: &Control) -> Result<Output> {
        let prepared = self.prepared(name)?;
        let (given, wanted) = (arguments.len(), prepared.parameters.len());
        if given != wanted {
            let message = format!("prepared statement \"{name}\" takes {wanted} parameters, but was given {given}");
            return Err(Code::SYNTAX_ERROR.error(message));
        }
        let (snapshot, mut columns) = (self.snapshot()?, prepared.parameters.clone());
        let arrays =
            values::evaluate(&self.execution(snapshot, &[], control), &mut columns, &[arguments.to_vec()], None)?;
        let values = arrays.iter().map(|array| ScalarValue::try_from_array(array, 0).map_err(from_datafusion));
        let output = self.execute_statement(&prepared.statement, &values.collect::<Result<Vec<_>>>()?, control);
        // A place would be one in the text of the PREPARE.
        output.map_err(|error| error.unplaced())
    }

    fn prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        let missing =
            || Code::INVALID_SQL_STATEMENT_NAME.error(format!("prepared statement \"{name}\" does not exist"));
        self.prepared.get(name).cloned().ok_or_else(missing)
    }
}

fn types_of(columns: &[Column]) -> Vec<Option<DataType>> {
    columns.iter().map(|column| Some(column.data_type.clone())).collect()
}
