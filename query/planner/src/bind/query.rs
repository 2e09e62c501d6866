//! A query: its `WITH`, its body, and the `ORDER BY` and `LIMIT` of the whole.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result, STACK_BYTES};
use marginalia_dialect::ast::{self, LimitClause, OrderByKind, SetExpr};
use marginalia_dialect::tree::{self, at};
use marginalia_functions::{Typed, unify};

use super::expression::Binder;
use super::relation::{column, filter};
use super::select::{select, sorted};
use super::{Attribute, Relation, Scope, constant, numbering, set_operations, unsupported, with};
use crate::rewrite::subqueries::has_subquery;
use crate::{Planner, from_datafusion};

pub fn query(planner: &Planner, query: &ast::Query, outer: &Scope) -> Result<Relation> {
    Control::check_current()?;
    // Each view in a chain is as deep as a statement may be, and the whole is measured only on the way back.
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || clauses(planner, query, outer))
}

fn clauses(planner: &Planner, query: &ast::Query, outer: &Scope) -> Result<Relation> {
    let tables = query.with.as_ref().map_or(Ok(Vec::new()), |with| with::tables(planner, with, outer))?;
    let scope = Scope { attributes: &[], tables: &tables, outer: Some(outer) };
    let order = match query.order_by.as_ref().map(|order| &order.kind) {
        None => &[][..],
        Some(OrderByKind::Expressions(keys)) => keys,
        Some(_) => return Err(unsupported("ORDER BY ALL")),
    };
    if query.for_clause.is_some() || !query.pipe_operators.is_empty() {
        return Err(unsupported(query));
    }
    limit(planner, query, body(planner, &query.body, order, &scope)?)
}

pub fn body(planner: &Planner, body: &SetExpr, order: &[ast::OrderByExpr], scope: &Scope) -> Result<Relation> {
    let relation = match body {
        SetExpr::Select(own) => return select(planner, own, order, scope),
        SetExpr::Query(inner) => query(planner, inner, scope)?,
        SetExpr::Values(rows) => values(planner, rows, scope)?,
        SetExpr::Table(table) => select(
            planner,
            &tree::select_from(&table.table_name.clone().unwrap_or_default().to_lowercase()),
            &[],
            scope,
        )?,
        SetExpr::SetOperation { left, op, set_quantifier, right } => {
            let arms = [self::body(planner, left, &[], scope)?, self::body(planner, right, &[], scope)?];
            set_operations::combine(arms, *op, *set_quantifier, &planner.names)?
        }
        _ => {
            return Err(
                unsupported("a write inside a query").with_hint("Run it as a statement of its own, with RETURNING.")
            );
        }
    };
    if order.is_empty() {
        return Ok(relation);
    }
    let relation = relation.computed(&planner.names)?;
    let scope = scope.inner(&relation.attributes);
    let binder = Binder::new(planner, &scope, "ORDER BY");
    let keys = order.iter().map(|key| binder.output_or_value(&key.expr, &relation.attributes)).try_collect()?;
    sorted(relation, keys, order, &planner.names)
}

fn values(planner: &Planner, values: &ast::Values, outer: &Scope) -> Result<Relation> {
    let scope = outer.inner(&[]);
    let binder = Binder::new(planner, &scope, "VALUES");
    let Ok(width) = values.rows.iter().map(|row| row.len()).all_equal_value() else {
        return Err(Code::SYNTAX_ERROR.error("VALUES lists must all be the same length"));
    };
    let down = |at: usize| unify(binder.all(values.rows.iter().map(|row| &row[at]))?, "VALUES");
    let columns: Vec<Vec<Typed>> = (0..width).map(down).try_collect()?;
    let name = |at: usize| format!("column{}", at + 1);
    let row = |row: usize| columns.iter().map(move |column| column[row].clone());
    if columns.iter().flatten().all(|value| !has_subquery(&value.expr) && !value.expr.contains_outer()) {
        let rows = (0..values.rows.len()).map(|at| row(at).map(|value| value.expr).collect()).collect();
        let plan = LogicalPlanBuilder::values(rows).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
        return Relation::of(plan, "values", &planner.names);
    }
    // Only a projection can hold a subquery, or read an outer query.
    let names = (0..width).map(|at| planner.names.next(&name(at))).collect_vec();
    let rows = (0..values.rows.len()).map(|at| (Relation::unit().plan, row(at).collect()));
    let attribute = |at: usize| Attribute::new(name(at), column(&names[at], &columns[at][0].data_type));
    Ok(Relation::new(set_operations::union_all(rows, &names)?, (0..width).map(attribute).collect()))
}

fn limit(planner: &Planner, query: &ast::Query, mut relation: Relation) -> Result<Relation> {
    let (limit, offset) = match &query.limit_clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(other) => return Err(unsupported(other)),
    };
    let count = |written: Option<&ast::Expr>, clause: &'static str| {
        let Some(written) = written else { return Ok(None) };
        let count = constant(planner, written, clause, Some(&DataType::Int64))?.integer();
        let negative = |_| at(Code::INVALID_PARAMETER_VALUE.error(format!("{clause} must not be negative")), written);
        count.map(|count| usize::try_from(count).map_err(negative)).transpose()
    };
    let skip = count(offset, "OFFSET")?.unwrap_or(0);
    let mut most = match &query.fetch {
        None => count(limit, "LIMIT")?,
        Some(fetch) if fetch.percent || limit.is_some() => return Err(unsupported(fetch)),
        Some(ast::Fetch { quantity: None, .. }) => Some(1),
        Some(fetch) => count(fetch.quantity.as_ref(), "FETCH")?,
    };
    if query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties) {
        if relation.order.is_empty() {
            return Err(Code::SYNTAX_ERROR.error("WITH TIES cannot be specified without ORDER BY clause"));
        }
        let (name, rank) = (planner.names.next("rank"), datafusion::functions_window::rank::rank_udwf());
        let last = most.take().map_or(usize::MAX, |most| if most == 0 { 0 } else { skip.saturating_add(most) });
        let ranked =
            numbering(relation.plan, rank, Vec::new(), relation.order.clone(), &name).map_err(from_datafusion)?;
        relation.plan = filter(ranked, Some(ident(name).lt_eq(lit(last as u64))))?;
    }
    let is_limited = query.fetch.is_some() || skip > 0 || most.is_some();
    // An order that a subquery gave its rows decides which are kept.
    if is_limited && !relation.order.is_empty() && !matches!(relation.plan, LogicalPlan::Sort(_)) {
        let sorted = LogicalPlanBuilder::from(relation.plan).sort(relation.order.clone());
        relation.plan = sorted.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
    }
    if skip > 0 || most.is_some() {
        // DataFusion adds the two in 63 bits. No relation has so many rows.
        let (skip, most) = (skip.min(1 << 60), most.filter(|&most| most < 1 << 60));
        relation.plan = LogicalPlanBuilder::from(relation.plan)
            .limit(skip, most)
            .and_then(LogicalPlanBuilder::build)
            .map_err(from_datafusion)?;
    }
    Ok(relation)
}
