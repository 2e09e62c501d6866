//! Changes what the names in a statement stand for.

use std::ops::ControlFlow;

use marginalia_base::{Error, Result};
use marginalia_schema::Catalog;

use crate::ast::{self, Expr, ObjectName, SelectItem, Spanned, TableFactor, VisitMut, VisitorMut};
use crate::source::{START, SqlText};
use crate::tree::{default_name, quoted};
use crate::{
    Action, CopySource, Definition, Filter, InsertSource, ObjectKind, Query, Statement, TableContents, Value, Write,
    catalog_name, normalize, parse_query, quote_identifier,
};

/// Gives another meaning to some tables and some calls of functions.
pub struct Resolver<'a> {
    /// The table to use in place of one, which is given by its name in the catalog and whether it came with a schema.
    pub table: &'a mut dyn FnMut(&str, bool) -> Option<String>,
    /// As [`crate::Parsed::qualified`].
    pub qualified: &'a [String],
    /// The value of a call.
    pub call: &'a mut dyn FnMut(&Expr) -> Result<Option<Expr>>,
}

impl Resolver<'_> {
    /// The text of a view or a factor stays as it is.
    pub fn statement(&mut self, statement: &mut Statement) -> Result<()> {
        match statement {
            Statement::Query(query)
            | Statement::Explain { query, .. }
            | Statement::CopyTo { source: CopySource::Query(query), .. } => self.query(query)?,
            Statement::CopyFrom { table: name, .. }
            | Statement::CopyTo { source: CopySource::Table { name, .. }, .. } => self.name(name),
            Statement::Utility { tables, .. } => tables.iter_mut().for_each(|name| self.name(name)),
            Statement::Write(write) => self.write(write)?,
            Statement::Define(definition) => self.definition(definition)?,
            _ => {}
        }
        Ok(())
    }

    fn definition(&mut self, definition: &mut Definition) -> Result<()> {
        match definition {
            Definition::CreateTable { contents: TableContents::Query { query, .. }, .. } => self.query(query)?,
            Definition::CreateTable { contents: TableContents::Declared { like, columns, .. }, .. } => {
                like.iter_mut().for_each(|like| self.name(&mut like.table));
                for column in columns {
                    if let Some(crate::Domain::Query(query)) = &mut column.domain {
                        self.query(query)?;
                    }
                }
            }
            Definition::AlterTable { name, .. } | Definition::CreateIndex { table: name, .. } => self.name(name),
            Definition::Truncate { tables, .. } | Definition::Drop { kind: ObjectKind::Table, names: tables, .. } => {
                tables.iter_mut().for_each(|name| self.name(name))
            }
            Definition::CreateModel(model) => model.on.iter_mut().for_each(|(table, _)| self.name(table)),
            _ => {}
        }
        Ok(())
    }

    fn write(&mut self, Write { with, table, action, returning, .. }: &mut Write) -> Result<()> {
        self.name(table);
        let common_tables: Vec<_> =
            with.iter().flat_map(|with| &with.cte_tables).map(|it| normalize(&it.alias.name)).collect();
        if let Some(own) = with.take() {
            let mut holder = ast::Query { with: Some(own), ..*parse_query("SELECT 1")?.body };
            self.tree(&mut holder, &[])?;
            *with = holder.with;
        }
        let mut values: Vec<&mut Value> = Vec::new();
        let filter = match action {
            Action::Insert(insert) => {
                match &mut insert.source {
                    InsertSource::Values(rows) => {
                        values.extend(rows.iter_mut().flatten().filter(|it| it.expression().is_some()))
                    }
                    InsertSource::Query(Query { body, given }) => {
                        self.tree(body, &common_tables).and(self.tree(given, &common_tables))?
                    }
                }
                if let Some(conflict) = &mut insert.on_conflict {
                    values.extend(conflict.assignments.iter_mut().map(|assignment| &mut assignment.value));
                    self.tree(&mut conflict.condition, &common_tables)?;
                }
                None
            }
            Action::Update { assignments, filter } => {
                values.extend(assignments.iter_mut().map(|assignment| &mut assignment.value));
                Some(filter)
            }
            Action::Delete { filter } => Some(filter),
        };
        if let Some(Filter { from, condition }) = filter {
            self.tree(from, &common_tables).and(self.tree(condition, &common_tables))?;
        }
        for value in values {
            if let Value::Expression(expression) = value {
                self.tree(expression, &common_tables)?;
            }
        }
        self.tree(returning, &common_tables)
    }

    fn query(&mut self, query: &mut Query) -> Result<()> {
        self.tree(&mut query.body, &[]).and(self.tree(&mut query.given, &[]))
    }

    fn name(&mut self, name: &mut String) {
        if let Some(other) = (self.table)(name, self.qualified.contains(name)) {
            *name = other;
        }
    }

    fn tree(&mut self, tree: &mut impl VisitMut, common_tables: &[String]) -> Result<()> {
        let table = &mut |name: &mut ObjectName, _: bool| {
            let other = catalog_name(name).ok().and_then(|own| (self.table)(&own, name.0.len() > 1));
            if let Some((schema, table)) = other.as_deref().map(Catalog::split_name) {
                *name = vec![quoted(schema), quoted(table)].into();
            }
        };
        let mut walk = Walk { table, call: self.call, common_tables: common_tables.to_owned(), scopes: Vec::new() };
        tree.visit(&mut walk).break_value().map_or(Ok(()), Err)
    }
}

