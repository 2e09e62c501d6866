//! Which partitions of a derivation a write has changed, and their rows.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Error, Result};
use marginalia_planner::from_datafusion;
use marginalia_planner::tables::{Stored, one_of};
use marginalia_schema::{Derivation, Table};

/// Past this many, the search for their rows skips only what is outside the least and the greatest.
const MAX_LISTED_PARTITIONS: usize = 10_000;

/// The values of some partitions, column by column. With no column, it is all of them.
#[derive(Default)]
pub struct Partitions(Vec<ArrayRef>);

impl Partitions {
    /// `None` if none has changed.
    pub fn changed(derivation: &Derivation, old: &Arc<Table>, new: &Arc<Table>) -> Result<Option<Partitions>> {
        let lone = unmatched_rows(&derivation.columns, old, new)?;
        if lone.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let values = |column: &String| {
            let values = [old.gather(old.position(column)?, &lone[0])?, new.gather(new.position(column)?, &lone[1])?];
            Ok(concat(&[&values[0], &values[1]])?)
        };
        Ok(Some(Partitions(derivation.partition.iter().map(values).collect::<Result<_>>()?)))
    }

    /// Their rows in a table that holds the values in these columns.
    pub fn rows(&self, table: &Arc<Table>, columns: &[String]) -> Result<Vec<u32>> {
        if self.0.is_empty() {
            return Ok(table.live_rows().collect());
        }
        let convert = |(name, values): (&String, _)| table.columns[table.position(name)?].convert(values);
        let values: Vec<ArrayRef> = std::iter::zip(columns, &self.0).map(convert).try_collect()?;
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
    let written = (old.id == new.id).then(|| new.changed_rows(old));
    let rows = [old, new].map(|table| match &written {
        Some(rows) => rows.iter().copied().filter(|&row| table.is_live(row)).collect_vec(),
        None => table.live_rows().collect(),
    });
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
    let values = converter.convert_rows(converter.convert_columns(values)?.iter().sorted_unstable().dedup())?.remove(0);
    if values.len() <= MAX_LISTED_PARTITIONS {
        return one_of(column, &values);
    }
    let bound = |row| ScalarValue::try_from_array(&values, row).map(lit).map_err(from_datafusion);
    let within = column.clone().gt_eq(bound(values.null_count())?).and(column.clone().lt_eq(bound(values.len() - 1)?));
    Ok(if has_null { within.or(column.is_null()) } else { within })
}
