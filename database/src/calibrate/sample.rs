//! The true values of one column in some of its units.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::datatypes::UInt32Type;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_schema::{Catalog, Column, Table};
use marginalia_values::show_value;
use marginalia_worlds::calibration::units::{trained_rows, unit_columns, unit_keys};

use super::FEWEST_UNITS;

pub struct Sample<'a> {
    pub table: &'a Table,
    pub column: usize,
    /// The column whose values are the units. Without one, each row is.
    pub unit: Option<String>,
    /// A row, and its true value's place in the column's domain, or a number for its true cluster. The rows ascend.
    pub labels: Vec<(u32, u32)>,
    /// For a cluster column, the first row of each labelled one's true cluster.
    pub firsts: HashMap<u32, u32>,
    /// Of the unit of each row of the table, by its number.
    keys: Vec<u64>,
}

/// Why labels are no sample. A unit is given by one of its rows.
pub enum Flaw {
    Partial(u32),
    Trained(u32),
    TooFew,
}

impl<'a> Sample<'a> {
    /// `values` has one for each of the rows, which may be NULL.
    pub fn new(table: &'a Table, column: usize, unit: Option<String>, rows: &[u32], values: &ArrayRef) -> Result<Self> {
        let places = match table.columns[column].is_cluster() {
            true => Arc::new(UInt32Array::from(table.rows_with(values)?)),
            false => table.columns[column].encode(values)?,
        };
        let labels = rows.iter().zip(places.as_primitive::<UInt32Type>()).filter_map(|(&row, it)| Some((row, it?)));
        let keys = match &unit {
            Some(unit) => unit_keys(table, std::slice::from_ref(unit))?,
            None => (0..table.row_slots().into()).collect(),
        };
        Ok(Sample { table, column, unit, labels: labels.sorted_unstable().collect(), firsts: HashMap::default(), keys })
    }

    /// As much of a [stored](Sample::stored) one as is still in the table.
    pub fn read(stored: &Table, table: &'a Table, column: usize, unit: Option<String>) -> Result<Self> {
        let (key, name) = (unit_columns(table, None), &table.columns[column].name);
        let (stored_keys, keys) = (unit_keys(stored, &key)?, unit_keys(table, &key)?);
        let places: HashMap<u64, u32> = stored.live_rows().map(|row| (stored_keys[row as usize], row)).collect();
        let found = table.live_rows().filter_map(|row| Some((row, *places.get(&keys[row as usize])?)));
        let (rows, places): (Vec<u32>, Vec<u32>) = found.unzip();
        Sample::new(table, column, unit, &rows, &stored.gather(stored.position(name)?, &places)?)
    }

    /// Each row's key and true value.
    pub fn stored(&self, control: &Control) -> Result<Table> {
        let (table, column) = (self.table, &self.table.columns[self.column]);
        let places: ArrayRef = Arc::new(UInt32Array::from_iter_values(self.labels.iter().map(|&(_, place)| place)));
        let name = Catalog::sample_table(&table.name, &column.name);
        let mut stored = copy(table, &table.primary_key, &self.rows(), name, control)?;
        let declared = Column::new(&column.name, column.data_type.clone());
        stored.put_column(stored.columns.len(), declared, &column.decode(&places)?)?;
        Ok(stored)
    }

    pub fn rows(&self) -> Vec<u32> {
        self.labels.iter().map(|&(row, _)| row).collect()
    }

    pub fn unit_of(&self, row: u32) -> u64 {
        let first = self.firsts.get(&row).filter(|_| self.unit.is_none());
        self.keys[*first.unwrap_or(&row) as usize]
    }

    pub fn units(&self) -> usize {
        self.labels.iter().map(|&(row, _)| self.unit_of(row)).unique().count()
    }

    /// Of those that hold these rows.
    pub fn unlabelled_units(&self, rows: &[u32]) -> usize {
        rows.iter().map(|&row| self.unit_of(row)).unique().count() - self.units()
    }

    /// Removes the units that are partly labelled, or that trained the weights, and tells of one.
    pub fn remove_flawed(&mut self, catalog: &Catalog) -> Result<Option<Flaw>> {
        let (rows, is_trained) = (self.rows(), trained_rows(catalog, self.table, self.column)?);
        let units: HashSet<u64> = rows.iter().map(|&row| self.unit_of(row)).collect();
        let (mut flawed, mut first) = (HashSet::default(), None);
        for row in self.table.live_rows().filter(|&row| units.contains(&self.keys[row as usize])) {
            let flaw = match rows.binary_search(&row) {
                _ if is_trained[row as usize] => Flaw::Trained(row),
                Err(_) => Flaw::Partial(row),
                Ok(_) => continue,
            };
            first.get_or_insert(flaw);
            flawed.insert(self.keys[row as usize]);
        }
        self.labels.retain(|&(row, _)| !flawed.contains(&self.keys[row as usize]));
        Ok(first)
    }

    /// In a copy of the table.
    pub fn set_evidence_aside(&self, table: &mut Table, rows: &[u32], control: &Control) -> Result<()> {
        let nulls = new_null_array(&table.columns[self.column].data_type, rows.len());
        table.update(rows, &[(self.column, nulls)], control)
    }

    pub fn refusal(&self, flaw: Flaw) -> Error {
        let key = |columns: Vec<String>, row: u32| {
            let value = |name: &String| self.table.gather(self.table.position(name)?, &[row]);
            let shown =
                columns.iter().filter_map(|name| Some(format!("{name} = {}", show_value(&value(name).ok()?, 0))));
            shown.format(", ").to_string()
        };
        let unit = |row: u32| key(unit_columns(self.table, self.unit.as_deref()), row);
        let (message, hint) = match flaw {
            Flaw::Partial(row) => (
                format!(
                    "the unit with {} is partly labelled: the row with {} has no true value, or is not selected",
                    unit(row),
                    key(unit_columns(self.table, None), row)
                ),
                "Label each sampled unit in full. If smaller units were sampled, name them: WITH (unit = 'column').",
            ),
            Flaw::Trained(row) => (
                format!("the unit with {} trained the weights, so it would flatter them", unit(row)),
                "audit('table', 30) draws its sample from the other units.",
            ),
            Flaw::TooFew => (
                format!("a sample needs at least {FEWEST_UNITS} units, and this has {}", self.units()),
                "Label more, or sample smaller units and name them: WITH (unit = 'column').",
            ),
        };
        Code::DATA_EXCEPTION.error(message).with_hint(hint)
    }
}

/// A table of some of the columns and rows of another, without their constraints.
pub fn copy(table: &Table, columns: &[usize], rows: &[u32], name: String, control: &Control) -> Result<Table> {
    let declared = columns.iter().map(|&at| Column::new(&table.columns[at].name, table.columns[at].data_type.clone()));
    let mut copy = Table::new(name, declared.collect())?;
    copy.insert(vec![columns.iter().map(|&at| table.gather(at, rows)).try_collect()?], control)?;
    Ok(copy)
}
