//! A stored table, as DataFusion scans it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{FilterBuilder, cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use marginalia_base::{Code, Result};
use marginalia_schema::{Column, SEGMENT_ROWS, Table};

use super::{Pieces, RowSet};
use crate::{from_datafusion, to_datafusion};

/// Its schema is the declared columns, then the evidence of each uncertain one, then the row's number.
#[derive(Clone, Debug)]
pub struct Stored {
    pub table: Arc<Table>,
    /// `None` is every row.
    pub rows: Option<Arc<RowSet>>,
    pub columns: Vec<StoredColumn>,
    schema: SchemaRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredColumn {
    Declared(usize),
    Observed(usize),
    RowNumber,
}

impl Stored {
    pub fn new(table: Arc<Table>) -> Self {
        let declared = table.columns.iter().enumerate();
        let uncertain = declared.clone().filter(|(_, column)| column.is_uncertain());
        let (columns, fields): (Vec<_>, Vec<_>) = declared
            .map(|(at, column)| (StoredColumn::Declared(at), column.field()))
            .chain(uncertain.map(|(at, column)| {
                (
                    StoredColumn::Observed(at),
                    Field::new(format!("observed({})", column.name), column.data_type.clone(), true),
                )
            }))
            .chain([(StoredColumn::RowNumber, Field::new("stored_row()", DataType::UInt32, false))])
            .unzip();
        Stored { table, rows: None, columns, schema: Arc::new(Schema::new(fields)) }
    }

    pub fn within(&self, rows: Option<Arc<RowSet>>) -> Self {
        Stored { rows, ..self.clone() }
    }

    /// A scan of the declared columns. The hidden ones are below its projection, for `observed` to reach.
    pub(crate) fn plan(self) -> Result<LogicalPlan> {
        let declared: Vec<Expr> = self.table.columns.iter().map(|column| ident(&column.name)).collect();
        let name = datafusion::common::TableReference::bare(self.table.name.as_str());
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(self)), None);
        scan.and_then(|scan| scan.project(declared)?.build()).map_err(from_datafusion)
    }

    pub fn position(&self, column: StoredColumn) -> Option<usize> {
        self.columns.iter().position(|&own| own == column)
    }

    pub fn field(&self, column: usize) -> &Field {
        self.schema.field(column)
    }

    pub fn is_uncertain(&self, column: usize) -> bool {
        self.table.columns.get(column).is_some_and(Column::is_uncertain)
    }

    pub fn is_cluster(&self, column: usize) -> bool {
        self.table.columns.get(column).is_some_and(|column| column.is_cluster())
    }

    /// From an uncertain column's values in some world: positions in its domain, or the rows that name its clusters.
    pub fn decode(&self, column: usize, values: &UInt32Array) -> Result<ArrayRef> {
        if let Some(domain) = self.domain(column) {
            return Ok(take(domain, values, None)?);
        }
        let rows: Vec<u32> = values.iter().flatten().collect();
        let keys = cast(&self.table.gather(self.table.primary_key[0], &rows)?, self.field(column).data_type())?;
        let mut places = 0..;
        Ok(take(&keys, &UInt32Array::from_iter(values.iter().map(|row| row.and_then(|_| places.next()))), None)?)
    }

    pub fn domain(&self, column: usize) -> Option<&ArrayRef> {
        self.table.columns.get(column)?.domain()
    }

    pub fn projection(&self, scan: &TableScan) -> Vec<usize> {
        scan.projection.clone().unwrap_or_else(|| (0..self.columns.len()).collect())
    }

    pub fn row_estimate(&self) -> usize {
        self.rows.as_ref().map_or(self.table.row_slots() as usize, |rows| rows.len())
    }

    /// A segment's values, deleted rows included. An uncertain column gives its evidence.
    pub fn column(&self, segment: usize, column: usize) -> Result<ArrayRef> {
        let stored = &self.table.segments()[segment];
        Ok(match self.columns[column] {
            StoredColumn::Declared(at) | StoredColumn::Observed(at) => match self.domain(at) {
                Some(domain) => take(domain, &stored.column(at)?, None)?,
                None => stored.column(at)?,
            },
            StoredColumn::RowNumber => {
                let first = (segment * SEGMENT_ROWS) as u32;
                Arc::new(UInt32Array::from_iter_values(first..first + stored.len() as u32))
            }
        })
    }

    /// Some columns of some rows of a segment, and how many rows those are.
    pub fn read(&self, segment: usize, rows: &BooleanBuffer, columns: &[usize]) -> Result<(Vec<ArrayRef>, usize)> {
        let rows = BooleanArray::new(rows.slice(0, self.table.segments()[segment].len()), None);
        let predicate = FilterBuilder::new(&rows).build();
        let read = |&column: &usize| Ok(predicate.filter(&self.column(segment, column)?)?);
        Ok((columns.iter().map(read).collect::<Result<_>>()?, predicate.count()))
    }

    fn batches(&self, columns: &[usize], filters: &[Expr]) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(&column) = columns.iter().find(|&&column| self.is_uncertain(column)) {
            let message = format!("the uncertain column \"{}\" cannot be read here", self.field(column).name());
            return Err(Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("Move the subquery to FROM or WHERE."));
        }
        let stored = self.clone();
        let pieces =
            Pieces::by_segment(self.schema.clone(), &self.candidates(filters)?, move |segment, rows, columns| {
                Ok(stored.read(segment, rows, columns)?.0)
            });
        pieces.plan(Some(columns))
    }
}

#[async_trait]
impl TableProvider for Stored {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        self.batches(&columns, filters).map_err(to_datafusion)
    }
}
