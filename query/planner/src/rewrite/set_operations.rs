//! `EXCEPT ALL` and `INTERSECT ALL`, which DataFusion plans as if they kept or dropped all copies of a row together.

use datafusion::common::UnnestOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_nested::expr_fn::range;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::{FreshNames, project};

/// Counts each row on both sides, and repeats it `left - right` or `least(left, right)` times.
pub fn keep_duplicates(plan: LogicalPlan, names: &FreshNames) -> Result<Transformed<LogicalPlan>> {
    // Only a set operation is planned as a join in which NULL equals NULL. Without ALL, its left side is distinct.
    let join = match &plan {
        LogicalPlan::Join(join)
            if join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(_)) =>
        {
            join
        }
        _ => return Ok(Transformed::no(plan)),
    };
    let outputs = plan.schema().columns();
    let values: Vec<String> = outputs.iter().map(|column| names.next(&column.name)).collect();
    let [left, right, copies] = ["left", "right", "copies"].map(|stem| names.next(stem));
    let tagged = |side: &LogicalPlan, is_left: i64| {
        let columns =
            side.schema().columns().into_iter().zip(&values).map(|(column, name)| Expr::from(column).alias(name));
        project(side.clone(), columns.chain([lit(is_left).alias(&left), lit(1 - is_left).alias(&right)]))
    };
    let repeats = match join.join_type {
        JoinType::LeftAnti => ident(&left) - ident(&right),
        _ => least(vec![ident(&left), ident(&right)]),
    };
    let counted = LogicalPlanBuilder::from(tagged(&join.left, 1)?)
        .union(tagged(&join.right, 0)?)?
        .aggregate(values.iter().map(ident), [&left, &right].map(|side| sum(ident(side)).alias(side)))?
        .project(values.iter().map(ident).chain([range(lit(0i64), repeats, lit(1i64)).alias(&copies)]))?
        .unnest_column_with_options(Column::new_unqualified(copies), UnnestOptions::new().with_preserve_nulls(false))?;
    let renamed =
        values.iter().zip(outputs).map(|(value, output)| ident(value).alias_qualified(output.relation, output.name));
    Ok(Transformed::yes(project(counted.build()?, renamed)?))
}
