//! Turns Arrow rows into bytes. A column's type is looked at once for each batch, and gives a closure that writes
//! one value straight into the output.

pub mod binary;
pub mod delimited;
pub mod json;
pub mod text;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use marginalia_base::Result;
use marginalia_pg_catalog::wire_type;

/// Appends the value in a row, which is not NULL.
pub type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// The function that gives a format's writer for an array.
pub type Form = for<'a> fn(&'a dyn Array) -> Result<Writer<'a>>;

pub struct Column<'a> {
    nulls: Option<NullBuffer>,
    pub write: Writer<'a>,
}

impl<'a> Column<'a> {
    pub fn new(array: &'a dyn Array, form: Form) -> Result<Self> {
        Ok(Column { nulls: array.logical_nulls(), write: form(array)? })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn write_or(&self, null: &[u8], row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) { out.extend_from_slice(null) } else { (self.write)(row, out) }
    }

    /// The length in four bytes, -1 for NULL, and then the value: how the PostgreSQL protocol frames one.
    #[inline]
    pub fn write_framed(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !self.is_null(row) {
            (self.write)(row, out);
            let length = (out.len() - start - 4) as i32;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// The batch's columns, cast to the few types that the writers know.
pub fn wire_arrays(batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    batch.columns().iter().map(|array| Ok(cast_with_options(array, &wire_type(array.data_type()), &strict)?)).collect()
}

/// Writes the items between two brackets, with commas between them.
#[inline]
fn enclose<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(*close);
}

/// Puts `quote` around what was written from `start` on, and `escape` before each of those two inside it.
fn quote_from(start: usize, quote: u8, escape: u8, out: &mut Vec<u8>) {
    let value = out.split_off(start);
    out.push(quote);
    for byte in value {
        if byte == quote || byte == escape {
            out.push(escape);
        }
        out.push(byte);
    }
    out.push(quote);
}

/// Where one row's items are among a list array's values.
fn items(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}
