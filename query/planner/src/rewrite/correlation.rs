//! Removing a subquery's references to the outer query, after Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! The *domain* is the set of values that those references take. The subquery is evaluated for all of them at once:
//! the domain is joined in at its leaves, carried up as extra columns, and added to every grouping and partition.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ExprSchema, Result, not_impl_err};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, ident,
    lit, when,
};
use marginalia_functions::Typed;
use marginalia_functions::comparison::{from_ordinal, ordinal};

use super::null_safe_joins::same;
use super::{FreshNames, project, try_replace_in_place, with_inputs};
use crate::bind::numbering;
use crate::to_datafusion;

pub struct Correlation<'a> {
    outer: &'a LogicalPlan,
    /// The outer columns that the subquery reads. References to a query further out stay for that query's turn.
    references: Vec<Column>,
    names: &'a FreshNames,
}

/// An uncorrelated plan that starts with the subquery's columns, and what pairs its rows with an outer row.
pub struct Unnested {
    pub plan: LogicalPlan,
    pub conditions: Vec<Expr>,
}

/// A plan, and its columns that hold the domain.
type Bound = (LogicalPlan, Vec<Column>);

impl<'a> Correlation<'a> {
    pub fn new(outer: &'a LogicalPlan, subquery: &LogicalPlan, names: &'a FreshNames) -> Self {
        let mut references = outer_references(subquery);
        references.retain(|column| outer.schema().has_column(column));
        Correlation { outer, references, names }
    }

    pub fn is_correlated(&self) -> bool {
        !self.references.is_empty()
    }

    pub fn unnest(&self, subquery: LogicalPlan) -> Result<Unnested> {
        if !self.is_correlated() {
            return Ok(Unnested { plan: subquery, conditions: Vec::new() });
        }
        let outputs = subquery.schema().columns();
        let (plan, domain) = self.bind(subquery)?;
        let conditions =
            self.keys()?.into_iter().zip(&domain).map(|(key, column)| same(key, column.clone().into())).collect();
        Ok(Unnested { plan: project(plan, outputs.into_iter().chain(domain))?, conditions })
    }

    /// The common case needs no domain: only the subquery's own `WHERE` is correlated, and becomes the join's condition.
    pub fn pull_up(&self, subquery: &LogicalPlan) -> Result<Option<Unnested>> {
        let LogicalPlan::Projection(projection) = subquery else { return Ok(None) };
        let LogicalPlan::Filter(filter) = projection.input.as_ref() else { return Ok(None) };
        let correlated =
            |expression: &Expr| expression.exists(|part| Ok(self.reference(part).is_some())).unwrap_or(false);
        if self.is_read_by(&filter.input) || correlated(&projection.expr[0]) {
            return Ok(None);
        }
        let (pulled, kept): (Vec<_>, Vec<_>) =
            split_conjunction(&filter.predicate).into_iter().cloned().partition(correlated);
        let mut outputs = vec![projection.expr[0].clone().unalias().alias(self.names.next("value"))];
        let mut lift = |part: Expr| {
            Ok(Transformed::yes(match (self.reference(&part), &part) {
                (Some(index), _) => self.references[index].clone().into(),
                (None, Expr::Column(column)) => {
                    let name = self.names.next(&column.name);
                    outputs.push(part.alias(&name));
                    ident(name)
                }
                _ => part,
            }))
        };
        let conditions =
            pulled.into_iter().map(|condition| Ok(condition.transform_up(&mut lift)?.data)).collect::<Result<_>>()?;
        let input = LogicalPlanBuilder::from(filter.input.clone()).filter(conjunction(kept).unwrap_or(lit(true)))?;
        Ok(Some(Unnested { plan: project(input.build()?, outputs)?, conditions }))
    }

    fn reference(&self, expression: &Expr) -> Option<usize> {
        let Expr::OuterReferenceColumn(_, column) = expression else { return None };
        self.references.iter().position(|reference| reference == column)
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        outer_references(plan).iter().any(|column| self.references.contains(column))
    }

    /// The references as the domain holds them. Grouping would merge equal values that a subquery can tell apart.
    fn keys(&self) -> Result<Vec<Expr>> {
        let key = |column: &Column| {
            let value = Typed::new(column.clone(), self.outer.schema().data_type(column)?.clone());
            Ok(ordinal(value).map_err(to_datafusion)?.expr)
        };
        self.references.iter().map(key).collect()
    }

