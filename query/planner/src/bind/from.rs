//! The items of a `FROM`: tables, subqueries and functions.

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{Column, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, TableFactor};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::last_name;
use marginalia_functions::{Typed, call, foreign, returns_set};
use marginalia_values::item_type;

use super::calls::{is_foreign, named_arguments};
use super::expression::Binder;
use super::relation::{column, project};
use super::with::evaluated_once;
use super::{Attribute, Relation, Scope, constant, joins, query, unsupported};
use crate::{Call, Planner, from_datafusion};

pub fn from(planner: &Planner, items: &[ast::TableWithJoins], outer: &Scope) -> Result<Relation> {
    let Some((first, rest)) = items.split_first() else { return Ok(Relation::unit()) };
    rest.iter().try_fold(joined(planner, first, outer, outer)?, |left, item| {
        let right = joined(planner, item, outer, &outer.inner(&left.attributes))?;
        joins::combine(
            planner,
            left,
            &ast::JoinOperator::CrossJoin(ast::JoinConstraint::None),
            (right, &item.relation),
            outer,
        )
    })
}

/// `lateral` also has the items to the left, which functions and `LATERAL` subqueries see.
fn joined(planner: &Planner, item: &ast::TableWithJoins, outer: &Scope, lateral: &Scope) -> Result<Relation> {
    item.joins.iter().try_fold(table(planner, &item.relation, outer, lateral)?, |left, join| {
        let right = table(planner, &join.relation, outer, &lateral.inner(&left.attributes))?;
        joins::combine(planner, left, &join.join_operator, (right, &join.relation), outer)
    })
}

fn table(planner: &Planner, item: &TableFactor, outer: &Scope, lateral: &Scope) -> Result<Relation> {
    let placed = |name: &ast::ObjectName, error: marginalia_base::Error| {
        let start = ast::Spanned::span(name).start;
        if error.position.is_some() { error } else { error.at(start.line, start.column) }
    };
    let function = |name: &ast::ObjectName, arguments, numbered, alias: &Option<ast::TableAlias>| {
        let relation = function(planner, name, arguments, numbered, alias.as_ref(), lateral)
            .map_err(|error| placed(name, error))?;
        relation.named(Some(&last_name(name)), alias.as_ref())
    };
    match item {
        TableFactor::Table { name, alias, args: None, sample: None, version: None, with_hints, .. }
            if with_hints.is_empty() =>
        {
            named(planner, name, outer)
                .map_err(|error| placed(name, error))?
                .named(Some(&last_name(name)), alias.as_ref())
        }
        TableFactor::Table {
            name, alias, args: Some(ast::TableFunctionArgs { args, .. }), with_ordinality, ..
        }
        | TableFactor::Function { name, alias, args, with_ordinality, .. } => {
            function(name, args, *with_ordinality, alias)
        }
        TableFactor::UNNEST { alias, array_exprs, with_ordinality, with_offset: false, .. } => {
            let scope = lateral.inner(&[]);
            let arrays = Binder::new(planner, &scope, "FROM").all(array_exprs)?;
            let sets = arrays.into_iter().map(|array| call("unnest", vec![array])).try_collect()?;
            rows(planner, "unnest", sets, *with_ordinality, alias.as_ref())?.named(Some("unnest"), alias.as_ref())
        }
        TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
            let relation =
                evaluated_once(planner, query(planner, subquery, if *is_lateral { lateral } else { outer })?)?;
            let mut relation = relation.computed(&planner.names)?;
            // Grouping sets may keep one of two names for a value, and not the other.
            if !relation.attributes.iter().map(|attribute| &attribute.value.expr).all_unique() {
                relation = Relation::of(relation.into_plan(&planner.names)?, "subquery", &planner.names)?;
            }
            anonymous(relation).named(None, alias.as_ref())
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            let relation = joined(planner, table_with_joins, outer, lateral)?;
            if alias.is_some() { anonymous(relation).named(None, alias.as_ref()) } else { Ok(relation) }
        }
        TableFactor::Table { sample: Some(_), .. } => {
            Err(unsupported("TABLESAMPLE").with_hint("Write WHERE random() < 0.1."))
        }
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            Err(unsupported("PIVOT or UNPIVOT").with_hint("Write aggregates with FILTER, or a UNION ALL."))
        }
        other => Err(unsupported(other)),
    }
}

/// Without what was known of the tables that its columns came from.
fn anonymous(mut relation: Relation) -> Relation {
    for attribute in &mut relation.attributes {
        (attribute.is_key, attribute.is_required) = (false, false);
    }
    relation
}

fn named(planner: &Planner, name: &ast::ObjectName, scope: &Scope) -> Result<Relation> {
    let path = name.0.iter().filter_map(|part| part.as_ident()).map(normalize).collect_vec();
    if let [bare] = &path[..]
        && let Some(table) = scope.table(bare)
    {
        return table.read(&planner.names);
    }
    planner.relation(name)
}

