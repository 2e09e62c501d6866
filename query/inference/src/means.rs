//! Means that need no worlds.
//!
//! The mean of a count or a sum is `Σ amount · P(row)`, however the rows depend on each other. Where each row comes from
//! one cell whose distribution can be computed, so can the mean, and no amount is too rare to be seen.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use itertools::Itertools;
use marginalia_algebra::{JoinKind, Node, Operator};
use marginalia_base::Result;
use marginalia_planner::tables::{Statistic, Summation};
use marginalia_planner::{Bound, from_datafusion};

use crate::context::QueryContext;
use crate::exact::{self, WORLDS};
use crate::summation::floats;

/// Computed means are not kept, so they may cost only so many values of cells. A sum gets more, as its amounts may be
/// huge where they are rare. A view does not, as it pays again after each write.
const MOST_VALUES: usize = 1 << 16;
const MOST_VALUES_OF_SUMS: usize = 1 << 21;

/// A summation's rows before they are aggregated.
pub struct Addends {
    /// It gives the summation's keys, and then what the row adds to each of `statistics`.
    pub plan: LogicalPlan,
    keys: usize,
    /// The place of each among the summation's.
    statistics: Vec<usize>,
    has_sum: bool,
}

/// What each row of the [`Addends`] adds to the means of its group.
pub struct Contributions {
    pub keys: Vec<ArrayRef>,
    pub rows: usize,
    /// For each of the summation's statistics, if it is computed.
    pub amounts: Vec<Option<Vec<f64>>>,
}

/// The places of the summation's means that worlds must tell.
pub fn sampled_means(summation: &Summation, computed: Option<&Contributions>) -> Vec<usize> {
    let is_computed = |place: usize| computed.and_then(|computed| computed.amounts.get(place)?.as_ref()).is_some();
    summation.statistics.iter().positions(|it| it.is_mean()).filter(|&place| !is_computed(place)).collect()
}

impl Addends {
    /// `None` unless some statistic is the mean of a count or a sum, and every group is shown as it is.
    pub fn of(summation: &Summation) -> Result<Option<Addends>> {
        let LogicalPlan::Projection(projection) = &summation.plan else { return Ok(None) };
        let LogicalPlan::Aggregate(aggregate) = &*projection.input else { return Ok(None) };
        let (keys, arguments) = projection.expr.split_at(summation.keys);
        let Some(mut columns) = keys.iter().map(|key| as_group(key, aggregate)).collect::<Option<Vec<Expr>>>() else {
            return Ok(None);
        };
        // In a variance, `expected(x * x) - expected(x) ^ 2`, errors cancel only if both come from the same worlds.
        let sampled = summation.statistics.iter().zip(arguments.chunks(2));
        let sampled = sampled.filter(|(statistic, _)| matches!(statistic, Statistic::Expected { is_additive: false }));
        let sampled: Vec<_> = sampled.flat_map(|(_, argument)| argument[0].column_refs()).collect();
        let mut statistics = Vec::new();
        for (place, (statistic, argument)) in summation.statistics.iter().zip(arguments.chunks(2)).enumerate() {
            if statistic.is_additive()
                && !sampled.iter().any(|column| argument[0].column_refs().contains(column))
                && calls(&argument[0], aggregate).iter().all(|call| !call.params.distinct)
                && let Some(addend) = of_one_row(&argument[0], aggregate).map_err(from_datafusion)?
            {
                statistics.push(place);
                columns.push(addend);
            }
        }
        if statistics.is_empty() {
            return Ok(None);
        }
        let has_sum = aggregate.aggr_expr.iter().filter_map(as_call).any(|call| call.func.name() == "sum");
        Ok(Some(Addends { plan: of_each_row(aggregate, columns)?, keys: summation.keys, statistics, has_sum }))
    }

