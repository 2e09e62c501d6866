//! `DROP`.

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ObjectKind;
use marginalia_schema::Catalog;

use super::dependents::{self, Object, factor_kind, view_kind};
use super::tables;
use crate::execution::Execution;

pub fn execute(
    execution: &Execution,
    catalog: &mut Catalog,
    kind: ObjectKind,
    names: &[String],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let mut doomed = Vec::new();
    for name in names {
        if exists(execution, catalog, kind, name, if_exists, "DROP")? {
            doomed.push(Object { kind, name: name.clone() });
        }
    }
    if kind != ObjectKind::Index {
        doomed.iter().try_for_each(|object| check_not_weights(&object.name))?;
        return objects(execution, catalog, doomed, cascade);
    }
    for index in doomed {
        let Some(owner) = tables::owner_of_key(catalog, &index.name) else { continue };
        let table = catalog.table_mut(&owner)?;
        table.drop_key(&index.name)?;
        tables::check_has_key(table)?;
    }
    Ok(())
}

/// Whether the object that a statement of this verb names is there. Only `IF EXISTS` lets it be missing.
pub fn exists(
    execution: &Execution,
    catalog: &Catalog,
    kind: ObjectKind,
    name: &str,
    if_exists: bool,
    verb: &str,
) -> Result<bool> {
    let object = Object { kind, name: name.to_owned() };
    let code = if kind <= ObjectKind::MaterializedView { Code::UNDEFINED_TABLE } else { Code::UNDEFINED_OBJECT };
    match actual_kind(catalog, &object) {
        Some(actual) if actual == kind => Ok(true),
        Some(actual) => {
            let error = Code::WRONG_OBJECT_TYPE.error(format!("{object} does not exist, but {actual} \"{name}\" does"));
            Err(error.with_hint(format!("Use {verb} {}.", actual.to_string().to_uppercase())))
        }
        None if if_exists => {
            execution.control.notice(format!("{object} does not exist, skipping"));
            Ok(false)
        }
        None => Err(code.error(format!("{object} does not exist"))),
    }
}

/// The kind of what has this name, among the objects that share their names with this kind.
fn actual_kind(catalog: &Catalog, Object { kind, name }: &Object) -> Option<ObjectKind> {
    match kind {
        ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView => {
            catalog.tables.get(name).map(|_| ObjectKind::Table).or(catalog.views.get(name).map(|view| view_kind(view)))
        }
        ObjectKind::Factor | ObjectKind::Assertion => catalog.factors.get(name).map(|it| factor_kind(&it.kind)),
        ObjectKind::Index => tables::owner_of_key(catalog, name).map(|_| ObjectKind::Index),
        ObjectKind::Model => catalog.models.get(name).map(|_| ObjectKind::Model),
    }
}

/// Removes objects, and under `cascade` whatever reads them.
pub fn objects(execution: &Execution, catalog: &mut Catalog, doomed: Vec<Object>, cascade: bool) -> Result<()> {
    let (parts, readers) = dependents::fall_with(catalog, &doomed);
    if !readers.is_empty() && !cascade {
        let (doomed, readers) = (doomed.iter().join(", "), readers.iter().join(", "));
        let error = Code::DEPENDENT_OBJECTS_STILL_EXIST.error(format!("cannot drop {doomed}: it is read by {readers}"));
        return Err(error.with_hint("Use DROP ... CASCADE to drop those too."));
    }
    readers.iter().for_each(|reader| execution.control.notice(format!("drop cascades to {reader}")));
    for object in doomed.iter().chain(&parts).chain(&readers) {
        if object.kind == ObjectKind::Model {
            catalog.models.remove(&object.name);
        } else if object.is_factor() {
            catalog.factors.remove(&object.name);
            catalog.tables.remove(&Catalog::weights_table(&object.name));
            catalog.forget_training(&object.name);
        } else {
            catalog.tables.remove(&object.name);
            catalog.views.remove(&object.name);
        }
    }
    Ok(())
}

/// The rows of a table of weights are the user's to edit, but its shape is its factor's.
pub fn check_not_weights(table: &str) -> Result<()> {
    let Some(factor) = table.strip_prefix(&Catalog::weights_table("")) else { return Ok(()) };
    let error = Code::DEPENDENT_OBJECTS_STILL_EXIST.error(format!("table \"{table}\" is part of factor \"{factor}\""));
    Err(error.with_hint("Drop the factor, or empty the table with TRUNCATE."))
}
