//! Rows as JSON arrays.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use marginalia_base::Result;
use serde::Serialize;

use super::{Column, Writer, enclose, items, text, wire_arrays};

/// Appends the rows, with a comma before each but the `first` of an answer.
pub fn rows(batch: &RecordBatch, first: bool, out: &mut Vec<u8>) -> Result<()> {
    let arrays = wire_arrays(batch)?;
    let columns = arrays.iter().map(|array| Column::new(array, value)).collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        if row > 0 || !first {
            out.push(b',');
        }
        enclose(b"[]", &columns, out, |column, out| column.write_or(b"null", row, out));
    }
    Ok(())
}

pub fn serialize(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("plain data can be written to memory");
}

fn value(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match array.data_type() {
        DataType::Utf8View => {
            let array = array.as_string_view();
            Box::new(|row, out| serialize(array.value(row), out))
        }
        DataType::Float32 | DataType::Float64 => {
            let float = text::plain(array)?;
            Box::new(move |row, out| {
                let start = out.len();
                float(row, out);
                // JSON has no number for NaN or Infinity.
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    stringify_from(start, out);
                }
            })
        }
        bare if bare.is_numeric() || *bare == DataType::Boolean => text::plain(array)?,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let values = Column::new(list.values(), value)?;
            Box::new(move |row, out| {
                enclose(b"[]", items(list.value_offsets(), row), out, |item, out| values.write_or(b"null", item, out));
            })
        }
        DataType::Struct(fields) => {
            let members = array.as_struct().columns().iter().map(|member| Column::new(member, value));
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                enclose(b"{}", fields.iter().zip(&members), out, |(field, member), out| {
                    serialize(field.name(), out);
                    out.push(b':');
                    member.write_or(b"null", row, out);
                });
            })
        }
        _ => {
            let plain = text::plain(array)?;
            Box::new(move |row, out| {
                let start = out.len();
                plain(row, out);
                stringify_from(start, out);
            })
        }
    })
}

fn stringify_from(start: usize, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    serialize(&String::from_utf8_lossy(&text), out);
}
