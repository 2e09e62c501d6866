//! An Arrow IPC stream.

use arrow::ipc::reader::StreamReader;
use arrow::ipc::root_as_message;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_schema::SEGMENT_ROWS;

use super::Fields;
use crate::Contents;
use crate::names::Columns;
use crate::source::check_inflation;

/// What comes before the length of each message.
const CONTINUATION: [u8; 4] = [0xff; 4];

pub fn read(file: &[u8], columns: Columns, control: &Control) -> Result<Contents> {
    check_messages(file)?;
    let batches = StreamReader::try_new(file, None).map_err(not_arrow)?;
    let fields = Fields::new(&batches.schema(), columns)?;
    let (mut parts, mut rows) = (Vec::new(), 0);
    for batch in batches {
        let batch = batch.map_err(not_arrow)?;
        for start in (0..batch.num_rows()).step_by(SEGMENT_ROWS) {
            control.check()?;
            let slice = batch.slice(start, SEGMENT_ROWS.min(batch.num_rows() - start));
            parts.push(fields.part(&slice, rows)?);
            rows += slice.num_rows() as u64;
            // A column of NULLs takes no room in the file.
            check_inflation(file.len() as u64, rows * batch.num_columns().max(1) as u64)?;
        }
    }
    fields.contents(parts)
}

/// Arrow's reader allocates whatever a message or a compressed buffer claims, and takes a file that was cut between
/// messages for a whole one.
fn check_messages(mut rest: &[u8]) -> Result<()> {
    let damaged = || not_arrow("it is no stream, or is cut short");
    loop {
        let (length, after) =
            rest.strip_prefix(&CONTINUATION).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
        let (message, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
        if message.is_empty() {
            return if after.is_empty() { Ok(()) } else { Err(not_arrow("bytes follow the end of the stream")) };
        }
        let message = root_as_message(message).map_err(|_| damaged())?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        if batch.is_some_and(|batch| batch.compression().is_some()) {
            return Err(not_arrow("its buffers are compressed"));
        }
        rest = after.get(message.bodyLength() as usize..).ok_or_else(damaged)?;
    }
}

fn not_arrow(cause: impl std::fmt::Display) -> Error {
    let error = Code::BAD_COPY_FILE_FORMAT.error(format!("the file cannot be read as Arrow: {cause}"));
    error.with_hint("Save an uncompressed IPC stream, or Parquet.")
}
