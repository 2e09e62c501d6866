//! Output columns get the names that PostgreSQL gives them, and named arguments their positions.

use std::collections::HashSet;
use std::ops::ControlFlow;

use marginalia_dialect::tree::{self, quoted};
use marginalia_dialect::ast::{Expr, FunctionArg, Query, Select, SelectItem, TableFactor, VisitMut, VisitorMut};
use marginalia_dialect::{catalog_name, normalize};

use crate::FreshNames;
use crate::tables::NAMED_ARGUMENTS;

pub fn name_outputs(query: &mut Query, names: &FreshNames) {
    let _ = query.visit(&mut Namer(names));
}

pub fn default_name(expression: &Expr) -> String {
    match expression {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => default_name(inner),
        Expr::Case { .. } => "case".into(),
        Expr::Exists { .. } => "exists".into(),
        Expr::Substring { shorthand, .. } => if *shorthand { "substr" } else { "substring" }.into(),
        Expr::Extract { .. } => "extract".into(),
        _ => {
            let column = tree::column_path(expression).and_then(<[_]>::last).map(normalize);
            column.or(tree::called(expression).map(|(name, _)| name)).unwrap_or("?column?".into())
        }
    }
}

struct Namer<'a>(&'a FreshNames);

impl VisitorMut for Namer<'_> {
    type Break = ();

    /// DataFusion refuses any named argument that is left.
    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, args: Some(arguments), .. } = table else { return ControlFlow::Continue(()) };
        let function = catalog_name(name).unwrap_or_default();
        for (position, argument) in arguments.args.iter_mut().enumerate() {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg, .. } => (Some(normalize(name)), arg),
                FunctionArg::ExprNamed { name, arg, .. } => (tree::bare_name(name), arg),
                FunctionArg::Unnamed(_) => continue,
            };
            if NAMED_ARGUMENTS.contains(&(&function, &name.unwrap_or_default(), position)) {
                *argument = FunctionArg::Unnamed(value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    /// DataFusion needs a block's names to differ from each other and from those that it reads. A name that would not
    /// gets an ending that is never shown.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut taken = HashSet::new();
        for index in 0..select.projection.len() {
            let (expression, name) = match &select.projection[index] {
                SelectItem::UnnamedExpr(column) if let Some(path) = tree::column_path(column) => {
                    if taken.insert(path.iter().map(normalize).collect::<Vec<_>>()) {
                        continue;
                    }
                    (column, self.0.next(&default_name(column)))
                }
                SelectItem::UnnamedExpr(expression) => {
                    let name = default_name(expression);
                    let read =
                        tree::contains(select, |part| tree::column_path(part).is_some() && default_name(part) == name);
                    (expression, if !read && taken.insert(vec![name.clone()]) { name } else { self.0.next(&name) })
                }
                SelectItem::ExprWithAlias { expr, alias } if !taken.insert(vec![normalize(alias)]) => {
                    (expr, self.0.next(&normalize(alias)))
                }
                _ => continue,
            };
            select.projection[index] = SelectItem::ExprWithAlias { expr: expression.clone(), alias: quoted(name) };
        }
        ControlFlow::Continue(())
    }
}
