//! Answers that need no worlds.
//!
//! If each row of a result comes from one cell, its probability is the sum of the probabilities of that cell's values.
//! Where the cells lie in trees, those cost less to compute than a second batch of worlds costs to draw, and where they
//! are few they cost nothing. The plan then runs once, with each value weighted by its share of a trillion worlds.

use std::sync::Arc;

use marginalia_algebra::{Chunk, Counts, Keys, Leaves, Multiplicity, Node, Operator, Stream, evaluate};
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Bound, Evaluation, Input, Scan};
use marginalia_sampler::Options;
use marginalia_schema::SEGMENT_ROWS;
use marginalia_worlds::Marginal;

use crate::context::QueryContext;
use crate::estimate::{Estimate, Estimates};
use crate::evaluation;
use crate::precision::Precision;

pub const WORLDS: i64 = 1_000_000_000_000;
/// Probabilities are computed to about seven digits, and rounding to six lets one half be 0.5.
const DIGITS: u32 = 6;
/// A row is left out if one like it for every cell would come to fewer worlds than this.
const NEGLIGIBLE: u64 = WORLDS as u64 / 2_000_000;
/// Exact probabilities are not kept, and list more rare values. Past this many values, kept worlds serve better.
const MOST_VALUES: usize = 1 << 22;
/// Up to this many are computed even where one batch would do.
const FEW_VALUES: usize = 1 << 8;

/// The one scan of a plan that reads an uncertain column.
#[derive(Clone, Copy)]
pub struct OnlyScan<'a> {
    pub leaf: usize,
    scan: &'a Scan,
    rows: &'a Arc<RowSet>,
    column: ColumnId,
}

/// `None` also if it has too many rows, or the settings insist on sampling.
pub fn only_scan<'a>(query: &QueryContext, bound: &'a Bound, most_values: usize) -> Option<OnlyScan<'a>> {
    let mut scans = bound.inputs.iter().enumerate().filter_map(|(leaf, input)| {
        let Input::Scan(scan, rows) = input else { return None };
        Some(OnlyScan { leaf, scan, rows, column: ColumnId::new(&scan.stored.table, scan.uncertain.as_ref()?.0) })
    });
    let settings = query.settings;
    let is_free_to_choose = settings.sampler == Options::default() && settings.evaluation == Evaluation::Incremental;
    scans.next().filter(|only| is_free_to_choose && only.rows.len() <= most_values && scans.next().is_none())
}

/// `None` if the answer must come from worlds, or the one batch that all queries share is enough.
pub fn sum_out(query: &QueryContext, bound: &Bound) -> Result<Option<Estimates>> {
    let most_values = if query.settings.least_worlds() > BATCH_WORLDS as u64 { MOST_VALUES } else { FEW_VALUES };
    let only = only_scan(query, bound, most_values).filter(|only| is_by_cell(&bound.root, only.scan, only.rows));
    let Some(only) = only else { return Ok(None) };
    let Some(rows) = expected_rows(query, bound, only, most_values)? else { return Ok(None) };
    query.note(Precision::exact(query.settings));
    let least = NEGLIGIBLE / only.rows.len().max(1) as u64;
    let estimate = |hits: u64| {
        let hits = if hits < least { 0 } else { hits };
        let unit = 10u64.pow(hits.max(1).ilog10().saturating_sub(DIGITS - 1));
        Estimate { hits: (hits + unit / 2) / unit * unit, worlds: WORLDS as u64, inflation: 0.0 }
    };
    let estimates = rows.weights.iter().map(|counts| estimate(counts.get(0) as u64)).collect();
    Ok(Some(Estimates {
        rows: estimates,
        columns: rows.columns,
        unseen: estimate(0),
        traces: Vec::new(),
        outliers: None,
    }))
}

