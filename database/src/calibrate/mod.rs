//! `CALIBRATE`, and the calibration that `TRAIN` makes by itself. Here they get their labels; `worlds` fits them.

mod clusters;
mod sample;
mod scheme;
mod training;
mod upkeep;

use marginalia_base::{Code, OptionList, Result};
use marginalia_dialect::TrainingTarget;
use marginalia_schema::{Catalog, Table};
use marginalia_worlds::calibration::{self, Basis, LabelledRows, Scheme};

use self::sample::{Flaw, Sample};
pub use self::training::after_training;
pub use self::upkeep::maintain;
use crate::execution::Execution;
use crate::train::selection::Selection;

/// Fewer units say too little of how units differ.
const FEWEST_UNITS: usize = 5;

/// Returns the number of true values.
pub fn execute(
    execution: &Execution,
    catalog: &mut Catalog,
    targets: &[TrainingTarget],
    options: &OptionList,
) -> Result<usize> {
    options.refuse_unknown("CALIBRATE", &["unit", "by"])?;
    let selection = Selection::new(execution, targets, "CALIBRATE")?;
    for (selected, target) in selection.tables.iter().zip(targets) {
        let (table, unit) = (&selected.table, scheme::unit(&selected.table, options.text("unit"))?);
        for (column, values) in &selected.columns {
            check_column(table, *column)?;
            let mut sample = Sample::new(table, *column, unit.clone(), &selected.rows, values)?;
            if let Some(flaw) = sample.remove_flawed(execution.catalog())? {
                return Err(sample.refusal(flaw));
            }
            if table.columns[*column].is_cluster() {
                clusters::measure(execution, &mut sample, target)?;
            }
            if sample.units() < FEWEST_UNITS {
                return Err(sample.refusal(Flaw::TooFew));
            }
            let left_out = sample.unlabelled_units(&selected.rows);
            if left_out > 0 && target.condition.is_some() {
                execution.control.notice(format!("{left_out} selected units have no true value, and are left out"));
            }
            let by = match (table.columns[*column].is_cluster(), options.text("by")) {
                (false, named) => scheme::groups(execution, &sample, target, named.unwrap_or_default())?,
                (true, None) => Vec::new(),
                (true, Some(_)) => return Err(Code::FEATURE_NOT_SUPPORTED.error("a cluster column has no groups")),
            };
            from_sample(execution, catalog, &sample, Scheme { unit: unit.clone(), by })?;
        }
    }
    Ok(selection.true_values())
}

fn check_column(table: &Table, column: usize) -> Result<()> {
    if !Catalog::is_temporary(&table.name) {
        return Ok(());
    }
    let name = &table.columns[column].name;
    let message = format!("column \"{name}\" is in a temporary table, so it cannot be calibrated");
    Err(Code::FEATURE_NOT_SUPPORTED.error(message))
}

/// Stores the sample too, so that other weights can be calibrated on it. Not so the sizes of clusters, which new rows change.
fn from_sample(execution: &Execution, catalog: &mut Catalog, sample: &Sample, scheme: Scheme) -> Result<()> {
    let (table, column, control) = (sample.table, sample.column, execution.control);
    let mut free = execution.catalog().clone();
    sample.set_evidence_aside(free.table_mut(&table.name)?, &sample.rows(), control)?;
    let labelled = [LabelledRows { catalog: free, labels: sample.labels.clone(), firsts: sample.firsts.clone() }];
    let worlds = execution.snapshot.worlds();
    catalog.put_table(calibration::fit(worlds, (table, column), (Basis::Sample, scheme), &labelled, control)?);
    if !table.columns[column].is_cluster() {
        catalog.put_table(sample.stored(control)?);
    }
    Ok(())
}
