//! Output columns get the names that PostgreSQL gives them, and named arguments their positions.

use std::collections::HashSet;
use std::ops::ControlFlow;

use marginalia_dialect::ast::{FunctionArg, Query, Select, SelectItem, TableFactor, VisitMut, VisitorMut};
use marginalia_dialect::tree::{self, default_name, quoted};
use marginalia_dialect::walk::contains;
use marginalia_dialect::{catalog_name, normalize};

use crate::Planner;

pub fn name_outputs(query: &mut Query, planner: &Planner) {
    let _ = query.visit(&mut Namer(planner));
}

struct Namer<'a>(&'a Planner<'a>);

impl VisitorMut for Namer<'_> {
    type Break = ();

    /// DataFusion refuses any named argument that is left.
    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, args: Some(arguments), .. } = table else { return ControlFlow::Continue(()) };
        let function = self.0.table_function(&catalog_name(name).unwrap_or_default());
        let named = function.map_or(&[][..], |function| function.named);
        for (position, argument) in arguments.args.iter_mut().enumerate() {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg, .. } => (Some(normalize(name)), arg),
                FunctionArg::ExprNamed { name, arg, .. } => (tree::bare_name(name), arg),
                FunctionArg::Unnamed(_) => continue,
            };
            if named.contains(&(&name.unwrap_or_default(), position)) {
                *argument = FunctionArg::Unnamed(value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    /// DataFusion needs a `SELECT`'s names to differ from each other and from those that it reads. A name that would not
    /// gets an ending that is never shown.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut taken = HashSet::new();
        for index in 0..select.projection.len() {
            let (expression, name) = match &select.projection[index] {
                SelectItem::UnnamedExpr(column) if let Some(path) = tree::column_path(column) => {
                    if taken.insert(path.iter().map(normalize).collect::<Vec<_>>()) {
                        continue;
                    }
                    (column, self.0.names.next(&default_name(column)))
                }
                SelectItem::UnnamedExpr(expression) => {
                    let name = default_name(expression);
                    let read = contains(select, |part| tree::column_path(part).is_some() && default_name(part) == name);
                    (
                        expression,
                        if !read && taken.insert(vec![name.clone()]) { name } else { self.0.names.next(&name) },
                    )
                }
                SelectItem::ExprWithAlias { expr, alias } if !taken.insert(vec![normalize(alias)]) => {
                    (expr, self.0.names.next(&normalize(alias)))
                }
                _ => continue,
            };
            select.projection[index] = SelectItem::ExprWithAlias { expr: expression.clone(), alias: quoted(name) };
        }
        ControlFlow::Continue(())
    }
}
