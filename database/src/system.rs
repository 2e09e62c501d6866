//! Queries about the database itself. Which tables describe it is up to the protocol that a server speaks.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;
use marginalia_base::{Control, Result};
use marginalia_dialect::Query;
use marginalia_inference::Snapshot;
use marginalia_schema::Catalog;

use crate::Role;

/// Takes a query if it is about the database, and leaves any other to the engine.
pub type SystemCatalog = for<'a> fn(&'a Query, &Catalog) -> Result<Option<Box<dyn SystemQuery + 'a>>>;

pub trait SystemQuery {
    fn parameter_count(&self) -> usize;

    fn describe(&self, asker: Asker) -> Result<SchemaRef>;

    fn run(&self, asker: Asker, parameters: &[ScalarValue], control: &Control)
    -> Result<(SchemaRef, Vec<RecordBatch>)>;
}

/// The session that asks. The answer must show nothing that its role may not see.
pub struct Asker {
    pub snapshot: Arc<Snapshot>,
    pub role: Role,
    /// Each a name and a value.
    pub settings: Vec<(String, String)>,
}
