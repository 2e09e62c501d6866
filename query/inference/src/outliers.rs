//! Large amounts that no sampled world holds.
//!
//! A sampled mean knows only the values that it has seen, and a rare amount may outweigh them all. So the rows that
//! are aggregated are listed once with every value of every cell, however unlikely, to see how large they can be.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, LogicalPlan, Operator};
use marginalia_algebra::{
    Chunk, Consolidated, Counts, Keys, Leaves, Multiplicity, Stream, evaluate, evaluate_into, fingerprints,
};
use marginalia_base::{BATCH_WORLDS, Mask, Result};
use marginalia_planner::tables::Summation;
use marginalia_planner::{Bound, Input, from_datafusion};
use marginalia_schema::SEGMENT_ROWS;

use crate::context::QueryContext;
use crate::evaluation;
use crate::incremental::Instance;
use crate::means::{Contributions, as_group, calls, of_each_row, of_one_row};
use crate::summation::floats;

/// The most values of cells that are listed, and the most rows that joins make of them.
const MOST_ROWS: usize = 1 << 25;
const CHUNK_ROWS: usize = 1 << 14;

/// How a statistic follows one more row.
#[derive(Clone, Copy, PartialEq)]
enum Pull {
    Adds,
    Averages,
    Raises,
    Lowers,
    /// Any other expression with an extreme or an average in it.
    Strays,
}

/// The least and the most.
type Extent = [f64; 2];

/// What the rows of one group bring to one statistic.
#[derive(Clone, Copy)]
struct Amounts {
    /// Of those that are not certain.
    extent: Extent,
    /// How many there are in one sampled world.
    rows: f64,
}

pub struct Outliers {
    /// The places among the summation's of the keys by which rows are told apart, and of the statistics.
    keys: Vec<usize>,
    statistics: Vec<(usize, Pull)>,
    /// For each combination of those keys, the amounts of each statistic.
    key_columns: Vec<ArrayRef>,
    amounts: Vec<Vec<Amounts>>,
}

impl Outliers {
    /// `None` if no sampled mean is of a sum, an average, a maximum or a minimum, or if the rows cannot be listed.
    pub fn of(
        query: &QueryContext,
        summation: &Summation,
        computed: Option<&Contributions>,
        bind: impl FnOnce(&LogicalPlan) -> Result<Bound>,
    ) -> Result<Option<Outliers>> {
        let LogicalPlan::Projection(projection) = &summation.plan else { return Ok(None) };
        let Some(aggregate) = aggregate_below(&projection.input) else { return Ok(None) };
        let (outputs, arguments) = projection.expr.split_at(summation.keys);
        let has_sets = aggregate.group_expr.iter().any(|group| matches!(group, Expr::GroupingSet(_)));
        let keys = outputs.iter().enumerate().filter_map(|(at, key)| Some((at, as_group(key, aggregate)?)));
        let (keys, mut columns): (Vec<usize>, Vec<Expr>) = keys.filter(|_| !has_sets).unzip();
        let mut statistics = Vec::new();
        for (place, (statistic, argument)) in summation.statistics.iter().zip(arguments.chunks(2)).enumerate() {
            if statistic.is_mean()
                && computed.and_then(|computed| computed.amounts.get(place)?.as_ref()).is_none()
                && let Some(pull) = Pull::of(&argument[0], aggregate)
                && let Some(amount) = of_one_row(&argument[0], aggregate).map_err(from_datafusion)?
            {
                statistics.push((place, pull));
                columns.push(amount);
            }
        }
        if statistics.is_empty() {
            return Ok(None);
        }
        let counts_rows = statistics.iter().any(|(_, pull)| *pull == Pull::Averages);
        // A value that no world can have may well be one that the query cannot compute with.
        let listed = bind(&of_each_row(aggregate, columns)?)
            .and_then(|bound| list(query, bound.into(), keys.len(), counts_rows));
        let Some(mut groups) = query.control().check().map(|()| listed.ok().flatten())? else { return Ok(None) };
        Ok(Some(Outliers { keys, statistics, key_columns: groups.columns()?, amounts: groups.values }))
    }

