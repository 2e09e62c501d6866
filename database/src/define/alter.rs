//! `ALTER TABLE`.

use std::sync::Arc;

use marginalia_base::{Code, Result};
use marginalia_dialect::{TableChange, ast};
use marginalia_schema::{Catalog, Column, Table};

use super::{check_name_is_free, check_table_name, dependents, drop, tables, views};
use crate::execution::Execution;
use crate::write::{self, values};

pub fn execute(execution: &Execution, catalog: &mut Catalog, name: &str, changes: &[TableChange]) -> Result<()> {
    let mut table = Table::clone(catalog.table(name)?);
    drop::check_not_weights(name)?;
    changes.iter().try_for_each(|change| apply(execution, &mut table, change))?;
    tables::check_has_key(&table)?;
    catalog.tables.remove(name);
    if table.name != name {
        if Catalog::is_temporary(name) {
            check_table_name(catalog, &table.name)
        } else {
            check_name_is_free(catalog, &table.name)
        }?;
        views::follow_rename(catalog, name, &table.name)?;
    }
    catalog.tables.insert(table.name.clone(), Arc::new(table));
    let cascade = changes.iter().any(|change| matches!(change, TableChange::DropColumn { cascade: true, .. }));
    dependents::revalidate(execution, catalog, name, cascade)
}

fn apply(execution: &Execution, table: &mut Table, change: &TableChange) -> Result<()> {
    let skip = |what: String| {
        execution.control.notice(format!("{what}, skipping"));
        Ok(())
    };
    match change {
        TableChange::AddColumn { definition, if_not_exists } => {
            let name = &definition.column.name;
            match table.position(name) {
                Ok(_) if *if_not_exists => return skip(format!("column \"{name}\" already exists")),
                Ok(_) => return Err(Code::DUPLICATE_COLUMN.error(format!("column \"{name}\" already exists"))),
                Err(_) => {}
            }
            let mut column = tables::column(execution, definition)?;
            let values = values::defaults(execution, &mut column, table.row_count())?;
            table.put_column(table.columns.len(), column, &values)?;
            definition.keys.iter().try_for_each(|key| tables::add_key(table, key))
        }
        TableChange::DropColumn { name, if_exists, .. } => match table.position(name) {
            Err(_) if *if_exists => skip(format!("column \"{name}\" does not exist")),
            position => table.drop_column(position?),
        },
        TableChange::RenameColumn { name, to } => table.rename_column(table.position(name)?, to),
        TableChange::SetType { to, using } => set_type(execution, table, to, using.as_deref()),
        TableChange::SetDefault { name, default } => {
            let position = table.position(name)?;
            let column = &mut table.columns[position];
            if column.identity.is_some_and(|identity| identity.always) {
                return Err(Code::INVALID_TABLE_DEFINITION.error(format!("column \"{name}\" is an identity")));
            }
            // The counter of a serial column is its default.
            (column.default, column.identity) = (default.clone(), None);
            tables::check_default(execution, column)
        }
        TableChange::SetNullable { name, nullable } => table.set_nullable(table.position(name)?, *nullable),
        TableChange::AddKey(key) => tables::add_key(table, key),
        TableChange::DropKey { name, if_exists } => {
            match (table.drop_key(name)?, format!("constraint \"{name}\" does not exist")) {
                (true, _) => Ok(()),
                (false, missing) if *if_exists => skip(missing),
                (false, missing) => {
                    Err(Code::UNDEFINED_OBJECT.error(missing).suggest(name, table.keys().iter().map(|it| &it.name)))
                }
            }
        }
        TableChange::Rename { to } => {
            table.rename(if Catalog::is_temporary(&table.name) { Catalog::temporary_table(to) } else { to.clone() });
            Ok(())
        }
    }
}

fn set_type(execution: &Execution, table: &mut Table, to: &Column, using: Option<&ast::Expr>) -> Result<()> {
    let position = table.position(&to.name)?;
    let old = &table.columns[position];
    if old.is_uncertain() || (old.identity.is_some() && !to.data_type.is_integer()) {
        let error = Code::FEATURE_NOT_SUPPORTED.error(format!("the type of column \"{}\" cannot change so", to.name));
        return Err(error.with_hint("Add a new column, fill it with UPDATE, and drop this one."));
    }
    let column = Column { data_type: to.data_type.clone(), max_characters: to.max_characters, ..old.clone() };
    tables::check_default(execution, &column)?;
    let values = match using {
        None => table.gather(position, &table.live_rows().collect::<Vec<_>>())?,
        Some(expression) => write::for_each_row(&execution.with_tables([table.clone()]), table, expression, &column)?,
    };
    table.put_column(position, column, &values)
}
