//! Values of a statistic that no sampled world holds.
//!
//! A sampled mean knows only the values that it has seen, and a rare one may outweigh them all. So the plan also runs
//! on an [`Excursion`], in which every cell takes every value. The longest step that a statistic makes there is its
//! *reach*: how far a few cells can move it, whatever the plan does with them.

use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::logical_expr::LogicalPlan;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_algebra::{Chunk, Counts, Fingerprint, Multiplicity, evaluate, fingerprints};
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_planner::tables::Summation;

use crate::context::QueryContext;
use crate::evaluation;
use crate::excursion::Excursion;
use crate::incremental::Instance;
use crate::means::calls;
use crate::summation::floats;

/// Excursions may take this long whatever the time budget, and as much again for each of these many cells.
const LEAST_TIME: Duration = Duration::from_secs(1);
const LEAST_TIME_CELLS: f64 = 250_000.0;

pub struct Outliers {
    /// Their places among the summation's.
    pub statistics: Vec<usize>,
    /// For each group, those of each statistic.
    steps: HashMap<Fingerprint, Vec<Steps>>,
}

#[derive(Clone, Default)]
struct Steps {
    /// Its first value in each excursion, which is one more step from its mean.
    firsts: Vec<f64>,
    longest: f64,
}

impl Outliers {
    /// `keys` are those of the sampled rows.
    /// `None` if there is no telling: on an excursion the plan fails, or needs too much time or memory.
    pub fn find(
        query: &QueryContext,
        start: &Instance,
        keys: &[ArrayRef],
        statistics: &[usize],
    ) -> Result<Option<Outliers>> {
        let least_time = LEAST_TIME.mul_f64(1.0 + evaluation::most_cells(&start.bound) as f64 / LEAST_TIME_CELLS);
        let time = query.budget.deadline.saturating_duration_since(Instant::now()).max(least_time);
        let context = evaluation::context(query).with_timeout(time);
        let mut outliers = Outliers { statistics: statistics.to_vec(), steps: HashMap::default() };
        let groups: HashSet<_> = fingerprints(keys, keys.first().map_or(0, |key| key.len()))?.into_iter().collect();
        for excursion in Excursion::from(start, groups.len()) {
            match evaluate(&start.bound.root, &&excursion, Multiplicity::Set, &context) {
                Ok(rows) => outliers.follow(&rows, keys.len())?,
                Err(error) => {
                    query.control().check()?;
                    // Its own message may quote a value that the reader of a view may not see.
                    let cause = if error.is_interruption() { "takes too long" } else { "fails, as by a zero divisor," };
                    query
                        .control()
                        .notice(format!("the query {cause} in some unlikely worlds, so a mean may miss them"));
                    return Ok(None);
                }
            };
        }
        Ok(Some(outliers))
    }

    /// The rows have a group's `keys`, and then for each statistic its value and what stands in for an absent group's.
    fn follow(&mut self, rows: &Chunk<Counts>, keys: usize) -> Result<()> {
        let arguments = |statistic: &usize| {
            let [present, absent] = [0, 1].map(|at| floats(&rows.columns[keys + 2 * statistic + at]));
            Ok((present?, absent?))
        };
        let arguments = self.statistics.iter().map(arguments).collect::<Result<Vec<_>>>()?;
        let mut groups: HashMap<Fingerprint, Vec<u32>> = HashMap::default();
        for (row, group) in (0..).zip(fingerprints(&rows.columns[..keys], rows.len())?) {
            groups.entry(group).or_default().push(row);
        }
        for (group, members) in groups {
            let mut in_each_world = [None; BATCH_WORLDS];
            for &row in &members {
                rows.weights[row as usize].support().for_each(|world| in_each_world[world] = Some(row));
            }
            let path = in_each_world.into_iter().dedup().collect_vec();
            let steps = self.steps.entry(group).or_insert_with(|| vec![Steps::default(); arguments.len()]);
            for (steps, (present, absent)) in steps.iter_mut().zip(&arguments) {
                let value = |row: &Option<u32>| {
                    let (column, row) = row.map_or((absent, members[0]), |row| (present, row));
                    column.is_valid(row as usize).then(|| column.value(row as usize))
                };
                let values = path.iter().filter_map(value);
                steps.firsts.extend(values.clone().next());
                steps.longest = values.tuple_windows().map(|(a, b)| (b - a).abs()).fold(steps.longest, f64::max);
            }
        }
        Ok(())
    }

    /// That of a statistic in each of some groups, given their means.
    pub fn reaches(&self, statistic: usize, keys: &[ArrayRef], means: &[Option<f64>]) -> Result<Vec<f64>> {
        let at = self.statistics.iter().position(|&own| own == statistic);
        let reach = |(group, mean): (&Fingerprint, &Option<f64>)| {
            let (Steps { firsts, longest }, mean) = (&self.steps.get(group)?[at?], (*mean)?);
            Some(firsts.iter().map(|first| (first - mean).abs()).fold(*longest, f64::max))
        };
        Ok(fingerprints(keys, means.len())?.iter().zip(means).map(|it| reach(it).unwrap_or(0.0)).collect())
    }

    /// In any group, those that no sampled world held included.
    pub fn longest_step(&self, statistic: usize) -> f64 {
        let Some(at) = self.statistics.iter().position(|&own| own == statistic) else { return 0.0 };
        self.steps.values().map(|steps| steps[at].longest).fold(0.0, f64::max)
    }
}

/// Whether a statistic only counts the rows of its group, so that each row moves it by one at most.
pub fn is_count(summation: &Summation, statistic: usize) -> bool {
    let LogicalPlan::Projection(projection) = &summation.plan else { return false };
    let LogicalPlan::Aggregate(aggregate) = &*projection.input else { return false };
    summation.statistics[statistic].is_additive()
        && calls(&projection.expr[summation.keys + 2 * statistic], aggregate).iter().all(|it| it.func.name() == "count")
}
