//! What `TRAIN` leaves for calibration: which units it has seen, and how weights err on those that they have not.

use itertools::Itertools;
use marginalia_base::{Control, Result};
use marginalia_dialect::TrainingTarget;
use marginalia_grounding::ColumnId;
use marginalia_schema::{Catalog, Dependencies};
use marginalia_worlds::calibration::units::{default_unit, trained_rows, unit_columns};
use marginalia_worlds::calibration::{self, Basis, LabelledRows, Scheme};
use xxhash_rust::xxh3::xxh3_64;

use super::sample::{Sample, copy};
use super::{check_column, scheme, upkeep};
use crate::execution::Execution;
use crate::train::folds::Fold;
use crate::train::selection::Selection;

/// With fewer, each fold lacks so much that its weights err unlike the final ones.
const FEWEST_UNITS: usize = 10;
/// Of more true values, a random part calibrates.
const MOST_LABELS: usize = 1 << 17;

/// `catalog` has the new weights. They `build` on the old ones, or were fitted from zero.
pub fn after_training(
    execution: &Execution,
    catalog: &mut Catalog,
    (selection, targets): (&Selection, &[TrainingTarget]),
    folds: &[Fold],
    builds: bool,
) -> Result<()> {
    for (selected, target) in selection.tables.iter().zip(targets) {
        let table = &selected.table;
        for (column, values) in selected.columns.iter().filter(|(column, _)| check_column(table, *column).is_ok()) {
            let sample = Sample::new(table, *column, default_unit(table), &selected.rows, values)?;
            record(catalog, &sample, builds, execution.control)?;
            let former = upkeep::refit(execution, catalog, &table.name, &table.columns[*column].name)?;
            if former == upkeep::Outcome::Refitted {
                continue;
            }
            // A fold alone may break an assertion that all the rows keep. The new weights are no worse for that.
            let fitted = from_folds(execution, catalog, sample, target, folds);
            execution.control.check()?;
            if !fitted.unwrap_or(false) {
                former.tell(execution.control, &table.columns[*column].name);
            }
        }
    }
    Ok(())
}

/// Stores the units that have trained the column's weights.
fn record(catalog: &mut Catalog, sample: &Sample, builds: bool, control: &Control) -> Result<()> {
    let (table, mut rows) = (sample.table, sample.rows());
    if builds {
        let is_trained = trained_rows(catalog, table, sample.column)?;
        rows.extend(table.live_rows().filter(|&row| is_trained[row as usize]));
    }
    let rows = rows.into_iter().unique_by(|&row| sample.unit_of(row)).collect_vec();
    let columns = table.positions(unit_columns(table, sample.unit.as_deref()))?;
    let name = Catalog::trained_table(&table.name, &table.columns[sample.column].name);
    catalog.put_table(copy(table, &columns, &rows, name, control)?);
    Ok(())
}

/// Whether the folds sufficed.
fn from_folds(
    execution: &Execution,
    catalog: &mut Catalog,
    mut sample: Sample,
    target: &TrainingTarget,
    folds: &[Fold],
) -> Result<bool> {
    let (table, control) = (sample.table, execution.control);
    // A fold holds out whole clusters, which are no sample of rows.
    let network = Dependencies::new(catalog).of([table.name.as_str()]);
    if ColumnId::all(&network).any(|(_, table, column)| table.columns[column].is_cluster()) {
        return Ok(false);
    }
    let kept_share = MOST_LABELS as f64 / sample.labels.len() as f64;
    let is_kept = |row: u32| xxh3_64(&sample.unit_of(row).to_le_bytes()) as f64 <= kept_share * u64::MAX as f64;
    let held_out = |fold: &Fold| {
        let is_held_out = |row: u32| fold.held_out[&table.name].binary_search(&row).is_ok();
        sample.labels.iter().copied().filter(|&(row, _)| is_kept(row) && is_held_out(row)).collect_vec()
    };
    let by_fold = folds.iter().map(held_out).collect_vec();
    sample.labels = by_fold.concat();
    if sample.units() < FEWEST_UNITS {
        return Ok(false);
    }
    let alone = |(fold, labels): (&Fold, Vec<(u32, u32)>)| {
        let mut catalog = fold.catalog.clone();
        upkeep::forget(&mut catalog, &table.name, &table.columns[sample.column].name);
        let own = catalog.table_mut(&table.name)?;
        let is_other = |row: &u32| labels.binary_search_by_key(row, |&(own, _)| own).is_err();
        own.delete(&table.live_rows().filter(is_other).collect_vec())?;
        // Deleting may have given them other numbers.
        let rows = own.live_rows().collect_vec();
        sample.set_evidence_aside(own, &rows, control)?;
        let labels = rows.into_iter().zip(labels.iter().map(|&(_, value)| value)).collect();
        Ok(LabelledRows { catalog, labels, firsts: Default::default() })
    };
    let labelled = folds.iter().zip(by_fold).filter(|(_, labels)| !labels.is_empty()).map(alone);
    let labelled: Vec<_> = labelled.collect::<Result<_>>()?;
    let scheme = Scheme { unit: sample.unit.clone(), by: scheme::groups(execution, &sample, target, "")? };
    let worlds = execution.snapshot.worlds();
    catalog.put_table(calibration::fit(worlds, (table, sample.column), (Basis::Training, scheme), &labelled, control)?);
    Ok(true)
}
