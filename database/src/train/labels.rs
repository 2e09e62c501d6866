//! The true values of a selection, one by one.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::selection::Selection;

/// One true value, by its places among the selection's tables, and that table's columns and rows.
#[derive(Clone, Copy)]
pub struct Label {
    pub table: usize,
    pub column: usize,
    pub row: usize,
    /// Of its table, column, key and value as text, which stay the same from one release to the next.
    pub hash: u64,
}

pub fn of(selection: &Selection) -> Result<Vec<Label>> {
    let mut labels = Vec::new();
    for (number, selected) in selection.tables.iter().enumerate() {
        let table = &selected.table;
        let mut keys = vec![xxh3_64(table.name.as_bytes()); selected.rows.len()];
        for &key in &table.primary_key {
            mix(&mut keys, &table.gather(key, &selected.rows)?)?;
        }
        let hashes = selected.columns.iter().map(|(position, values)| {
            let column = &table.columns[*position];
            let mut hashes = keys.iter().map(|&key| xxh3_64_with_seed(column.name.as_bytes(), key)).collect_vec();
            mix(&mut hashes, values).map(|()| hashes)
        });
        let hashes: Vec<Vec<u64>> = hashes.try_collect()?;
        labels.extend(selected.cells().map(|(column, row)| Label {
            table: number,
            column,
            row,
            hash: hashes[column][row],
        }));
    }
    Ok(labels)
}

fn mix(hashes: &mut [u64], values: &ArrayRef) -> Result<()> {
    let texts =
        cast(values, &DataType::Utf8View).or_else(|_| marginalia_values::assign(values, &DataType::Utf8View))?;
    for (hash, text) in hashes.iter_mut().zip(texts.as_string_view()) {
        *hash = xxh3_64_with_seed(text.unwrap_or_default().as_bytes(), *hash);
    }
    Ok(())
}
