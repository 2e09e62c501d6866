//! Roles, and the test of whether a query reads materialized views and nothing else.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::ptr;

use marginalia_base::{Code, Error, Result};
use marginalia_dialect::ast::{self, SetExpr, SetOperator, TableFactor, Visit, Visitor};
use marginalia_dialect::{CopySource, Query, Statement, Value, catalog_name, normalize};
use marginalia_schema::Catalog;

use crate::select::Select;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Owner,
    /// Reads materialized views, and nothing else.
    Reader,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Owner => "marginalia",
            Role::Reader => "reader",
        }
    }

    /// It is decided from the syntax alone, before any planning, whose errors would tell of what is hidden.
    pub(crate) fn permit(self, statement: &Statement, catalog: &Catalog) -> Result<()> {
        use Statement::*;
        match statement {
            _ if self == Role::Owner => Ok(()),
            Query(query) | CopyTo { source: CopySource::Query(query), .. } => self.permit_query(query, catalog),
            Subscribe { view } | CopyTo { source: CopySource::Table { name: view, .. }, .. } => {
                self.permit_view(view, catalog)
            }
            Transaction(_) | Set { .. } | ResetAll | Show { .. } | ShowAll | Discard(_) | Close { .. } | Unlisten => {
                Ok(())
            }
            // What was prepared is judged each time that it is described or run.
            Prepare { .. } | Deallocate { .. } => Ok(()),
            // The arguments are evaluated by a query.
            Execute { arguments, .. } => {
                let expressions = arguments.iter().filter_map(Value::expression);
                self.permit_query(&Select::empty("")?.columns(expressions).query(None), catalog)
            }
            Utility { .. } | Explain { .. } | CopyFrom { .. } | Write(_) | Define(_) | ShowCreateModel { .. } => {
                Err(denied())
            }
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
        let known = catalog.views.keys().filter(|name| is_materialized(name, catalog));
        Err(match self {
            // The same whether or not something hidden has the name.
            Role::Reader => denied().suggest(name, known),
            Role::Owner if catalog.tables.contains_key(name) || catalog.views.contains_key(name) => {
                Code::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a materialized view"))
            }
            Role::Owner => {
                Code::UNDEFINED_TABLE.error(format!("materialized view \"{name}\" does not exist")).suggest(name, known)
            }
        })
    }
}

pub fn denied() -> Error {
    Code::INSUFFICIENT_PRIVILEGE.error("permission denied: the reader can read materialized views and nothing else")
}

fn is_materialized(name: &str, catalog: &Catalog) -> bool {
    catalog.views.get(name).is_some_and(|view| view.materialized.is_some())
}

/// The materialized views that a query names. Fails if it could read anything else.
pub fn only_views(query: &Query, catalog: &Catalog) -> Result<BTreeSet<String>> {
    let mut sources = Sources::default();
    if query.given.is_some() || query.body.visit(&mut sources).is_break() {
        return Err(denied());
    }
    sources.named.iter().try_for_each(|name| Role::Reader.permit_view(name, catalog))?;
    Ok(sources.named)
}

/// Collects names, and breaks at any other source of rows.
#[derive(Default)]
struct Sources {
    named: BTreeSet<String>,
    /// For each query that the visit is in, from the outermost.
    scopes: Vec<Scope>,
}

/// Parts of the tree are told apart by their addresses.
struct Scope {
    /// Its common tables that are still to be visited, with their queries.
    ahead: Vec<(String, *const ast::Query)>,
    visible: Vec<String>,
    /// The places where a recursive one reads itself.
    recursions: Vec<*const ast::ObjectName>,
}

impl Scope {
    fn new(query: &ast::Query) -> Self {
        let mut scope = Scope { ahead: Vec::new(), visible: Vec::new(), recursions: Vec::new() };
        for (with, table) in query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |table| (with, table))) {
            let name = normalize(&table.alias.name);
            if let SetExpr::SetOperation { op: SetOperator::Union, right, .. } = &*table.query.body
                && with.recursive
            {
                let _ = ast::visit_relations(right, |read| {
                    scope.recursions.extend(is_named(read, &name).then_some(ptr::from_ref(read)));
                    ControlFlow::<()>::Continue(())
                });
            }
            scope.ahead.push((name, ptr::from_ref(&*table.query)));
        }
        scope
    }

    fn defines(&self, read: &ast::ObjectName) -> bool {
        self.visible.iter().any(|name| is_named(read, name)) || self.recursions.contains(&ptr::from_ref(read))
    }
}

fn is_named(read: &ast::ObjectName, name: &str) -> bool {
    matches!(&read.0[..], [only] if only.as_ident().is_some_and(|only| normalize(only) == name))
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
        self.scopes.push(Scope::new(query));
        let plain = is_plain(&query.body) && query.locks.is_empty() && query.pipe_operators.is_empty();
        if plain { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(Scope { ahead, visible, .. }) = self.scopes.last_mut() {
            visible.extend(ahead.extract_if(.., |(_, own)| ptr::eq(*own, query)).map(|(name, _)| name));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: None, .. } if self.scopes.iter().any(|scope| scope.defines(name)) => {}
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
