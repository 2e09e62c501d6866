//! An answer as a vector of numbers in each world: each aggregate of each group, or else whether it holds each row.

use datafusion::arrow::array::{Array, ArrayRef, Float64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use itertools::Itertools;
use marginalia_algebra::{
    Consolidated, Context, Counts, Function, Keys, Leaves, Multiplicity, Node, Operator, Stream, evaluate,
};
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_planner::tables::{RowSet, Summation};
use marginalia_planner::{Bound, Input};
use marginalia_values::type_name;
use marginalia_worlds::Batch;
use xxhash_rust::xxh3::xxh3_64;

use crate::means::{calls, is_linear};
use crate::summation::floats;

/// Longer vectors are folded to this length with random signs, which keeps their variance (Charikar et al., 2002).
const MOST_DIMENSIONS: usize = 32;

pub struct Answer<'a> {
    bound: &'a Bound,
    /// Columns of the plan.
    keys: Vec<usize>,
    /// Each with the column that stands in for it in a world without the group.
    aggregates: Vec<(usize, Option<usize>)>,
    /// Whether the answer over all rows of the one uncertain scan is the sum of those over its ranges.
    pub is_sum: bool,
}

/// The vectors of all worlds, one after another.
pub struct ByWorld {
    pub dimensions: usize,
    pub numbers: Vec<f64>,
}

impl<'a> Answer<'a> {
    pub fn new(summation: &Summation, bound: &'a Bound) -> Self {
        let root = &bound.root;
        let (keys, aggregates) = if summation.statistics.is_empty() {
            let (aggregates, keys): (Vec<_>, _) = (0..summation.keys)
                .partition(|&column| is_aggregate(root, column) && !is_group(&summation.plan, column));
            (keys, aggregates.into_iter().map(|column| (column, None)).collect())
        } else {
            let arguments = (summation.keys..root.types.len()).step_by(2);
            let expressions = summation.plan.expressions();
            let distinct = arguments.unique_by(|&at| expressions.get(at).map(uncast).ok_or(at));
            let numeric = distinct.filter(|&at| root.types[at].is_numeric());
            ((0..summation.keys).collect(), numeric.map(|at| (at, Some(at + 1))).collect())
        };
        let is_uncertain = |input: &Input| matches!(input, Input::Scan(scan, _) if scan.uncertain.is_some());
        let is_sum = bound.inputs.iter().positions(is_uncertain).exactly_one().is_ok_and(|leaf| is_sum(root, leaf));
        Answer { bound, keys, aggregates, is_sum }
    }

    /// As if the uncertain scan had only the rows `within` a set.
    pub fn in_each_world(&self, batches: &[Batch], within: Option<&RowSet>, context: &Context) -> Result<ByWorld> {
        let types = self.keys.iter().map(|&key| self.bound.root.types[key].clone()).collect_vec();
        let (mut groups, mut outcomes) = (Consolidated::<()>::new(&types), Vec::new());
        for batch in batches {
            let leaves = Restricted { bound: self.bound, batch, within };
            let rows = evaluate(&self.bound.root, &&leaves, Multiplicity::Bag, context)?;
            let keys: Vec<ArrayRef> = self.keys.iter().map(|&key| rows.columns[key].clone()).collect();
            let numbers = groups.merge(&keys, 0..rows.len(), |_| (), |_, _| ())?;
            let worlds = rows.weights.iter().map(Counts::support).collect_vec();
            outcomes.push((numbers, self.amounts(&rows.columns, rows.len())?, worlds));
        }
        let each = self.aggregates.len().max(1);
        let dimensions = (groups.values.len() * each).clamp(1, MOST_DIMENSIONS);
        let mut by_world = vec![0.0; batches.len() * BATCH_WORLDS * dimensions];
        let mut origins = vec![None; groups.values.len() * each];
        for ((numbers, amounts, worlds), by_world) in
            outcomes.iter().zip(by_world.chunks_mut(BATCH_WORLDS * dimensions))
        {
            for (aggregate, (amounts, stand_ins)) in amounts.iter().enumerate() {
                for (row, amount) in amounts.iter().enumerate().filter_map(|(row, it)| Some((row, it?))) {
                    // Where an average has no value, it counts as the first that was seen.
                    let place = numbers[row] as usize * each + aggregate;
                    let origin = *origins[place].get_or_insert(if stand_ins.is_null(row) { amount } else { 0.0 });
                    let sign = if xxh3_64(&place.to_le_bytes()) & 1 == 0 { 1.0 } else { -1.0 };
                    worlds[row].for_each(|world| {
                        by_world[world * dimensions + place % dimensions] += sign * (amount - origin)
                    });
                }
            }
        }
        Ok(ByWorld { dimensions, numbers: by_world })
    }