    /// `whole` is the summation's own plan, and `bind` prepares that of the addends. `None` if worlds must tell.
    pub fn contributions(
        &self,
        query: &QueryContext,
        whole: &Bound,
        is_view: bool,
        bind: impl FnOnce(&LogicalPlan) -> Result<Bound>,
    ) -> Result<Option<Contributions>> {
        let most_values = if self.has_sum && !is_view { MOST_VALUES_OF_SUMS } else { MOST_VALUES };
        if exact::only_scan(query, whole, most_values).is_none() {
            return Ok(None);
        }
        let bound = bind(&self.plan)?;
        let scan =
            exact::only_scan(query, &bound, most_values).filter(|scan| is_linear(&bound.root, scan.leaf, &|_| false));
        let Some(scan) = scan else { return Ok(None) };
        let Some(mut rows) = exact::expected_rows(query, &bound, scan, most_values)? else { return Ok(None) };

        let occurrences: Vec<f64> = rows.weights.iter().map(|weight| weight.get(0) as f64 / WORLDS as f64).collect();
        let mut amounts = Vec::new();
        for (&place, column) in self.statistics.iter().zip(rows.columns.split_off(self.keys)) {
            let values = floats(&column)?;
            let amount = |(value, times): (Option<f64>, &f64)| value.map_or(0.0, |value| value * times);
            amounts.resize(place, None);
            amounts.push(Some(values.iter().zip(&occurrences).map(amount).collect()));
        }
        Ok(Some(Contributions { keys: rows.columns, rows: occurrences.len(), amounts }))
    }
}

/// The expression that the rows are grouped by, if an output is just that.
fn as_group(output: &Expr, aggregate: &Aggregate) -> Option<Expr> {
    let Expr::Column(column) = output.clone().unalias_nested().data else { return None };
    aggregate.group_expr.get(aggregate.schema.maybe_index_of_column(&column)?).cloned()
}

/// These columns of the rows that are aggregated.
fn of_each_row(aggregate: &Aggregate, columns: Vec<Expr>) -> Result<LogicalPlan> {
    let columns = columns.into_iter().enumerate().map(|(at, column)| column.unalias().alias(format!("#{at}")));
    let plan = LogicalPlanBuilder::from(aggregate.input.clone()).project(columns).and_then(|plan| plan.build());
    plan.map_err(from_datafusion)
}

/// What an output would be if its group had only one row. A wide sum is made of several calls.
fn of_one_row(total: &Expr, aggregate: &Aggregate) -> datafusion::common::Result<Option<Expr>> {
    let mut is_plain = true;
    let addend = total.clone().transform_up(|part| {
        let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
        let at = aggregate.schema.index_of_column(column)?;
        let Some(AggregateFunction { func, params }) = calls(&part, aggregate).pop() else {
            is_plain = false;
            return Ok(Transformed::no(part));
        };
        let mut value = params.args[0].clone();
        if func.name() == "count" {
            value = when(value.is_not_null(), lit(1i64)).otherwise(lit(0i64))?;
        }
        if let Some(filter) = params.filter {
            value = when(*filter, value).end()?;
        }
        Ok(Transformed::yes(cast(value, aggregate.schema.field(at).data_type().clone())))
    })?;
    Ok(is_plain.then_some(addend.data))
}

/// The aggregate functions whose results an output reads.
pub fn calls(output: &Expr, aggregate: &Aggregate) -> Vec<AggregateFunction> {
    let first = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
    let call =
        |column| as_call(&aggregate.aggr_expr[aggregate.schema.maybe_index_of_column(column)?.checked_sub(first)?]);
    output.column_refs().into_iter().filter_map(call).collect()
}

fn as_call(expression: &Expr) -> Option<AggregateFunction> {
    if let Expr::AggregateFunction(call) = expression.clone().unalias_nested().data { Some(call) } else { None }
}

/// Whether each row of the node occurs a fixed number of times for each occurrence of one row of the leaf, but for
/// operators that are `allowed`.
pub fn is_linear(node: &Node, leaf: usize, allowed: &dyn Fn(&Operator) -> bool) -> bool {
    let is_linear = |side: usize| is_linear(&node.inputs[side], leaf, allowed);
    let reads = |side: usize| node.inputs[side].leaves().contains(&leaf);
    match &node.operator {
        Operator::Leaf(own) => *own == leaf,
        Operator::Filter(_) | Operator::Project(_) | Operator::Unnest(_) => is_linear(0),
        Operator::Join(join) => is_linear(0) && !reads(1) || join.kind == JoinKind::Inner && is_linear(1) && !reads(0),
        other => allowed(other) && is_linear(0),
    }
}
