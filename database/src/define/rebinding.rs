//! A kept query finds its columns by name each time. When a table gains or loses one, a bare name in the query may
//! still resolve, but to another column: that of an enclosing `SELECT`, or an alias.

use std::ops::ControlFlow;

use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, Expr, TableFactor, Visit, Visitor};
use marginalia_dialect::{catalog_name, normalize};
use marginalia_schema::Table;

/// Refuses a tree that uses a bare name, in a `SELECT` that reads the table, which only one of its versions has.
pub fn check(tree: &impl Visit, before: &Table, after: &Table) -> Result<()> {
    let Some(name) = tree.visit(&mut Finder { before, after, scopes: Vec::new() }).break_value() else { return Ok(()) };
    Err(Code::AMBIGUOUS_COLUMN.error(format!("\"{name}\" would come to mean another column")))
}

struct Finder<'a> {
    before: &'a Table,
    after: &'a Table,
    /// Whether each enclosing `SELECT` reads the table.
    scopes: Vec<bool>,
}

impl Visitor for Finder<'_> {
    type Break = String;

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<String> {
        let joined =
            select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        let mut names = joined
            .filter_map(|it| if let TableFactor::Table { name, .. } = it { catalog_name(name).ok() } else { None });
        self.scopes.push(names.any(|name| name == self.before.name));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &ast::Select) -> ControlFlow<String> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<String> {
        let Expr::Identifier(name) = expression else { return ControlFlow::Continue(()) };
        let name = normalize(name);
        let comes_or_goes = self.before.position(&name).is_ok() != self.after.position(&name).is_ok();
        if comes_or_goes && self.scopes.contains(&true) { ControlFlow::Break(name) } else { ControlFlow::Continue(()) }
    }
}
