//! Rows as an aligned table for a terminal, with a bar beside each probability.

use std::io::{self, Read, Write};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::ipc::reader::StreamReader;
use comfy_table::{Cell, CellAlignment, Table};

use super::printable;
use crate::encode::{Column, text, wire_arrays};

const SHOWN_ROWS: usize = 1000;
const BAR_CHARACTERS: usize = 12;

/// Prints an Arrow stream and counts its rows. `None` if it has no columns.
pub fn print(arrow_stream: impl Read, out: &mut impl Write) -> io::Result<Option<u64>> {
    let batches = StreamReader::try_new(arrow_stream, None).map_err(io::Error::other)?;
    let schema = batches.schema();
    if schema.fields().is_empty() {
        return Ok(None);
    }
    let mut table = Table::new();
    // No outer border: a rule under the header, and a line between columns.
    table.load_preset("     ─┼ │          ");
    table.set_header(schema.fields().iter().map(|field| printable(field.name())));
    let mut rows = 0;
    for batch in batches {
        let batch = batch.map_err(io::Error::other)?;
        let shown = batch.num_rows().min(SHOWN_ROWS.saturating_sub(rows));
        table.add_rows(cells(&batch.slice(0, shown)).map_err(io::Error::other)?);
        rows += batch.num_rows();
    }
    writeln!(out, "{}", table.trim_fmt())?;
    if rows > SHOWN_ROWS {
        writeln!(out, " … these are the first {SHOWN_ROWS} rows; --format csv prints them all")?;
    }
    Ok(Some(rows as u64))
}

fn cells(batch: &RecordBatch) -> marginalia_base::Result<Vec<Vec<Cell>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (field, array) in batch.schema().fields().iter().zip(wire_arrays(batch)?) {
        let column = Column::new(&array, text::plain)?;
        let alignment = if field.data_type().is_numeric() { CellAlignment::Right } else { CellAlignment::Left };
        let float = |row| array.as_primitive::<Float64Type>().value(row);
        for (row, cells) in rows.iter_mut().enumerate() {
            cells.push(if column.is_null(row) {
                Cell::new("")
            } else if is_float(field, "probability") {
                Cell::new(format!("{} {}", rounded(float(row)), bar(float(row))))
            } else if is_float(field, "std_error") {
                Cell::new(rounded(float(row)))
            } else {
                let mut text = Vec::new();
                (column.write)(row, &mut text);
                Cell::new(printable(&String::from_utf8_lossy(&text))).set_alignment(alignment)
            });
        }
    }
    Ok(rows)
}

fn is_float(field: &Field, name: &str) -> bool {
    field.name() == name && *field.data_type() == DataType::Float64
}

/// Four decimals, but never rounded to impossible or to certain.
fn rounded(probability: f64) -> String {
    match probability {
        small if small > 0.0 && small < 0.0001 => format!("{small:<6.0e}"),
        large if large > 0.9999 && large < 1.0 => "0.9999".to_owned(),
        other => format!("{other:.4}"),
    }
}

fn bar(probability: f64) -> String {
    let eighths = (probability.clamp(0.0, 1.0) * (8 * BAR_CHARACTERS) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
