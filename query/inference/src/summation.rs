//! From the estimates of a plan's rows to its answer, with `expected` and `credible` from each group's distribution.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use itertools::Itertools;
use marginalia_algebra::{Consolidated, take_columns};
use marginalia_base::Result;
use marginalia_planner::tables::{Statistic, Summation};
use marginalia_values::keys::key;

use crate::estimate::{Estimate, Estimates, STRETCH_WORLDS, STRETCHES};
use crate::means::Contributions;
use crate::rows::conform;

/// A group that no world held is listed if a computed mean of it is this large beside the largest.
const NOTABLE: f64 = 0.01;
/// The values of this share of the worlds, at each end, are not usual.
const SELDOM: f64 = 0.01;

/// A group has at most one row in a world, so its rows' probabilities add up to that of the group.
struct Groups<'a> {
    outcomes: &'a Estimates,
    /// Each one's rows among the outcomes.
    members: Consolidated<Vec<usize>>,
    arguments: &'a [ArrayRef],
}

/// Rows of a statistic's values, each with its number of worlds.
type Distribution = Vec<(usize, u64)>;

impl<'a> Groups<'a> {
    fn new(outcomes: &'a Estimates, summation: &Summation) -> Result<Self> {
        let (keys, arguments) = outcomes.columns.split_at(summation.keys);
        let mut members = Consolidated::new(&keys.iter().map(|key| key.data_type().clone()).collect::<Vec<_>>());
        members.merge(keys, 0..outcomes.rows.len(), |row| vec![row], Vec::push)?;
        Ok(Groups { outcomes, members, arguments })
    }

    fn existence(&self, members: &[usize]) -> Estimate {
        let unite =
            |a: Estimate, b: Estimate| Estimate { hits: a.hits + b.hits, inflation: a.inflation.max(b.inflation), ..a };
        members.iter().map(|&row| self.outcomes.rows[row]).reduce(unite).unwrap_or(self.outcomes.unseen)
    }

    /// A statistic's argument in each outcome, and then what stands in for it where the group is absent.
    fn values(&self, statistic: usize) -> Result<ArrayRef> {
        let [present, absent] = [0, 1].map(|at| &self.arguments[2 * statistic + at]);
        Ok(concat(&[present, &cast(absent, present.data_type())?])?)
    }

    fn distributions(&self, values: &dyn Array) -> impl Iterator<Item = Distribution> {
        self.members.values.iter().map(|members| {
            let (group, rows) = (self.existence(members), &self.outcomes.rows);
            let absent = members.first().map(|first| (rows.len() + first, group.worlds - group.hits));
            let all = members.iter().map(|&row| (row, rows[row].hits)).chain(absent);
            all.filter(|&(row, worlds)| worlds > 0 && values.is_valid(row)).collect()
        })
    }

    fn means(&self, statistic: usize) -> Result<Vec<Option<Mean>>> {
        let values = floats(&self.values(statistic)?)?;
        // A mean follows slow drifts that none of its many values shows, so its own `τ` and the diagnosis count too.
        let inflation = |members: &Vec<usize>| match self.existence(members).inflation {
            0.0 => 0.0,
            of_rows => of_rows.max(self.outcomes.unseen.inflation).max(self.traced_inflation(&values, members)),
        };
        let groups = self.distributions(&values).zip(self.members.values.iter().map(inflation));
        Ok(groups.map(|(distribution, inflation)| Mean::new(&values, &distribution, inflation)).collect())
    }

    /// What an outlier is measured against: the largest mean, or the widest range of a group's usual values. A value
    /// that few worlds held would otherwise excuse itself. Rare values up to 1 have the scale of a probability.
    fn scale(&self, statistic: usize, means: &[Option<Mean>]) -> Result<f64> {
        let values = floats(&self.values(statistic)?)?;
        let mut scale =
            means.iter().flatten().map(|mean| mean.value.abs().max(mean.range.min(1.0))).fold(0.0, f64::max);
        for (distribution, mean) in self.distributions(&values).zip(means) {
            if mean.is_some_and(|mean| mean.range > scale) {
                let sorted = distribution.into_iter().sorted_by(|a, b| values.value(a.0).total_cmp(&values.value(b.0)));
                let end = |level| quantile(sorted.as_slice(), level).map_or(0.0, |row| values.value(row));
                scale = scale.max(end(1.0 - SELDOM) - end(SELDOM));
            }
        }
        Ok(if scale > 0.0 { scale } else { 1.0 })
    }