/// The rows of a plan that is linear in its one scan, each with how often it occurs in all of [`WORLDS`] worlds.
pub fn expected_rows(
    query: &QueryContext,
    bound: &Bound,
    only: OnlyScan,
    most_values: usize,
) -> Result<Option<Chunk<Counts<'static>>>> {
    let worlds = query.worlds()?;
    let marginals = query.timed("sampling", || {
        worlds.marginals(only.column, only.rows, most_values, query.settings.model_error, query.budget)
    })?;
    let Some(marginals) = marginals else { return Ok(None) };
    let (cells, context) = (Cells { bound, leaf: only.leaf, shares: shares(&marginals) }, evaluation::context(query));
    let rows = query.timed("evaluating worlds", || evaluate(&bound.root, &&cells, Multiplicity::Bag, &context))?;
    let rows = rows.merge_equals(&context)?;
    Ok(Some(Chunk { weights: rows.weights.into_iter().map(Counts::into_owned).collect(), columns: rows.columns }))
}

/// Whether the plan only filters and projects the scan, and no two of the scan's cells can give the same row.
fn is_by_cell(root: &Node, scan: &Scan, rows: &RowSet) -> bool {
    let (mut node, mut shown) = (root, Vec::from_iter(0..root.types.len()));
    while let Operator::Filter(_) | Operator::Project(_) = node.operator {
        shown = shown.into_iter().flat_map(|column| node.sources(column)).map(|(_, source)| source).collect();
        node = &node.inputs[0];
    }
    let is_shown = |key: &usize| shown.iter().any(|&column| scan.columns[column] == *key);
    matches!(node.operator, Operator::Leaf(_))
        && (rows.len() == 1 || scan.stored.table.primary_key.iter().all(is_shown))
}

/// The worlds in which a cell has a value.
#[derive(Clone, Copy)]
struct Share {
    row: u32,
    value: u32,
    worlds: i64,
}

/// The running total is what is rounded, so that a cell's shares make exactly all the worlds.
fn shares(marginals: &[Marginal]) -> Vec<Share> {
    let mut shares = Vec::with_capacity(marginals.len());
    for cell in marginals.chunk_by(|a, b| a.row == b.row) {
        let (mut total, mut dealt) = (0.0, 0);
        for &Marginal { row, value, probability } in cell {
            total += probability;
            let worlds = (total * WORLDS as f64 + 0.5) as i64 - dealt;
            shares.extend((worlds > 0).then_some(Share { row, value, worlds }));
            dealt += worlds;
        }
    }
    shares
}

struct Cells<'a> {
    bound: &'a Bound,
    leaf: usize,
    /// In the order of their rows.
    shares: Vec<Share>,
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Cells<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        let input = &self.bound.inputs[leaf];
        if leaf != self.leaf {
            return input.stream(keys, None, |_, _| unreachable!("only one scan is uncertain"));
        }
        let segment = |share: &Share| share.row as usize / SEGMENT_ROWS;
        let segments: Vec<&[Share]> = self.shares.chunk_by(|a, b| segment(a) == segment(b)).collect();
        let rows = input.stream(keys, None, |scan, rows| {
            let (_, wanted) = scan.uncertain.as_ref().expect("it has variables");
            Stream::new(segments.len(), move |piece, sink| {
                let read =
                    segments[piece].iter().filter(|share| wanted[share.value as usize] && rows.contains(share.row));
                let weight = |share: &Share| Counts::Same { count: share.worlds, exact: false };
                let (offsets, values, weights) =
                    read.map(|share| (share.row % SEGMENT_ROWS as u32, share.value, weight(share))).collect();
                sink(scan.gather(segment(&segments[piece][0]), offsets, values, weights)?)
            })
        })?;
        Ok(rows.map(|mut chunk| {
            let evidence = chunk.weights.iter_mut().filter(|weight| weight.is_certain());
            // Equal rows of evidence may have been merged into one count.
            evidence.for_each(|weight| *weight = Counts::Same { count: weight.get(0) as i64 * WORLDS, exact: true });
            Ok(chunk)
        }))
    }
}
