//! The groups in which a column's rows may err differently. A group's key is a hash of its value as text.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::arrow::array::{Array, ArrayRef};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_schema::{Catalog, Table};
use marginalia_values::{cast, printer, working_type};
use xxhash_rust::xxh3::xxh3_64;

use super::units::default_unit;

/// The key of the group of NULL.
const NULL: u64 = 0;

/// A certain column of the calibrated table, or of its table of documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupColumn {
    /// The table of documents.
    pub table: Option<String>,
    pub column: String,
}

/// What a calibration tells rows apart by.
#[derive(Clone, Debug, Default)]
pub struct Scheme {
    /// The column whose values are the units. Without one, each row is.
    pub unit: Option<String>,
    pub by: Vec<GroupColumn>,
}

impl Scheme {
    /// In the order of the calibration's groupings.
    pub fn columns(&self) -> impl Iterator<Item = GroupColumn> {
        self.unit.iter().map(|unit| GroupColumn { table: None, column: unit.clone() }).chain(self.by.clone())
    }
}

impl fmt::Display for GroupColumn {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.table.iter().try_for_each(|table| write!(formatter, "{table}."))?;
        formatter.write_str(&self.column)
    }
}

/// The key of each row of a table, by its number, one segment at a time.
pub fn group_keys<'a>(
    catalog: &Catalog,
    table: &'a Table,
    by: &GroupColumn,
) -> Result<impl Iterator<Item = Result<Vec<u64>>> + use<'a>> {
    let grouper = Grouper::new(catalog, table, by)?;
    Ok((0..table.segments().len()).map(move |segment| grouper.keys(table, segment)))
}

/// Each group's share of the table's rows.
pub fn group_shares(catalog: &Catalog, table: &Table, by: &GroupColumn) -> Result<BTreeMap<u64, f64>> {
    let mut counts: HashMap<u64, usize> = HashMap::default();
    for (segment, keys) in table.segments().iter().zip(group_keys(catalog, table, by)?) {
        let live = keys?.into_iter().enumerate().filter(|(offset, _)| segment.is_live(*offset));
        live.map(|(_, key)| key).dedup_with_count().for_each(|(count, key)| *counts.entry(key).or_default() += count);
    }
    Ok(counts.into_iter().map(|(key, count)| (key, count as f64 / table.row_count() as f64)).collect())
}

pub(super) struct Grouper {
    position: usize,
    /// From the key of a document to that of its group.
    through: Option<HashMap<u64, u64>>,
}

impl Grouper {
    pub fn new(catalog: &Catalog, table: &Table, by: &GroupColumn) -> Result<Grouper> {
        let Some(documents) = by.table.as_ref().map(|name| catalog.table(name)).transpose()? else {
            return Ok(Grouper { position: certain(table, &by.column)?, through: None });
        };
        let [key] = documents.primary_key[..] else {
            let message =
                format!("table \"{}\" needs a primary key of one column, to describe documents", documents.name);
            return Err(Code::INVALID_TABLE_DEFINITION.error(message));
        };
        let (position, mut through) = (certain(documents, &by.column)?, HashMap::default());
        for segment in documents.segments() {
            through.extend(std::iter::zip(keys(&segment.live_values(key)?)?, keys(&segment.live_values(position)?)?));
        }
        // Two tables whose keys are both called `id` are linked by `doc_id`.
        let name = &documents.columns[key].name;
        let is_link = table.position(name).is_ok_and(|at| table.primary_key != [at]);
        let link = default_unit(table).filter(|_| !is_link).unwrap_or_else(|| name.clone());
        Ok(Grouper { position: certain(table, &link)?, through: Some(through) })
    }

    /// Deleted rows included.
    pub fn keys(&self, table: &Table, segment: usize) -> Result<Vec<u64>> {
        let mut keys = keys(&table.segments()[segment].column(self.position)?)?;
        if let Some(through) = &self.through {
            keys.iter_mut().for_each(|key| *key = through.get(key).copied().unwrap_or(NULL));
        }
        Ok(keys)
    }
}

/// The position of a column that may group rows.
pub fn certain(table: &Table, column: &str) -> Result<usize> {
    let position = table.position(column)?;
    if table.columns[position].is_uncertain() {
        return Err(Code::WRONG_OBJECT_TYPE.error(format!("column \"{column}\" is uncertain, so it cannot group rows")));
    }
    Ok(position)
}

pub(super) fn key(text: Option<&str>) -> u64 {
    text.map_or(NULL, |text| xxh3_64(text.as_bytes()))
}

fn keys(values: &ArrayRef) -> Result<Vec<u64>> {
    each_as_text(values, key)
}

pub(super) fn each_as_text<T>(values: &ArrayRef, mut read: impl FnMut(Option<&str>) -> T) -> Result<Vec<T>> {
    let values = cast(values, &working_type(values.data_type()))?;
    let (print, mut text) = (printer(&values)?, String::new());
    let one = |row: usize| {
        if values.is_null(row) {
            return read(None);
        }
        text.clear();
        print(row, &mut text);
        read(Some(&text))
    };
    Ok((0..values.len()).map(one).collect())
}