    pub fn statistics(&self) -> impl Iterator<Item = usize> {
        self.statistics.iter().map(|(place, _)| *place)
    }

    /// For each of some groups, how far one row could take a statistic from the range that it was `seen` in.
    pub fn reaches(&self, statistic: usize, keys: &[ArrayRef], seen: &[Extent]) -> Result<Vec<f64>> {
        let Some((at, pull)) = self.find(statistic) else { return Ok(vec![0.0; seen.len()]) };
        let own = fingerprints(&self.key_columns, self.amounts.len())?;
        let amounts: foldhash::HashMap<_, _> = own.into_iter().zip(&self.amounts).collect();
        let asked = fingerprints(self.keys.iter().map(|&key| &keys[key]), seen.len())?;
        let reach = |(key, &seen)| amounts.get(key).map_or(0.0, |amounts| pull.reach(amounts[at], seen));
        Ok(asked.iter().zip(seen).map(reach).collect())
    }

    /// The same for all groups as one, those that no world held included.
    pub fn longest_reach(&self, statistic: usize, seen: Extent) -> f64 {
        let Some((at, pull)) = self.find(statistic) else { return 0.0 };
        self.amounts.iter().map(|amounts| pull.reach(amounts[at], seen)).fold(0.0, f64::max)
    }

    fn find(&self, statistic: usize) -> Option<(usize, Pull)> {
        self.statistics.iter().enumerate().find_map(|(at, &(place, pull))| (place == statistic).then_some((at, pull)))
    }
}

impl Pull {
    fn of(output: &Expr, aggregate: &Aggregate) -> Option<Pull> {
        let calls = calls(output, aggregate);
        let names: Vec<&str> = calls.iter().map(|call| call.func.name()).collect();
        let is_bare =
            !output.exists(|part| Ok(!matches!(part, Expr::Alias(_) | Expr::Cast(_) | Expr::Column(_)))).ok()?;
        let is_ratio = |part: &Expr| match part {
            Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, right, .. }) => right.any_column_refs(),
            Expr::ScalarFunction(call) => call.name().contains("divide") && call.args[1].any_column_refs(),
            _ => false,
        };
        let is_total = names.contains(&"sum") && names.iter().all(|name| ["sum", "count"].contains(name));
        match names[..] {
            ["max"] if is_bare => Some(Pull::Raises),
            ["min"] if is_bare => Some(Pull::Lowers),
            ["avg"] => Some(Pull::Averages),
            _ if is_total && output.exists(|part| Ok(is_ratio(part))).ok()? => Some(Pull::Averages),
            _ if is_total => Some(Pull::Adds),
            _ => names.iter().any(|name| ["max", "min", "avg"].contains(name)).then_some(Pull::Strays),
        }
    }

    fn reach(self, Amounts { extent: [least, most], rows }: Amounts, [least_seen, most_seen]: Extent) -> f64 {
        let reach = match self {
            Pull::Adds => most.max(-least),
            Pull::Averages => f64::max(most - most_seen, least_seen - least) / rows.max(1.0),
            Pull::Raises => most - most_seen,
            Pull::Lowers => least_seen - least,
            Pull::Strays => f64::max(most - most_seen, least_seen - least),
        };
        reach.max(0.0)
    }
}

pub fn cover(a: Extent, b: Extent) -> Extent {
    [a[0].min(b[0]), a[1].max(b[1])]
}

/// Through any `HAVING`.
pub fn aggregate_below(plan: &LogicalPlan) -> Option<&Aggregate> {
    match plan {
        LogicalPlan::Aggregate(aggregate) => Some(aggregate),
        LogicalPlan::Filter(filter) => aggregate_below(&filter.input),
        _ => None,
    }
}

