//! Every subquery becomes a join, with SQL's three-valued logic.
//!
//! DataFusion's own rules miss several forms and answer others wrongly (`NOT IN` under `OR`, `EXISTS` over an
//! aggregate), so they never see a subquery. Inner subqueries are unnested first.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, TableReference, not_impl_err};
use datafusion::functions_aggregate::expr_fn::{count, max};
use datafusion::logical_expr::expr::{Exists, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, FetchType, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, not, when,
};

use super::conditions::without_unknown;
use super::correlation::{Correlation, Unnested};
use super::{FreshNames, project, replace_expressions};
use crate::functions::Builtin;

pub fn unnest(plan: LogicalPlan, names: &FreshNames) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(join) = &plan
        && let LogicalPlan::Subquery(lateral) = &*join.right
    {
        let Unnested { plan: right, conditions } =
            Correlation::new(&join.left, &lateral.subquery, names).unnest(lateral.subquery.as_ref().clone())?;
        let condition = conditions.into_iter().chain(join.filter.clone());
        let joined = LogicalPlanBuilder::from(join.left.clone()).join_on(right, join.join_type, condition)?.build()?;
        return Ok(Transformed::yes(project(unnest(joined, names)?.data, plan.schema().columns())?));
    }
    if plan.inputs().is_empty() || !plan.expressions().iter().any(has_subquery) {
        return Ok(Transformed::no(plan));
    }
    let unnested = match plan {
        LogicalPlan::Filter(filter) => unnest_conditions(Arc::unwrap_or_clone(filter.input), filter.predicate, names),
        LogicalPlan::Join(mut join @ Join { join_type: JoinType::Inner, filter: Some(_), .. }) => {
            let condition = join.filter.take().expect("matched");
            unnest_conditions(LogicalPlan::Join(join), condition, names)
        }
        plan => unnest_values(plan, names),
    };
    unnested.map(Transformed::yes)
}

pub fn has_subquery(expression: &Expr) -> bool {
    expression.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)) || Test::of(part).is_some())).unwrap_or(false)
}

/// A test that must be true for a row to pass is a semi or anti join. Any other is a value to filter on.
fn unnest_conditions(input: LogicalPlan, condition: Expr, names: &FreshNames) -> Result<LogicalPlan> {
    let (nested, plain): (Vec<_>, Vec<_>) =
        split_conjunction_owned(condition).into_iter().map(without_unknown).partition(has_subquery);
    let outer = filtered(input, plain)?;
    let (mut plan, mut values) = (outer.clone(), Vec::new());
    for condition in nested {
        match Test::of(&condition) {
            Some(test) if test.is_two_valued_where_true() => {
                let rows = Rows::new(&outer, test.subquery, true, names)?;
                let matches = test.comparison.map(|(value, op)| binary_expr(value.clone(), op, rows.value.clone()));
                plan = match rows.conditions.is_empty() && matches.is_none() {
                    true => unnest_values(filtered(plan, vec![condition.clone()])?, names)?,
                    false => {
                        rows.join(plan, if test.negated { JoinType::LeftAnti } else { JoinType::LeftSemi }, matches)?
                    }
                };
            }
            _ => values.push(condition),
        }
    }
    if values.is_empty() { Ok(plan) } else { unnest_values(filtered(plan, values)?, names) }
}

fn filtered(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => LogicalPlanBuilder::from(plan).filter(condition)?.build(),
        None => Ok(plan),
    }
}

/// Joins each subquery's value on to the input that it refers to.
fn unnest_values(plan: LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let outers: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    let replaced = replace_expressions(plan, |expression, inputs| {
        let test = Test::of(expression);
        let subquery = match (expression, &test) {
            (Expr::ScalarSubquery(scalar), _) => scalar.subquery.as_ref(),
            (_, Some(test)) => test.subquery,
            _ => return Ok(None),
        };
        let reads = |&side: &usize| {
            let compared = expression.column_refs().into_iter().any(|column| outers[side].schema().has_column(column));
            compared || Correlation::new(&outers[side], subquery, names).is_correlated()
        };
        let side = match (0..outers.len()).filter(reads).collect::<Vec<_>>()[..] {
            [] => 0,
            [side] => side,
            _ => return not_impl_err!("a subquery in the ON of an outer join may refer to one of its sides only"),
        };
        let (outer, input) = (&outers[side], &mut inputs[side]);
        Ok(Some(match test {
            Some(test) => test.value(outer, input, names)?,
            None => scalar(outer, input, subquery, names)?,
        }))
    });
    Ok(replaced?.data)
}

fn scalar(outer: &LogicalPlan, input: &mut LogicalPlan, subquery: &LogicalPlan, names: &FreshNames) -> Result<Expr> {
    let value = Expr::from(subquery.schema().qualified_field(0));
    let single = has_one_row(subquery);
    let limited = has_limit_of_one(subquery);
    let subquery = match single {
        true => subquery.clone(),
        false => LogicalPlanBuilder::from(subquery.clone())
            .aggregate(Vec::<Expr>::new(), [max(value), count(lit(1))])?
            .build()?,
    };
    let rows = Rows::new(outer, &subquery, false, names)?;
    *input = rows.join(input.clone(), JoinType::Inner, None)?;
    let row_count = || Expr::from(rows.plan.schema().qualified_field(1));
    Ok(if single || limited { rows.value } else { Builtin::OnlyRow.call(vec![rows.value.clone(), row_count()]) })
}

