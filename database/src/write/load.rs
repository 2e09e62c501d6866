//! Appends a file's rows to a table, in two steps: receiving needs no lock, and appending needs no client.

use std::io::Read;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Format, Result};
use marginalia_formats::{self as formats, Columns, Inferred, Options, Target};
use marginalia_schema::{Catalog, Column, KeyKind, Stash, Table};
use marginalia_values::type_name;

use super::insert::{NewRows, complete};
use crate::define;
use crate::execution::Execution;

#[derive(Clone, Debug)]
pub struct Load {
    /// As the catalog spells it.
    pub table: String,
    pub format: Format,
    /// The columns that the file may fill, in the order in which `COPY` gives them. Empty stands for all.
    pub columns: Vec<String>,
    /// The file's name, for messages and for a token table's `file` column.
    pub file: Option<String>,
    /// Whether to create a missing table, with the columns of the file.
    pub create: bool,
    /// The primary key of a table that is created.
    pub key: Vec<String>,
    /// Whether the table's rows are deleted first.
    pub replace: bool,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub rows: u64,
    /// The cells of uncertain columns that were given a value.
    pub evidence: u64,
    pub created: bool,
}

pub enum Received {
    Rows(Stash),
    /// The batches have moved to the stash.
    NewTable(Inferred, Stash),
    /// Tokens are numbered on from the table's last, which only the writer can know.
    Unread(Vec<u8>),
}

impl Received {
    pub(crate) fn stash(&mut self) -> Option<&mut Stash> {
        match self {
            Received::Rows(rows) | Received::NewTable(_, rows) => Some(rows),
            Received::Unread(_) => None,
        }
    }
}

impl Load {
    pub fn new(table: impl Into<String>, format: Format) -> Self {
        Load {
            table: table.into(),
            format,
            columns: Vec::new(),
            file: None,
            create: false,
            key: Vec::new(),
            replace: false,
            options: Options::default(),
        }
    }

    pub(crate) fn target_columns(&self, table: &Table) -> Result<Vec<Column>> {
        if self.columns.is_empty() {
            return Ok(table.columns.clone());
        }
        Ok(table.positions(&self.columns)?.into_iter().map(|position| table.columns[position].clone()).collect())
    }

    /// The table, or `None` if this load is to create it.
    fn existing<'a>(&self, catalog: &'a Catalog) -> Result<Option<&'a Table>> {
        if self.create && !catalog.tables.contains_key(&self.table) {
            return define::check_name_is_free(catalog, &self.table).map(|()| None);
        }
        Ok(Some(catalog.table(&self.table)?))
    }

    pub(crate) fn receive(
        &self,
        catalog: &Catalog,
        mut source: impl Read + Send,
        control: &Control,
    ) -> Result<Received> {
        let table = self.existing(catalog)?;
        if !self.format.is_tokens() {
            return self.read(table, source, control);
        }
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).map_err(|error| match error.downcast::<Error>() {
            Ok(error) => error,
            Err(error) => Code::IO_ERROR.error(format!("could not read the file: {error}")),
        })?;
        Ok(Received::Unread(bytes))
    }

    fn about(&self, control: &Control) -> Control {
        self.file.as_deref().map_or_else(|| control.clone(), |file| control.about(file))
    }

    fn read(&self, table: Option<&Table>, source: impl Read + Send, control: &Control) -> Result<Received> {
        let control = &self.about(control);
        let Some(table) = table else {
            let mut inferred = formats::infer(&self.format, source, self.file.as_deref(), &self.options, control)?;
            let rows = Stash::from_iter(std::mem::take(&mut inferred.batches));
            return Ok(Received::NewTable(inferred, rows));
        };
        let next = |name| if self.format.is_tokens() && !self.replace { next_number(table, name) } else { Ok(0) };
        let target = Target {
            columns: self.target_columns(table)?,
            file: self.file.clone(),
            options: self.options.clone(),
            next_tok_id: next("tok_id")?,
            next_doc_id: next("doc_id")?,
            next_sent_id: next("sent_id")?,
        };
        Ok(Received::Rows(Stash::from_iter(formats::read(&self.format, source, &target, control)?)))
    }

    /// Changes `catalog`, and counts in `loaded`.
    pub(crate) fn append(
        &self,
        received: &Received,
        execution: &Execution,
        catalog: &mut Catalog,
        loaded: &mut Loaded,
    ) -> Result<()> {
        let (existing, memory) = (self.existing(catalog)?, execution.memory());
        loaded.created |= existing.is_none();
        let (mut table, rows) = match (received, existing) {
            (Received::Unread(bytes), _) => {
                let mut received = self.read(existing, &bytes[..], execution.control)?;
                Stash::make_room(received.stash().as_mut_slice(), memory)?;
                return self.append(&received, execution, catalog, loaded);
            }
            (Received::Rows(rows), _) => (Table::clone(catalog.table(&self.table)?), rows),
            (Received::NewTable(_, rows), Some(table)) => (table.clone(), rows),
            (Received::NewTable(inferred, rows), None) => {
                let mut table = Table::new(&self.table, define::columns_of(&inferred.schema)?)?;
                // It may be spelled as in the file.
                let named =
                    self.key.iter().map(|it| Columns::Declared(&table.columns).declared(it).map_or(it, |it| &it.name));
                let key = if self.key.is_empty() { inferred.primary_key.clone() } else { table.positions(named)? };
                if !key.is_empty() {
                    table.add_key(None, KeyKind::Primary, key)?;
                }
                let declared = |column: &Column| format!("{} {}", column.name, type_name(&column.data_type));
                let columns = table.columns.iter().map(declared).join(", ");
                self.about(execution.control).notice(format!("columns: {columns}"));
                (table, rows)
            }
        };
        if self.replace {
            table.truncate();
        }
        for batches in rows.portions(memory) {
            insert(execution, &mut table, &batches?, loaded)?;
            rows.pack().iter().try_for_each(|pack| table.spill(pack, &memory.chunks))?;
        }
        catalog.put_table(table);
        Ok(())
    }
}

fn insert(execution: &Execution, table: &mut Table, batches: &[RecordBatch], loaded: &mut Loaded) -> Result<()> {
    let fields = batches.first().map(|batch| batch.schema_ref().fields().clone()).unwrap_or_default();
    let targets = table.positions(fields.iter().map(|field| field.name()))?;
    for batch in batches {
        let uncertain = std::iter::zip(&targets, batch.columns()).filter(|(it, _)| table.columns[**it].is_uncertain());
        loaded.evidence += uncertain.map(|(_, cells)| (cells.len() - cells.logical_null_count()) as u64).sum::<u64>();
        loaded.rows += batch.num_rows() as u64;
    }
    let batches = batches.iter().map(NewRows::from).collect();
    let batches = complete(execution, table, &targets, batches)?;
    table.insert(batches, execution.control).map(drop)
}

/// One more than the largest number in the column; 0 if there is none.
fn next_number(table: &Table, name: &str) -> Result<i64> {
    let Ok(position) = table.position(name) else { return Ok(0) };
    let mut largest = None;
    for segment in table.segments() {
        let values = match segment.chunks()[position].bounds() {
            Some(bounds) if segment.live().is_none() && bounds.data_type().is_numeric() => bounds.clone(),
            _ => segment.live_values(position)?,
        };
        largest = largest.max(max(cast(&values, &DataType::Int64)?.as_primitive::<Int64Type>()));
    }
    Ok(largest.map_or(0, |largest| largest.saturating_add(1)))
}
