//! The names that users give to relations, and what holds a named relation together through training.

use std::collections::HashMap;

use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_database::model::{Context, Step};
use marginalia_dialect::{quote_identifier, quote_literal};

use crate::part::Part;
use crate::request::{Request, texts};

/// The table of names. Like the column whose values it names, it outlasts the model.
pub const NAMES: Part = Part("names");
/// So many of a named relation's rows are trained on as if they were evidence.
const ANCHORS: usize = 50;

/// A row's likeliest relation, by its place among the column's values.
#[derive(Clone, Copy)]
pub struct Guess {
    pub relation: u32,
    probability: f32,
}

impl Guess {
    /// `probabilities` has each row's in turn.
    pub fn of_each(probabilities: &[f32], relations: usize) -> Vec<Guess> {
        let of_row = |row: &[f32]| {
            let best = row.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or_default();
            Guess { relation: best as u32, probability: row[best] }
        };
        probabilities.chunks(relations).map(of_row).collect()
    }
}

pub fn create_table(request: &Request, value_type: &str) -> Step {
    let table = quote_identifier(&request.part(NAMES));
    Step::Run(format!(
        "CREATE TABLE IF NOT EXISTS {table} (relation {value_type} PRIMARY KEY, name TEXT NOT NULL UNIQUE)"
    ))
}

pub struct Named {
    relation: u32,
    name: String,
    /// The statement that takes the name away.
    removal: String,
    /// Those that it had before this training, the surest first.
    rows: Vec<u32>,
}

/// The named ones among the column's `values`.
pub fn read(model: &str, values: &[String], before: &[Guess], context: &Context) -> Result<Vec<Named>> {
    let table = NAMES.of(model);
    let mut names = HashMap::new();
    if context.catalog().tables.contains_key(&table) {
        let sql = format!("SELECT relation, name FROM {} WHERE name IS NOT NULL", quote_identifier(&table));
        for batch in context.query(&sql)? {
            let batch = batch?;
            names.extend(std::iter::zip(texts(batch.column(0))?, texts(batch.column(1))?));
        }
    }
    let named = |(relation, value): (u32, &String)| {
        let name = names.remove(value)?;
        let removal = format!("DELETE FROM {} WHERE name = {}", quote_identifier(&table), quote_literal(&name));
        let rows = (0..).zip(before).filter(|(_, guess)| guess.relation == relation);
        let rows = rows.sorted_by(|(_, a), (_, b)| b.probability.total_cmp(&a.probability)).map(|(row, _)| row);
        Some(Named { relation, name, removal, rows: rows.collect() })
    };
    Ok((0..).zip(values).filter_map(named).collect())
}

impl Named {
    /// Rows from all over its surer half, since the very surest tend to share one phrase. Evidence outranks them.
    pub fn add_anchors(&self, evidence: &mut Vec<(u32, u32)>) -> Result<()> {
        if self.rows.is_empty() && evidence.iter().all(|&(_, relation)| relation != self.relation) {
            let message = format!("no row is known to have the relation that is named \"{}\"", self.name);
            let hint = format!("Give a few of its rows evidence, or run {}.", self.removal);
            return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error(message).with_hint(hint));
        }
        let surer = &self.rows[..self.rows.len().div_ceil(2)];
        for &row in surer.iter().step_by(surer.len().div_ceil(ANCHORS).max(1)) {
            if evidence.iter().all(|&(known, _)| known != row) {
                evidence.push((row, self.relation));
            }
        }
        Ok(())
    }

    /// Warns unless the relation before and after share more than half the rows of each.
    pub fn report(&self, after: &[Guess], control: &Control) {
        let (had, has) = (self.rows.len(), after.iter().filter(|guess| guess.relation == self.relation).count());
        let kept = self.rows.iter().filter(|&&row| after[row as usize].relation == self.relation).count();
        let message = format!("\"{}\" keeps {kept} of its {had} rows, and gains {}", self.name, has - kept);
        if had == 0 || 2 * kept > had.max(has) {
            control.notice(message);
        } else {
            control.warning(format!("{message}: look whether the name still fits"));
        }
    }
}
