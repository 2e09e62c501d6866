//! What a running statement works with, and the one way in which it evaluates anything: as a query.

use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, Memory, Result};
use marginalia_dialect::Query;
use marginalia_inference::{Description, Rows, Sampling, Settings, Snapshot};
use marginalia_planner::Executor;
use marginalia_schema::{Catalog, Stash, Table};
use parking_lot::Mutex;

use crate::model::Library;
use crate::select::with_time;

/// What kinds of model keep for the length of a statement.
pub type Kept = Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>;

#[derive(Clone)]
pub struct Execution<'a> {
    pub snapshot: Arc<Snapshot>,
    pub parameters: &'a [ScalarValue],
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub result_bytes: usize,
    /// When the transaction began.
    pub now: SystemTime,
    pub models: &'a Library,
    pub executor: &'a Executor,
    pub kept: Kept,
}

impl Execution<'_> {
    pub fn memory(&self) -> &Memory {
        &self.snapshot.worlds().store().memory
    }

    pub fn catalog(&self) -> &Catalog {
        self.snapshot.catalog()
    }

    pub fn with_catalog(&self, catalog: Catalog) -> Self {
        Execution { snapshot: self.snapshot.with_catalog(catalog), ..self.clone() }
    }

    /// The same, with tables that exist for a query's sake alone.
    pub fn with_tables(&self, tables: impl IntoIterator<Item = Table>) -> Self {
        let mut catalog = self.catalog().clone();
        tables.into_iter().for_each(|table| catalog.put_table(table));
        self.with_catalog(catalog)
    }

    pub fn describe(&self, query: &Query) -> Result<Description> {
        let types: Vec<_> = self.parameters.iter().map(|it| Some(it.data_type()).filter(|it| !it.is_null())).collect();
        self.snapshot.describe(query, &types)
    }

    pub fn query(&self, query: &Query) -> Result<Finished> {
        self.finish(self.snapshot.query(query, self.parameters, self.settings, self.control)?)
    }

    /// The same for rows that will be stored, where nothing else would tell that they are imprecise.
    pub fn query_to_store(&self, query: &Query) -> Result<Finished> {
        let result = self.query(&with_time(query, self.now)?)?;
        if let Some(Sampling { worlds, converged: false, .. }) = result.sampling {
            self.control
                .warning(format!("the stored rows come from an answer that had not converged in {worlds} worlds"));
        }
        Ok(result)
    }

    /// Computes all rows now, so that a statement fails before its first row is sent or not at all.
    pub fn finish(&self, mut rows: Rows) -> Result<Finished> {
        let (mut batches, mut row_count) = (Stash::default(), 0);
        for batch in rows.by_ref() {
            let batch = batch?;
            self.control.check()?;
            row_count += batch.num_rows();
            batches.push(batch);
            if batches.bytes > self.result_bytes {
                let message = format!("the result is larger than the limit of {} MiB", self.result_bytes >> 20);
                return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Ask for it in parts."));
            }
            Stash::make_room(&mut [&mut batches], self.memory())?;
        }
        Ok(Finished { schema: rows.schema.clone(), sampling: rows.sampling, batches, row_count })
    }
}

/// All the rows of a query.
pub struct Finished {
    pub schema: SchemaRef,
    pub batches: Stash,
    pub sampling: Option<Sampling>,
    pub row_count: usize,
}

impl Finished {
    pub fn column(&self, position: usize) -> Result<ArrayRef> {
        let batches = self.batches.to_vec()?;
        if batches.is_empty() {
            return Ok(new_empty_array(self.schema.field(position).data_type()));
        }
        Ok(concat(&batches.iter().map(|batch| &**batch.column(position)).collect::<Vec<_>>())?)
    }

    pub fn into_rows(self) -> Rows {
        let mut rows = Rows::streamed(self.schema, self.batches.into_batches());
        rows.sampling = self.sampling;
        rows
    }
}
