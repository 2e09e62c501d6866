//! A query for the one row that has a key. Once it has been planned, running it again takes only the key's index.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;
use marginalia_base::{Error, Result};
use marginalia_dialect::ast::{BinaryOperator, Expr, LimitClause, SelectItem, TableFactor, Value};
use marginalia_dialect::tree::{column_path, conjuncts, parameter_number};
use marginalia_dialect::{Query, catalog_name, normalize};
use marginalia_inference::Rows;
use marginalia_schema::{Catalog, Key, SEGMENT_ROWS, Table};

/// `SELECT columns FROM table WHERE key = $1`, with an equality for each column of a unique key.
#[derive(Debug)]
pub struct Lookup {
    pub table: String,
    /// A table gets a new one when its columns change.
    table_id: u64,
    key: Vec<usize>,
    /// For each column of the key, counted from 0.
    parameters: Vec<usize>,
    outputs: Vec<usize>,
    pub schema: SchemaRef,
}

/// Whether the caller can wait for the index to be filled.
#[derive(Clone, Copy)]
pub enum Patience {
    Waits,
    AtOnce,
}

impl Lookup {
    /// `schema` is what the planner made of the query, so its names are known to be valid.
    pub fn recognize(query: &Query, catalog: &Catalog, schema: &SchemaRef) -> Option<Self> {
        let select = query.body.body.as_select()?;
        let [from] = &select.from[..] else { return None };
        let TableFactor::Table { name, alias, args: None, .. } = &from.relation else { return None };
        let table = catalog.tables.get(&catalog_name(name).ok()?)?;
        let position = |column: &Expr| table.position(&normalize(column_path(column)?.last()?)).ok();

        let equality = |condition: Expr| {
            let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = condition else { return None };
            let sides = [(&left, &right), (&right, &left)];
            sides.into_iter().find_map(|(column, value)| Some((position(column)?, parameter_number(value)? - 1)))
        };
        let equalities = conjuncts(select.selection.clone()?).into_iter().map(equality).collect::<Option<Vec<_>>>()?;
        let parameter = |column: &usize| equalities.iter().find(|(own, _)| own == column).map(|(_, index)| *index);
        let (key, parameters) = table
            .searchable_keys()
            .filter(|key| key.columns.len() == equalities.len())
            .find_map(|key| Some((key.columns.clone(), key.columns.iter().map(parameter).collect::<Option<_>>()?)))?;

        let mut outputs = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => outputs.push(position(expr)?),
                _ if item.to_string().ends_with('*') => outputs.extend(0..table.columns.len()),
                _ => return None,
            }
        }
        let stored = outputs.iter().map(|&output| &table.columns[output]);
        let is_as_stored = stored.clone().all(|column| !column.is_uncertain())
            && stored.map(|column| &column.data_type).eq(schema.fields().iter().map(|field| field.data_type()));

        // Printing shows every clause that the parser knows, so none can be overlooked.
        let items = select.projection.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let source = alias.as_ref().map_or(name.to_string(), |alias| format!("{name} {alias}"));
        let limit = query.body.limit_clause.as_ref().filter(|limit| keeps_one_row(limit));
        let limit = limit.map(ToString::to_string).unwrap_or_default();
        let has_no_other_clause =
            query.to_string() == format!("SELECT {items} FROM {source} WHERE {}{limit}", select.selection.as_ref()?);
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());

        (is_as_stored && has_no_other_clause && !renames_columns).then(|| Lookup {
            table: table.name.clone(),
            table_id: table.id,
            key,
            parameters,
            outputs,
            schema: schema.clone(),
        })
    }

    /// The rows and their number. `None` leaves the query to the planner.
    pub fn run(
        &self,
        catalog: &Catalog,
        parameters: &[ScalarValue],
        patience: Patience,
    ) -> Result<Option<(Rows, usize)>> {
        let Some((table, key)) = self.still_defined(catalog) else { return Ok(None) };
        let Some(value) = self.sought(table, parameters) else { return Ok(None) };
        let found = match patience {
            Patience::Waits => Some(table.find(key, &value)?[0]),
            Patience::AtOnce => table.find_at_once(key, &value)?,
        };
        let Some(row) = found else { return Ok(None) };
        let read = |row: u32| {
            let (segment, offset) = (&table.segments()[row as usize / SEGMENT_ROWS], row as usize % SEGMENT_ROWS);
            let columns = self.outputs.iter().map(|&output| Ok(segment.column(output)?.slice(offset, 1)));
            Ok::<_, Error>(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        let batches = Vec::from_iter(row.map(read).transpose()?);
        Ok(Some((Rows::new(self.schema.clone(), batches), usize::from(row.is_some()))))
    }

    pub fn still_defined<'a>(&self, catalog: &'a Catalog) -> Option<(&'a Arc<Table>, &'a Key)> {
        let table = catalog.tables.get(&self.table).filter(|table| table.id == self.table_id)?;
        Some((table, table.unique_keys().find(|key| key.columns == self.key)?))
    }

    /// The parameters in the key's own types, unless comparing them takes a cast that could change their value.
    fn sought(&self, table: &Table, parameters: &[ScalarValue]) -> Option<Vec<ArrayRef>> {
        let convert = |(&column, &index): (&usize, &usize)| {
            let (value, to) = (parameters.get(index)?.to_array().ok()?, &table.columns[column].data_type);
            match value.data_type() {
                from if from == to => Some(value),
                // An integer that does not fit becomes NULL, and rightly equals nothing.
                from if (from.is_integer() && to.is_integer()) || (from.is_string() && to.is_string()) => {
                    cast(&value, to).ok()
                }
                _ => None,
            }
        };
        self.key.iter().zip(&self.parameters).map(convert).collect()
    }
}

fn keeps_one_row(limit: &LimitClause) -> bool {
    let LimitClause::LimitOffset { limit: Some(Expr::Value(count)), offset: None, limit_by } = limit else {
        return false;
    };
    limit_by.is_empty()
        && matches!(&count.value, Value::Number(digits, _) if digits.parse::<u32>().is_ok_and(|it| it > 0))
}
