//! The features of each signature's table, from the tail of a conjunctive factor.
//!
//! In `SELECT lower(string), label FROM token`, each column reads either the signature or the cells, and no condition
//! reads both. The tail then falls into two small queries, one for each side, and its rows are their product.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_sampler::learn::Features;

use super::family::{Family, Keys};
use crate::conjunctive::{Conjunctive, Signatures, Split};
use crate::grounder::Grounder;
use crate::walk::Share;

/// A row of a tail.
#[derive(Clone, Copy)]
struct Row {
    signature: u32,
    entry: u32,
    key: u32,
    scale: f32,
}

pub struct Tables {
    /// By signature, and where each signature's begin.
    rows: Vec<Row>,
    starts: Vec<usize>,
    /// What each row stands for: features counted from its entry, and from the first weight of its key.
    pattern: Vec<Features>,
    first_weight: u32,
    width: u32,
    features: Vec<Features>,
}

impl Tables {
    /// A query that is `alone` in its family may choose the layout of the weights.
    pub fn new(
        split: &Split,
        signatures: &Signatures,
        alone: bool,
        family: &mut Family,
        grounder: &Grounder,
    ) -> Result<Tables> {
        let count = signatures.count;
        let volume: usize = split.shape().iter().map(|&size| size as usize).product();
        grounder.within_limit(count.saturating_mul(volume))?;

        let reads = |expression: &Expr, cells: bool| {
            expression
                .column_refs()
                .into_iter()
                .any(|column| split.variables.iter().any(|variable| variable.column == *column) == cells)
        };
        let is_mixed = |expression: &Expr| reads(expression, true) && reads(expression, false);
        let (mut keyed, mut pattern) = (split.clone(), vec![Features { entry: 0, weight: 0, length: 1, scale: 1.0 }]);
        if alone && family.keys.len() == 0 && !split.tail_conditions.iter().chain(&split.query.outputs).any(is_mixed) {
            let [keys, mut values] = [false, true].map(|cells| {
                let is_its = |column: &usize| reads(&split.query.outputs[*column], true) == cells;
                Keys::new(
                    family.keys.columns.iter().copied().filter(is_its).collect(),
                    family.keys.times.filter(is_its),
                    &family.types,
                )
            });
            let mut valued = Split { leaves: (0..split.query.leaves.len()).collect(), ..split.clone() };
            (valued.tail_conditions, keyed.tail_conditions) =
                split.tail_conditions.iter().cloned().partition(|condition| reads(condition, true));
            keyed.variables.clear();
            let rows = run(&valued, &[], 1, &mut values, grounder)?;
            pattern = joined(rows.into_iter().map(|row| Features {
                entry: row.entry,
                weight: row.key,
                length: 1,
                scale: row.scale,
            }));
            (family.keys, family.values) = (keys, Some(values));
        }
        let rows = run(&keyed, &signatures.columns, count, &mut family.keys, grounder)?;
        grounder.within_limit(
            rows.len().saturating_mul(pattern.len()).max(family.keys.len().saturating_mul(family.width())),
        )?;
        let mut starts = vec![0; count + 1];
        rows.iter().for_each(|row| starts[row.signature as usize + 1] += 1);
        (0..count).for_each(|signature| starts[signature + 1] += starts[signature]);
        let (first_weight, width) = (family.weights.start as u32, family.width() as u32);
        Ok(Tables { rows, starts, pattern, first_weight, width, features: Vec::new() })
    }

    pub fn features(&mut self, signature: usize) -> &[Features] {
        self.features.clear();
        for row in &self.rows[self.starts[signature]..self.starts[signature + 1]] {
            self.features.extend(self.pattern.iter().map(|part| Features {
                entry: row.entry + part.entry,
                weight: self.first_weight + row.key * self.width + part.weight,
                length: part.length,
                scale: row.scale * part.scale,
            }));
        }
        &self.features
    }
}

/// The tail's rows for some of the factor's columns, by signature and entry.
fn run(split: &Split, signatures: &[ArrayRef], count: usize, keys: &mut Keys, grounder: &Grounder) -> Result<Vec<Row>> {
    let outputs = keys.columns.iter().chain(&keys.times).map(|&column| split.query.outputs[column].clone()).collect();
    let query = Conjunctive { outputs, ..split.query.clone() };
    let plan = grounder
        .executor
        .optimize(Split { query: &query, ..split.clone() }.tail(signatures, count)?, grounder.control)?;
    let (shape, mut rows) = (split.shape(), Vec::new());
    for batch in grounder.executor.run(&plan, grounder.control)? {
        let batch = batch?;
        let (numbers, outputs) = batch.columns().split_at(1 + shape.len());
        let numbers = numbers.iter().map(|column| column.as_primitive::<UInt32Type>().values()).collect_vec();
        for (row, (key, scale)) in
            keys.number(outputs, batch.num_rows())?.enumerate().filter(|(_, (_, scale))| *scale != 0.0)
        {
            let entry = shape.iter().zip(&numbers[1..]).fold(0, |entry, (size, values)| entry * size + values[row]);
            rows.push(Row { signature: numbers[0][row], entry, key, scale });
        }
        grounder.within_limit(rows.len())?;
    }
    rows.sort_by_key(|row| (row.signature, row.entry));
    Ok(rows)
}

/// The features of a table made of the entries of another, in an order that depends only on their content.
pub fn combine(features: &[Features], shares: impl Iterator<Item = Share>) -> Vec<Features> {
    let single = |run: &Features, at| Features { entry: run.entry + at, weight: run.weight + at, length: 1, ..*run };
    let singles = features.iter().flat_map(|run| (0..run.length).map(move |at| single(run, at)));
    let by_entry = singles.into_group_map_by(|single| single.entry as usize);
    let moved = shares.flat_map(|Share { to, from, times }| {
        let moved = move |it: &Features| Features { entry: to as u32, scale: times as f32 * it.scale, ..*it };
        by_entry.get(&from).into_iter().flatten().map(moved)
    });
    let sorted = moved.sorted_unstable_by_key(|it| (it.entry, it.weight, it.scale.to_bits()));
    joined(sorted.coalesce(|a, b| match (a.entry, a.weight) == (b.entry, b.weight) {
        true => Ok(Features { scale: a.scale + b.scale, ..a }),
        false => Err((a, b)),
    }))
}

/// Merges runs that follow on from each other.
fn joined(runs: impl Iterator<Item = Features>) -> Vec<Features> {
    let merged = runs.coalesce(|a, b| {
        match (a.entry + a.length, a.weight + a.length, a.scale) == (b.entry, b.weight, b.scale) {
            true => Ok(Features { length: a.length + b.length, ..a }),
            false => Err((a, b)),
        }
    });
    merged.collect()
}
