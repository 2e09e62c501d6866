//! The layout of the data file: a catalog as records in `redb` tables. Declarations are JSON, and arrays are IPC.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use marginalia_base::{Code, Control, Error, Progress};
use rayon::prelude::*;
use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Fault, ipc};
use crate::{Catalog, ColumnKind, Table};

/// Raised with any change that an older program would misread. Version 2 added cluster columns, and in
/// version 3 the SQL of definitions means what it does in PostgreSQL.
const FORMAT_VERSION: u64 = 3;
/// Segments are coded in parallel, this many at a time.
const SEGMENTS_AT_ONCE: usize = 64;
/// A small commit stays on its own thread, and so never waits for a busy pool.
const SEGMENTS_PER_THREAD: usize = 4;

type Declarations = TableDefinition<'static, &'static str, &'static str>;
/// By a table's id, and the number of a column or a segment.
type Arrays = TableDefinition<'static, (u64, u32), &'static [u8]>;

const HEADER: TableDefinition<&str, u64> = TableDefinition::new("header");
const TABLES: Declarations = TableDefinition::new("tables");
const VIEWS: Declarations = TableDefinition::new("views");
const FACTORS: Declarations = TableDefinition::new("factors");
const MODELS: Declarations = TableDefinition::new("models");
const DOMAINS: Arrays = TableDefinition::new("domains");
const SEGMENTS: Arrays = TableDefinition::new("segments");

fn damaged(cause: impl ToString) -> Fault {
    Fault::Damaged(cause.to_string())
}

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

pub fn has_older_sql(file: &redb::Database) -> Result<bool, Fault> {
    Ok(file.begin_read()?.open_table(HEADER)?.get("format")?.is_some_and(|version| version.value() < 3))
}

pub fn read(file: &redb::Database) -> Result<Catalog, Fault> {
    let transaction = file.begin_read()?;
    let mut tables: BTreeMap<String, Arc<Table>> = read_declarations(&transaction, TABLES)?;
    for table in tables.values_mut() {
        read_arrays(&transaction, Arc::make_mut(table))?;
    }
    let (views, factors) = (read_declarations(&transaction, VIEWS)?, read_declarations(&transaction, FACTORS)?);
    Ok(Catalog { tables, views, factors, models: read_declarations(&transaction, MODELS)? })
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

fn read_arrays(transaction: &ReadTransaction, table: &mut Table) -> Result<(), Fault> {
    let own = (table.id, 0)..=(table.id, u32::MAX);
    for record in transaction.open_table(DOMAINS)?.range(own.clone())? {
        let (key, bytes) = record?;
        let domain = ipc::decode(bytes.value()).map_err(damaged)?.pop().ok_or_else(|| damaged("a domain is empty"))?;
        table.columns[key.value().1 as usize].kind = ColumnKind::Values(domain);
    }
    let records = transaction.open_table(SEGMENTS)?;
    let count = records.range(own)?.next_back().transpose()?.map_or(0, |(key, _)| key.value().1 + 1);
    let segments = (0..count).into_par_iter().map(|number| {
        let bytes = records.get((table.id, number))?.ok_or_else(|| damaged("a segment is missing"))?;
        ipc::decode_segment(bytes.value(), table.columns.len()).map_err(damaged)
    });
    let segments = segments.collect::<Result<_, Fault>>()?;
    table.restore(segments);
    Ok(())
}

pub fn write(
    file: &redb::Database,
    stamp: Stamp,
    old: &Catalog,
    new: &Catalog,
    control: &Control,
) -> Result<(), Fault> {
    let mut transaction = file.begin_write()?;
    // With one phase, damage to the last commit would pass for a torn write, and be rolled back in silence.
    transaction.set_two_phase_commit(true);
    for (name, value) in [("format", FORMAT_VERSION), ("file", stamp.file), ("commits", stamp.commits)] {
        transaction.open_table(HEADER)?.insert(name, value)?;
    }
    write_declarations(&transaction, TABLES, &old.tables, &new.tables)?;
    write_declarations(&transaction, VIEWS, &old.views, &new.views)?;
    write_declarations(&transaction, FACTORS, &old.factors, &new.factors)?;
    write_declarations(&transaction, MODELS, &old.models, &new.models)?;
    write_arrays(&transaction, old, new, control)?;
    Ok(transaction.commit()?)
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

fn write_arrays(transaction: &WriteTransaction, old: &Catalog, new: &Catalog, control: &Control) -> Result<(), Fault> {
    let (mut domains, mut segments) = (transaction.open_table(DOMAINS)?, transaction.open_table(SEGMENTS)?);
    let mut stored: HashMap<u64, &Table> = old.tables.values().map(|table| (table.id, &**table)).collect();
    let mut changed = Vec::new();
    for table in new.tables.values() {
        let before = stored.remove(&table.id);
        for (column, number) in table.columns.iter().zip(0..).filter(|_| before.is_none()) {
            if let Some(domain) = column.domain().cloned() {
                domains.insert((table.id, number), &*ipc::encode([domain]).map_err(Error::from)?)?;
            }
        }
        for (number, segment) in table.segments().iter().enumerate() {
            if !before.and_then(|it| it.segments().get(number)).is_some_and(|before| Arc::ptr_eq(before, segment)) {
                changed.push(((table.id, number as u32), segment));
            }
        }
    }
    // Under one id a table never shrinks, so only the tables that are gone leave records behind.
    for gone in stored.into_values() {
        for number in 0..gone.segments().len().max(gone.columns.len()) as u32 {
            domains.remove((gone.id, number))?;
            segments.remove((gone.id, number))?;
        }
    }
    for (round, some) in changed.chunks(SEGMENTS_AT_ONCE).enumerate() {
        control.check()?;
        if round > 0 {
            let (done, total) = ((round * SEGMENTS_AT_ONCE) as u64, changed.len() as u64);
            control.progress(Progress { task: "writing", done, total });
        }
        let encoded = some.par_iter().with_min_len(SEGMENTS_PER_THREAD).map(|(_, it)| ipc::encode_segment(it));
        for ((key, _), bytes) in some.iter().zip(encoded.collect::<Vec<_>>()) {
            segments.insert(key, &*bytes.map_err(Error::from)?)?;
        }
    }
    Ok(())
}
