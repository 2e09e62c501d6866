//! `RETURNING`: a query over a table of the rows that were written. An uncertain column gives its evidence there.

use datafusion::arrow::array::ArrayRef;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::ast::{Ident, SelectItem};
use marginalia_dialect::walk::replace;
use marginalia_dialect::{Action, Query, Write, quote_identifier};
use marginalia_schema::{Column, Table};

use crate::select::{Select, observed_argument};

pub fn table(source: &Table, rows: &[u32], control: &Control) -> Result<Table> {
    certain_table("#returned", source, source.read(rows)?, control)
}

/// A table of these values, with the names and types of another's columns and none of its rules.
pub fn certain_table(name: &str, like: &Table, values: Vec<ArrayRef>, control: &Control) -> Result<Table> {
    let columns = like.columns.iter().map(|column| Column::new(&column.name, column.data_type.clone())).collect();
    let mut table = Table::new(name, columns)?;
    table.insert(vec![values], control)?;
    Ok(table)
}

pub fn query(write: &Write) -> Result<Query> {
    if let Action::Update { filter, .. } | Action::Delete { filter } = &write.action
        && !filter.from.is_empty()
        && write.returning.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
    {
        let error = Code::FEATURE_NOT_SUPPORTED.error("RETURNING * cannot give the columns of the other tables");
        return Err(error.with_hint(format!("Write RETURNING {}.*.", quote_identifier(&write.alias))));
    }
    let mut select = Select::empty(&format!("FROM \"#returned\" AS {}", quote_identifier(&write.alias)))?;
    let mut items = write.returning.clone();
    for item in &mut items {
        if let SelectItem::UnnamedExpr(call) = item
            && observed_argument(call).is_some()
        {
            *item = SelectItem::ExprWithAlias { expr: call.clone(), alias: Ident::new("observed") };
        }
    }
    replace(&mut items, |expression| Ok(observed_argument(expression).cloned()))?;
    select.clauses().projection = items;
    Ok(select.query(write.with.as_ref()))
}