fn has_limit_of_one(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_limit_of_one(&projection.input),
        LogicalPlan::Limit(limit) => matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(..=1)))),
        _ => false,
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => {
            has_one_row(plan.inputs()[0])
        }
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

/// `[NOT] EXISTS (subquery)`, or `[NOT] (value op ANY (subquery))`, which covers `IN` and `ALL`.
struct Test<'a> {
    subquery: &'a LogicalPlan,
    comparison: Option<(&'a Expr, Operator)>,
    negated: bool,
}

impl<'a> Test<'a> {
    fn of(expression: &'a Expr) -> Option<Self> {
        let (subquery, comparison, negated) = match expression {
            Expr::Not(inner) => return Test::of(inner).map(|test| Test { negated: !test.negated, ..test }),
            Expr::Exists(Exists { subquery, negated }) => (subquery, None, *negated),
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => match quantifier {
                SetQuantifier::Any => (subquery, Some((&**expr, *op)), false),
                SetQuantifier::All => (subquery, Some((&**expr, op.negate()?)), true),
            },
            _ => return None,
        };
        Some(Test { subquery: &subquery.subquery, comparison, negated })
    }

    /// Whether it is true exactly where a match does, or does not, exist.
    fn is_two_valued_where_true(&self) -> bool {
        self.comparison.is_none_or(|(value, _)| !self.negated && !has_subquery(value))
    }

    fn value(&self, outer: &LogicalPlan, input: &mut LogicalPlan, names: &FreshNames) -> Result<Expr> {
        let mut exists = |condition: &dyn Fn(Expr) -> Option<Expr>| {
            let rows = Rows::new(outer, self.subquery, true, names)?;
            rows.exists(input, condition(rows.value.clone()), names)
        };
        let holds = match self.comparison {
            None => exists(&|_| None)?,
            Some((value, op)) => {
                let matched = exists(&|row| Some(binary_expr(value.clone(), op, row)))?;
                let unknown = exists(&|row| Some(row.is_null()))?.or(value.clone().is_null().and(exists(&|_| None)?));
                when(matched, lit(true)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))?
            }
        };
        Ok(if self.negated { not(holds) } else { holds })
    }
}

/// A subquery's rows for all outer rows at once, under names of their own.
struct Rows {
    plan: LogicalPlan,
    alias: TableReference,
    /// The subquery's first column.
    value: Expr,
    /// What pairs them with an outer row.
    conditions: Vec<Expr>,
}

impl Rows {
    fn new(outer: &LogicalPlan, subquery: &LogicalPlan, existence_only: bool, names: &FreshNames) -> Result<Self> {
        let alias = TableReference::bare(names.next("subquery"));
        let correlation = Correlation::new(outer, subquery, names);
        let Unnested { plan, conditions } = match correlation.pull_up(subquery)?.filter(|_| existence_only) {
            Some(pulled) => pulled,
            None => correlation.unnest(subquery.clone())?,
        };
        // The conditions name only columns with fresh names, which an alias leaves distinct.
        let value = plan.schema().qualified_field(0).into();
        let fresh = plan.schema().columns().into_iter().map(|column| (column.clone(), names.next(&column.name)));
        let fresh: Vec<(Column, String)> = fresh.collect();
        let renamed = project(plan, fresh.iter().map(|(column, name)| Expr::from(column.clone()).alias(name)))?;
        let rename = |column: &Column| {
            fresh.iter().find(|(old, _)| old == column).map(|(_, name)| Column::new(Some(alias.clone()), name))
        };
        let inner_only = |expression: Expr| {
            expression.transform_up(|part| {
                let renamed = part.try_as_col().filter(|column| !outer.schema().has_column(column)).and_then(rename);
                Ok(renamed.map_or(Transformed::no(part), |column| Transformed::yes(column.into())))
            })
        };
        Ok(Rows {
            plan: LogicalPlanBuilder::from(renamed).alias(alias.clone())?.build()?,
            value: rename(&value).expect("a column of the plan").into(),
            conditions: conditions
                .into_iter()
                .map(|condition| Ok(inner_only(condition)?.data))
                .collect::<Result<_>>()?,
            alias,
        })
    }

    fn join(&self, outer: LogicalPlan, kind: JoinType, condition: Option<Expr>) -> Result<LogicalPlan> {
        let outer = LogicalPlanBuilder::from(outer);
        match conjunction(self.conditions.iter().cloned().chain(condition)) {
            Some(condition) => outer.join_on(self.plan.clone(), kind, [condition])?.build(),
            None => outer.cross_join(self.plan.clone())?.build(),
        }
    }

    /// Adds a column to `input` that says whether any of the rows meets the condition.
    fn exists(&self, input: &mut LogicalPlan, condition: Option<Expr>, names: &FreshNames) -> Result<Expr> {
        let own = |condition: &Expr| condition.column_refs().iter().all(|column| self.plan.schema().has_column(column));
        let name = names.next("exists");
        if self.conditions.is_empty() && condition.iter().all(own) {
            // One answer serves every outer row. A join without keys would pair each with each.
            let found = LogicalPlanBuilder::from(filtered(self.plan.clone(), condition.into_iter().collect())?)
                .aggregate(Vec::<Expr>::new(), [max(lit(true)).alias(&name)])?;
            *input = LogicalPlanBuilder::from(input.clone()).cross_join(found.build()?)?.build()?;
            return Ok(Expr::from(Column::new_unqualified(name)).is_not_null());
        }
        *input = self.join(input.clone(), JoinType::LeftMark, condition)?;
        Ok(Column::new(Some(self.alias.clone()), "mark").into())
    }
}
