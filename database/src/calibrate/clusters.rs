//! A sample of a cluster column. Each sampled row's true value is also that of all other rows of the same thing.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::TrainingTarget;
use marginalia_grounding::{ColumnId, describe_cells};
use marginalia_planner::tables::RowSet;

use super::sample::Sample;
use crate::execution::Execution;
use crate::train::selection::Selection;
use crate::write;

/// Makes each label the size of the row's true cluster, which need not all be selected.
pub fn measure(execution: &Execution, sample: &mut Sample, target: &TrainingTarget) -> Result<()> {
    let (table, name) = (sample.table, &sample.table.columns[sample.column].name);
    // To leave these out would leave out the rows that have no copy, if only copies were given names.
    let (selected, rows) = (write::for_rows(execution, table, [], target.condition.as_ref())?.0, sample.rows());
    if let Some(&row) = selected.iter().find(|row| rows.binary_search(row).is_err()) {
        let hint = "Select the sampled rows with WHERE, and give a true value to each, even if it has no copy.";
        return Err(unlabelled(execution, sample, row, "is selected").with_hint(hint));
    }
    let assignments = target.assignments.iter().filter(|(column, _)| column == name).cloned().collect();
    let whole = TrainingTarget { table: target.table.clone(), assignments, condition: None };
    let known = Selection::new(execution, &[whole], "CALIBRATE")?.tables.remove(0);
    let known = Sample::new(table, sample.column, None, &known.rows, &known.columns[0].1)?;
    let firsts: HashMap<u32, u32> = known.labels.into_iter().collect();
    refuse_unjudged(execution, sample, &firsts)?;
    let sizes = firsts.values().copied().counts();
    sample.labels.iter_mut().for_each(|(row, value)| *value = sizes[&firsts[row]] as u32);
    sample.firsts = firsts;
    Ok(())
}

/// A row without a true value may be another thing, or a copy that nobody looked at.
fn refuse_unjudged(execution: &Execution, sample: &Sample, known: &HashMap<u32, u32>) -> Result<()> {
    let (id, rows) = (ColumnId::new(sample.table, sample.column), sample.rows());
    let (reads, mut names) = (vec![(id, Arc::new(rows.iter().copied().collect::<RowSet>()))], HashMap::default());
    let mut note = |column, row, name| names.extend((column == id).then_some((row, name)));
    execution.snapshot.worlds().likeliest(&reads, execution.control, &mut note)?;
    let sampled: HashSet<u32> = rows.iter().map(|row| names[row]).collect();
    let unjudged = names.iter().filter(|(row, name)| sampled.contains(name) && !known.contains_key(row));
    let Some(row) = unjudged.map(|(&row, _)| row).min() else { return Ok(()) };
    let hint = "Give a true value to each row that is, or seems, one with a sampled row. Select only the sampled rows.";
    Err(unlabelled(execution, sample, row, "is likely one with a sampled row").with_hint(hint))
}

fn unlabelled(execution: &Execution, sample: &Sample, row: u32, role: &str) -> Error {
    let cell = describe_cells(execution.catalog(), [(ColumnId::new(sample.table, sample.column), row)]);
    Code::DATA_EXCEPTION.error(format!("{cell} {role}, and has no true value"))
}
