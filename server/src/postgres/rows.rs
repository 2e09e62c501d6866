//! Rows as the protocol's messages, and a cache of those of polled answers.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::{BufMut, Bytes};
use marginalia_base::{Code, Result};
use marginalia_database::Answer;
use marginalia_pg_catalog::PostgresType;
use parking_lot::Mutex;
use pgwire::messages::data::{FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, NoData, RowDescription};
use pgwire::messages::response::CommandComplete;

use super::Outcome;
use super::connection::Connection;
use crate::cursor::{Cursor, PIECE_ROWS, rows_of};
use crate::encode::{Column, binary, text, wire_arrays};

const CACHE_BYTES: usize = 32 << 20;

/// Text (0) or binary (1): no code for all text, one for all the values, or one for each.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Formats(Vec<i16>);

impl Formats {
    pub const TEXT: Formats = Formats(Vec::new());

    pub fn new(codes: Vec<i16>, values: usize) -> Result<Self> {
        if (codes.len() > 1 && codes.len() != values) || codes.iter().any(|code| !matches!(code, 0 | 1)) {
            return Err(Code::PROTOCOL_VIOLATION.error(format!("the format codes do not fit {values} values")));
        }
        Ok(Formats(codes))
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

/// Appends a message: its kind, its length, and the body that is written.
#[inline]
pub fn message(kind: u8, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 1;
    out.extend_from_slice(&[kind, 0, 0, 0, 0]);
    body(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn data_rows(batch: &RecordBatch, formats: &Formats) -> Result<Vec<u8>> {
    tuples(batch, formats, MESSAGE_TYPE_BYTE_DATA_ROW, &[])
}

/// A message of this kind for each row: its number of values, and then each after its length. The first starts with `lead`.
pub fn tuples(batch: &RecordBatch, formats: &Formats, kind: u8, mut lead: &[u8]) -> Result<Vec<u8>> {
    let arrays = wire_arrays(batch)?;
    let columns = arrays.iter().enumerate().map(|(index, array)| {
        Column::new(array, if formats.is_binary(index) { binary::postgres } else { text::postgres })
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut out = Vec::with_capacity(batch.num_rows() * (8 + 16 * columns.len()));
    for row in 0..batch.num_rows() {
        message(kind, &mut out, |out| {
            out.extend_from_slice(std::mem::take(&mut lead));
            out.put_i16(columns.len() as i16);
            columns.iter().for_each(|column| column.write_framed(row, out));
        });
    }
    Ok(out)
}

/// Encoded answers by version. Old versions are never asked for again, so a full cache simply starts afresh.
#[derive(Default)]
pub struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    messages: HashMap<(u64, Formats), Bytes>,
    bytes: usize,
}

impl Cache {
    fn data_rows(&self, answer: &Answer, formats: &Formats) -> Result<Bytes> {
        let key = (answer.version, formats.clone());
        if let Some(messages) = self.0.lock().messages.get(&key) {
            return Ok(messages.clone());
        }
        let messages = Bytes::from(data_rows(&answer.rows, formats)?.into_boxed_slice());
        let mut entries = self.0.lock();
        entries.bytes += messages.len() + size_of_val(&key) + size_of::<Bytes>();
        entries.messages.insert(key, messages.clone());
        if entries.bytes > CACHE_BYTES {
            *entries = Entries::default();
        }
        Ok(messages)
    }
}

impl Connection<'_> {
    pub fn describe_rows(&mut self, schema: Option<&SchemaRef>, formats: &Formats) {
        let Some(schema) = schema else { return self.socket.send(NoData::new()) };
        let fields = schema.fields().iter().enumerate().map(|(index, field)| {
            let PostgresType { oid, size, modifier, .. } = PostgresType::of(field.data_type());
            let name = field.name().replace('\0', "");
            FieldDescription::new(name, 0, 0, oid, size, modifier, formats.is_binary(index).into())
        });
        self.socket.send(RowDescription::new(fields.collect()));
    }

    /// Sends at most `max_rows`, and says how many.
    pub async fn send_rows(&mut self, cursor: &mut Cursor, formats: &Formats, max_rows: usize) -> Outcome<usize> {
        let mut sent = 0;
        while sent < max_rows
            && let Some(batch) = cursor.next(max_rows - sent)?
        {
            self.send_piece(&data_rows(&batch, formats)?, sent == 0).await?;
            sent += batch.num_rows();
        }
        Ok(sent)
    }

    /// Between the pieces of a long result, other connections get their turn and a cancel request is heard.
    pub async fn send_piece(&mut self, messages: &[u8], is_first: bool) -> Outcome {
        if !is_first {
            tokio::task::yield_now().await;
            self.running.control.check()?;
        }
        Ok(self.socket.send_encoded(messages).await?)
    }

    /// Sends an answer that the session had at hand, with its tag.
    pub async fn send_answer(&mut self, answer: &Answer, formats: &Formats) -> Outcome {
        self.answered(answer.sampling);
        if answer.rows.num_rows() <= PIECE_ROWS {
            self.socket.send_encoded(&self.door.encoded.data_rows(answer, formats)?).await?;
        } else {
            self.send_rows(&mut Cursor::new(rows_of(answer)), formats, usize::MAX).await?;
        }
        self.socket.send(CommandComplete::new(format!("SELECT {}", answer.rows.num_rows())));
        Ok(())
    }
}
