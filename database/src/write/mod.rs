//! `INSERT`, `UPDATE`, `DELETE` and loads. Each reads the statement's snapshot and changes a copy of one table.

mod conflict;
mod insert;
mod load;
mod returning;
mod update;
pub mod values;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use marginalia_base::Result;
use marginalia_dialect::ast::SelectItem;
use marginalia_dialect::tree::parameter_number;
use marginalia_dialect::{Action, Assignment, InsertSource, Query, Value, Write};
use marginalia_inference::Snapshot;
use marginalia_schema::{Catalog, Table};

pub use self::insert::{NewRows, complete};
pub use self::load::{Load, Loaded, Received};
use self::update::Matches;
pub use self::update::{for_each_row, for_rows};
use crate::execution::Execution;
use crate::{Description, Output};

/// The catalog is `None` if nothing changed. `last_read` is what the client's transaction saw last.
pub fn execute(execution: &Execution, write: &Write, last_read: Option<&Catalog>) -> Result<(Option<Catalog>, Output)> {
    let before = execution.catalog().table(&write.table)?;
    let mut table = Table::clone(before);
    let (verb, rows) = match &write.action {
        Action::Insert(insert) => ("INSERT 0", insert::execute(execution, write, insert, &mut table)?),
        Action::Update { assignments, filter } => {
            let matches = Matches::find(execution, &update::query(write, before, assignments, filter)?)?;
            if let Some(seen) = last_read.and_then(|catalog| catalog.tables.get(&write.table)) {
                update::check_nothing_is_lost(before, seen, &matches.rows, assignments)?;
            }
            ("UPDATE", matches.assign(execution, assignments, &mut table)?)
        }
        Action::Delete { filter } => {
            let rows = Matches::find(execution, &update::query(write, before, &[], filter)?)?.rows;
            table.delete(&rows)?;
            ("DELETE", rows)
        }
    };
    let tag = format!("{verb} {}", rows.len());
    let output = if write.returning.is_empty() {
        Output::Done { tag }
    } else {
        let source = if matches!(write.action, Action::Delete { .. }) { before } else { &table };
        let returned = returning::table(source, &rows, execution.control)?;
        Output::Rows { tag, rows: execution.with_tables([returned]).query(&returning::query(write)?)?.into_rows() }
    };
    // A row that `ON CONFLICT` turned away has drawn its numbers too.
    let has_drawn = std::iter::zip(&before.columns, &table.columns).any(|(old, new)| old.identity != new.identity);
    let catalog = (!rows.is_empty() || has_drawn).then(|| {
        let mut catalog = execution.catalog().clone();
        catalog.put_table(table);
        catalog
    });
    Ok((catalog, output))
}

/// Describes the queries that [`execute`] would run, over empty stand-ins for the tables that it would make.
pub fn describe(snapshot: &Arc<Snapshot>, write: &Write, mut description: Description) -> Result<Description> {
    let (table, control) = (snapshot.catalog().table(&write.table)?, &Default::default());
    let (mut queries, mut stand_ins): (Vec<Query>, Vec<Table>) = (Vec::new(), Vec::new());
    let mut stored: Vec<(usize, &Value)> = Vec::new();
    let mut assigned: &[Assignment] = &[];
    match &write.action {
        Action::Insert(insert) => {
            match &insert.source {
                InsertSource::Values(rows) => {
                    let targets = insert::targets(table, insert, rows[0].len())?;
                    stored.extend(rows.iter().flat_map(|row| targets.iter().copied().zip(row)));
                    let values = stored.iter().map(|&(column, value)| (value, &table.columns[column]));
                    queries.extend(values::queries(values, write.with.as_ref())?);
                }
                InsertSource::Query(query) => {
                    let items = query.body.body.as_select().map_or(&[][..], |select| &select.projection);
                    let values = items.iter().map_while(|item| match item {
                        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                        _ => None,
                    });
                    // Too many values, or too few, are reported when it runs.
                    for (value, column) in values.zip(insert::targets(table, insert, items.len()).unwrap_or_default()) {
                        if let Some(number) = parameter_number(value) {
                            description.learn_one(number - 1, Some(table.columns[column].data_type.clone()));
                        }
                    }
                    queries.push(insert::source_query(write, query));
                }
            }
            if let Some(conflict) = insert.on_conflict.as_ref().filter(|conflict| !conflict.assignments.is_empty()) {
                stand_ins.extend(conflict::tables(table, &[], table.read(&[])?, control)?);
                queries.push(conflict::query(write, table, conflict)?);
                assigned = &conflict.assignments;
            }
        }
        Action::Update { assignments, filter } => {
            queries.push(update::query(write, table, assignments, filter)?);
            assigned = assignments;
        }
        Action::Delete { filter } => queries.push(update::query(write, table, &[], filter)?),
    }
    stored.extend(
        table.positions(assigned.iter().map(|it| &it.column))?.into_iter().zip(assigned.iter().map(|it| &it.value)),
    );
    for (column, value) in stored {
        if let Value::Parameter(index) = value {
            description.learn_one(*index, Some(DataType::clone(&table.columns[column].data_type)));
        }
    }
    if !write.returning.is_empty() {
        stand_ins.push(returning::table(table, &[], control)?);
        queries.push(returning::query(write)?);
    }
    let mut catalog = snapshot.catalog().clone();
    let changed = stand_ins.into_iter().map(|table| catalog.put_table(table)).count() > 0;
    let snapshot = if changed { snapshot.with_catalog(catalog) } else { snapshot.clone() };
    for query in &queries {
        let described = snapshot.describe(query, &description.parameters)?;
        description.learn(described.parameters);
        description.schema = Some(described.schema).filter(|_| !write.returning.is_empty());
    }
    Ok(description)
}