/// The plan gives a group's `keys`, and then its amounts. `None` if the cells have too many values.
fn list(
    query: &QueryContext,
    bound: Arc<Bound>,
    keys: usize,
    counts_rows: bool,
) -> Result<Option<Consolidated<Vec<Amounts>>>> {
    let values = |input: &Input| match input {
        Input::Scan(scan, rows) => Some(rows.len() * scan.uncertain.as_ref()?.1.iter().filter(|&&it| it).count()),
        Input::Certain(_) => None,
    };
    if !(1..=MOST_ROWS).contains(&bound.inputs.iter().filter_map(values).sum()) {
        return Ok(None);
    }
    let (root, context) = (&bound.root, || evaluation::context(query).with_most_pairs(MOST_ROWS));
    let mut groups = Consolidated::new(&root.types[..keys]);
    let blank = |_| vec![Amounts { extent: [f64::INFINITY, f64::NEG_INFINITY], rows: 0.0 }; root.types.len() - keys];
    let mut add = |rows: Chunk<Counts>, note: fn(&mut Amounts, f64, &Counts)| {
        let numbers = groups.merge(&rows.columns[..keys], 0..rows.len(), blank, |_, _| ())?;
        for (at, column) in rows.columns[keys..].iter().enumerate() {
            for ((&group, amount), weight) in numbers.iter().zip(&floats(column)?).zip(&rows.weights) {
                if let Some(amount) = amount.filter(|amount| amount.is_finite()) {
                    note(&mut groups.values[group as usize][at], amount, weight);
                }
            }
        }
        context().hold(groups.values.len())
    };
    let widen = |known: &mut Amounts, amount, weight: &Counts| {
        known.extent = if weight.is_certain() { known.extent } else { cover(known.extent, [amount; 2]) }
    };
    evaluate_into(root, &&AllValues::new(&bound), &context(), &mut |rows| add(rows, widen))?;
    if counts_rows {
        let mut first =
            query.worlds()?.draws(&evaluation::reads(&bound), query.settings.source(), 0..1, query.budget)?;
        let sampled = Instance { bound: bound.clone(), batch: first.remove(0) };
        let count = |known: &mut Amounts, _, weight: &Counts| known.rows += weight.get(0) as f64;
        add(evaluate(root, &&sampled, Multiplicity::Bag, &context())?, count)?;
    }
    Ok(Some(groups))
}

/// In each world a scan has all the values of its free cells, or none. Every combination of scans occurs, so a row
/// shows even if it needs another to be absent. A member of a cluster is alone.
struct AllValues<'a> {
    bound: &'a Bound,
    /// For each binary digit, the worlds whose number has it.
    digits: Vec<Mask>,
}

impl<'a> AllValues<'a> {
    fn new(bound: &'a Bound) -> Self {
        let mut digits = vec![Mask::NONE; BATCH_WORLDS.ilog2() as usize];
        for (digit, worlds) in digits.iter_mut().enumerate() {
            (0..BATCH_WORLDS).filter(|world| world >> digit & 1 == 1).for_each(|world| worlds.insert(world));
        }
        AllValues { bound, digits }
    }
}

impl<'a> Leaves<'a, Counts<'a>> for &'a AllValues<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        let worlds = &self.digits[leaf % self.digits.len()];
        self.bound.inputs[leaf].stream(keys, None, |scan, rows| {
            let (column, wanted) = scan.uncertain.as_ref().expect("it has variables");
            let wanted: Vec<u32> = (0..).zip(wanted).filter(|it| *it.1).map(|it| it.0).collect();
            let segments: Vec<usize> = rows.segments().map(|(segment, _)| segment).collect();
            Stream::new(segments.len(), move |piece, sink| {
                let segment = segments[piece];
                let evidence = scan.stored.table.evidence(segment, *column);
                let cells = (0u32..).zip(rows.segment(segment).expect("listed")).zip(&evidence);
                let free: Vec<u32> = cells.filter(|it| it.0.1 && it.1.is_none()).map(|it| it.0.0).collect();
                let own_name =
                    |offset| scan.stored.is_cluster(*column).then(|| (segment * SEGMENT_ROWS) as u32 + offset);
                let of_cell = |&offset: &u32| {
                    wanted
                        .iter()
                        .map(move |&value| (offset, own_name(offset).unwrap_or(value), Counts::Borrowed(worlds)))
                };
                free.chunks(CHUNK_ROWS.div_ceil(wanted.len().max(1))).try_for_each(|cells| {
                    let (offsets, values, weights) = cells.iter().flat_map(of_cell).collect();
                    sink(scan.gather(segment, offsets, values, weights)?)
                })
            })
        })
    }
}
