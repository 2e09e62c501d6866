//! Cells in the order in which to label them. Each one's gain is of the variance that those before it leave, so the
//! second word of a name, or a second mention that follows the first, gains little.

use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, Control, Result, in_parallel};
use marginalia_grounding::ColumnId;
use marginalia_worlds::Batch;
use rayon::prelude::*;

use super::answer::ByWorld;

/// A cell is listed if it explains this many times what chance alone would.
const ABOVE_CHANCE: f64 = 3.0;

/// One that varies.
#[derive(Clone)]
pub struct Cell {
    column: ColumnId,
    pub row: u32,
    /// For each value but the commonest, the worlds that have it.
    values: Vec<Vec<u16>>,
}

#[derive(Clone, Copy)]
pub struct Gain {
    pub column: ColumnId,
    pub row: u32,
    pub variance: f64,
}

impl Cell {
    pub fn all(batches: &[Batch], column: ColumnId, is_read: &(dyn Fn(u32) -> bool + Sync)) -> Result<Vec<Cell>> {
        let of_part = |part: usize| {
            let mut commonest: HashMap<u32, (u32, u32)> = HashMap::default();
            batches[0].visit(part, column, |found| {
                if is_read(found.row) {
                    let best = commonest.entry(found.row).or_default();
                    *best = (found.worlds.world_count(), found.value).max(*best);
                }
            })?;
            let mut rare: BTreeMap<(u32, u32), Vec<u16>> = BTreeMap::new();
            for (batch, first) in batches.iter().zip((0..).step_by(BATCH_WORLDS)) {
                batch.visit(part, column, |found| {
                    if commonest.get(&found.row).is_some_and(|&(_, value)| value != found.value) {
                        let worlds = rare.entry((found.row, found.value)).or_default();
                        found.worlds.support().for_each(|world| worlds.push((first + world) as u16));
                    }
                })?;
            }
            let by_row = rare.into_iter().chunk_by(|((row, _), _)| *row);
            let cells =
                by_row.into_iter().map(|(row, values)| Cell { column, row, values: values.map(|it| it.1).collect() });
            Ok(cells.collect_vec())
        };
        let parts: Result<Vec<_>> = in_parallel(|| (0..batches[0].part_count()).into_par_iter().map(of_part).collect());
        Ok(parts?.into_iter().flatten().collect())
    }
}

/// What the cells that are taken so far leave unexplained of an answer.
struct Remainder {
    by_world: ByWorld,
    sums: Vec<f64>,
    variance: f64,
}

/// Greedily. A gain seldom grows as others are taken, so only the best is measured again (Minoux, 1978).
pub fn rank(cells: &[Cell], by_world: ByWorld, control: &Control) -> Result<Vec<Gain>> {
    let mut remainder = Remainder { sums: by_world.sums(), variance: by_world.variance(), by_world };
    // The bits of floats that are not negative have their order.
    let mut queue: BinaryHeap<(u64, usize)> = (0..cells.len()).map(|at| (f64::INFINITY.to_bits(), at)).collect();
    let mut gains = Vec::new();
    while let Some((_, at)) = queue.pop() {
        control.check()?;
        let (cell, worlds) = (&cells[at], remainder.by_world.worlds() as f64);
        let (means, explained) = remainder.explain(cell);
        let by_chance = remainder.variance * cell.values.len() as f64 / worlds;
        if explained.is_nan() || explained <= ABOVE_CHANCE * by_chance.max(f64::EPSILON) {
            continue;
        }
        let variance = explained - by_chance;
        if queue.peek().is_some_and(|&(next, _)| next > variance.to_bits()) {
            queue.push((variance.to_bits(), at));
            continue;
        }
        gains.push(Gain { column: cell.column, row: cell.row, variance });
        remainder.take(cell, &means, explained);
    }
    Ok(gains)
}

impl Remainder {
    /// The mean where the cell has each of its rarer values, less that where it has the commonest, and their variance.
    fn explain(&mut self, cell: &Cell) -> (Vec<Vec<f64>>, f64) {
        let all = self.by_world.worlds() as f64;
        let mut groups = vec![(all, self.sums.clone())];
        for worlds in &cell.values {
            let mut sums = vec![0.0; self.sums.len()];
            worlds.iter().for_each(|&world| add(&mut sums, self.by_world.of(world.into()), 1.0));
            groups[0].0 -= worlds.len() as f64;
            add(&mut groups[0].1, &sums, -1.0);
            groups.push((worlds.len() as f64, sums));
        }
        let mean = |(worlds, sums): &(f64, Vec<f64>)| sums.iter().map(|sum| sum / worlds).collect_vec();
        let mut means = groups.iter().map(mean).collect_vec();
        let distance =
            |mean: &[f64]| mean.iter().zip(&self.sums).map(|(mean, sum)| (mean - sum / all).powi(2)).sum::<f64>();
        let variance = groups.iter().zip(&means).map(|((worlds, _), mean)| worlds / all * distance(mean)).sum();
        let commonest = means.remove(0);
        means.iter_mut().for_each(|mean| add(mean, &commonest, -1.0));
        (means, variance)
    }

    fn take(&mut self, cell: &Cell, means: &[Vec<f64>], explained: f64) {
        for (worlds, mean) in cell.values.iter().zip(means) {
            worlds.iter().for_each(|&world| add(self.by_world.of(world.into()), mean, -1.0));
            add(&mut self.sums, mean, -(worlds.len() as f64));
        }
        self.variance = (self.variance - explained).max(0.0);
    }
}

fn add(sums: &mut [f64], more: &[f64], times: f64) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += times * more);
}
