//! Answers that need no worlds.
//!
//! If each row of a result comes from one cell, its probability is the sum of the probabilities of that cell's values.
//! Where the cells lie in trees, those cost less to compute than a second batch of worlds costs to draw. The plan then
//! runs once, with each value weighted by its share of a million worlds.

use marginalia_algebra::{Context, Counts, Keys, Leaves, Multiplicity, Node, Operator, Stream, evaluate};
use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Bound, Evaluation, Input, Scan};
use marginalia_sampler::Options;
use marginalia_schema::SEGMENT_ROWS;
use marginalia_worlds::{Marginal, Reads};

use crate::context::QueryContext;
use crate::estimate::{Estimate, Estimates};
use crate::precision::Precision;

/// Probabilities are computed to about seven places, and rounding to six lets one half be 0.5.
const WORLDS: u64 = 1_000_000;
/// Exact probabilities are not kept, and list more rare values. Past this many values, kept worlds serve better.
const MOST_VALUES: usize = 1 << 22;

/// `None` if the answer must come from worlds, or the one batch that all queries share is enough.
pub fn sum_out(query: &QueryContext, bound: &Bound, reads: &Reads, context: &Context) -> Result<Option<Estimates>> {
    let settings = query.settings;
    let ([input @ Input::Scan(scan, rows)], [(column, _)]) = (&bound.inputs[..], &reads[..]) else { return Ok(None) };
    let is_free_to_choose = settings.sampler == Options::default() && settings.evaluation == Evaluation::Incremental;
    if !is_free_to_choose || settings.least_worlds() <= BATCH_WORLDS as u64 || !is_by_cell(&bound.root, scan, rows) {
        return Ok(None);
    }
    let worlds = query.worlds()?;
    let Some(marginals) = query.timed("sampling", || worlds.marginals(*column, rows, MOST_VALUES, query.budget))?
    else {
        return Ok(None);
    };
    let cells = Cells { input, shares: shares(&marginals) };
    let rows = query.timed("evaluating worlds", || evaluate(&bound.root, &&cells, Multiplicity::Bag, context))?;
    query.note(Precision::exact(settings));
    let estimate = |counts: &Counts| {
        let hits = if counts.is_certain() { WORLDS } else { counts.get(0) as u64 };
        Estimate { hits, worlds: WORLDS, inflation: 0.0 }
    };
    Ok(Some(Estimates { rows: rows.weights.iter().map(estimate).collect(), columns: rows.columns }))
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
    worlds: u32,
}

/// The running total is what is rounded, so that a cell's shares make exactly all the worlds.
fn shares(marginals: &[Marginal]) -> Vec<Share> {
    let mut shares = Vec::with_capacity(marginals.len());
    for cell in marginals.chunk_by(|a, b| a.row == b.row) {
        let (mut total, mut dealt) = (0.0, 0);
        for &Marginal { row, value, probability } in cell {
            total += probability;
            let worlds = (total * WORLDS as f64 + 0.5) as u32 - dealt;
            shares.extend((worlds > 0).then_some(Share { row, value, worlds }));
            dealt += worlds;
        }
    }
    shares
}

struct Cells<'a> {
    input: &'a Input,
    /// In the order of their rows.
    shares: Vec<Share>,
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Cells<'a> {
    fn scan(&self, _: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        let segment = |share: &Share| share.row as usize / SEGMENT_ROWS;
        let segments: Vec<&[Share]> = self.shares.chunk_by(|a, b| segment(a) == segment(b)).collect();
        self.input.stream(keys, None, |scan, rows| {
            let (_, wanted) = scan.uncertain.as_ref().expect("it has variables");
            Stream::new(segments.len(), move |piece, sink| {
                let read =
                    segments[piece].iter().filter(|share| wanted[share.value as usize] && rows.contains(share.row));
                let weight = |share: &Share| Counts::Same { count: share.worlds.into(), exact: false };
                let (offsets, values, weights) =
                    read.map(|share| (share.row % SEGMENT_ROWS as u32, share.value, weight(share))).collect();
                sink(scan.gather(segment(&segments[piece][0]), offsets, values, weights)?)
            })
        })
    }
}
