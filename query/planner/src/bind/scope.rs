//! What a name means at one place in a query.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::Span;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{ast, normalize};
use marginalia_functions::Typed;

use super::Attribute;
use super::with::Table;
use crate::FreshNames;

#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub(super) attributes: &'a [Attribute],
    /// Those of a `WITH`.
    pub(super) tables: &'a [Table],
    pub(super) outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub(super) fn inner(&'a self, attributes: &'a [Attribute]) -> Scope<'a> {
        Scope { attributes, tables: &[], outer: Some(self) }
    }

    fn levels(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    pub(super) fn table(&self, name: &str) -> Option<&'a Table> {
        self.levels().find_map(|scope| scope.tables.iter().find(|table| table.name == name))
    }

    /// Whether the innermost level has such a column.
    pub(super) fn has(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.is_called(None, name))
    }

    /// Whether any level has.
    pub(super) fn sees(&self, name: &str) -> bool {
        self.levels().any(|scope| scope.has(name))
    }

    /// The nearest level that has the name decides. If it has two, that is an error and no reason to look further.
    pub(super) fn column(&self, path: &[ast::Ident]) -> Result<Typed> {
        let (last, qualifiers) = path.split_last().expect("a path has a name");
        let (name, table) = (normalize(last), qualifiers.last().map(normalize));
        for (depth, scope) in self.levels().enumerate() {
            let mut found = scope.attributes.iter().filter(|attribute| attribute.is_called(table.as_deref(), &name));
            match (found.next(), found.next()) {
                (Some(attribute), None) => return Ok(attribute.reference(depth > 0, path.first())),
                (Some(_), Some(_)) => return Err(ambiguous(&name)),
                _ if table.is_some() && scope.attributes.iter().any(|attribute| attribute.table == table) => break,
                _ => {}
            }
        }
        for (depth, scope) in self.levels().enumerate().filter(|_| name == "value") {
            let series = scope.attributes.iter().filter(|it| it.is_series && (table.is_none() || it.table == table));
            if let Ok(series) = series.exactly_one() {
                return Ok(series.reference(depth > 0, path.first()));
            }
        }
        let attributes = || self.levels().flat_map(|scope| scope.attributes);
        Err(match table {
            Some(table) if !attributes().any(|attribute| attribute.table.as_ref() == Some(&table)) => {
                self.missing(&table)
            }
            _ => {
                let written = table.map_or(name.clone(), |table| format!("{table}.{name}"));
                let error = Code::UNDEFINED_COLUMN.error(format!("column \"{written}\" does not exist"));
                error.suggest(&name, attributes().map(|attribute| FreshNames::stem(&attribute.name)))
            }
        })
    }

    /// `table.*`.
    pub(super) fn columns(&self, table: &str) -> Result<Vec<Attribute>> {
        let of_level = |(depth, scope): (usize, &Scope)| {
            let own = scope.attributes.iter().filter(|attribute| attribute.table.as_deref() == Some(table));
            let own = own.map(|it| Attribute { value: it.reference(depth > 0, None), is_merged: false, ..it.clone() });
            Some(own.collect::<Vec<_>>()).filter(|own| !own.is_empty())
        };
        self.levels().enumerate().find_map(of_level).ok_or_else(|| self.missing(table))
    }

    fn missing(&self, table: &str) -> Error {
        let known = self.levels().flat_map(|scope| scope.attributes).filter_map(|attribute| attribute.table.as_ref());
        Code::UNDEFINED_TABLE.error(format!("missing FROM-clause entry for table \"{table}\"")).suggest(table, known)
    }
}

pub fn ambiguous(name: &str) -> Error {
    Code::AMBIGUOUS_COLUMN
        .error(format!("column reference \"{name}\" is ambiguous"))
        .with_hint("Qualify it with its table.")
}

impl Attribute {
    pub(super) fn is_called(&self, table: Option<&str>, name: &str) -> bool {
        let is_visible = if table.is_some() { self.table.as_deref() == table } else { !self.is_merged };
        is_visible && (self.name == name || FreshNames::stem(&self.name) == name)
    }

    fn reference(&self, is_outer: bool, written: Option<&ast::Ident>) -> Typed {
        let Expr::Column(mut column) = self.value.expr.clone() else { return self.value.clone() };
        let data_type = self.value.data_type.clone();
        if is_outer {
            return Typed::new(
                Expr::OuterReferenceColumn(Arc::new(Field::new(&column.name, data_type.clone(), true)), column),
                data_type,
            );
        }
        column.spans_mut().0.extend(written.and_then(|name| Span::try_from_sqlparser_span(name.span)));
        Typed::new(column, data_type)
    }
}

/// Places an error where a column was named.
pub fn at_column(error: Error, column: &datafusion::common::Column) -> Error {
    column.spans().first().map_or(error.clone(), |span| error.at(span.start.line, span.start.column))
}