fn function(
    planner: &Planner,
    written: &ast::ObjectName,
    arguments: &[ast::FunctionArg],
    numbered: bool,
    alias: Option<&ast::TableAlias>,
    lateral: &Scope,
) -> Result<Relation> {
    let (name, arguments) = (last_name(written), named_arguments(arguments)?);
    let own = planner.table_function(&name);
    let is_allowed = |given: &String, position| own.is_some_and(|own| own.named.contains(&(&given[..], position)));
    if let Some((_, (Some(given), _))) = arguments
        .iter()
        .enumerate()
        .find(|(at, (given, _))| given.as_ref().is_some_and(|given| !is_allowed(given, *at)))
    {
        return Err(Code::UNDEFINED_FUNCTION.error(format!("{name} has no argument \"{given}\" in that place")));
    }
    let constants =
        || arguments.iter().map(|(_, value)| foreign::literal(constant(planner, value, "a table function", None)?));
    if let Some(function) = own.filter(|_| !numbered) {
        let arguments: Vec<_> =
            constants().map_ok(|value| value.literal().cloned().expect("it is constant")).try_collect()?;
        return Relation::of(
            (function.plan)(&Call { arguments: &arguments, function, planner })?.0,
            &name,
            &planner.names,
        );
    }
    if is_foreign(written) || name == "range" {
        return streamed(planner, &name, constants().try_collect()?);
    }

    let scope = lateral.inner(&[]);
    let binder = Binder::new(planner, &scope, "FROM");
    let values = binder.all(arguments.iter().map(|(_, value)| *value))?;
    let is_constant = values.iter().all(|value| value.integer().is_some()) && matches!(values.len(), 2 | 3);
    if name == "generate_series" && is_constant && !numbered && values.get(2).and_then(Typed::integer) != Some(0) {
        // This one may be too long to hold as an array.
        let is_narrow = values.iter().all(|value| value.data_type != DataType::Int64);
        let mut series =
            streamed(planner, &name, values.into_iter().map(|value| value.cast(&DataType::Int64)).try_collect()?)?;
        let value = series.values().remove(0).cast(if is_narrow { &DataType::Int32 } else { &DataType::Int64 })?;
        series.attributes = vec![Attribute {
            is_series: true,
            ..Attribute::new(alias.map_or(name, |alias| normalize(&alias.name)), value)
        }];
        return series.computed(&planner.names);
    }
    if returns_set(&name) {
        return rows(planner, &name, vec![call(&name, values)?], numbered, alias);
    }
    let value = binder.scalar(written, values)?;
    let mut attributes = vec![Attribute::new(alias.map_or(name, |alias| normalize(&alias.name)), value)];
    attributes.extend(numbered.then(|| Attribute::new("ordinality", Typed::constant(1i64))));
    Relation { attributes, ..Relation::unit() }.computed(&planner.names)
}

/// One of DataFusion's table functions.
fn streamed(planner: &Planner, name: &str, arguments: Vec<Typed>) -> Result<Relation> {
    let (state, arguments) = (planner.state(), arguments.into_iter().map(|argument| argument.expr).collect_vec());
    let missing = || Code::UNDEFINED_FUNCTION.error(format!("table function {name} does not exist"));
    let provider = state
        .table_functions()
        .get(name)
        .ok_or_else(missing)?
        .create_table_provider_with_args(TableFunctionArgs::new(&arguments, state));
    let plan =
        provider.and_then(|provider| LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build());
    Relation::of(plan.map_err(from_datafusion)?, name, &planner.names)
}

/// The items of arrays, side by side. A single column is named after the function's alias.
fn rows(
    planner: &Planner,
    name: &str,
    arrays: Vec<Typed>,
    numbered: bool,
    alias: Option<&ast::TableAlias>,
) -> Result<Relation> {
    let name = alias.filter(|_| arrays.len() == 1).map_or(name.to_owned(), |alias| normalize(&alias.name));
    let mut arrays = arrays.into_iter().map(|array| (&name[..], array)).collect_vec();
    if numbered {
        let lengths = arrays.iter().map(|(_, array)| call("cardinality", vec![array.clone()])).try_collect()?;
        arrays.push(("ordinality", call("generate_series", vec![Typed::constant(1i64), call("greatest", lengths)?])?));
    }
    let (mut attributes, mut sets) = (Vec::new(), Vec::new());
    for (name, array) in arrays {
        let fresh = planner.names.next(name);
        attributes.push(Attribute::new(name, column(&fresh, item_type(&array.data_type).expect("it is an array"))));
        sets.push((array.expr, fresh));
    }
    Ok(Relation::new(unnest(Relation::unit().plan, sets)?, attributes))
}

/// Repeats each row for the items of some arrays, in columns of these names. Shorter arrays are filled with NULL.
pub fn unnest(plan: LogicalPlan, arrays: Vec<(Expr, String)>) -> Result<LogicalPlan> {
    if arrays.is_empty() {
        return Ok(plan);
    }
    let columns = arrays.iter().map(|(_, name)| Column::new_unqualified(name)).collect();
    let outputs = plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::from)
        .chain(arrays.into_iter().map(|(array, name)| array.alias(name)))
        .collect();
    let rows = LogicalPlanBuilder::from(project(plan, outputs)?)
        .unnest_columns_with_options(columns, UnnestOptions::new().with_preserve_nulls(false));
    rows.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
}
