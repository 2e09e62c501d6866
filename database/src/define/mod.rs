//! Statements that define, change and drop objects. Each turns the statement's catalog into a new one.

mod alter;
mod dependents;
mod drop;
mod factors;
mod rebinding;
mod tables;
mod views;

use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{Definition, TableChange, TrainingSubject};
use marginalia_schema::{Catalog, FactorKind};

pub use self::dependents::revalidate;
pub use self::tables::columns_of;
use crate::execution::Execution;
use crate::model;

/// Returns the new catalog and the command's tag.
pub fn execute(execution: &Execution, definition: &Definition) -> Result<(Catalog, String)> {
    let mut catalog = execution.catalog().clone();
    let is_taken = |name: &String, if_not_exists: &bool| {
        let skipped = *if_not_exists && (catalog.tables.contains_key(name) || catalog.views.contains_key(name));
        if skipped {
            execution.control.notice(format!("relation \"{name}\" already exists, skipping"));
        }
        skipped
    };
    let tag = match definition {
        Definition::CreateTable { name, if_not_exists, .. } if is_taken(name, if_not_exists) => "CREATE TABLE".into(),
        Definition::CreateTable { name, contents, .. } => tables::create(execution, &mut catalog, name, contents)?,
        Definition::CreatePublicSchema => {
            execution.control.notice("schema \"public\" already exists, skipping");
            "CREATE SCHEMA".into()
        }
        Definition::RenameView { kind, name, if_exists, to } => {
            if drop::exists(execution, &catalog, *kind, name, *if_exists, "ALTER")? {
                views::rename(execution, &mut catalog, name, to)?;
            }
            format!("ALTER {kind}").to_uppercase()
        }
        Definition::AlterTable { name, if_exists, changes } => {
            if let ([TableChange::Rename { to }], true) = (&changes[..], catalog.views.contains_key(name)) {
                views::rename(execution, &mut catalog, name, to)?;
            } else if *if_exists && !catalog.tables.contains_key(name) {
                execution.control.notice(format!("table \"{name}\" does not exist, skipping"));
            } else {
                alter::execute(execution, &mut catalog, name, changes)?;
            }
            "ALTER TABLE".into()
        }
        Definition::CreateIndex { table, if_not_exists, key } => {
            tables::create_index(execution, &mut catalog, table, key, *if_not_exists)?;
            "CREATE INDEX".into()
        }
        Definition::Truncate { tables, restart_identity } => {
            tables.iter().try_for_each(|name| tables::truncate(&mut catalog, name, *restart_identity))?;
            "TRUNCATE TABLE".into()
        }
        Definition::CreateView { name, or_replace, if_not_exists, materialized, sql, start } => {
            if !is_taken(name, if_not_exists) {
                views::create(execution, &mut catalog, name, sql, *materialized, *or_replace)
                    .map_err(placed_from(*start))?;
            }
            if materialized.is_some() { "CREATE MATERIALIZED VIEW".into() } else { "CREATE VIEW".into() }
        }
        Definition::CreateFactor { name, or_replace, kind, sql, start } => {
            factors::create(execution, &mut catalog, name, sql, kind, *or_replace).map_err(placed_from(*start))?;
            match kind {
                FactorKind::Along { .. } => "ALTER TABLE".into(),
                _ => format!("CREATE {}", dependents::factor_kind(kind)).to_uppercase(),
            }
        }
        Definition::Drop { kind, names, if_exists, cascade } => {
            drop::execute(execution, &mut catalog, *kind, names, *if_exists, *cascade)?;
            format!("DROP {kind}").to_uppercase()
        }
        Definition::CreateModel(request) => {
            catalog = model::create(execution, request)?;
            "CREATE MODEL".into()
        }
        Definition::Train { subject: TrainingSubject::Columns(targets), options } => {
            format!("TRAIN {}", crate::train::execute(execution, &mut catalog, targets, options)?)
        }
        Definition::Calibrate { targets, options } => {
            format!("CALIBRATE {}", crate::calibrate::execute(execution, &mut catalog, targets, options)?)
        }
        Definition::Train { subject: TrainingSubject::Model(name), options } => {
            format!("TRAIN {}", model::train(execution, &mut catalog, name, options)?)
        }
    };
    Ok((catalog, tag))
}

/// Turns a place in a definition's own text, which starts at this line and column, into a place in the statement.
fn placed_from((first_line, first_column): (u64, u64)) -> impl Fn(Error) -> Error {
    move |error| match error.position {
        Some((1, column)) => error.at(first_line, first_column + column - 1),
        Some((line, column)) => error.at(first_line + line - 1, column),
        None => error,
    }
}

/// Tables and views share one set of names.
pub fn check_name_is_free(catalog: &Catalog, name: &str) -> Result<()> {
    check_name_is_new(catalog, name)?;
    if Catalog::is_temporary(name) {
        return Err(Code::FEATURE_NOT_SUPPORTED
            .error("only a table can be temporary")
            .with_hint("Use CREATE TEMP TABLE."));
    }
    if name.is_empty() || name.starts_with('#') || Catalog::split_name(name).0 != "public" {
        let error = Code::RESERVED_NAME.error(format!("the name \"{name}\" is reserved"));
        return Err(error.with_hint(
            "A name cannot start with #, and the schemas weights and calibration hold only what is learned.",
        ));
    }
    Ok(())
}

/// The same for a table that may be temporary.
fn check_table_name(catalog: &Catalog, name: &str) -> Result<()> {
    if Catalog::is_temporary(name) { check_name_is_new(catalog, name) } else { check_name_is_free(catalog, name) }
}

fn check_name_is_new(catalog: &Catalog, name: &str) -> Result<()> {
    if catalog.tables.contains_key(name) || catalog.views.contains_key(name) {
        return Err(Code::DUPLICATE_TABLE.error(format!("relation \"{name}\" already exists")));
    }
    Ok(())
}