    /// A mean's `τ` by batch means: the variance of the sums of stretches, over that of as many single worlds.
    fn traced_inflation(&self, values: &Float64Array, members: &[usize]) -> f64 {
        let Some(&first) = members.first() else { return 1.0 };
        // Values are taken from one of them, so that their squares lose no digits.
        let origin = members.iter().find(|&&row| values.is_valid(row)).map_or(0.0, |&row| values.value(row));
        let (mut stretches, mut squares) = (Vec::new(), 0.0);
        for (trace, stretch) in self.outcomes.traces.iter().flat_map(|it| (0..STRETCHES).map(move |at| (it, at))) {
            let present = members.iter().filter_map(|&row| Some((row, f64::from(trace.get(row)?[stretch]))));
            let absent = STRETCH_WORLDS - present.clone().map(|(_, worlds)| worlds).sum::<f64>();
            let (mut sum, mut count) = (0.0, 0.0);
            for (row, worlds) in present.chain([(self.outcomes.rows.len() + first, absent)]) {
                if values.is_valid(row) {
                    let value = values.value(row) - origin;
                    (sum, count, squares) = (sum + value * worlds, count + worlds, squares + value * value * worlds);
                }
            }
            stretches.push((sum, count));
        }
        let worlds: f64 = stretches.iter().map(|(_, count)| count).sum();
        let mean = stretches.iter().map(|(sum, _)| sum).sum::<f64>() / worlds;
        let between: f64 = stretches.iter().map(|(sum, count)| (sum - mean * count).powi(2)).sum();
        let inflation = between / (squares - worlds * mean * mean) / (1.0 - 1.0 / stretches.len() as f64);
        if inflation.is_finite() { inflation.min(STRETCH_WORLDS) } else { 1.0 }
    }

    /// Adds the groups that no world held, and returns the sums of each statistic that is computed.
    fn add(&mut self, computed: &Contributions) -> Result<Vec<Option<Vec<f64>>>> {
        let groups = self.members.merge(&computed.keys, 0..computed.rows, |_| Vec::new(), |_, _| ())?;
        let sums = |amounts: &Vec<f64>| {
            let mut sums = vec![0.0; self.members.values.len()];
            groups.iter().zip(amounts).for_each(|(&group, amount)| sums[group as usize] += amount);
            sums
        };
        Ok(computed.amounts.iter().map(|amounts| amounts.as_ref().map(sums)).collect())
    }
}

#[derive(Clone, Copy)]
struct Mean {
    value: f64,
    error: f64,
    /// From the least of its values to the most.
    range: f64,
    /// The smallest tolerance that it meets.
    tolerance: f64,
}

impl Mean {
    fn exact(value: f64) -> Mean {
        Mean { value, error: 0.0, range: 0.0, tolerance: 0.0 }
    }

    /// As a probability is a mean of 0 and 1, all is as for one, on the scale of the range of the values. So the error
    /// allows for one more world at each end of the range, and the tolerance is a share of it, or of the mean if that
    /// is larger. Few worlds, however alike, meet no small tolerance.
    fn new(values: &Float64Array, distribution: &Distribution, inflation: f64) -> Option<Mean> {
        let seen = || distribution.iter().map(|&(row, worlds)| (values.value(row), worlds as f64));
        let (least, most) = (seen().map(|it| it.0).reduce(f64::min)?, seen().map(|it| it.0).reduce(f64::max)?);
        let worlds = total(distribution);
        let value = seen().map(|(value, worlds)| value * worlds).sum::<f64>() / worlds;
        if inflation == 0.0 || !value.is_finite() {
            return Some(Mean::exact(value));
        }
        let range = if most > least { most - least } else { value.abs() };
        let scaled =
            |(own, worlds): (f64, f64)| if own == value { 0.0 } else { ((own - value) / range).powi(2) * worlds };
        let (variance, effective) = (seen().map(scaled).sum::<f64>() / worlds, worlds / inflation);
        let relative = ((variance * effective + 1.0) / (effective + 4.0) / effective).sqrt();
        let share = if range > 0.0 { range / range.max(value.abs()) } else { 0.0 };
        Some(Mean {
            value,
            error: relative * range,
            range: most - least,
            tolerance: f64::max(relative * share, 1.0 / effective),
        })
    }
}

