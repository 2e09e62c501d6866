//! Rows that are read a piece at a time, as DataFusion asks for them, so that they need not fit in memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as Outcome, Statistics};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use marginalia_base::Result;

use super::RowSet;
use crate::{batch, from_datafusion, to_datafusion};

/// Up to this many are read at once, which gives DataFusion exact statistics to plan with.
const FEW_PIECES: usize = 4;

/// Gives some columns of the piece with this number.
type Read = dyn Fn(usize, &[usize]) -> Result<Vec<ArrayRef>> + Send + Sync;

#[derive(Clone)]
pub struct Pieces {
    schema: SchemaRef,
    /// How many rows each has.
    sizes: Arc<[usize]>,
    read: Arc<Read>,
}

impl Pieces {
    /// One for each segment that holds some of a table's rows. `read` is given its number, and those rows of it.
    pub fn by_segment(
        schema: SchemaRef,
        rows: &RowSet,
        read: impl Fn(usize, &BooleanBuffer, &[usize]) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Self {
        let segments: Vec<_> = rows.segments().map(|(segment, rows)| (segment, rows.clone())).collect();
        let sizes = segments.iter().map(|(_, rows)| rows.count_set_bits()).collect();
        let read = move |piece: usize, columns: &[usize]| read(segments[piece].0, &segments[piece].1, columns);
        Pieces { schema, sizes, read: Arc::new(read) }
    }

    pub fn of(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let sizes = batches.iter().map(RecordBatch::num_rows).collect();
        let read = move |piece: usize, columns: &[usize]| Ok(batches[piece].project(columns)?.columns().to_vec());
        Pieces { schema: schema.clone(), sizes, read: Arc::new(read) }
    }

    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        self.source(None)?.all()
    }

    /// Of these columns, or of all.
    pub(super) fn plan(&self, columns: Option<&[usize]>) -> Result<Arc<dyn ExecutionPlan>> {
        let source = self.source(columns)?;
        if self.sizes.len() > FEW_PIECES {
            return Ok(DataSourceExec::from_data_source(source));
        }
        Ok(MemorySourceConfig::try_new_exec(&[source.all()?], source.schema, None).map_err(from_datafusion)?)
    }

    fn source(&self, columns: Option<&[usize]>) -> Result<Source> {
        let columns = columns.map_or_else(|| (0..self.schema.fields().len()).collect(), <[_]>::to_vec);
        Ok(Source { pieces: self.clone(), schema: self.schema.project(&columns)?.into(), columns, partitions: 1 })
    }
}

impl fmt::Debug for Pieces {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} pieces", self.sizes.len())
    }
}

#[async_trait]
impl TableProvider for Pieces {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Outcome<Arc<dyn ExecutionPlan>> {
        self.plan(columns.map(Vec::as_slice)).map_err(to_datafusion)
    }
}

#[derive(Clone, Debug)]
struct Source {
    pieces: Pieces,
    columns: Vec<usize>,
    /// Of those columns.
    schema: SchemaRef,
    partitions: usize,
}

impl Source {
    fn piece(&self, piece: usize) -> Result<RecordBatch> {
        batch(&self.schema, (self.pieces.read)(piece, &self.columns)?, self.pieces.sizes[piece])
    }

    fn all(&self) -> Result<Vec<RecordBatch>> {
        self.pieces_of(None).map(|piece| self.piece(piece)).collect()
    }

    fn pieces_of(&self, partition: Option<usize>) -> Range<usize> {
        let count = self.pieces.sizes.len();
        partition.map_or(0..count, |own| own * count / self.partitions..(own + 1) * count / self.partitions)
    }
}

impl DataSource for Source {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Outcome<SendableRecordBatchStream> {
        let source = self.clone();
        let batches = self.pieces_of(Some(partition)).map(move |piece| source.piece(piece).map_err(to_datafusion));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches))))
    }

    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}", self.pieces)
    }

    fn repartitioned(
        &self,
        partitions: usize,
        _: usize,
        _: Option<LexOrdering>,
    ) -> Outcome<Option<Arc<dyn DataSource>>> {
        Ok(Some(Arc::new(Source { partitions, ..self.clone() })))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Outcome<Arc<Statistics>> {
        let rows: usize = self.pieces.sizes[self.pieces_of(partition)].iter().sum();
        let widths = self.schema.fields().iter().map(|field| field.data_type().primitive_width());
        let row_bytes: usize = widths.map(|width| width.unwrap_or(size_of::<u128>())).sum();
        let statistics = Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(rows));
        Ok(statistics.with_total_byte_size(Precision::Inexact(rows * row_bytes)).into())
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Outcome<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Outcome<TreeNodeRecursion>,
    ) -> Outcome<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
