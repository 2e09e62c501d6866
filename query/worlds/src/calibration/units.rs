//! The units in which a table is sampled and labelled: its documents, or else its rows.

use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_schema::{Catalog, Table};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::groups::{GroupColumn, certain, group_keys};

const DOCUMENT: &str = "doc_id";

/// The column that names documents, where the table has one and they are more than its rows.
pub fn default_unit(table: &Table) -> Option<String> {
    let position = table.position(DOCUMENT).ok().filter(|&at| !table.columns[at].is_uncertain())?;
    (table.primary_key != [position]).then(|| DOCUMENT.to_owned())
}

/// Those that name a unit: this one, or without it the primary key.
pub fn unit_columns(table: &Table, unit: Option<&str>) -> Vec<String> {
    let key = || table.primary_key.iter().map(|&key| table.columns[key].name.clone()).collect();
    unit.map_or_else(key, |unit| vec![unit.to_owned()])
}

/// By row number, a hash of these columns as text.
pub fn unit_keys(table: &Table, columns: &[String]) -> Result<Vec<u64>> {
    let mut keys = vec![0; table.row_slots() as usize];
    for column in columns {
        let by = GroupColumn { table: None, column: column.clone() };
        for (key, own) in keys.iter_mut().zip(group_keys(&Catalog::default(), table, &by)?.flatten_ok()) {
            *key = xxh3_64_with_seed(&own?.to_le_bytes(), *key);
        }
    }
    Ok(keys)
}

/// By row number, whether the row is in a unit that a column's weights were fitted to.
pub fn trained_rows(catalog: &Catalog, table: &Table, column: usize) -> Result<Vec<bool>> {
    let trained = catalog.tables.get(&Catalog::trained_table(&table.name, &table.columns[column].name));
    // Once their key is renamed, the units can no longer be told.
    let Some(trained) = trained.filter(|it| it.columns.iter().all(|key| certain(table, &key.name).is_ok())) else {
        return Ok(vec![false; table.row_slots() as usize]);
    };
    let columns = trained.columns.iter().map(|column| column.name.clone()).collect_vec();
    let keys = unit_keys(trained, &columns)?;
    let keys: HashSet<u64> = trained.live_rows().map(|row| keys[row as usize]).collect();
    Ok(unit_keys(table, &columns)?.iter().map(|key| keys.contains(key)).collect())
}