fn values(means: &[Option<Mean>]) -> Vec<Option<f64>> {
    means.iter().map(|mean| mean.map(|mean| mean.value)).collect()
}

pub fn floats(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn total(distribution: &[(usize, u64)]) -> f64 {
    distribution.iter().map(|(_, worlds)| *worlds as f64).sum()
}

/// The row of the smallest value that at least a share `level` of the worlds do not exceed.
fn quantile(sorted: &[(usize, u64)], level: f64) -> Option<usize> {
    let mut missing = level * total(sorted);
    let reaches = |(_, worlds): &&(usize, u64)| {
        missing -= *worlds as f64;
        missing <= 0.0
    };
    sorted.iter().find(reaches).map(|&(row, _)| row)
}

fn quantiles(values: &ArrayRef, distributions: impl Iterator<Item = Distribution>, level: f64) -> Result<ArrayRef> {
    let keys = key(values)?;
    let compare = make_comparator(&keys, &keys, SortOptions::default())?;
    let quantile = |mut distribution: Distribution| {
        distribution.sort_by(|a, b| compare(a.0, b.0));
        quantile(&distribution, level).map(|row| row as u32)
    };
    Ok(take(values, &UInt32Array::from_iter(distributions.map(quantile)), None)?)
}

/// The statistics whose means rest on only some of the worlds. The others have errors within the bound on any
/// probability, `1 / (2 √n)`, of their range.
pub fn partial_means(columns: &[ArrayRef], summation: &Summation) -> Vec<usize> {
    let arguments = summation.statistics.iter().zip(columns.get(summation.keys..).unwrap_or_default().chunks(2));
    let is_partial = |(statistic, argument): (&Statistic, &[ArrayRef])| {
        statistic.is_mean() && argument.iter().any(|column| column.logical_null_count() > 0)
    };
    arguments.enumerate().filter(|(_, it)| is_partial(*it)).map(|(statistic, _)| statistic).collect()
}

impl Estimates {
    /// The smallest tolerance that the means of these statistics meet.
    pub fn tolerance_of_means(&self, summation: &Summation, statistics: &[usize]) -> Result<f64> {
        let (groups, mut worst) = (Groups::new(self, summation)?, 0.0);
        for &statistic in statistics {
            worst = groups.means(statistic)?.into_iter().flatten().map(|mean| mean.tolerance).fold(worst, f64::max);
        }
        Ok(worst)
    }

    /// The smallest tolerance that the means would meet if one more world held the farthest outlier. It is a share of
    /// the scale of all groups, so that small ones need not wait for amounts that are common.
    pub fn tolerance_of_outliers(&self, summation: &Summation) -> Result<f64> {
        let Some(outliers) = &self.outliers else { return Ok(0.0) };
        let (mut groups, mut worst) = (Groups::new(self, summation)?, 0.0);
        let keys = groups.members.columns()?;
        for &statistic in &outliers.statistics {
            let means = groups.means(statistic)?;
            let reaches = outliers.reaches(statistic, &keys, &values(&means))?;
            let ranges = means.iter().flatten().map(|mean| mean.range);
            let reach = reaches.into_iter().chain(ranges).fold(outliers.longest_step(statistic), f64::max);
            worst = f64::max(worst, reach / groups.scale(statistic, &means)? * self.one_world());
        }
        Ok(worst)
    }

    pub fn least_scale(&self, summation: &Summation, statistics: &[usize]) -> Result<f64> {
        let groups = Groups::new(self, summation)?;
        let scale = |statistic| groups.scale(statistic, &groups.means(statistic)?);
        statistics.iter().try_fold(f64::INFINITY, |least, &statistic| Ok(least.min(scale(statistic)?)))
    }

    /// The share of one effective world.
    fn one_world(&self) -> f64 {
        self.unseen.inflation / self.unseen.worlds as f64
    }

    /// The error allows for one more world at each end of the range. This moves an end to where an outlier would put it.
    fn allow_for_outliers(&self, statistic: usize, keys: &[ArrayRef], means: &mut [Option<Mean>]) -> Result<()> {
        let Some(outliers) = &self.outliers else { return Ok(()) };
        let reaches = outliers.reaches(statistic, keys, &values(means))?;
        for (mean, reach) in means.iter_mut().zip(reaches) {
            let Some(Mean { error, range, .. }) = mean else { continue };
            *error = error.hypot((reach - *range).max(0.0) * self.one_world());
        }
        Ok(())
    }

    /// The most probable rows come first.
    pub fn into_answer(
        self,
        summation: &Summation,
        computed: Option<&Contributions>,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let (Estimates { mut columns, rows, .. }, notable) =
            if summation.statistics.is_empty() { (self, Vec::new()) } else { self.by_group(summation, computed)? };
        columns.truncate(summation.keys + summation.statistics.len());
        let listed =
            rows.iter().zip(0u32..).filter(|(row, at)| row.hits > 0 || notable.get(*at as usize) == Some(&true));
        let mut order: Vec<(Reverse<u64>, u32)> = listed.map(|(row, number)| (Reverse(row.hits), number)).collect();
        order.sort_unstable();
        let order: Vec<u32> = order.into_iter().map(|(_, number)| number).collect();
        let floats = |value: fn(&Estimate) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(order.iter().map(|&row| value(&rows[row as usize]))))
        };
        let (estimates, count) = (vec![floats(Estimate::probability), floats(Estimate::error)], order.len());
        conform(&[take_columns(&columns, order)?, estimates].concat(), count, schema)
    }

    /// Also, whether each group has a computed mean that is notable.
    fn by_group(&self, summation: &Summation, computed: Option<&Contributions>) -> Result<(Estimates, Vec<bool>)> {
        let mut groups = Groups::new(self, summation)?;
        let sums = computed.map(|computed| groups.add(computed)).transpose()?.unwrap_or_default();
        let mut notable = vec![false; groups.members.values.len()];
        for sums in sums.iter().flatten() {
            let least = NOTABLE * sums.iter().map(|sum| sum.abs()).fold(0.0, f64::max);
            notable.iter_mut().zip(sums).for_each(|(notable, sum)| *notable |= sum.abs() > least);
        }
        let mut columns = groups.members.columns()?;
        for (at, statistic) in summation.statistics.iter().enumerate() {
            let means = |part: fn(Mean) -> f64| -> Result<ArrayRef> {
                let exact = |&value: &f64| Some(Mean::exact(value));
                let mut means: Vec<_> = match sums.get(at) {
                    Some(Some(sums)) => sums.iter().map(exact).collect(),
                    _ => groups.means(at)?,
                };
                self.allow_for_outliers(at, &columns[..summation.keys], &mut means)?;
                Ok(Arc::new(Float64Array::from_iter(means.into_iter().map(|mean| mean.map(part)))))
            };
            columns.push(match statistic {
                Statistic::Expected { .. } => means(|mean| mean.value)?,
                Statistic::ExpectedError { .. } => means(|mean| mean.error)?,
                Statistic::Credible(level) => {
                    let values = groups.values(at)?;
                    quantiles(&values, groups.distributions(&values), *level)?
                }
            });
        }
        let rows = groups.members.values.iter().map(|members| groups.existence(members)).collect();
        Ok((Estimates { columns, rows, unseen: self.unseen, traces: Vec::new(), outliers: None }, notable))
    }
}
