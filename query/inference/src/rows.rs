//! What a query returns.

use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use marginalia_base::Result;
use marginalia_planner::batch;
use marginalia_worlds::calibration::Basis;

pub struct Rows {
    pub schema: SchemaRef,
    /// `None` if the query read no probability.
    pub sampling: Option<Sampling>,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub worlds: u64,
    pub converged: bool,
    /// What the doubt about the model rests on. `None` if the weights are taken as true.
    pub calibration: Option<Basis>,
}

impl Rows {
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Rows::streamed(schema, batches.into_iter().map(Ok))
    }

    pub fn streamed(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Rows { schema, sampling: None, batches: Box::new(batches) }
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}

/// A finished result that many readers share.
#[derive(Debug)]
pub struct Answer {
    pub rows: RecordBatch,
    pub sampling: Option<Sampling>,
    /// No other answer of this process has it.
    pub version: u64,
}

impl Answer {
    pub fn new(rows: RecordBatch, sampling: Option<Sampling>) -> Self {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        Answer { rows, sampling, version: VERSIONS.fetch_add(1, Ordering::Relaxed) }
    }
}

/// A batch of these columns, cast to the schema's types.
pub fn conform(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    batch(schema, columns.collect::<Result<_, _>>()?, rows)
}
