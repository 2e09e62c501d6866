//! `COPY`, and loads: rows that travel beside the SQL text.

use std::io::{self, Read};

use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use marginalia_base::{Control, CopyOptions, Format, Result};
use marginalia_dialect::{CopySource, Query, parse_query, quote_identifier, quote_table};
use marginalia_schema::Catalog;

use super::transaction::Transaction;
use super::{Output, Session};
use crate::writer::Lease;
use crate::{Load, Loaded};

impl Session {
    pub(super) fn copy_from(&mut self, table: &str, columns: &[String], format: &Format) -> Result<Output> {
        self.check_may_change(table)?;
        let load = Load { columns: columns.to_vec(), ..Load::new(table, format.clone()) };
        let columns = load.target_columns(self.snapshot()?.catalog().table(table)?)?.len();
        Ok(Output::CopyIn { load, columns })
    }

    pub(super) fn copy_to(
        &mut self,
        source: &CopySource,
        options: &Option<CopyOptions>,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<Output> {
        let query = match source {
            CopySource::Query(query) => query,
            CopySource::Table { name, columns } => &stored_values(self.snapshot()?.catalog(), name, columns)?,
        };
        Ok(Output::CopyOut {
            rows: self.query(query, None, parameters, control)?.into_rows(),
            options: options.clone(),
        })
    }

    pub(super) fn load_rows(&mut self, load: &Load, source: impl Read + Send, control: &Control) -> Result<Loaded> {
        self.check_may_change(&load.table)?;
        self.sees_temporary = Catalog::is_temporary(&load.table);
        let before = self.snapshot()?;
        let lease = self.transaction.as_ref().and_then(Transaction::lease);
        let received = load.receive(before.catalog(), FromClient { source, lease }, control)?;
        let snapshot = self.snapshot_to_change(&load.table, control)?;
        let (catalog, loaded) = load.append(received, &self.execution(snapshot, &[], control))?;
        self.apply(catalog, control).map(|()| loaded)
    }
}

/// What `COPY FROM` would need to rebuild the table, so an uncertain column gives its evidence.
fn stored_values(catalog: &Catalog, name: &str, listed: &[String]) -> Result<Query> {
    let declared = catalog.tables.get(name).map_or(&[][..], |table| &table.columns);
    let names =
        if listed.is_empty() { declared.iter().map(|column| &column.name).collect() } else { Vec::from_iter(listed) };
    let item = |name: &&String| match declared.iter().any(|column| column.name == **name && column.is_uncertain()) {
        true => format!("observed({0}) AS {0}", quote_identifier(name)),
        false => quote_identifier(name),
    };
    let items = if names.is_empty() { "*".to_owned() } else { names.iter().map(item).join(", ") };
    parse_query(&format!("SELECT {items} FROM {}", quote_table(name)))
}

/// While a writer waits for its client's bytes it is idle, so that a stalled upload cannot keep others out.
struct FromClient<'a, R> {
    source: R,
    lease: Option<&'a Lease>,
}

impl<R: Read> Read for FromClient<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.lease.inspect(|lease| lease.pause());
        let read = self.source.read(buffer);
        self.lease.map_or(Ok(()), Lease::resume).map_err(io::Error::other)?;
        read
    }
}
