//! A `SELECT`, clause by clause in the order in which they take effect.

use std::cell::RefCell;

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr, ident, lit};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, Distinct, SelectItem, SelectItemQualifiedWildcardKind};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::{at, bare_name, default_name, last_name};
use marginalia_functions::Typed;
use marginalia_functions::comparison::sort_key;

use super::calls::Calls;
use super::expression::{Binder, Stage};
use super::from::{from, unnest};
use super::grouping::{Grouping, aggregate};
use super::relation::{extend, filter};
use super::scope::ambiguous;
use super::{Attribute, Relation, Scope, numbering, unsupported, windows};
use crate::{FreshNames, Planner, from_datafusion};

pub fn select(planner: &Planner, select: &ast::Select, order: &[ast::OrderByExpr], outer: &Scope) -> Result<Relation> {
    refuse_other_dialects(select)?;
    let names = &planner.names;
    let Relation { plan, attributes: inputs, order: input_order } = from(planner, &select.from, outer)?;
    let scope = outer.inner(&inputs);
    let plan = filter(
        plan,
        select.selection.as_ref().map(|it| Binder::new(planner, &scope, "WHERE").condition(it)).transpose()?,
    )?;

    let calls = RefCell::new(Calls::new(&select.named_window, input_order.clone()));
    let binder = Binder { calls: Some(&calls), stage: Stage::Sets, ..Binder::new(planner, &scope, "SELECT") };
    let mut outputs: Vec<Attribute> =
        select.projection.iter().map(|item| binder.outputs(item)).flatten_ok().try_collect()?;
    let mut grouping = Grouping::bind(&Binder { clause: "GROUP BY", ..binder }, &select.group_by, &outputs)?;
    let condition = |written: &Option<ast::Expr>, clause, stage| {
        written
            .as_ref()
            .map(|written| Binder { clause, stage, aliases: &outputs, ..binder }.condition(written))
            .transpose()
    };
    let mut having = condition(&select.having, "HAVING", Stage::Groups)?;
    let mut qualify = condition(&select.qualify, "QUALIFY", Stage::Windows)?;
    let sorter = Binder { clause: "ORDER BY", aliases: &outputs, ..binder };
    let mut keys: Vec<Typed> = order.iter().map(|key| sorter.output_or_value(&key.expr, &outputs)).try_collect()?;
    let mut distinct_on: Vec<Typed> = match &select.distinct {
        Some(Distinct::On(values)) => {
            values.iter().map(|value| sorter.output_or_value(value, &outputs)).try_collect()?
        }
        _ => Vec::new(),
    };
    let is_distinct = select.distinct == Some(Distinct::Distinct);
    check_order(&keys, order, &distinct_on, is_distinct.then_some(&outputs))?;

    let mut calls = calls.into_inner();
    let keeps_order = grouping.is_absent() && having.is_none() && calls.is_empty() && select.distinct.is_none();
    let mut plan = unnest(plan, grouping.take_sets(&mut calls)?)?;
    if !grouping.is_absent() || having.is_some() || !calls.aggregates.is_empty() || !calls.groupings.is_empty() {
        let values = outputs.iter_mut().map(|output| &mut output.value).chain(&mut keys).chain(&mut distinct_on);
        let later = values.map(|value| &mut value.expr).chain(&mut having).chain(&mut qualify);
        let later = later.chain(calls.windows.iter_mut().chain(&mut calls.sets).map(|(call, _)| call));
        plan = grouping.apply(plan, &inputs, calls.aggregates, &calls.groupings, later, names)?;
    } else {
        calls.windows.iter_mut().for_each(|(call, _)| windows::follow(call, &input_order));
    }
    let plan = filter(windows::apply(filter(plan, having)?, calls.windows)?, qualify)?;
    let mut relation = Relation::new(unnest(plan, calls.sets)?, outputs);

    if is_distinct || !order.is_empty() || !distinct_on.is_empty() {
        // A key that is also an output is computed once, which matters for `random()`.
        let shared = |key: &Typed| relation.attributes.iter().position(|output| output.value == *key);
        let positions = keys.iter().map(shared).collect_vec();
        relation = computed_unless_unknown(relation, is_distinct, names)?;
        for (key, position) in keys.iter_mut().zip(positions) {
            *key = position.map_or(key.clone(), |position| relation.attributes[position].value.clone());
        }
    }
    if is_distinct {
        relation.plan = aggregate(relation.plan.clone(), &relation.values(), Vec::new(), names)?;
    }
    if !distinct_on.is_empty() {
        let (name, partition) = (
            names.next("place"),
            distinct_on.into_iter().map(|value| sort_key(value).map(|key| key.expr)).try_collect()?,
        );
        let numbered = numbering(relation.plan, row_number_udwf(), partition, sort_keys(keys.clone(), order)?, &name);
        relation.plan = filter(numbered.map_err(from_datafusion)?, Some(ident(name).eq(lit(1u64))))?;
    }
    if !order.is_empty() {
        return sorted(relation, keys, order, names);
    }
    Ok(Relation { order: if keeps_order { input_order } else { Vec::new() }, ..relation })
}

