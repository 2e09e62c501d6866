//! What must be decided on the syntax tree, where `SELECT`s are still visible: the places
//! where worlds are summed out.

mod summation;

use std::ops::ControlFlow;

use marginalia_base::{Error, Result};
use marginalia_dialect::ast::{OrderBy, Query, SetExpr, VisitMut, VisitorMut, With};
use marginalia_dialect::tree;

use self::summation::SelectSplit;
use crate::Planner;

/// Each `SELECT` that names `probability`, `std_error`, `expected` or `credible` becomes a query of its own answer.
pub fn cut_out_answers(planner: &Planner, mut query: Query) -> Result<Query> {
    query.visit(&mut Cutter { planner, scopes: Vec::new() }).break_value().map_or(Ok(query), Err)
}

/// Sums out at the outermost `SELECT`, and appends `probability` and `std_error`.
pub fn sum_out_last(planner: &Planner, mut query: Query) -> Result<Query> {
    let scopes = [query.with.take()];
    let (select, order_by) = tree::as_select(&mut query, || planner.names.next("rows"));
    SelectSplit::new(planner, &scopes, select, order_by)?.sum_out(true)?;
    let [with] = scopes;
    Ok(Query { with, ..query })
}

struct Cutter<'a> {
    planner: &'a Planner<'a>,
    /// The `WITH` of each enclosing query, as far as it is in scope.
    scopes: Vec<Option<With>>,
}

impl Cutter<'_> {
    fn cut(&self, body: &mut SetExpr, order_by: &mut Option<OrderBy>) -> Result<()> {
        match body {
            SetExpr::Select(select) if summation::may_sum_out(select, order_by) => {
                SelectSplit::new(self.planner, &self.scopes, select, order_by)?.sum_out_if_named()
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.cut(left, &mut None).and_then(|()| self.cut(right, &mut None))
            }
            _ => Ok(()),
        }
    }
}

impl VisitorMut for Cutter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut with = query.with.take();
        let tables = with.as_mut().map(|with| std::mem::take(&mut with.cte_tables));
        self.scopes.push(with);
        for mut table in tables.into_iter().flatten() {
            table.query.visit(self)?;
            self.scopes.last_mut().and_then(Option::as_mut).expect("just pushed").cte_tables.push(table);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut cut = self.cut(&mut query.body, &mut query.order_by);
        if cut.is_ok() && !matches!(*query.body, SetExpr::Select(_)) && summation::orders_by_answer(&query.order_by) {
            tree::as_select(query, || self.planner.names.next("rows"));
            cut = self.cut(&mut query.body, &mut query.order_by);
        }
        query.with = self.scopes.pop().flatten();
        cut.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
