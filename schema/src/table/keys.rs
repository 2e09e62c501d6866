//! Primary keys and `UNIQUE`.
//!
//! A write's keys must differ from each other and from the table's. The first is free when they ascend, and a sort of
//! their hashes otherwise. The second asks the key's [`Index`], which reads only the segments that could hold them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Result, Violation};
use marginalia_values::show_value;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::Table;
use super::index::{Index, Keys};
use crate::Catalog;

/// Long enough for a small write to be done with an index.
const INDEX_PATIENCE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub kind: KeyKind,
    pub columns: Vec<usize>,
    /// Shared by the snapshots of one table id.
    #[serde(skip)]
    index: Arc<RwLock<Index>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyKind {
    Primary,
    Unique,
    /// `CREATE INDEX`, which constrains nothing.
    Index,
}

/// What stands in the way of a row to be inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    StoredRow(u32),
    /// An earlier row of the same write, which itself had no conflict.
    EarlierRow,
}

impl Key {
    pub(super) fn project(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.columns.iter().map(|&column| columns[column].clone()).collect()
    }

    pub(super) fn forget_index(&mut self) {
        self.index = Arc::default();
    }
}

impl Table {
    /// Without a name, the key gets the one that PostgreSQL would give it.
    pub fn add_key(&mut self, name: Option<String>, kind: KeyKind, columns: Vec<usize>) -> Result<()> {
        let refuse = |message: String| Err(Code::INVALID_TABLE_DEFINITION.error(message));
        let names = columns.iter().map(|&column| &self.columns[column].name).join("_");
        let (_, table) = Catalog::split_name(&self.name);
        let stem = match kind {
            KeyKind::Primary => format!("{table}_pkey"),
            KeyKind::Unique => format!("{table}_{names}_key"),
            KeyKind::Index => format!("{table}_{names}_idx"),
        };
        let is_free = |name: &String| self.keys.iter().all(|key| key.name != *name);
        let mut candidates = std::iter::once(stem.clone()).chain((1..).map(|number| format!("{stem}{number}")));
        let name = name.or_else(|| candidates.find(is_free)).expect("candidates never end");
        if !is_free(&name) {
            return Err(Code::DUPLICATE_OBJECT.error(format!("constraint \"{name}\" already exists")));
        }
        if kind == KeyKind::Primary && !self.primary_key.is_empty() {
            return refuse(format!("multiple primary keys for table \"{}\" are not allowed", self.name));
        }
        if !columns.iter().all_unique() {
            return refuse(format!("a column appears twice in key \"{name}\""));
        }
        let uncertain = columns.iter().map(|&column| &self.columns[column]).find(|column| column.is_uncertain());
        if let Some(column) = uncertain.filter(|_| kind != KeyKind::Index) {
            return refuse(format!("uncertain column \"{}\" cannot be part of a key", column.name));
        }
        let key = Key { name, kind, columns, index: Arc::default() };
        self.check_all_rows(&key)?;
        self.keys.push(key.clone());
        key.columns.iter().filter(|_| kind == KeyKind::Primary).try_for_each(|&it| self.set_nullable(it, false))
    }

    /// False if there is no such key.
    pub fn drop_key(&mut self, name: &str) -> Result<bool> {
        let Some(position) = self.keys.iter().position(|key| key.name == name) else { return Ok(false) };
        if self.keys.remove(position).kind == KeyKind::Primary {
            self.redefined()?;
        }
        Ok(true)
    }

