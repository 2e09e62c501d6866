//! Joins, and the columns that `USING` merges.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Operator, lit};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::ast::{self, JoinOperator};
use marginalia_dialect::tree::{last_name, quoted};
use marginalia_functions::comparison::compare;
use marginalia_functions::{Typed, call, unify};
use marginalia_values::TEXT;

use super::calls::is_foreign;
use super::expression::Binder;
use super::{Attribute, Relation, Scope, subqueries, unsupported};
use crate::{FreshNames, Planner, from_datafusion};

pub fn combine(
    planner: &Planner,
    mut left: Relation,
    operator: &JoinOperator,
    (mut right, place): (Relation, &ast::TableFactor),
    outer: &Scope,
) -> Result<Relation> {
    let (kind, constraint) = match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        JoinOperator::Semi(on) | JoinOperator::LeftSemi(on) => (JoinType::LeftSemi, on),
        JoinOperator::Anti(on) | JoinOperator::LeftAnti(on) => (JoinType::LeftAnti, on),
        _ => {
            return Err(unsupported("this kind of join")
                .with_hint("Write an inner, left, right, full or cross join, or EXISTS."));
        }
    };
    let mut tables = right.attributes.iter().filter_map(|attribute| attribute.table.as_ref()).dedup();
    if let Some(table) =
        tables.find(|&table| left.attributes.iter().any(|attribute| attribute.table.as_ref() == Some(table)))
    {
        return Err(Code::DUPLICATE_ALIAS
            .error(format!("table name \"{table}\" specified more than once"))
            .with_hint("Give one an alias."));
    }
    let (mut conditions, mut merged) = (Vec::new(), Vec::new());
    let shared = match constraint {
        ast::JoinConstraint::Using(names) => names.clone(),
        ast::JoinConstraint::Natural => {
            let names =
                left.attributes.iter().filter(|it| !it.is_merged).map(|it| FreshNames::stem(&it.name).to_owned());
            let shared = names.filter(|name| right.attributes.iter().any(|other| other.is_called(None, name)));
            shared.map(|name| vec![quoted(name)].into()).collect()
        }
        ast::JoinConstraint::On(condition) => {
            let both = [&left.attributes[..], &right.attributes].concat();
            conditions.push(Binder::new(planner, &outer.inner(&both), "JOIN conditions").condition(condition)?);
            Vec::new()
        }
        ast::JoinConstraint::None => Vec::new(),
    };
    for (position, written) in shared.iter().enumerate() {
        let name = last_name(written);
        let mut pair = vec![merge(&mut left, &name, "left")?, merge(&mut right, &name, "right")?];
        let compared = match as_datafusion_compares(&pair) {
            Some(converted) if is_foreign(written) => converted?,
            Some(_) => {
                planner.note_mixed_key(place, &shared, position);
                pair.clone()
            }
            None => pair.clone(),
        };
        conditions.push(compare(compared[0].clone(), Operator::Eq, compared[1].clone())?.expr);
        pair = match (compared == pair, kind) {
            (true, _) => unify(pair, "JOIN/USING")?,
            (false, JoinType::Full) => compared,
            (false, _) => pair,
        };
        let value = if kind == JoinType::Full {
            call("coalesce", pair)?
        } else {
            pair.remove(usize::from(kind == JoinType::Right))
        };
        merged.push(Attribute::new(name, value));
    }

    let lateral = subqueries::subquery(right.plan);
    let reads_left =
        |read: &Expr| matches!(read, Expr::OuterReferenceColumn(_, column) if left.plan.schema().has_column(column));
    let right_plan = match (lateral.outer_ref_columns.iter().any(reads_left), kind) {
        (false, _) => std::sync::Arc::unwrap_or_clone(lateral.subquery),
        (true, JoinType::Inner | JoinType::Left) => LogicalPlan::Subquery(lateral),
        _ => {
            return Err(Code::INVALID_COLUMN_REFERENCE
                .error("the combining JOIN type must be INNER or LEFT for a LATERAL reference"));
        }
    };
    merged.extend(left.attributes);
    merged.extend(right.attributes.into_iter().filter(|_| !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti)));
    Relation::new(join(left.plan, kind, right_plan, conditions)?, merged).computed(&planner.names)
}

/// `USING (datafusion.name)` reads text as the number or the date beside it. `None` for any other pair.
fn as_datafusion_compares(pair: &[Typed]) -> Option<Result<Vec<Typed>>> {
    pair.iter().find(|key| key.working_type() == TEXT)?;
    let other = pair.iter().map(Typed::working_type).find(|other| other.is_numeric() || other.is_temporal())?;
    let common = if other.is_integer() { DataType::Int64 } else { other };
    Some(pair.iter().map(|key| key.clone().cast(&common)).collect())
}

/// The one column of that name, which from here on needs its table's name.
fn merge(relation: &mut Relation, name: &str, side: &str) -> Result<Typed> {
    let mut found = relation.attributes.iter_mut().filter(|attribute| attribute.is_called(None, name));
    match (found.next(), found.next()) {
        (Some(attribute), None) => {
            attribute.is_merged = true;
            Ok(attribute.value.clone())
        }
        (None, _) => Err(Code::UNDEFINED_COLUMN
            .error(format!("column \"{name}\" specified in USING clause does not exist in {side} table"))),
        _ => Err(Code::AMBIGUOUS_COLUMN
            .error(format!("common column name \"{name}\" appears more than once in {side} table"))),
    }
}

pub fn join(left: LogicalPlan, kind: JoinType, right: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Control::check_current()?;
    let condition = conjunction(conditions).or((kind != JoinType::Inner).then(|| lit(true)));
    let join = Join::try_new(
        left.into(),
        right.into(),
        Vec::new(),
        condition,
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    );
    join.map(LogicalPlan::Join).map_err(from_datafusion)
}
