//! `CREATE VIEW` and `ALTER VIEW`.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{parse_query, with_table_renamed};
use marginalia_schema::{Catalog, View};

use super::{check_name_is_free, dependents};
use crate::execution::Execution;

/// Views that read each other in a chain.
const MAX_VIEW_DEPTH: usize = 64;

pub fn create(
    execution: &Execution,
    catalog: &mut Catalog,
    name: &str,
    sql: &str,
    materialized: Option<f64>,
    or_replace: bool,
) -> Result<()> {
    let replaces =
        or_replace && catalog.views.get(name).is_some_and(|it| it.materialized.is_some() == materialized.is_some());
    if !replaces {
        check_name_is_free(catalog, name)?;
    }
    let query = parse_query(sql)?;
    if query.given.is_some() && materialized.is_none() {
        let error = Code::FEATURE_NOT_SUPPORTED.error("a plain view cannot have GIVEN, which applies to a whole query");
        return Err(error.with_hint("Materialize the view, or write GIVEN in the query that reads it."));
    }
    let described = execution.snapshot.describe(&query, &[])?;
    if !described.parameters.is_empty() {
        return Err(Code::UNDEFINED_PARAMETER.error("a view cannot have parameters"));
    }
    if let Some(column) = described.schema.fields().iter().map(|field| field.name()).duplicates().next() {
        let error = Code::DUPLICATE_COLUMN.error(format!("the view would have two columns named \"{column}\""));
        return Err(error.with_hint("Rename one with AS."));
    }
    catalog.views.insert(name.to_owned(), Arc::new(View { sql: sql.to_owned(), materialized, reads: described.reads }));
    check_depth(catalog, name)?;
    dependents::revalidate(execution, catalog, name, false)
}

pub fn rename(execution: &Execution, catalog: &mut Catalog, name: &str, to: &str) -> Result<()> {
    check_name_is_free(catalog, to)?;
    let view = catalog.views.remove(name).expect("the caller found it");
    catalog.views.insert(to.to_owned(), view);
    follow_rename(catalog, name, to)?;
    dependents::revalidate(execution, catalog, name, false)
}

/// Rewrites the views that read a table or a view to its new name. Their `reads` are left to `revalidate`.
pub fn follow_rename(catalog: &mut Catalog, from: &str, to: &str) -> Result<()> {
    for view in catalog.views.values_mut().filter(|view| view.reads.contains(from)) {
        Arc::make_mut(view).sql = with_table_renamed(&view.sql, from, to)?;
    }
    Ok(())
}

fn check_depth(catalog: &Catalog, name: &str) -> Result<()> {
    let mut level = BTreeSet::from([name]);
    for _ in 0..=MAX_VIEW_DEPTH {
        level = level
            .iter()
            .filter_map(|name| catalog.views.get(*name))
            .flat_map(|it| &it.reads)
            .map(String::as_str)
            .collect();
        if level.contains(name) {
            return Err(Code::INVALID_OBJECT_DEFINITION.error(format!("view \"{name}\" would read itself")));
        }
        if level.is_empty() {
            return Ok(());
        }
    }
    Err(Code::STATEMENT_TOO_COMPLEX.error(format!("views are nested deeper than the limit of {MAX_VIEW_DEPTH}")))
}
