//! Window functions. A partition has few distinct states, unless it is large. Each state is laid out as an ordinary
//! partition, and one run of an ordinary query serves many of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use marginalia_base::Result;

use super::each_world::repeat_rows;
use super::groups::Groups;
use crate::stream::Sink;
use crate::{Chunk, Context, Stream, Weight, Window, fingerprints, take_columns};

const INPUT_ROWS_PER_PIECE: usize = 1 << 10;
/// Enough to repay the start of a query.
const ROWS_PER_RUN: usize = 1 << 14;

pub fn stream<'a, W: Weight + 'a>(window: &'a Window, input: Chunk<W>, context: &'a Context) -> Result<Stream<'a, W>> {
    let prints = fingerprints(window.partition.iter().map(|&column| &input.columns[column]), input.len())?;
    // Ties go by the rows' values, so a partition gives the same rows whichever others are computed with it.
    let partitions = Groups::new(input.order(&window.order)?.into_iter().map(|row| (row, prints[row as usize])));
    let (mut starts, mut rows) = (Vec::new(), INPUT_ROWS_PER_PIECE);
    for partition in 0..partitions.len() {
        if rows >= INPUT_ROWS_PER_PIECE {
            starts.push(partition);
            rows = 0;
        }
        rows += partitions.rows(partition).len();
    }
    let produce = move |starts: &[usize], sink: &mut Sink<W>| {
        let mut run = Run::default();
        for rows in (starts[0]..starts.get(1).copied().unwrap_or(partitions.len())).map(|it| partitions.rows(it)) {
            let weights: Vec<W> = rows.iter().map(|&row| input.weights[row as usize].clone()).collect();
            W::split(&weights, &context.control, &mut |counts, worlds| {
                repeat_rows(rows.iter().copied(), counts, &mut run.rows, context)?;
                run.states.resize(run.rows.len(), run.worlds.len() as u32);
                run.worlds.push(worlds);
                if run.rows.len() < ROWS_PER_RUN {
                    Ok(())
                } else {
                    std::mem::take(&mut run).finish(window, &input, sink)
                }
            })?;
        }
        run.finish(window, &input, sink)
    };
    Ok(Stream::new(starts.len(), move |piece, sink| produce(&starts[piece..], sink)).costly())
}

/// Some states of some partitions, one after another.
struct Run<W> {
    rows: Vec<u32>,
    /// For each of those, the number of its state.
    states: Vec<u32>,
    /// For each state.
    worlds: Vec<W>,
}

impl<W> Default for Run<W> {
    fn default() -> Self {
        Run { rows: Vec::new(), states: Vec::new(), worlds: Vec::new() }
    }
}

impl<W: Weight> Run<W> {
    fn finish(self, window: &Window, input: &Chunk<W>, sink: &mut Sink<W>) -> Result<()> {
        let weights: Vec<W> = self.states.iter().map(|&state| self.worlds[state as usize].clone()).collect();
        if weights.is_empty() {
            return Ok(());
        }
        let (mut columns, states) =
            (take_columns(&input.columns, self.rows)?, Arc::new(UInt32Array::from(self.states)));
        let (results, _) = (window.query)(vec![([&columns[..], &[states as ArrayRef]].concat(), weights.len())])?;
        columns.extend(results);
        sink(Chunk { columns, weights })
    }
}
