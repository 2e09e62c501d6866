//! Small tools for sqlparser's trees.
//!
//! Each type of visitor compiles a walk of the whole grammar, so these take their functions as `dyn`.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use marginalia_base::{Error, Result};

use crate::{FreshNames, normalize, parse_query};
use crate::ast::{BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, OrderBy, OrderByKind, Query, Select, SetExpr, Spanned, TableFactor, Visit, VisitMut, Visitor, VisitorMut, With};

fn template(sql: &str) -> Query {
    *parse_query(sql).expect("a template parses").body
}

static OF_SUBQUERY: LazyLock<Query> = LazyLock::new(|| template("SELECT * FROM (SELECT 1) alias"));
static OF_TABLE: LazyLock<Query> = LazyLock::new(|| template("SELECT * FROM name"));

pub fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

/// `SELECT * FROM table`.
pub fn select_from(table: &str) -> Select {
    let mut select = OF_TABLE.body.as_select().expect("a template").clone();
    if let TableFactor::Table { name, .. } = &mut select.from[0].relation {
        *name = ObjectName::from(vec![quoted(table)]);
    }
    select
}

fn query_of(body: SetExpr) -> Query {
    Query { body: Box::new(body), ..OF_TABLE.clone() }
}

/// The block as a query of its own, which sees the tables of the enclosing `WITH`s.
pub fn standalone(select: Select, scopes: &[Option<With>]) -> Query {
    let visible = scopes.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty());
    visible.fold(query_of(SetExpr::Select(Box::new(select))), |query, with| Query {
        with: Some(with.clone()),
        ..query_of(SetExpr::Query(Box::new(query)))
    })
}

/// The query's one block. A set operation is first wrapped in `SELECT * FROM (...)`.
pub fn as_block<'a>(query: &'a mut Query, names: &FreshNames) -> (&'a mut Select, &'a mut Option<OrderBy>) {
    if query.body.as_select().is_none() {
        let mut select = OF_SUBQUERY.body.as_select().expect("a template").clone();
        if let TableFactor::Derived { subquery, alias: Some(alias), .. } = &mut select.from[0].relation {
            std::mem::swap(&mut subquery.body, &mut query.body);
            alias.name = quoted(names.next("rows"));
        }
        *query.body = SetExpr::Select(Box::new(select));
    }
    let SetExpr::Select(select) = &mut *query.body else { unreachable!() };
    (select, &mut query.order_by)
}

pub fn sort_keys(order_by: &mut Option<OrderBy>) -> impl Iterator<Item = &mut Expr> {
    let keys = order_by.iter_mut().filter_map(|order_by| match &mut order_by.kind {
        OrderByKind::Expressions(keys) => Some(keys),
        OrderByKind::All(_) => None,
    });
    keys.flatten().map(|key| &mut key.expr)
}

pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => [conjuncts(*left), conjuncts(*right)].concat(),
        Expr::Nested(inner) => conjuncts(*inner),
        other => vec![other],
    }
}

pub fn conjunction(conditions: Vec<Expr>) -> Option<Expr> {
    let and = |left, right| Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) };
    conditions.into_iter().reduce(and)
}

/// The name of an unqualified column.
pub fn bare_name(expression: &Expr) -> Option<String> {
    if let Expr::Identifier(name) = expression { Some(normalize(name)) } else { None }
}

/// The qualifiers and the name of a column.
pub fn column_path(expression: &Expr) -> Option<&[Ident]> {
    match expression {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(path) => Some(path),
        _ => None,
    }
}

pub fn called(expression: &Expr) -> Option<(String, &Function)> {
    let Expr::Function(call) = expression else { return None };
    Some((normalize(call.name.0.last()?.as_ident()?), call))
}

pub fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) = argument { Some(value) } else { None }
    };
    list.args.iter().filter_map(plain).collect()
}

/// `template`, an expression, with each `$1` replaced.
pub fn fill(template: &str, argument: &Expr) -> Expr {
    let mut filled = crate::parse_expression(template).expect("a template parses");
    let is_slot = |part: &Expr| matches!(part, Expr::Value(value) if value.to_string() == "$1");
    replace(&mut filled, |part| Ok(is_slot(part).then(|| argument.clone()))).expect("the replacement does not fail");
    filled
}

pub fn at(error: Error, expression: &Expr) -> Error {
    let start = expression.span().start;
    error.at(start.line, start.column)
}

/// Whether `test` holds for any expression of this block, not counting its subqueries.
pub fn contains(tree: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    struct Search<'a>(&'a dyn Fn(&Expr) -> bool, usize);
    impl Visitor for Search<'_> {
        type Break = ();
        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.1 += 1;
            ControlFlow::Continue(())
        }
        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }
        fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
            if self.1 == 0 && self.0(expression) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    tree.visit(&mut Search(&test, 0)).is_break()
}

/// Replaces expressions of this block from the top down. What is put in is not looked at again.
pub fn replace(tree: &mut impl VisitMut, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    /// The count is how deep the walk is inside a subquery or a replacement.
    struct Replace<'a>(&'a mut dyn FnMut(&Expr) -> Result<Option<Expr>>, usize);
    impl VisitorMut for Replace<'_> {
        type Break = Error;
        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
            self.1 += 1;
            ControlFlow::Continue(())
        }
        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }
        fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
            if self.1 > 0 {
                self.1 += 1;
            } else if let Some(new) = self.0(expression).map_or_else(ControlFlow::Break, ControlFlow::Continue)? {
                (*expression, self.1) = (new, 1);
            }
            ControlFlow::Continue(())
        }
        fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
            self.1 = self.1.saturating_sub(1);
            ControlFlow::Continue(())
        }
    }
    tree.visit(&mut Replace(&mut replacement, 0)).break_value().map_or(Ok(()), Err)
}