    /// Each aggregate's values and stand-ins. Without any, a row counts as 1 where it is and 0 where it is not.
    fn amounts(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<(Float64Array, Float64Array)>> {
        let constant = |number: f64| Float64Array::from_value(number, rows);
        if self.aggregates.is_empty() {
            return Ok(vec![(constant(1.0), constant(0.0))]);
        }
        let of_one = |&(column, stand_in): &(usize, Option<usize>)| {
            Ok((floats(&columns[column])?, stand_in.map_or(Ok(constant(0.0)), |at| floats(&columns[at]))?))
        };
        self.aggregates.iter().map(of_one).collect()
    }
}

impl ByWorld {
    pub fn worlds(&self) -> usize {
        self.numbers.len() / self.dimensions
    }

    pub fn of(&mut self, world: usize) -> &mut [f64] {
        &mut self.numbers[world * self.dimensions..][..self.dimensions]
    }

    pub fn sums(&self) -> Vec<f64> {
        (0..self.dimensions).map(|at| self.numbers.iter().skip(at).step_by(self.dimensions).sum()).collect()
    }

    /// Summed over the dimensions.
    pub fn variance(&self) -> f64 {
        let (worlds, sums) = (self.worlds() as f64, self.sums());
        self.numbers.iter().zip(sums.iter().cycle()).map(|(number, sum)| (number - sum / worlds).powi(2)).sum::<f64>()
            / worlds
    }
}

/// A mean reads its aggregate as a float, and a quantile reads it as it is.
fn uncast(expression: &Expr) -> Expr {
    match expression.clone().unalias() {
        Expr::ScalarFunction(call) if call.name() == type_name(&DataType::Float64) => call.args[0].clone(),
        other => other,
    }
}

/// Through any `HAVING`.
fn aggregate_below(plan: &LogicalPlan) -> Option<&Aggregate> {
    match plan {
        LogicalPlan::Aggregate(aggregate) => Some(aggregate),
        LogicalPlan::Filter(filter) => aggregate_below(&filter.input),
        _ => None,
    }
}

/// Whether a column is computed from the keys of a grouping alone.
fn is_group(plan: &LogicalPlan, column: usize) -> bool {
    let LogicalPlan::Projection(projection) = plan else { return false };
    aggregate_below(&projection.input).is_some_and(|aggregate| calls(&projection.expr[column], aggregate).is_empty())
}

/// Whether a column is a number that the node's last aggregation computes.
fn is_aggregate(node: &Node, column: usize) -> bool {
    node.types[column].is_numeric()
        && match (&node.operator, &node.sources(column)[..]) {
            (Operator::Aggregate(aggregate), _) => column >= aggregate.keys,
            (Operator::Filter(_) | Operator::Project(_), &[(_, source)]) => is_aggregate(&node.inputs[0], source),
            (Operator::Project(_), _) => (0..node.inputs[0].types.len()).any(|it| is_aggregate(&node.inputs[0], it)),
            _ => false,
        }
}

fn is_sum(node: &Node, leaf: usize) -> bool {
    match &node.operator {
        Operator::Project(_) => is_sum(&node.inputs[0], leaf),
        Operator::Aggregate(aggregate) => {
            // An average is a sum and a count.
            let are_all = |function| aggregate.measures.iter().all(|it| it.function == function && !it.distinct);
            (are_all(Function::Count) || are_all(Function::Sum)) && is_local(&node.inputs[0], leaf)
        }
        _ => is_local(node, leaf),
    }
}

/// Whether each row of the node comes from one row of the leaf, or from a few neighbours.
fn is_local(node: &Node, leaf: usize) -> bool {
    is_linear(node, leaf, &|operator| matches!(operator, Operator::Spans))
}

struct Restricted<'a> {
    bound: &'a Bound,
    batch: &'a Batch,
    within: Option<&'a RowSet>,
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Restricted<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        let input = &self.bound.inputs[leaf];
        let within = self.within.filter(|_| matches!(input, Input::Scan(scan, _) if scan.uncertain.is_some()));
        input.stream(keys, within, |scan, rows| self.batch.scan(scan, rows))
    }
}
