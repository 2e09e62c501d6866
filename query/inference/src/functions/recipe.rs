//! How a call of one of these functions gets its rows.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::logical_expr::Expr;
use marginalia_base::Result;
use marginalia_planner::tables::{Pieces, RowSet, Stored};
use marginalia_planner::{Call, Relation};

use crate::context::QueryContext;

/// It may leave out rows that fail the filters.
type Recipe = Box<dyn Fn(&QueryContext, &[Expr], &SchemaRef) -> Result<Pieces> + Send + Sync>;

pub fn computed(
    call: &Call,
    fields: Vec<Field>,
    recipe: impl Fn(&QueryContext, &[Expr], &SchemaRef) -> Result<Vec<RecordBatch>> + Send + Sync + 'static,
) -> Result<Relation> {
    computed_in_pieces(call, fields, move |query, filters, schema| {
        Ok(Pieces::of(schema, recipe(query, filters, schema)?))
    })
}

pub fn computed_in_pieces(
    call: &Call,
    fields: Vec<Field>,
    recipe: impl Fn(&QueryContext, &[Expr], &SchemaRef) -> Result<Pieces> + Send + Sync + 'static,
) -> Result<Relation> {
    call.computed(fields, Box::new(recipe) as Recipe)
}

pub fn compute(recipe: &dyn Any, query: &QueryContext, filters: &[Expr], schema: &SchemaRef) -> Result<Pieces> {
    recipe.downcast_ref::<Recipe>().expect("only these functions make computed tables")(query, filters, schema)
}

pub fn field(name: &str, data_type: &DataType) -> Field {
    Field::new(name, data_type.clone(), true)
}

/// The rows that pass those of the filters that read only the `passed` columns of the table.
pub fn selected(stored: &Stored, filters: &[Expr], passed: impl Fn(usize) -> bool) -> Result<Arc<RowSet>> {
    let applies = |filter: &&Expr| {
        filter.column_refs().iter().all(|column| stored.table.position(&column.name).is_ok_and(&passed))
    };
    Ok(Arc::new(stored.select(&filters.iter().filter(applies).cloned().collect::<Vec<_>>())?))
}
