//! Which partitions of a derivation a write has changed, and their rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Error, Result};
use marginalia_planner::from_datafusion;
use marginalia_planner::tables::{Stored, one_of};
use marginalia_schema::{Derivation, SEGMENT_ROWS, Table};

/// Past this many, the search for their rows skips only what is outside the least and the greatest.
const MAX_LISTED_PARTITIONS: usize = 10_000;

/// Some partitions, in order.
#[derive(Clone, Default)]
pub struct Partitions {
    /// Column by column. With no column, it is all of them.
    values: Vec<ArrayRef>,
    /// How many rows of each have changed.
    sizes: Vec<usize>,
}

impl Partitions {
    /// `None` if none has changed.
    pub fn changed(derivation: &Derivation, old: &Arc<Table>, new: &Arc<Table>) -> Result<Option<Partitions>> {
        let lone = unmatched_rows(&derivation.columns, old, new)?;
        if lone.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        if derivation.partition.is_empty() {
            return Ok(Some(Partitions::default()));
        }
        let converter = converter(&gather(new, &derivation.partition, &[])?)?;
        let mut sizes: BTreeMap<Box<[u8]>, usize> = BTreeMap::new();
        for (table, rows) in std::iter::zip([old, new], &lone) {
            for rows in rows.chunks(SEGMENT_ROWS) {
                let values = converter.convert_columns(&gather(table, &derivation.partition, rows)?)?;
                for (count, partition) in values.iter().dedup_with_count() {
                    *sizes.entry(partition.data().into()).or_default() += count;
                }
            }
        }
        let parser = converter.parser();
        let values = converter.convert_rows(sizes.keys().map(|bytes| parser.parse(bytes)))?;
        Ok(Some(Partitions { values, sizes: sizes.into_values().collect() }))
    }

    /// In runs of at least this many changed rows, but for the last.
    pub fn runs(&self, rows: usize) -> Vec<Partitions> {
        let (mut runs, mut start, mut sum) = (Vec::new(), 0, 0);
        for (last, size) in self.sizes.iter().enumerate() {
            sum += size;
            if sum >= rows || last + 1 == self.sizes.len() {
                let values = self.values.iter().map(|values| values.slice(start, last + 1 - start)).collect();
                runs.push(Partitions { values, sizes: self.sizes[start..=last].to_vec() });
                (start, sum) = (last + 1, 0);
            }
        }
        if runs.is_empty() { vec![self.clone()] } else { runs }
    }

    /// Their rows in a table that holds the values in these columns.
    pub fn rows(&self, table: &Arc<Table>, columns: &[String]) -> Result<Vec<u32>> {
        if self.values.is_empty() {
            return Ok(table.live_rows().collect());
        }
        let convert = |(name, values): (&String, _)| table.columns[table.position(name)?].convert(values);
        let values: Vec<ArrayRef> = std::iter::zip(columns, &self.values).map(convert).try_collect()?;
        let conditions: Vec<Expr> = std::iter::zip(columns, &values).map(covering).try_collect()?;
        let covered = Stored::new(table.clone()).select(&conditions)?.rows().collect_vec();

        let converter = converter(&values)?;
        let (wanted, found) = (converter.convert_columns(&values)?, gather(table, columns, &covered)?);
        let (wanted, found): (HashSet<_>, _) = (wanted.iter().collect(), converter.convert_columns(&found)?);
        Ok(std::iter::zip(covered, &found).filter(|(_, values)| wanted.contains(values)).map(|(row, _)| row).collect())
    }
}

pub fn gather(table: &Table, columns: &[String], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| table.gather(table.position(column)?, rows)).collect()
}

/// The rows of each version of a table that have no equal, in these columns, in the other.
pub fn unmatched_rows(columns: &[String], old: &Arc<Table>, new: &Arc<Table>) -> Result<[Vec<u32>; 2]> {
    if Arc::ptr_eq(old, new) {
        return Ok(Default::default());
    }
    // Under a new id the rows have new numbers, and only their values can tell what stayed.
    let written = (old.id == new.id).then(|| new.changed_rows(old)).transpose()?;
    let rows = [old, new].map(|table| match &written {
        Some(rows) => rows.iter().copied().filter(|&row| table.is_live(row)).collect_vec(),
        None => table.live_rows().collect(),
    });
    if rows.iter().any(Vec::is_empty) {
        return Ok(rows);
    }
    let values = [gather(old, columns, &rows[0])?, gather(new, columns, &rows[1])?];
    let converter = converter(&values[1])?;
    let encoded = [converter.convert_columns(&values[0])?, converter.convert_columns(&values[1])?];
    Ok([0, 1].map(|side| {
        let mut others = encoded[1 - side].iter().counts();
        let mut has_twin = |values| others.get_mut(&values).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        let rows = std::iter::zip(&rows[side], &encoded[side]).filter(|(_, values)| !has_twin(*values));
        rows.map(|(&row, _)| row).collect_vec()
    }))
}

fn converter(columns: &[ArrayRef]) -> Result<RowConverter> {
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone()));
    RowConverter::new(fields.collect()).map_err(Error::from)
}

/// A condition that these values meet.
fn covering((column, values): (&String, &ArrayRef)) -> Result<Expr> {
    let (column, has_null, values) = (ident(column), values.null_count() > 0, std::slice::from_ref(values));
    let converter = converter(values)?;
    let values =
        converter.convert_rows(converter.convert_columns(values)?.iter().dedup().sorted_unstable().dedup())?.remove(0);
    if values.len() <= MAX_LISTED_PARTITIONS {
        return one_of(column, &values);
    }
    let bound = |row| ScalarValue::try_from_array(&values, row).map(lit).map_err(from_datafusion);
    let within = column.clone().gt_eq(bound(values.null_count())?).and(column.clone().lt_eq(bound(values.len() - 1)?));
    Ok(if has_null { within.or(column.is_null()) } else { within })
}
