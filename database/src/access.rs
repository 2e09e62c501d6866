//! Roles, and the test of whether a query reads materialized views and nothing else.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use marginalia_base::{Code, Error, Result};
use marginalia_dialect::ast::{self, SetExpr, TableFactor, Visit, Visitor};
use marginalia_dialect::{CopySource, Query, Statement, catalog_name, normalize};
use marginalia_schema::Catalog;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Owner,
    /// Reads materialized views, and nothing else.
    Reader,
}

impl Role {
    /// It is decided from the syntax alone, before any planning, whose errors would tell of what is hidden.
    pub(crate) fn permit(self, statement: &Statement, catalog: &Catalog) -> Result<()> {
        use Statement::*;
        match statement {
            _ if self == Role::Owner => Ok(()),
            Query(query) | CopyTo { source: CopySource::Query(query), .. } => self.permit_query(query, catalog),
            Subscribe { view } | CopyTo { source: CopySource::Table { name: view, .. }, .. } => {
                self.permit_view(view, catalog)
            }
            Transaction(_) | Set { .. } | ResetAll | Show { .. } | ShowAll | Deallocate { .. } | Discard { .. } => {
                Ok(())
            }
            Explain { .. } | CopyFrom { .. } | Write(_) | Define(_) | ShowCreateModel { .. } => Err(denied()),
        }
    }

    pub(crate) fn permit_query(self, query: &Query, catalog: &Catalog) -> Result<()> {
        if self == Role::Owner { Ok(()) } else { only_views(query, catalog).map(drop) }
    }

    /// Fails unless this is a materialized view.
    pub(crate) fn permit_view(self, name: &str, catalog: &Catalog) -> Result<()> {
        if is_materialized(name, catalog) {
            return Ok(());
        }
        if !exists(name, catalog) {
            let known = catalog.views.keys().filter(|name| is_materialized(name, catalog));
            let error = Code::UNDEFINED_TABLE.error(format!("materialized view \"{name}\" does not exist"));
            return Err(error.suggest(name, known));
        }
        Err(match self {
            Role::Owner => Code::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a materialized view")),
            Role::Reader => denied(),
        })
    }
}

pub fn denied() -> Error {
    Code::INSUFFICIENT_PRIVILEGE.error("permission denied: the reader can read materialized views and nothing else")
}

fn is_materialized(name: &str, catalog: &Catalog) -> bool {
    catalog.views.get(name).is_some_and(|view| view.materialized.is_some())
}

fn exists(name: &str, catalog: &Catalog) -> bool {
    catalog.tables.contains_key(name) || catalog.views.contains_key(name)
}

/// The materialized views that a query names. Fails if it could read anything else.
pub fn only_views(query: &Query, catalog: &Catalog) -> Result<BTreeSet<String>> {
    let mut sources = Sources::default();
    if query.given.is_some() || query.body.visit(&mut sources).is_break() {
        return Err(denied());
    }
    // A name that is also in the catalog is taken for that, whatever the scope of the common table.
    sources.named.retain(|name| exists(name, catalog) || !sources.common_tables.contains(name));
    sources.named.iter().try_for_each(|name| Role::Reader.permit_view(name, catalog))?;
    Ok(sources.named)
}

/// Collects names, and breaks at any other source of rows.
#[derive(Default)]
struct Sources {
    named: BTreeSet<String>,
    common_tables: BTreeSet<String>,
}

fn is_plain(body: &SetExpr) -> bool {
    match body {
        SetExpr::SetOperation { left, right, .. } => is_plain(left) && is_plain(right),
        other => matches!(other, SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_)),
    }
}

impl Visitor for Sources {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let common_tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables.extend(common_tables.map(|table| normalize(&table.alias.name)));
        let plain = is_plain(&query.body) && query.locks.is_empty() && query.pipe_operators.is_empty();
        if plain { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: None, .. } => match catalog_name(name) {
                Ok(name) => drop(self.named.insert(name)),
                Err(_) => return ControlFlow::Break(()),
            },
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } | TableFactor::UNNEST { .. } => {}
            _ => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }
}
