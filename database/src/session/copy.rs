//! `COPY`, and loads: rows that travel beside the SQL text.

use std::io::{self, Read};

use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use marginalia_base::{Control, CopyOptions, Format, Result};
use marginalia_dialect::{CopySource, Query, parse_query, quote_identifier, quote_table};
use marginalia_schema::{Catalog, Stash};

use super::change::Change;
use super::{Output, Session};
use crate::write::Received;
use crate::writer::Lease;
use crate::{Load, Loaded};

impl Session {
    pub(super) fn copy_from(&mut self, table: &str, columns: &[String], format: &Format) -> Result<Output> {
        self.check_may_change(table)?;
        let load = Load { columns: columns.to_vec(), ..Load::new(table, format.clone()) };
        let columns = load.target_columns(self.snapshot()?.catalog().table(table)?)?.len();
        Ok(Output::CopyIn { load: Box::new(load), columns })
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

    pub(super) fn load_files<R: Read + Send>(
        &mut self,
        mut files: impl Iterator<Item = Result<(Load, R)>>,
        control: &Control,
    ) -> Result<Loaded> {
        let (mut loaded, mut waiting) = (Loaded::default(), Vec::new());
        while let Some((load, source)) = idly(self.lease(), || files.next())?.transpose()? {
            self.check_may_change(&load.table)?;
            self.sees_temporary = Catalog::is_temporary(&load.table);
            let before = self.snapshot()?;
            let (source, memory) = (FromClient { source, lease: self.lease() }, &before.worlds().store().memory);
            let received = load.receive(before.catalog(), source, control)?;
            let is_new = !before.catalog().tables.contains_key(&load.table);
            waiting.push((load, received));
            Stash::make_room(&mut waiting.iter_mut().filter_map(|(_, rows)| rows.stash()).collect_vec(), memory)?;
            // The next file is read for the table that this one declares.
            if is_new {
                loaded = self.append(&std::mem::take(&mut waiting), loaded, control)?;
            }
        }
        self.append(&waiting, loaded, control)
    }

    /// Adds to what was loaded `before`.
    fn append(&mut self, files: &[(Load, Received)], before: Loaded, control: &Control) -> Result<Loaded> {
        let Some((first, _)) = files.first() else { return Ok(before) };
        self.change(Change::of_table(&first.table), control, |session, snapshot, control| {
            let (mut catalog, mut loaded) = (snapshot.catalog().clone(), before);
            let execution = session.execution(snapshot, &[], control);
            for (load, received) in files {
                load.append(received, &execution, &mut catalog, &mut loaded)?;
            }
            Ok((Some(catalog), loaded))
        })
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

/// While a writer waits for its client it is idle, so that a stalled upload cannot keep others out.
fn idly<T>(lease: Option<&Lease>, wait: impl FnOnce() -> T) -> Result<T> {
    lease.inspect(|lease| lease.pause());
    let result = wait();
    lease.map_or(Ok(()), Lease::resume).map(|()| result)
}

struct FromClient<'a, R> {
    source: R,
    lease: Option<&'a Lease>,
}

impl<R: Read> Read for FromClient<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        idly(self.lease, || self.source.read(buffer)).map_err(io::Error::other)?
    }
}
