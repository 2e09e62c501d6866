//! Which true values the present weights were fitted to, and how each fared when it was held out.
//!
//! Round 0 is the last fit from zero. Each later round built on those before it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float32Array, Int32Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, Float32Type, Int32Type, Int64Type};
use foldhash::{HashMap, HashSet};
use itertools::{Itertools, izip};
use marginalia_base::{Control, Result};
use marginalia_schema::{Catalog, Column, Table};

use super::labels::Label;
use super::quality::{Loss, log_loss};

/// Weights cannot have learned true values by heart, if there are this many of those for each.
const LABELS_PER_WEIGHT: usize = 10;

struct Entry {
    hash: u64,
    round: i32,
    held_out: Option<Loss>,
}

pub struct History {
    /// It is stored with the first of them.
    factors: Vec<String>,
    entries: Vec<Entry>,
}

/// What a fit starts from, and is drawn towards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Zero,
    /// The weights before the last round, which this fit replaces.
    BeforeLastRound,
    Present,
}

impl History {
    pub fn read(catalog: &Catalog, factors: Vec<String>) -> Result<History> {
        let Some(table) = factors.iter().find_map(|factor| catalog.tables.get(&Catalog::history_table(factor))) else {
            return Ok(History { factors, entries: Vec::new() });
        };
        let columns = table.read(&table.live_rows().collect_vec())?;
        let hashes = columns[0].as_primitive::<Int64Type>().values();
        let rounds = columns[1].as_primitive::<Int32Type>().values();
        let entries = izip!(hashes, rounds, columns[2].as_primitive::<Float32Type>(), columns[3].as_boolean());
        let entries = entries.map(|(&hash, &round, log, is_wrong)| Entry {
            hash: hash as u64,
            round,
            held_out: log.zip(is_wrong).map(|(log, is_wrong)| Loss { log, is_wrong }),
        });
        Ok(History { factors, entries: entries.collect() })
    }

    fn last_round(&self) -> i32 {
        self.entries.iter().map(|entry| entry.round).max().unwrap_or(0)
    }

    /// Corrections that repeat most of a round replace it, so that no true value counts twice.
    pub fn start_for(&self, corrections: &[Label]) -> Start {
        let hashes: HashSet<u64> = corrections.iter().map(|label| label.hash).collect();
        let repeats = |round: i32| {
            let is_repeated = self.entries.iter().filter(|it| it.round == round).map(|it| hashes.contains(&it.hash));
            let (repeated, others): (Vec<bool>, Vec<bool>) = is_repeated.partition(|&it| it);
            !repeated.is_empty() && repeated.len() >= others.len()
        };
        match self.last_round() {
            _ if repeats(0) => Start::Zero,
            last if repeats(last) => Start::BeforeLastRound,
            _ => Start::Present,
        }
    }

    /// The losses of the `present` weights, with the held-out ones for the labels that trained them. `None` if weights
    /// of unknown origin could have learned these labels by heart.
    pub fn fair(&self, labels: &[Label], losses: Vec<Option<Loss>>, present: &[f32]) -> Option<Vec<Option<Loss>>> {
        let are_few = present.iter().filter(|&&weight| weight != 0.0).count() * LABELS_PER_WEIGHT <= labels.len();
        if !are_few && self.entries.iter().all(|entry| entry.round > 0) {
            return None;
        }
        let held_out: HashMap<u64, Option<Loss>> = self.entries.iter().map(|it| (it.hash, it.held_out)).collect();
        let fair = labels.iter().zip(&losses).map(|(label, loss)| *held_out.get(&label.hash).unwrap_or(loss));
        let fair = fair.collect_vec();
        // Weights that were edited since may have become worse than their record.
        let measured = fair.iter().zip(&losses).filter_map(|(fair, loss)| fair.and(loss.as_ref()));
        Some(if log_loss(measured) > log_loss(fair.iter().flatten()) { losses } else { fair })
    }

    /// Stores it with one more round.
    pub fn write(
        mut self,
        catalog: &mut Catalog,
        start: Start,
        labels: &[Label],
        held_out: &[Option<Loss>],
        control: &Control,
    ) -> Result<()> {
        let round = match start {
            Start::Zero => 0,
            Start::BeforeLastRound => self.last_round(),
            Start::Present => self.last_round() + 1,
        };
        self.entries.retain(|entry| entry.round < round);
        let added = labels.iter().zip(held_out).map(|(label, &held_out)| Entry { hash: label.hash, round, held_out });
        self.entries.extend(added);

        let required = |name, data_type| Column { nullable: false, ..Column::new(name, data_type) };
        let declared = vec![
            required("hash", DataType::Int64),
            required("round", DataType::Int32),
            Column::new("log_loss", DataType::Float32),
            Column::new("is_wrong", DataType::Boolean),
        ];
        let entries = || self.entries.iter();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(entries().map(|it| it.hash as i64))),
            Arc::new(Int32Array::from_iter_values(entries().map(|it| it.round))),
            Arc::new(Float32Array::from_iter(entries().map(|it| it.held_out.map(|loss| loss.log)))),
            Arc::new(BooleanArray::from_iter(entries().map(|it| it.held_out.map(|loss| loss.is_wrong)))),
        ];
        let mut table = Table::new(Catalog::history_table(&self.factors[0]), declared)?;
        table.insert(vec![columns], control)?;
        self.factors.iter().for_each(|factor| drop(catalog.tables.remove(&Catalog::history_table(factor))));
        catalog.put_table(table);
        Ok(())
    }
}
