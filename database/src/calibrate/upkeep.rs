//! A calibration holds for the factors and weights that it was fitted to. When those change, or a column that it names
//! goes, it is fitted to its sample again. Without a sample it is forgotten.

use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::{Control, Result};
use marginalia_grounding::ColumnId;
use marginalia_schema::{Catalog, Dependencies, FactorKind, Table};
use marginalia_worlds::calibration::{Basis, ColumnCalibration, Scheme, group_keys};

use super::sample::Sample;
use super::{FEWEST_UNITS, from_sample};
use crate::execution::Execution;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    NoneWasStored,
    Refitted,
    Forgotten,
}

impl Outcome {
    pub fn tell(self, control: &Control, column: &str) {
        if self == Outcome::Forgotten {
            control.warning(format!(
                "the calibration of column \"{column}\" no longer fits its model, and is dropped; run CALIBRATE on a \
                 random sample of units that trained no weights"
            ));
        }
    }
}

/// Completes the catalog that a statement made of the execution's own.
pub fn maintain(execution: &Execution, catalog: &mut Catalog) -> Result<()> {
    let before = execution.catalog();
    if !catalog.tables.keys().any(|name| Catalog::is_calibration(name)) || are_only_rows_written(before, catalog) {
        return Ok(());
    }
    let mut owned = Vec::new();
    for (_, table, column) in ColumnId::all(&catalog.clone()) {
        let (name, factors) = (&table.columns[column].name, factors(catalog, table));
        if factors.is_empty() && !self::factors(before, table).is_empty() {
            if catalog.tables.contains_key(&Catalog::calibration_table(&table.name, name)) {
                Outcome::Forgotten.tell(execution.control, name);
            }
            continue;
        }
        let stored = Catalog::calibration_table(&table.name, name);
        if let Some(own) =
            ColumnCalibration::of(catalog, table, column).transpose().filter(|_| is_kept(&stored, before, catalog))
        {
            let names_only_columns =
                |own: ColumnCalibration| own.scheme.columns().all(|by| group_keys(catalog, table, &by).is_ok());
            if !own.is_ok_and(names_only_columns) || !is_same_model(table, before, catalog) {
                refit(execution, catalog, &table.name, name)?.tell(execution.control, name);
            }
        }
        // Another statement may have changed the table of parameters, and must leave one that can be read.
        if catalog.tables.contains_key(&stored) && !is_kept(&stored, before, catalog) {
            ColumnCalibration::of(catalog, table, column)?;
        }
        owned.extend(catalog.tables.contains_key(&stored).then(|| Catalog::sample_table(&table.name, name)));
        owned.extend([stored, Catalog::trained_table(&table.name, name)]);
    }
    catalog.tables.retain(|name, _| !Catalog::is_calibration(name) || owned.contains(name));
    Ok(())
}

fn are_only_rows_written(before: &Catalog, after: &Catalog) -> bool {
    let is_declared_alike = |(name, old): (&String, &Arc<Table>)| match Catalog::split_name(name).0 {
        "public" => after.tables.get(name).is_some_and(|new| new.id == old.id),
        _ => is_kept(name, before, after),
    };
    before.tables.iter().all(is_declared_alike) && before.factors == after.factors
}

fn is_kept(table: &str, before: &Catalog, after: &Catalog) -> bool {
    before.tables.get(table).zip(after.tables.get(table)).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
}

/// The names of those that bear on a table. Assertions are like evidence, and no part of a model.
fn factors(catalog: &Catalog, table: &Table) -> Vec<String> {
    let network = Dependencies::new(catalog).of([table.name.as_str()]);
    network
        .factors
        .into_iter()
        .filter(|(_, factor)| factor.kind != FactorKind::Assertion)
        .map(|(name, _)| name)
        .collect()
}

fn is_same_model(table: &Table, before: &Catalog, after: &Catalog) -> bool {
    let is_same = |name: &String| {
        let weights = Catalog::weights_table(name);
        before.factors[name].sql == after.factors[name].sql
            && (is_kept(&weights, before, after) || !after.tables.contains_key(&weights))
    };
    let names = factors(after, table);
    names == factors(before, table) && names.iter().all(is_same)
}

/// Removes a column's calibration, and gives its sample.
pub fn forget(catalog: &mut Catalog, table: &str, column: &str) -> Option<Arc<Table>> {
    catalog.tables.remove(&Catalog::calibration_table(table, column));
    catalog.tables.remove(&Catalog::sample_table(table, column))
}

/// Replaces a column's calibration by one that is fitted to what is left of its sample.
pub fn refit(execution: &Execution, catalog: &mut Catalog, table: &str, name: &str) -> Result<Outcome> {
    let table = catalog.table(table)?.clone();
    let column = table.position(name)?;
    let former = match ColumnCalibration::of(catalog, &table, column) {
        Ok(None | Some(ColumnCalibration { basis: Basis::Assumed, .. })) => return Ok(Outcome::NoneWasStored),
        former => former.ok().flatten(),
    };
    let Some((stored, former)) = forget(catalog, &table.name, name).zip(former) else { return Ok(Outcome::Forgotten) };
    let execution = execution.with_catalog(catalog.clone());
    let by = former.scheme.by.into_iter().filter(|by| group_keys(catalog, &table, by).is_ok()).collect_vec();
    let fitted = Sample::read(&stored, &table, column, former.scheme.unit).and_then(|mut sample| {
        sample.remove_flawed(catalog)?;
        if sample.units() < FEWEST_UNITS {
            return Ok(Outcome::Forgotten);
        }
        from_sample(&execution, catalog, &sample, Scheme { unit: sample.unit.clone(), by }).map(|()| Outcome::Refitted)
    });
    // The new model may await training, or lack a column of the sample. That does not refuse the change.
    execution.control.check().map(|()| fitted.unwrap_or(Outcome::Forgotten))
}
