//! Files into rows.
//!
//! Bytes are inflated and decoded (`source`), then cut between records into `portions`, which are parsed on all cores.
//! A format finds each portion's cells, and `values` turns those into typed columns. What a column's spelling means,
//! such as the order of day and month, is settled only when the whole file has been seen (`parts`).

mod binary;
mod delimited;
mod inference;
mod json;
mod names;
mod options;
mod outer_rows;
mod parts;
mod portions;
mod source;
mod tokens;
mod typed;
mod values;
mod workbook;

use std::io::Read;

use arrow::array::RecordBatch;
use marginalia_base::{Code, Control, Error, Format, Result};
use marginalia_schema::Column;

pub use self::binary::{BINARY_HEADER, BINARY_TRAILER};
pub use self::inference::Inferred;
pub use self::names::Columns;
pub use self::options::{Decimal, HeaderLine, Options};
use self::portions::{Portions, RowLines};
pub use self::tokens::prose::split as split_prose;

/// The table that a file is read for.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// For `COPY`, the listed columns in their order.
    pub columns: Vec<Column>,
    pub file: Option<String>,
    pub options: Options,
    pub next_tok_id: i64,
    pub next_doc_id: i64,
    pub next_sent_id: i64,
}

/// Reads a whole file. The batches share one schema: the target's columns that the file fills, in their declared types.
///
/// This waits for rayon's pool, so it must not be called from that pool.
pub fn read(format: &Format, source: impl Read + Send, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    let contents = read_contents(format, Box::new(source), Columns::Declared(&target.columns), target, control);
    let mut batches = contents.map_err(|error| in_file(error, target.file.as_deref()))?.batches;
    batches.retain(|batch| batch.num_rows() > 0);
    if matches!(format, Format::Csv | Format::Tsv | Format::Xlsx) {
        outer_rows::report(&batches, control);
    }
    Ok(batches)
}

/// Reads a whole file for a table that does not exist yet, and declares that table.
pub fn infer(
    format: &Format,
    source: impl Read + Send,
    file: Option<&str>,
    options: &Options,
    control: &Control,
) -> Result<Inferred> {
    let target = Target {
        columns: tokens::table(),
        file: file.map(str::to_owned),
        options: options.clone(),
        ..Target::default()
    };
    let inferred = read_contents(format, Box::new(source), Columns::Open, &target, control).and_then(|contents| {
        match format.is_tokens() {
            true => Ok(Inferred::declared(&target.columns, vec![0], contents.batches)),
            false => inference::narrow(contents, options, control),
        }
    });
    inferred.map_err(|error| in_file(error, file))
}

/// A file's rows, and what the file says of how to type them.
#[derive(Default)]
struct Contents {
    batches: Vec<RecordBatch>,
    decimal: Decimal,
    /// For each batch, if the format has lines.
    lines: Vec<RowLines>,
    /// The columns that the format itself declares to be text.
    strings: Vec<String>,
}

fn read_contents(
    format: &Format,
    source: Box<dyn Read + '_>,
    columns: Columns,
    target: &Target,
    control: &Control,
) -> Result<Contents> {
    let bytes = source::inflated(source)?;
    let portions =
        |bytes| source::decoded(bytes, target.options.encoding.as_deref()).map(|it| Portions::new(it, control));
    let contents = |batches| Contents { batches, ..Contents::default() };
    match format {
        Format::Csv => delimited::read(portions(bytes)?, b",;\t|", columns, &target.options, control),
        Format::Tsv => delimited::read(portions(bytes)?, b"\t,;|", columns, &target.options, control),
        Format::Copy(options) => delimited::copy(portions(bytes)?, options, columns).map(contents),
        Format::Binary => binary::read(bytes, columns, control).map(contents),
        Format::Json => json::read(portions(bytes)?, columns, control),
        Format::Xlsx => {
            let csv = workbook::as_csv(&source::whole(bytes)?, &target.options, control)?;
            delimited::read(Portions::new(Box::new(csv.as_bytes()), control), b",", columns, &target.options, control)
        }
        Format::Parquet => typed::parquet::read(source::whole(bytes)?.into(), columns, control),
        Format::Arrow => typed::stream::read(&source::whole(bytes)?, columns, control),
        Format::Conll => tokens::conll::read(&portions(bytes)?.into_text()?, target, control).map(contents),
        Format::Text => {
            let text = portions(bytes)?.into_text()?;
            tokens::conll::check_is_prose(&text)?;
            tokens::prose::read(&text, target, control).map(contents)
        }
    }
}

fn in_file(mut error: Error, file: Option<&str>) -> Error {
    if let Some(file) = file.filter(|_| error.code != Code::QUERY_CANCELED) {
        error.message = format!("{file}: {}", error.message);
    }
    error
}

/// A fault in the layout of a file, as opposed to one of its values.
fn malformed(line: u64, cause: impl std::fmt::Display) -> Error {
    Code::BAD_COPY_FILE_FORMAT.error(format!("line {line}: {cause}"))
}
