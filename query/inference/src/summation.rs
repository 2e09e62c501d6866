//! From the estimates of a plan's rows to its answer, with `expected` and `credible` from each group's distribution.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use marginalia_algebra::{Consolidated, take_columns};
use marginalia_base::Result;
use marginalia_planner::tables::{Statistic, Summation};

use crate::estimate::{Estimate, Estimates};
use crate::rows::conform;

/// A group has at most one row in a world, so its rows' probabilities add up to that of the group.
fn by_group(outcomes: Estimates, summation: &Summation) -> Result<Estimates> {
    let (keys, arguments) = outcomes.columns.split_at(summation.keys);
    let mut groups = Consolidated::new(&keys.iter().map(|key| key.data_type().clone()).collect::<Vec<_>>());
    groups.merge(keys, 0..outcomes.rows.len(), |row| vec![row], Vec::push)?;
    let existence = |rows: &Vec<usize>| {
        let unite =
            |a: Estimate, b: Estimate| Estimate { hits: a.hits + b.hits, inflation: a.inflation.max(b.inflation), ..a };
        rows.iter().map(|&row| outcomes.rows[row]).reduce(unite).expect("a group has a row")
    };
    let rows: Vec<Estimate> = groups.values.iter().map(existence).collect();

    let mut columns = groups.columns()?;
    for (statistic, argument) in summation.statistics.iter().zip(arguments.chunks(2)) {
        // The argument in each outcome, and then what stands in for it where the group is absent.
        let values = concat(&[&argument[0], &cast(&argument[1], argument[0].data_type())?])?;
        let distributions = groups.values.iter().zip(&rows).map(|(members, group)| {
            let absent = (outcomes.rows.len() + members[0], group.worlds - group.hits);
            let all = members.iter().map(|&row| (row, outcomes.rows[row].hits)).chain([absent]);
            all.filter(|&(row, worlds)| worlds > 0 && values.is_valid(row)).collect::<Vec<_>>()
        });
        columns.push(match statistic {
            Statistic::Expected => means(&values, distributions)?,
            Statistic::Credible(level) => quantiles(&values, distributions, *level)?,
        });
    }
    Ok(Estimates { columns, rows })
}

/// Rows of the values, each with its number of worlds.
type Distribution = Vec<(usize, u64)>;

fn total(distribution: &Distribution) -> f64 {
    distribution.iter().map(|(_, worlds)| *worlds as f64).sum()
}

fn means(values: &ArrayRef, distributions: impl Iterator<Item = Distribution>) -> Result<ArrayRef> {
    let values = cast(values, &DataType::Float64)?;
    let values = values.as_primitive::<Float64Type>();
    let mean = |distribution: Distribution| {
        let sum: f64 = distribution.iter().map(|&(row, worlds)| values.value(row) * worlds as f64).sum();
        (!distribution.is_empty()).then(|| sum / total(&distribution))
    };
    Ok(Arc::new(Float64Array::from_iter(distributions.map(mean))))
}

/// The smallest value that at least a share `level` of the worlds do not exceed.
fn quantiles(values: &ArrayRef, distributions: impl Iterator<Item = Distribution>, level: f64) -> Result<ArrayRef> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let quantile = |mut distribution: Distribution| {
        distribution.sort_by(|a, b| compare(a.0, b.0));
        let mut missing = level * total(&distribution);
        let reaches = |(_, worlds): &(usize, u64)| {
            missing -= *worlds as f64;
            missing <= 0.0
        };
        distribution.into_iter().find(reaches).map(|(row, _)| row as u32)
    };
    Ok(take(values, &UInt32Array::from_iter(distributions.map(quantile)), None)?)
}

impl Estimates {
    /// The most probable rows come first.
    pub fn into_answer(self, summation: &Summation, schema: &SchemaRef) -> Result<RecordBatch> {
        let Estimates { mut columns, rows } =
            if summation.statistics.is_empty() { self } else { by_group(self, summation)? };
        columns.truncate(summation.keys + summation.statistics.len());
        let seen = rows.iter().zip(0u64..).filter(|(row, _)| row.hits > 0);
        let mut order: Vec<u64> = seen.map(|(row, number)| (row.worlds - row.hits) << 32 | number).collect();
        order.sort_unstable();
        let order: Vec<u32> = order.into_iter().map(|key| key as u32).collect();
        let floats = |value: fn(&Estimate) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(order.iter().map(|&row| value(&rows[row as usize]))))
        };
        let (estimates, count) = (vec![floats(Estimate::probability), floats(Estimate::error)], order.len());
        conform(&[take_columns(&columns, order)?, estimates].concat(), count, schema)
    }
}
