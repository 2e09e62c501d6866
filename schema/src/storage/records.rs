//! The layout of the data file: a catalog as records in `redb` tables. Declarations are JSON, and arrays are IPC.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashSet;
use marginalia_base::{Cache, Code, Control, Error};
use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::DataFile;
use super::segments::{self, Written};
use super::{Fault, damaged, ipc};
use crate::{Catalog, ColumnKind, Table};

/// Raised with any change that an older program would misread. Version 2 added cluster columns, and version 4 chunks.
pub const FORMAT_VERSION: u64 = 4;
/// From this version on, the SQL of definitions means what it does in PostgreSQL.
pub const POSTGRES_SQL: u64 = 3;

type Declarations = TableDefinition<'static, &'static str, &'static str>;

const HEADER: TableDefinition<&str, u64> = TableDefinition::new("header");
const TABLES: Declarations = TableDefinition::new("tables");
const VIEWS: Declarations = TableDefinition::new("views");
const FACTORS: Declarations = TableDefinition::new("factors");
const MODELS: Declarations = TableDefinition::new("models");
/// By a table's id and the number of a column.
const DOMAINS: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("domains");

/// Which file this is, and how many commits it has seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub file: u64,
    pub commits: u64,
}

impl Stamp {
    pub fn first() -> Self {
        Stamp { file: RandomState::new().hash_one(SystemTime::now()), commits: 0 }
    }
}

/// Also checks the format's version.
pub fn stamp(file: &redb::Database) -> Result<Stamp, Fault> {
    let header = file.begin_read()?.open_table(HEADER).map_err(damaged)?;
    let field = |name| Ok::<_, Fault>(header.get(name)?.ok_or_else(|| damaged("its header is incomplete"))?.value());
    match field("format")? {
        1..=FORMAT_VERSION => Ok(Stamp { file: field("file")?, commits: field("commits")? }),
        other => Err(Code::FEATURE_NOT_SUPPORTED
            .error(format!("the data folder has format version {other}, and this program reads up to {FORMAT_VERSION}"))
            .into()),
    }
}

/// The last commit, and the version of its format.
pub fn read(database: &redb::Database, file: &Arc<DataFile>, cache: &Arc<Cache>) -> Result<(Catalog, u64), Fault> {
    let transaction = database.begin_read()?;
    let version = transaction.open_table(HEADER)?.get("format")?.map_or(0, |version| version.value());
    let mut tables: BTreeMap<String, Arc<Table>> = read_declarations(&transaction, TABLES)?;
    tables.values_mut().try_for_each(|table| read_domains(&transaction, Arc::make_mut(table)))?;
    let mut empty = tables.values_mut().map(Arc::make_mut);
    match segments::is_unchunked(&transaction)? {
        true => empty.try_for_each(|table| segments::read_unchunked(&transaction, table))?,
        false => segments::read(&transaction, empty, file, cache)?,
    }
    let (views, factors) = (read_declarations(&transaction, VIEWS)?, read_declarations(&transaction, FACTORS)?);
    Ok((Catalog { tables, views, factors, models: read_declarations(&transaction, MODELS)? }, version))
}

fn read_declarations<T: DeserializeOwned>(
    transaction: &ReadTransaction,
    records: Declarations,
) -> Result<BTreeMap<String, Arc<T>>, Fault> {
    let mut objects = BTreeMap::new();
    let records = match transaction.open_table(records) {
        // The file is older than this kind of object.
        Err(redb::TableError::TableDoesNotExist(_)) => return Ok(objects),
        opened => opened?,
    };
    for record in records.iter()? {
        let (name, json) = record?;
        objects.insert(name.value().to_owned(), serde_json::from_str(json.value()).map_err(damaged)?);
    }
    Ok(objects)
}

fn read_domains(transaction: &ReadTransaction, table: &mut Table) -> Result<(), Fault> {
    for record in transaction.open_table(DOMAINS)?.range((table.id, 0)..=(table.id, u32::MAX))? {
        let (key, bytes) = record?;
        let domain = ipc::decode(bytes.value()).map_err(damaged)?.pop().ok_or_else(|| damaged("a domain is empty"))?;
        table.columns[key.value().1 as usize].kind = ColumnKind::Values(domain);
    }
    Ok(())
}

pub fn begin(database: &redb::Database) -> Result<WriteTransaction, Fault> {
    let mut transaction = database.begin_write()?;
    // With one phase, damage to the last commit would pass for a torn write, and be rolled back in silence.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Commits the difference between two catalogs. A backup has no `file` yet.
pub fn write(
    transaction: WriteTransaction,
    stamp: Stamp,
    (old, new): (&Catalog, &Catalog),
    file: Option<&Arc<DataFile>>,
    control: &Control,
) -> Result<Vec<Written>, Fault> {
    for (name, value) in [("format", FORMAT_VERSION), ("file", stamp.file), ("commits", stamp.commits)] {
        transaction.open_table(HEADER)?.insert(name, value)?;
    }
    write_declarations(&transaction, TABLES, &old.tables, &new.tables)?;
    write_declarations(&transaction, VIEWS, &old.views, &new.views)?;
    write_declarations(&transaction, FACTORS, &old.factors, &new.factors)?;
    write_declarations(&transaction, MODELS, &old.models, &new.models)?;
    write_domains(&transaction, old, new)?;
    let written = segments::write(&transaction, (old, new), file, control)?;
    transaction.commit()?;
    Ok(written)
}

fn write_declarations<T: Serialize>(
    transaction: &WriteTransaction,
    records: Declarations,
    old: &BTreeMap<String, Arc<T>>,
    new: &BTreeMap<String, Arc<T>>,
) -> Result<(), Fault> {
    let mut records = transaction.open_table(records)?;
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        records.remove(name.as_str())?;
    }
    for (name, object) in new {
        if !old.get(name).is_some_and(|before| Arc::ptr_eq(before, object)) {
            records.insert(name.as_str(), serde_json::to_string(object).expect("keys are strings").as_str())?;
        }
    }
    Ok(())
}

fn write_domains(transaction: &WriteTransaction, old: &Catalog, new: &Catalog) -> Result<(), Fault> {
    let mut domains = transaction.open_table(DOMAINS)?;
    let [old_ids, new_ids] = [old, new].map(|it| it.tables.values().map(|table| table.id).collect::<HashSet<u64>>());
    for &gone in old_ids.difference(&new_ids) {
        domains.retain_in((gone, 0)..=(gone, u32::MAX), |_, _| false)?;
    }
    for table in new.tables.values().filter(|table| !old_ids.contains(&table.id)) {
        for (column, number) in table.columns.iter().zip(0..) {
            if let Some(domain) = column.domain().cloned() {
                domains.insert((table.id, number), &*ipc::encode([domain]).map_err(Error::from)?)?;
            }
        }
    }
    Ok(())
}
