//! Queries about the database itself. Which tables describe it is up to the protocol that a server speaks.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::scalar::ScalarValue;
use marginalia_base::{Control, Result};
use marginalia_dialect::Query;
use marginalia_dialect::ast::Expr;
use marginalia_inference::Snapshot;
use marginalia_schema::Catalog;

use crate::{Role, Variables};

#[derive(Clone, Copy)]
pub struct SystemCatalog {
    pub recognize: Recognize,
    /// Whether it calls one of the catalog's functions, and has one value for a whole statement. In a statement that is
    /// not the catalog's, such a call is replaced by its value.
    pub is_constant_call: fn(&Expr) -> bool,
}

/// Takes a query if it is about the database, and leaves any other to the engine.
type Recognize = for<'a> fn(&'a Query, &Catalog) -> Result<Option<Box<dyn SystemQuery + 'a>>>;

pub trait SystemQuery {
    /// Its columns, and the type of each `$n`, which is `None` where the query does not tell.
    fn describe(&self, asker: Asker, declared: &[Option<DataType>]) -> Result<(SchemaRef, Vec<Option<DataType>>)>;

    fn run(&self, asker: Asker, parameters: &[ScalarValue], control: &Control)
    -> Result<(SchemaRef, Vec<RecordBatch>)>;
}

/// The session that asks. The answer must show nothing that its role may not see.
pub struct Asker {
    pub snapshot: Arc<Snapshot>,
    pub role: Role,
    pub session_id: i32,
    pub variables: Arc<Variables>,
}
