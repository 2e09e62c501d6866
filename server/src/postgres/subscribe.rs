//! `SUBSCRIBE view`: its rows, and then its changes, until the client cancels.
//!
//! Each row is a version, a change of +1 or -1, and a row of the view. The changes up to a version add up to the
//! view's answer at that version. A row whose probability moves is taken away and added again.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use marginalia_base::{Code, CopyOptions, Result};
use marginalia_database::{Rows, Session};
use marginalia_dialect::quote_identifier;

use super::Outcome;
use super::connection::Connection;
use super::rows::Formats;
use crate::app::blocking;
use crate::cursor::Cursor;
use crate::follow::Follower;

pub fn describe(session: &mut Session, view: &str) -> Result<SchemaRef> {
    let statements = session.parse(&format!("SELECT * FROM {}", quote_identifier(view)))?;
    let schema = session.describe(&statements[0], &[])?.schema.expect("a query has rows");
    Ok(with_changes(&schema))
}

fn with_changes(view: &Schema) -> SchemaRef {
    let ours = [Field::new("version", DataType::Int64, false), Field::new("change", DataType::Int32, false)];
    Arc::new(Schema::new(ours.into_iter().map(Arc::new).chain(view.fields().iter().cloned()).collect::<Vec<_>>()))
}

impl Connection<'_> {
    /// A portal has `formats`, and was described already.
    pub async fn subscribe(&mut self, view: String, formats: Option<&Formats>) -> Outcome<Infallible> {
        self.finish().await?;
        let (mut follower, is_psql) = {
            let ours = self.session.lock();
            let mut session = self.door.app.database.session(ours.role());
            for name in ["tolerance", "time_budget"] {
                session.set(name, &ours.get(name)?)?;
            }
            (Follower::new(session, view), ours.get("application_name")? == "psql")
        };
        let control = self.running.control.clone();
        let mut answer = self.wait(follower.next(&control)).await?;
        let schema = with_changes(answer.rows.schema_ref());
        let mut copy = None;
        match formats {
            // psql holds rows back until their statement ends, but prints those of a COPY as they come.
            None if is_psql => {
                copy = Some(self.begin_copy_out(&schema, CopyOptions { header: true, ..CopyOptions::text() }).await?)
            }
            None => self.describe_rows(Some(&schema), &Formats::TEXT),
            Some(_) => {}
        }
        let mut before = answer.rows.slice(0, 0);
        for version in 1.. {
            self.answered(answer.sampling);
            let after = answer.rows.clone();
            let rows = Rows::new(schema.clone(), blocking(move || changes(&before, &after, version)).await?);
            match &copy {
                Some(format) => self.copy_rows(rows, format).await?,
                None => self.send_rows(&mut Cursor::new(rows), formats.unwrap_or(&Formats::TEXT), usize::MAX).await?,
            };
            self.socket.flush().await?;
            before = answer.rows.clone();
            answer = tokio::select! {
                next = follower.next(&control) => next?,
                error = self.socket.closed() => return Err(error.into()),
            };
        }
        unreachable!("versions do not run out")
    }
}

/// The rows that left, and then those that came. Duplicates count.
fn changes(before: &RecordBatch, after: &RecordBatch, version: i64) -> Result<Vec<RecordBatch>> {
    let types =
        |batch: &RecordBatch| batch.columns().iter().map(|column| column.data_type().clone()).collect::<Vec<_>>();
    if types(before) != types(after) {
        return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error("the view's columns have changed; subscribe again"));
    }
    let converter = RowConverter::new(types(after).into_iter().map(SortField::new).collect())?;
    let (old, new) = (converter.convert_columns(before.columns())?, converter.convert_columns(after.columns())?);
    let mut surplus = HashMap::<_, i32>::new();
    for (rows, change) in [(&old, -1), (&new, 1)] {
        rows.iter().for_each(|row| *surplus.entry(row).or_default() += change);
    }
    let mut batches = Vec::new();
    for (batch, rows, change) in [(before, &old, -1), (after, &new, 1)] {
        let is_changed = rows.iter().map(|row| {
            let count = surplus.get_mut(&row).filter(|count| count.signum() == change);
            Some(count.map(|count| *count -= change).is_some())
        });
        let changed = filter_record_batch(batch, &is_changed.collect::<BooleanArray>())?;
        let count = changed.num_rows();
        let ours: [ArrayRef; 2] =
            [Arc::new(Int64Array::from_value(version, count)), Arc::new(Int32Array::from_value(change, count))];
        batches.push(RecordBatch::try_new(with_changes(batch.schema_ref()), [&ours, changed.columns()].concat())?);
    }
    Ok(batches)
}