/// An unknown literal stays one if it can, since a `UNION` may yet give it a type.
fn computed_unless_unknown(mut relation: Relation, all: bool, names: &FreshNames) -> Result<Relation> {
    if all {
        return relation.computed(names);
    }
    let known = relation.attributes.iter_mut().filter(|output| !output.value.is_unknown());
    relation.plan = extend(relation.plan, known.map(|output| (&*output.name, &mut output.value)), names)?;
    Ok(relation)
}

pub fn sort_keys(keys: Vec<Typed>, order: &[ast::OrderByExpr]) -> Result<Vec<SortExpr>> {
    keys.into_iter().zip(order).map(|(value, written)| Ok(directed(sort_key(value)?, written))).collect()
}

fn directed(key: Typed, written: &ast::OrderByExpr) -> SortExpr {
    let ascends = written.options.asc.unwrap_or(true);
    key.expr.sort(ascends, written.options.nulls_first.unwrap_or(!ascends))
}

pub fn sorted(
    mut relation: Relation,
    keys: Vec<Typed>,
    order: &[ast::OrderByExpr],
    names: &FreshNames,
) -> Result<Relation> {
    let mut keys: Vec<Typed> = keys.into_iter().map(sort_key).try_collect()?;
    let plan = extend(relation.plan, keys.iter_mut().map(|key| ("key", key)), names)?;
    relation.order = keys.into_iter().zip(order).map(|(key, written)| directed(key, written)).collect();
    relation.plan = LogicalPlanBuilder::from(plan)
        .sort(relation.order.clone())
        .and_then(LogicalPlanBuilder::build)
        .map_err(from_datafusion)?;
    Ok(relation)
}

fn check_order(
    keys: &[Typed],
    order: &[ast::OrderByExpr],
    distinct_on: &[Typed],
    distinct: Option<&Vec<Attribute>>,
) -> Result<()> {
    let refusal =
        |message, position: usize| Err(at(Code::INVALID_COLUMN_REFERENCE.error(message), &order[position].expr));
    if let Some(position) =
        distinct.and_then(|outputs| keys.iter().position(|key| outputs.iter().all(|output| output.value != *key)))
    {
        return refusal("for SELECT DISTINCT, ORDER BY expressions must appear in select list", position);
    }
    match keys.iter().position(|key| !distinct_on.contains(key)) {
        Some(other) if distinct_on.iter().any(|value| !keys[..other].contains(value)) => {
            refusal("SELECT DISTINCT ON expressions must match initial ORDER BY expressions", other)
        }
        _ => Ok(()),
    }
}

fn refuse_other_dialects(select: &ast::Select) -> Result<()> {
    if select.into.is_some() {
        return Err(unsupported("SELECT INTO").with_hint("Write CREATE TABLE name AS SELECT."));
    }
    let ast::Select { top, exclude, prewhere, lateral_views, connect_by, cluster_by, distribute_by, sort_by, .. } =
        select;
    let lists = [lateral_views.len(), connect_by.len(), cluster_by.len(), distribute_by.len(), sort_by.len()];
    if top.is_some() || exclude.is_some() || prewhere.is_some() || lists != [0; 5] {
        return Err(Code::SYNTAX_ERROR
            .error("the SELECT has a clause that PostgreSQL's has not")
            .with_hint("Use LIMIT, ORDER BY and joins."));
    }
    Ok(())
}

impl Binder<'_> {
    fn outputs(&self, item: &SelectItem) -> Result<Vec<Attribute>> {
        let is_plain = |options: &ast::WildcardAdditionalOptions| options.to_string().is_empty();
        let (expression, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, default_name(expr)),
            SelectItem::ExprWithAlias { expr, alias } => (expr, normalize(alias)),
            SelectItem::Wildcard(options) if is_plain(options) => {
                return Ok(self.scope.attributes.iter().filter(|attribute| !attribute.is_merged).cloned().collect());
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                if is_plain(options) =>
            {
                return self.scope.columns(&last_name(table));
            }
            other => return Err(unsupported(other)),
        };
        Ok(vec![Attribute::new(name, self.value(expression)?)])
    }

    /// The output that a number or a bare name stands for, if any does.
    pub(super) fn output(&self, written: &ast::Expr, outputs: &[Attribute]) -> Result<Option<Typed>> {
        if let ast::Expr::Nested(inner) = written {
            return self.output(inner, outputs);
        }
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = written {
            let output = digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
            let missing = || {
                at(
                    Code::INVALID_COLUMN_REFERENCE
                        .error(format!("{} position {digits} is not in select list", self.clause)),
                    written,
                )
            };
            return Ok(Some(output.ok_or_else(missing)?.value.clone()));
        }
        let Some(name) = bare_name(written) else { return Ok(None) };
        match outputs
            .iter()
            .filter(|output| output.is_called(None, &name))
            .map(|output| &output.value)
            .all_equal_value()
        {
            Ok(value) => Ok(Some(value.clone())),
            Err(others) => others.0.map_or(Ok(None), |_| Err(at(ambiguous(&name), written))),
        }
    }

    pub(super) fn output_or_value(&self, written: &ast::Expr, outputs: &[Attribute]) -> Result<Typed> {
        self.output(written, outputs)?.map_or_else(|| self.value(written), Ok)
    }
}

/// Whether the expression reads one of these columns.
pub fn reads(expression: &Expr, calls: &[(Expr, String)]) -> bool {
    expression.column_refs().iter().any(|column| calls.iter().any(|(_, name)| *name == column.name))
}
