//! A tree of joins, filters and projections as one list of tables, one of conditions and one of outputs.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::{Stored, is_uncertain, provider};
use marginalia_planner::{from_datafusion, project, same};

use super::query::{Aspect, Conjunctive, Leaf};
use super::split::Split;
use crate::cells::Cells;
use crate::region::Restriction;

/// Past these, a factor is grounded as a residue, whose size follows its rows and not all the combinations of values.
const MOST_BRANCHES: usize = 256;
const LARGEST_TABLE: usize = 1 << 22;
/// Putting expressions in place of columns can double one at each step.
const MOST_OUTPUT_TERMS: usize = 100_000;

/// The queries whose union the plan is. `None` if it aggregates or negates anything uncertain.
pub fn flatten(plan: &LogicalPlan, restriction: &Restriction, cells: &Cells) -> Result<Option<Vec<Conjunctive>>> {
    let queries =
        Flattener { restriction, cells, splits_unions: false, leaves: 0 }.flatten(plan).map_err(from_datafusion)?;
    let queries: Option<Vec<_>> = queries.and_then(|all| all.into_iter().map(|it| it.read_clusters(cells)).collect());
    let fits = |query: &Conjunctive| {
        let split = Split::new(query);
        let (shape, counts) = (split.shape(), query.readings.iter().any(|it| matches!(it.aspect, Aspect::Size(_))));
        !shape.is_empty()
            && (!counts || shape.len() == 1 && split.leaves.len() == 1)
            && shape
                .iter()
                .try_fold(1usize, |size, &axis| size.checked_mul(axis as usize))
                .is_some_and(|size| size <= LARGEST_TABLE)
    };
    Ok(queries.filter(|queries| queries.iter().all(fits)))
}

/// The same for a plan that reads no uncertain column.
pub fn flatten_certain(
    plan: &LogicalPlan,
    restriction: &Restriction,
    cells: &Cells,
) -> Result<Option<Vec<Conjunctive>>> {
    Flattener { restriction, cells, splits_unions: true, leaves: 0 }.flatten(plan).map_err(from_datafusion)
}

struct Flattener<'a> {
    restriction: &'a Restriction<'a>,
    cells: &'a Cells,
    /// Even those of certain rows.
    splits_unions: bool,
    leaves: usize,
}

type Planned<T> = datafusion::common::Result<T>;

impl Flattener<'_> {
    fn flatten(&mut self, plan: &LogicalPlan) -> Planned<Option<Vec<Conjunctive>>> {
        if let LogicalPlan::Aggregate(aggregate) = plan
            && is_uncertain(plan)
        {
            let Some(Ok([rows])) = self.flatten(&aggregate.input)?.map(<[_; 1]>::try_from) else { return Ok(None) };
            let groups = aggregate.group_expr.iter().map(|it| inline(it, aggregate.input.schema(), &rows.outputs));
            let groups = groups.try_collect()?;
            return Ok(rows.sizes(aggregate, groups, self.cells).map(|sizes| vec![sizes]));
        }
        let is_linear = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => true,
            LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
            LogicalPlan::Union(_) => self.splits_unions || is_uncertain(plan),
            _ => false,
        };
        if !is_linear {
            return Ok(self.leaf(plan)?.map(|leaf| vec![leaf]));
        }
        let inputs: Option<Vec<Vec<Conjunctive>>> =
            plan.inputs().into_iter().map(|input| self.flatten(input)).collect::<Planned<_>>()?;
        let Some(mut inputs) = inputs else { return Ok(None) };
        let (mut queries, schema) = match plan {
            LogicalPlan::Join(_) => {
                let (right, left) = (inputs.remove(1), inputs.remove(0));
                (left.into_iter().cartesian_product(right).map(side_by_side).collect(), plan.schema())
            }
            _ => (inputs.concat(), plan.inputs()[0].schema()),
        };
        if queries.len() > MOST_BRANCHES {
            return Ok(None);
        }
        let conditions: Vec<Expr> = match plan {
            LogicalPlan::Filter(filter) => vec![filter.predicate.clone()],
            LogicalPlan::Join(join) => {
                let equal = if join.null_equality == NullEquality::NullEqualsNull { same } else { Expr::eq };
                join.on.iter().cloned().map(|(left, right)| equal(left, right)).chain(join.filter.clone()).collect()
            }
            _ => Vec::new(),
        };
        for query in &mut queries {
            for condition in &conditions {
                query.conditions.extend(split_conjunction_owned(inline(condition, schema, &query.outputs)?));
            }
            if let LogicalPlan::Projection(projection) = plan {
                query.outputs =
                    projection.expr.iter().map(|output| inline(output, schema, &query.outputs)).try_collect()?;
            }
            let mut terms = 0;
            let mut is_past_limit = |_: &Expr| {
                terms += 1;
                Ok(terms > MOST_OUTPUT_TERMS)
            };
            if query.outputs.iter().any(|output| output.exists(&mut is_past_limit).unwrap_or(true)) {
                return Ok(None);
            }
        }
        Ok(Some(queries))
    }

    fn leaf(&mut self, plan: &LogicalPlan) -> Planned<Option<Conjunctive>> {
        self.leaves += 1;
        let name = format!("t{}", self.leaves);
        let stored = if let LogicalPlan::TableScan(scan) = plan { provider::<Stored>(scan) } else { None };
        let is_uncertain = is_uncertain(plan);
        let stored = stored.map(|stored| Arc::new(self.restriction.apply(&stored, is_uncertain, None)));
        let (columns, plan): (Vec<String>, _) = match &stored {
            Some(stored) => {
                let scan = LogicalPlanBuilder::scan(&name, provider_as_source(stored.clone()), None)?;
                (plan.schema().fields().iter().map(|field| field.name().clone()).collect(), scan)
            }
            None if is_uncertain => return Ok(None),
            None => {
                let columns: Vec<String> =
                    (0..plan.schema().fields().len()).map(|column| format!("c{column}")).collect();
                let renamed = plan
                    .schema()
                    .columns()
                    .into_iter()
                    .zip(&columns)
                    .map(|(column, name)| Expr::from(column).alias(name));
                let renamed = project(plan.clone(), renamed)?;
                (columns, LogicalPlanBuilder::from(renamed).alias(&name)?)
            }
        };
        let outputs = columns.into_iter().map(|column| Column::new(Some(&name), column).into()).collect();
        Ok(Some(Conjunctive {
            leaves: vec![Leaf { name, plan: plan.build()?, stored, is_uncertain }],
            outputs,
            ..Conjunctive::default()
        }))
    }
}

fn side_by_side((mut left, right): (Conjunctive, Conjunctive)) -> Conjunctive {
    left.leaves.extend(right.leaves);
    left.conditions.extend(right.conditions);
    left.outputs.extend(right.outputs);
    left.readings.extend(right.readings);
    left
}

/// The expression over the leaves' columns, given what each column of its input is.
fn inline(expression: &Expr, input: &DFSchema, columns: &[Expr]) -> Planned<Expr> {
    let inlined = expression.clone().transform_up(|part| match part {
        Expr::Column(column) => Ok(Transformed::yes(columns[input.index_of_column(&column)?].clone())),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    });
    inlined.data()
}
