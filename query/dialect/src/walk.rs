//! Walks of syntax trees.
//!
//! Each type of visitor compiles to a walk of the whole grammar, so there are just two, which take their work as `dyn`.

use std::ops::ControlFlow;

use marginalia_base::{Error, Result};

use crate::ast::{Expr, ObjectName, Query, Select, SelectItem, Visit, VisitMut, Visitor, VisitorMut};
use crate::tree::{UNNAMED, column_path, default_name, quoted};

/// Whether `test` holds for any expression outside the tree's subqueries.
pub fn contains(tree: &impl Visit, mut test: impl FnMut(&Expr) -> bool) -> bool {
    search(tree, &mut |node, depth| matches!(node, Node::Expression(expression) if depth == 0 && test(expression)))
}

/// The same, and inside them too.
pub fn contains_anywhere(tree: &impl Visit, mut test: impl FnMut(&Expr) -> bool) -> bool {
    search(tree, &mut |node, _| matches!(node, Node::Expression(expression) if test(expression)))
}

/// The name in each `FROM`, at any depth.
pub fn relations(tree: &impl Visit) -> Vec<ObjectName> {
    let mut names = Vec::new();
    search(tree, &mut |node, _| {
        if let Node::Relation(name) = node {
            names.push(name.clone());
        }
        false
    });
    names
}

/// Visits the tree's queries, at any depth.
pub fn each_query(tree: &impl Visit, mut visit: impl FnMut(&Query)) {
    search(tree, &mut |node, _| {
        if let Node::Query(query) = node {
            visit(query);
        }
        false
    });
}

/// Replaces expressions outside the tree's subqueries, from the top down. What is put in is not looked at again.
pub fn replace(tree: &mut impl VisitMut, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    let mut visitor =
        Replace { replacement: &mut replacement, enters_queries: false, of_select: &mut |_| {}, depth: 0 };
    tree.visit(&mut visitor).break_value().map_or(Ok(()), Err)
}

/// The same, and inside them too.
pub fn replace_anywhere(tree: &mut impl VisitMut, mut replacement: impl FnMut(&Expr) -> Option<Expr>) {
    let replacement = &mut |expression: &Expr| Ok(replacement(expression));
    let _ = tree.visit(&mut Replace { replacement, enters_queries: true, of_select: &mut |_| {}, depth: 0 });
}

/// Changes the tree's `SELECT`s, at any depth.
pub fn each_select(tree: &mut impl VisitMut, of_select: &mut dyn FnMut(&mut Select)) {
    let _ = tree.visit(&mut Replace { replacement: &mut |_| Ok(None), enters_queries: true, of_select, depth: 0 });
}

/// Writes out the name of each output that has it from a call or a cast, so that it outlasts a replacement.
pub fn name_outputs(tree: &mut impl VisitMut) {
    each_select(tree, &mut |select| {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && let name = default_name(expr)
                && name != UNNAMED
                && column_path(expr).is_none()
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(name) };
            }
        }
    });
}

enum Node<'a> {
    Expression(&'a Expr),
    Relation(&'a ObjectName),
    Query(&'a Query),
}

/// `test` is also given the number of queries that enclose the node.
fn search(tree: &impl Visit, test: &mut dyn FnMut(Node, usize) -> bool) -> bool {
    tree.visit(&mut Search { test, depth: 0 }).is_break()
}

struct Search<'a> {
    test: &'a mut dyn FnMut(Node, usize) -> bool,
    depth: usize,
}

impl Search<'_> {
    fn look_at(&mut self, node: Node) -> ControlFlow<()> {
        if (self.test)(node, self.depth) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Search<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.depth += 1;
        self.look_at(Node::Query(query))
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        self.look_at(Node::Relation(name))
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        self.look_at(Node::Expression(expression))
    }
}

struct Replace<'a> {
    replacement: &'a mut dyn FnMut(&Expr) -> Result<Option<Expr>>,
    enters_queries: bool,
    of_select: &'a mut dyn FnMut(&mut Select),
    /// How deep the walk is inside what it leaves alone: a replacement, or a query that it does not enter.
    depth: usize,
}

impl VisitorMut for Replace<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth += usize::from(!self.enters_queries);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= usize::from(!self.enters_queries);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        (self.of_select)(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        if self.depth > 0 {
            self.depth += 1;
            return ControlFlow::Continue(());
        }
        match (self.replacement)(expression) {
            Ok(Some(new)) => (*expression, self.depth) = (new, 1),
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth = self.depth.saturating_sub(1);
        ControlFlow::Continue(())
    }
}