    pub fn unique_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.kind != KeyKind::Index)
    }

    /// The live row that holds each of these values of a unique key's columns, which are of their declared types.
    pub fn find(&self, key: &Key, values: &[ArrayRef]) -> Result<Vec<Option<u32>>> {
        key.index.write().find(self, &key.columns, values)
    }

    /// The same for a primary key of one column.
    pub fn rows_with(&self, keys: &ArrayRef) -> Result<Vec<Option<u32>>> {
        let key = self.unique_keys().find(|key| key.columns == self.primary_key).expect("it has a primary key");
        self.find(key, std::slice::from_ref(keys))
    }

    /// As [`Table::find`] for one value of the key, without blocking. `None` if the index would have to read segments first.
    pub fn find_at_once(&self, key: &Key, value: &[ArrayRef]) -> Result<Option<Option<u32>>> {
        let Some(index) = key.index.try_read_for(INDEX_PATIENCE) else { return Ok(None) };
        // A key is unique, so a row that holds it is the answer however little the index covers.
        let found = index.probe(self, &key.columns, value)?[0];
        Ok((found.is_some() || index.missing(self, &key.columns, &value[0])?.is_empty()).then_some(found))
    }

    /// The unique keys by whose index `=` may be answered: those whose equal values are also the same bytes.
    pub fn searchable_keys(&self) -> impl Iterator<Item = &Key> {
        use DataType::*;
        let is_plain = |&column: &usize| {
            let data_type = &self.columns[column].data_type;
            data_type.is_integer() || matches!(data_type, Utf8View | Binary | Boolean | Date32 | Timestamp(..))
        };
        self.unique_keys().filter(move |key| key.columns.iter().all(is_plain))
    }

    /// Tells for each row of a batch what stands in its way under some unique keys, if the rows are inserted in
    /// order and those with a conflict are left out.
    pub fn conflicts(&self, keys: &[&Key], batch: &[ArrayRef]) -> Result<Vec<Option<Conflict>>> {
        let look_up = |key: &&Key| Ok((Keys::new(&key.project(batch))?, self.find(key, &key.project(batch))?));
        let lookups: Vec<(Keys, Vec<Option<u32>>)> = keys.iter().map(look_up).collect::<Result<_>>()?;
        let mut inserted = HashSet::default();
        let conflict = |row: usize| {
            if let Some(stored) = lookups.iter().find_map(|(_, found)| found[row]) {
                return Some(Conflict::StoredRow(stored));
            }
            let own = lookups.iter().enumerate().filter_map(|(key, (values, _))| Some((key, values.get(row)?)));
            if own.clone().any(|entry| inserted.contains(&entry)) {
                return Some(Conflict::EarlierRow);
            }
            inserted.extend(own);
            None
        };
        Ok((0..batch[0].len()).map(conflict).collect())
    }

    /// Refuses batches of a key's values if one repeats, or is held by a row that the write does not replace.
    pub(super) fn check_key(
        &self,
        key: &Key,
        batches: &[Vec<ArrayRef>],
        is_replaced: impl Fn(u32) -> bool,
        control: &Control,
    ) -> Result<()> {
        self.check_distinct(key, batches)?;
        for values in batches {
            control.check()?;
            let holders = self.find(key, values)?;
            if let Some(row) = holders.iter().position(|holder| holder.is_some_and(|holder| !is_replaced(holder))) {
                return Err(self.duplicate(key, values, row));
            }
        }
        Ok(())
    }

    pub(super) fn check_all_rows(&self, key: &Key) -> Result<()> {
        if key.kind == KeyKind::Index { Ok(()) } else { self.check_distinct(key, &self.live_values(&key.columns)?) }
    }

    fn check_distinct(&self, key: &Key, batches: &[Vec<ArrayRef>]) -> Result<()> {
        if ascend(batches)? {
            return Ok(());
        }
        let (hasher, mut hashes) = (RandomState::default(), Vec::new());
        for values in batches {
            hashes.extend(Keys::new(values)?.iter().map(|(_, bytes)| hasher.hash_one(bytes)));
        }
        hashes.sort_unstable();
        let suspects: HashSet<u64> =
            hashes.into_iter().tuple_windows().filter(|(a, b)| a == b).map(|it| it.0).collect();
        let mut seen = HashSet::default();
        for values in batches.iter().take_while(|_| !suspects.is_empty()) {
            let mut repeats = |bytes: &[u8]| suspects.contains(&hasher.hash_one(bytes)) && !seen.insert(bytes.to_vec());
            if let Some((row, _)) = Keys::new(values)?.iter().find(|(_, bytes)| repeats(bytes)) {
                return Err(self.duplicate(key, values, row));
            }
        }
        Ok(())
    }

    fn duplicate(&self, key: &Key, values: &[ArrayRef], row: usize) -> Error {
        let names = key.columns.iter().map(|&column| &self.columns[column].name).join(", ");
        let plain = values.iter().map(|values| array_value_to_string(values, row).unwrap_or_default()).join(", ");
        let violation = Violation {
            table: Some(self.name.clone()),
            column: None,
            constraint: Some(key.name.clone()),
            detail: Some(format!("Key ({names})=({plain:.1000}) already exists.")),
        };
        let values = values.iter().map(|values| show_value(values, row)).join(", ");
        let name = &key.name;
        Code::UNIQUE_VIOLATION
            .error(format!("duplicate key value violates unique constraint \"{name}\": ({names}) = ({values})"))
            .with_violation(violation)
    }
}

fn ascend(batches: &[Vec<ArrayRef>]) -> Result<bool> {
    // An encoded key is never empty.
    let mut last = Vec::new();
    for values in batches {
        let keys = Keys::new(values)?;
        let mut previous = &last[..];
        if !keys.iter().all(|(_, bytes)| std::mem::replace(&mut previous, bytes) < bytes) {
            return Ok(false);
        }
        last = previous.to_vec();
    }
    Ok(true)
}
