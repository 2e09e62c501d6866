//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::functions::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_nested::range::range_udf;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, Union, ident};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{SetOperator, SetQuantifier};
use marginalia_functions::comparison::compare;
use marginalia_functions::{Typed, foreign, unify};

use super::from::unnest;
use super::grouping::aggregate;
use super::joins::join;
use super::relation::{column, project};
use super::{Attribute, Relation, unsupported};
use crate::{FreshNames, from_datafusion};

pub fn combine(
    [left, right]: [Relation; 2],
    operator: SetOperator,
    quantifier: SetQuantifier,
    names: &FreshNames,
) -> Result<Relation> {
    check_widths(&left, &right, operator)?;
    let keeps_copies = match quantifier {
        SetQuantifier::All => true,
        SetQuantifier::None | SetQuantifier::Distinct => false,
        _ => return Err(unsupported(format!("{operator} {quantifier}"))),
    };
    let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
    for (first, second) in left.values().into_iter().zip(right.values()) {
        let mut pair = unify(vec![first, second], &operator.to_string())?;
        seconds.extend(pair.pop());
        firsts.extend(pair.pop());
    }
    let fresh = || left.attributes.iter().map(|attribute| names.next(&attribute.name)).collect_vec();
    // A chain of unions keeps its first names, so that it stays one node.
    let is_union = matches!(left.plan, LogicalPlan::Union(_))
        && firsts.iter().map(|value| value.expr.try_as_col().cloned()).eq(left
            .plan
            .schema()
            .columns()
            .into_iter()
            .map(Some));
    let outputs =
        if is_union { left.plan.schema().fields().iter().map(|field| field.name().clone()).collect() } else { fresh() };
    let columns =
        |names: &[String]| names.iter().zip(&firsts).map(|(name, value)| column(name, &value.data_type)).collect_vec();
    let values = columns(&outputs);
    let distinct = |plan| aggregate(plan, &values, Vec::new(), names);
    let arms = [(left.plan.clone(), firsts.clone()), (right.plan, seconds)];
    let plan = match (operator, keeps_copies) {
        (SetOperator::Union, true) => union_all(arms, &outputs)?,
        (SetOperator::Union, false) => distinct(union_all(arms, &outputs)?)?,
        (_, true) => counted(arms, &outputs, &values, operator, names)?,
        (_, false) => {
            let ([first, second], others) = (arms, fresh());
            let same = |(own, other): (&Typed, Typed)| {
                compare(own.clone(), Operator::IsNotDistinctFrom, other).map(|same| same.expr)
            };
            let matches: Vec<Expr> = values.iter().zip(columns(&others)).map(same).try_collect()?;
            let kind = if operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
            join(distinct(union_all([first], &outputs)?)?, kind, union_all([second], &others)?, matches)?
        }
    };
    Ok(Relation::new(
        plan,
        left.attributes.iter().zip(values).map(|(own, value)| Attribute::new(&own.name, value)).collect(),
    ))
}

pub fn check_widths(left: &Relation, right: &Relation, operator: SetOperator) -> Result<()> {
    if left.attributes.len() == right.attributes.len() {
        return Ok(());
    }
    Err(Code::SYNTAX_ERROR.error(format!("each {operator} query must have the same number of columns")))
}

/// The values of each plan, which agree in their types, under these names.
pub fn union_all(arms: impl IntoIterator<Item = (LogicalPlan, Vec<Typed>)>, names: &[String]) -> Result<LogicalPlan> {
    let mut inputs = Vec::new();
    for (plan, values) in arms {
        let is_named = values.iter().zip(names).all(|(value, name)| value.expr == ident(name));
        match plan {
            LogicalPlan::Union(union) if is_named => inputs.extend(union.inputs),
            _ => inputs.push(Arc::new(project(
                plan,
                values.into_iter().zip(names).map(|(value, name)| value.expr.alias(name)).collect(),
            )?)),
        }
    }
    match inputs.len() {
        1 => Ok(Arc::unwrap_or_clone(inputs.remove(0))),
        _ => Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union).map_err(from_datafusion),
    }
}

/// Counts each row on both sides, and repeats it `left - right` or `least(left, right)` times.
fn counted(
    mut arms: [(LogicalPlan, Vec<Typed>); 2],
    outputs: &[String],
    values: &[Typed],
    operator: SetOperator,
    names: &FreshNames,
) -> Result<LogicalPlan> {
    let [left, right, lefts, rights, copies] =
        ["left", "right", "lefts", "rights", "copies"].map(|stem| names.next(stem));
    arms[0].1.extend([1i64, 0].map(Typed::constant));
    arms[1].1.extend([0i64, 1].map(Typed::constant));
    let tagged = union_all(arms, &[outputs, &[left.clone(), right.clone()]].concat())?;
    let counts =
        aggregate(tagged, values, vec![sum(ident(left)).alias(&lefts), sum(ident(right)).alias(&rights)], names)?;
    let (lefts, rights) = (column(&lefts, &Int64).expr, column(&rights, &Int64).expr);
    let repeats = if operator == SetOperator::Intersect { least(vec![lefts, rights]) } else { lefts - rights };
    let places = foreign::call(&range_udf(), vec![Typed::new(repeats, Int64)])?;
    unnest(counts, vec![(places.expr, copies)])
}