    fn domain(&self) -> Result<Bound> {
        let names: Vec<String> = self.references.iter().map(|column| self.names.next(&column.name)).collect();
        let keys = self.keys()?;
        let distinct = LogicalPlanBuilder::from(project(self.outer.clone(), self.references.clone())?);
        let distinct = distinct.aggregate(keys, Vec::<Expr>::new())?.build()?;
        let renamed =
            distinct.schema().columns().into_iter().zip(&names).map(|(column, name)| Expr::from(column).alias(name));
        Ok((project(distinct, renamed)?, names.into_iter().map(Column::new_unqualified).collect()))
    }

    /// The plan's rows for each value of the domain.
    fn bind(&self, plan: LogicalPlan) -> Result<Bound> {
        if !self.is_read_by(&plan) {
            let (domain, columns) = self.domain()?;
            return Ok((LogicalPlanBuilder::from(plan).cross_join(domain)?.build()?, columns));
        }
        match plan {
            LogicalPlan::Join(join) => return self.bind_join(join),
            LogicalPlan::Limit(limit) => return self.bind_limit(limit),
            LogicalPlan::Union(_) => return self.bind_union(&plan),
            LogicalPlan::Sort(sort) => return self.bind(sort.input.as_ref().clone()),
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Window(_) => {}
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Unnest(_) => {}
            _ => {
                let advice = "Compute it in a CTE without the outer reference, and join that.";
                return not_impl_err!("recursion and table functions cannot read an outer query. {advice}");
            }
        }
        let (input, domain) = self.bind(plan.inputs()[0].clone())?;
        let carried = || domain.iter().cloned().map(Expr::from);
        let builder = LogicalPlanBuilder::from(input.clone());
        let plan = match self.substitute(plan, &domain)? {
            LogicalPlan::Projection(projection) => project(input, projection.expr.into_iter().chain(carried()))?,
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                return self.bind_total(aggregate, input, &domain);
            }
            LogicalPlan::Aggregate(aggregate) => {
                builder.aggregate(aggregate.group_expr.into_iter().chain(carried()), aggregate.aggr_expr)?.build()?
            }
            LogicalPlan::Window(window) => {
                let partitioned = |function: Expr| {
                    let name = function.name_for_alias()?;
                    let Expr::WindowFunction(mut function) = function.unalias() else {
                        return not_impl_err!("{name} in a subquery");
                    };
                    function.params.partition_by.extend(carried());
                    Ok(Expr::WindowFunction(function).alias(name))
                };
                builder.window(window.window_expr.into_iter().map(partitioned).collect::<Result<Vec<_>>>()?)?.build()?
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let domain = domain.iter().map(|column| Column::new(Some(alias.alias.clone()), &column.name)).collect();
                return Ok((builder.alias(alias.alias)?.build()?, domain));
            }
            LogicalPlan::Unnest(unnest) => {
                builder.unnest_columns_with_options(unnest.exec_columns, unnest.options)?.build()?
            }
            plan => with_inputs(plan, vec![input])?,
        };
        Ok((plan, domain))
    }

    fn substitute(&self, plan: LogicalPlan, domain: &[Column]) -> Result<LogicalPlan> {
        let value = |part: &Expr| {
            let Some(at) = self.reference(part) else { return Ok(None) };
            let data_type = self.outer.schema().data_type(&self.references[at])?;
            Ok(Some(from_ordinal(domain[at].clone().into(), data_type).expr))
        };
        Ok(try_replace_in_place(plan, value)?.data)
    }

    /// An aggregate without `GROUP BY` has a row for every value of the domain, even one that no row matches.
    fn bind_total(&self, aggregate: Aggregate, input: LogicalPlan, keys: &[Column]) -> Result<Bound> {
        let (domain, columns) = self.domain()?;
        let mut outputs = Vec::new();
        for (function, output) in aggregate.aggr_expr.iter().zip(aggregate.schema.columns()) {
            let Expr::AggregateFunction(call) = function.clone().unalias() else {
                return not_impl_err!("{function} in a subquery");
            };
            let of_nothing = call.func.default_value(&function.get_type(input.schema())?)?;
            let value = Expr::from(output.clone());
            outputs.push(match of_nothing.is_null() {
                true => value,
                false => when(value.clone().is_null(), lit(of_nothing)).otherwise(value)?.alias(output.name),
            });
        }
        let groups =
            LogicalPlanBuilder::from(input).aggregate(keys.iter().cloned().map(Expr::from), aggregate.aggr_expr)?;
        let joined =
            LogicalPlanBuilder::from(domain).join_on(groups.build()?, JoinType::Left, pairwise_same(&columns, keys))?;
        Ok((project(joined.build()?, outputs.into_iter().chain(columns.iter().cloned().map(Expr::from)))?, columns))
    }

    fn bind_join(&self, join: Join) -> Result<Bound> {
        let (left, right) = (join.left.as_ref().clone(), join.right.as_ref().clone());
        // The side whose rows survive without a match must carry the domain.
        let on_right = match join.join_type {
            JoinType::Full => {
                return not_impl_err!("a correlated subquery cannot hold a FULL JOIN that reads the outer query");
            }
            JoinType::Inner => !self.is_read_by(&left) && self.is_read_by(&right),
            kind => kind == JoinType::Right,
        };
        let (carrier, other) = if on_right { (right, left) } else { (left, right) };
        let (carrier, domain) = self.bind(carrier)?;
        let (other, other_domain) = if self.is_read_by(&other) { self.bind(other)? } else { (other, Vec::new()) };
        let LogicalPlan::Join(join) = self.substitute(LogicalPlan::Join(join), &domain)? else { unreachable!() };
        let filter = conjunction(join.filter.clone().into_iter().chain(pairwise_same(&domain, &other_domain)));
        let inputs = if on_right { vec![other, carrier] } else { vec![carrier, other] };
        Ok((with_inputs(LogicalPlan::Join(Join { filter, ..join }), inputs)?, domain))
    }

    fn bind_union(&self, union: &LogicalPlan) -> Result<Bound> {
        let carried: Vec<String> = self.references.iter().map(|column| self.names.next(&column.name)).collect();
        let branch = |input: &LogicalPlan| {
            let (plan, domain) = self.bind(input.clone())?;
            let domain = domain.into_iter().zip(&carried).map(|(column, name)| Expr::from(column).alias(name));
            project(plan, input.schema().columns().into_iter().map(Expr::from).chain(domain))
        };
        let inputs = union.inputs();
        let first = LogicalPlanBuilder::from(branch(inputs[0])?);
        let plan = inputs[1..].iter().try_fold(first, |union, input| union.union(branch(input)?))?.build()?;
        Ok((plan, carried.into_iter().map(Column::new_unqualified).collect()))
    }

    /// A limit for each value of the domain is a condition on a row's number among that value's rows.
    fn bind_limit(&self, limit: Limit) -> Result<Bound> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!("the LIMIT and OFFSET of a correlated subquery must be constants");
        };
        let (input, order) = match limit.input.as_ref() {
            LogicalPlan::Projection(projection) => {
                let below = LogicalPlan::Limit(Limit { input: projection.input.clone(), ..limit.clone() });
                return self.bind(project(below, projection.expr.clone())?);
            }
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), sort.expr.clone()),
            input => (input, Vec::new()),
        };
        let (input, domain) = self.bind(input.clone())?;
        let name = self.names.next("rank");
        let ranked =
            numbering(input, row_number_udwf(), domain.iter().cloned().map(Expr::from).collect(), order, &name)?;
        let last = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        let wanted = ident(&name).gt(lit(skip as u64)).and(ident(&name).lt_eq(lit(last)));
        Ok((LogicalPlanBuilder::from(ranked).filter(wanted)?.build()?, domain))
    }
}

fn pairwise_same<'a>(left: &'a [Column], right: &'a [Column]) -> impl Iterator<Item = Expr> + 'a {
    left.iter().zip(right).map(|(left, right)| same(left.clone().into(), right.clone().into()))
}

fn outer_references(plan: &LogicalPlan) -> Vec<Column> {
    let mut references = Vec::new();
    let mut note = |part: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && !references.contains(column)
        {
            references.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|plan| plan.apply_expressions(|expression| expression.apply(&mut note)))
        .expect("the visitor does not fail");
    references
}
