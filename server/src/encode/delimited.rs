//! Rows as lines of text: CSV, and the tab-separated format of `COPY`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::Schema;
use marginalia_base::{CopyOptions, Result};

use super::{Column, Form, quote_from, text, wire_arrays};

pub struct Delimited {
    pub options: CopyOptions,
    pub form: Form,
    /// Puts an apostrophe before text that a spreadsheet would run as a formula. Quotes alone do not stop it.
    pub for_spreadsheet: bool,
}

impl Delimited {
    pub fn csv(for_spreadsheet: bool) -> Self {
        Delimited { options: CopyOptions { header: true, ..CopyOptions::csv() }, form: text::plain, for_spreadsheet }
    }

    /// The columns' names, as a batch of one row.
    pub fn header(schema: &Schema) -> Result<RecordBatch> {
        let names = schema
            .fields()
            .iter()
            .map(|field| (field.name(), Arc::new(StringViewArray::from(vec![field.name().as_str()])) as ArrayRef));
        Ok(RecordBatch::try_from_iter(names)?)
    }

    /// Appends a line for each row. `frame` is given the output and a function that writes the line.
    pub fn rows(
        &self,
        batch: &RecordBatch,
        out: &mut Vec<u8>,
        frame: impl Fn(&mut Vec<u8>, &dyn Fn(&mut Vec<u8>)),
    ) -> Result<()> {
        let arrays = wire_arrays(batch)?;
        let columns = arrays.iter().map(|array| Column::new(array, self.form)).collect::<Result<Vec<_>>>()?;
        let guarded: Vec<bool> =
            arrays.iter().map(|array| self.for_spreadsheet && !array.data_type().is_numeric()).collect();
        let special = self.special_bytes();
        for row in 0..batch.num_rows() {
            frame(out, &|out| {
                for (index, column) in columns.iter().enumerate() {
                    if index > 0 {
                        out.push(self.options.delimiter);
                    }
                    let start = out.len();
                    column.write_or(self.options.null.as_bytes(), row, out);
                    if !column.is_null(row) {
                        self.protect(start, &special, guarded[index], out);
                    }
                }
                out.push(b'\n');
            });
        }
        Ok(())
    }

    fn special_bytes(&self) -> [bool; 256] {
        let CopyOptions { csv, delimiter, quote, .. } = self.options;
        std::array::from_fn(|byte| [b'\n', b'\r', delimiter, if csv { quote } else { b'\\' }].contains(&(byte as u8)))
    }

    /// Makes the value that was written from `start` on read back as one field, and not as NULL.
    #[inline]
    fn protect(&self, start: usize, special: &[bool; 256], guarded: bool, out: &mut Vec<u8>) {
        if guarded && out[start..].trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first)) {
            out.insert(start, b'\'');
        }
        let value = &out[start..];
        let has_special = value.iter().any(|&byte| special[byte as usize]);
        if self.options.csv {
            // In some locales a spreadsheet splits at semicolons or tabs, and `\.` ends a COPY.
            if has_special || guarded || value == self.options.null.as_bytes() || value == b"\\." {
                quote_from(start, self.options.quote, self.options.escape, out);
            }
        } else if has_special {
            for byte in out.split_off(start) {
                match byte {
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    _ if special[byte as usize] => out.extend_from_slice(&[b'\\', byte]),
                    _ => out.push(byte),
                }
            }
        }
    }
}