/// The text of a query that reads a table or view under its new name, and otherwise is as it was typed.
pub fn with_table_renamed(sql: &str, from: &str, to: &str) -> Result<String> {
    let (mut query, mut places) = (parse_query(sql)?, Vec::new());
    let table = &mut |name: &mut ObjectName, has_alias: bool| {
        if catalog_name(name).is_ok_and(|name| name == from) {
            places.push((name.span(), has_alias));
        }
    };
    let mut walk = Walk { table, call: &mut |_| Ok(None), common_tables: Vec::new(), scopes: Vec::new() };
    let _ = (query.body.visit(&mut walk), query.given.visit(&mut walk));
    places.sort_by_key(|(span, _)| span.start);
    let (source, mut text) = (SqlText::new(sql)?, sql.to_owned());
    for (span, has_alias) in places.into_iter().rev() {
        let alias = if has_alias { String::new() } else { format!(" AS {}", quote_identifier(from)) };
        let place = source.slice(START, span.start).len()..source.slice(START, span.end).len();
        // With its schema, no common table can be taken for it.
        text.replace_range(place, &format!("public.{}{alias}", quote_identifier(to)));
    }
    Ok(text)
}

struct Walk<'a> {
    /// It is given each name in a `FROM` that is not a common table's, and whether that has an alias.
    table: &'a mut dyn FnMut(&mut ObjectName, bool),
    call: &'a mut dyn FnMut(&Expr) -> Result<Option<Expr>>,
    /// Those in scope.
    common_tables: Vec<String>,
    /// For each enclosing query: its `WITH`, which has been walked, and how many common tables were in scope before it.
    scopes: Vec<(Option<ast::With>, usize)>,
}

impl VisitorMut for Walk<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (mut with, before) = (query.with.take(), self.common_tables.len());
        if let Some(with) = &mut with {
            let visible_at_once = with.cte_tables.iter().filter(|_| with.recursive);
            self.common_tables.extend(visible_at_once.map(|table| normalize(&table.alias.name)));
            for table in &mut with.cte_tables {
                table.query.visit(self)?;
                self.common_tables.push(normalize(&table.alias.name));
            }
        }
        self.scopes.push((with, before));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (with, before) = self.scopes.pop().expect("pushed on the way in");
        query.with = with;
        self.common_tables.truncate(before);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { name, alias, args: None, .. } = table
            && !(name.0.len() == 1 && catalog_name(name).is_ok_and(|name| self.common_tables.contains(&name)))
        {
            (self.table)(name, alias.is_some());
        }
        ControlFlow::Continue(())
    }

    /// A column keeps the name of the call that it was.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(call @ Expr::Function(_)) = item {
                match (self.call)(call) {
                    Ok(Some(expr)) => *item = SelectItem::ExprWithAlias { expr, alias: quoted(default_name(call)) },
                    Ok(None) => {}
                    Err(error) => return ControlFlow::Break(error),
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        match (self.call)(expression) {
            Ok(Some(value)) => *expression = value,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}
