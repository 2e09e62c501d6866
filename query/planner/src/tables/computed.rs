//! Ordinary tables whose rows come from sampling. A plan is made with their schemas, and run once they are filled.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{TableReference, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use marginalia_base::Result;

use super::Pieces;
use crate::{from_datafusion, to_datafusion};

#[derive(Debug)]
pub struct Computed {
    pub schema: SchemaRef,
    pub computation: Computation,
}

#[derive(Debug)]
pub enum Computation {
    Answer(Summation),
    /// With the plan of its query, which is not run here.
    MaterializedView(String, LogicalPlan),
    /// A plan of certain tables that calls a volatile function, and so must run only once.
    Once(LogicalPlan),
    /// Of a table function, with what that gave to [`Call::computed`](crate::Call::computed).
    Call(Box<dyn Any + Send + Sync>),
}

/// Where worlds are summed out. Being a table, it is crossed by no filter, limit or pruning of columns.
///
/// The plan gives `keys` columns and then, for each statistic, its argument and the value that stands in for that in
/// a world without the group. The answer has the keys, the statistics, the probability and its standard error.
#[derive(Debug)]
pub struct Summation {
    pub plan: LogicalPlan,
    pub keys: usize,
    pub statistics: Vec<Statistic>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// It is additive if its argument is a count or a sum, and nothing more.
    Expected {
        is_additive: bool,
    },
    ExpectedError {
        is_additive: bool,
    },
    Credible(f64),
}

impl Statistic {
    pub fn is_mean(self) -> bool {
        !matches!(self, Statistic::Credible(_))
    }

    pub fn is_additive(self) -> bool {
        matches!(self, Statistic::Expected { is_additive: true } | Statistic::ExpectedError { is_additive: true })
    }
}

impl Computed {
    pub(crate) fn scan(self, name: &str) -> Result<LogicalPlan> {
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(Arc::new(self)), None);
        scan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
    }
}

/// Replaces each computed table by the rows that `compute` gives for it. It may leave out rows that fail the filters.
pub fn fill_computed(
    plan: LogicalPlan,
    mut compute: impl FnMut(&Arc<Computed>, &[Expr]) -> Result<Pieces>,
) -> Result<LogicalPlan> {
    let filled = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::TableScan(scan) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(computed) = super::provider::<Computed>(scan) else { return Ok(Transformed::no(plan)) };
        let rows = compute(&computed, &scan.filters).map_err(to_datafusion)?;
        let source = provider_as_source(Arc::new(rows));
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, filters: Vec::new(), ..scan.clone() })))
    });
    filled.data().map_err(from_datafusion)
}

#[async_trait]
impl TableProvider for Computed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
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
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        internal_err!("a computed table was scanned before it was filled")
    }
}
