//! CSV and TSV as people save them, and the text and CSV input of PostgreSQL's `COPY`.
//!
//! The fields are split here and not by the `csv` crate, which copies each and forgets whether it was quoted: that is
//! what tells NULL from the empty string.

mod dialect;
mod header;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use itertools::Itertools;
use marginalia_base::{Code, Control, CopyOptions, Result};
use marginalia_schema::Column;

use self::dialect::{Dialect, Quoting};
use super::names::{Columns, check_distinct, check_width, number_repeats, shown};
use super::parts::{Part, assemble};
use super::portions::{Portion, Portions, RowLines, line_end};
use super::values::missing::Missing;
use super::values::{Cell, ColumnReader, Readings};
use super::{Contents, Decimal, HeaderLine, Options};

const SAMPLE_LINES: usize = 100;
const QUOTING_HINT: &str = "Put a field in quotes if it holds the delimiter or a quote, and double the quotes in it.";
const COPY_HINT: &str = "COPY goes by position, with the DELIMITER and FORMAT that it is given. \
    `marginalia load` finds a file's delimiter and header by itself.";

/// `delimiters` are those that the file may have, the usual one first.
pub fn read(
    mut portions: Portions,
    delimiters: &[u8],
    columns: Columns,
    options: &Options,
    control: &Control,
) -> Result<Contents> {
    let mut header = header::find(&portions.peek(SAMPLE_LINES, line_end)?, delimiters, columns, options.header)?;
    header.dialect.null = options.null.clone().unwrap_or_default();
    portions.skip(header.end);
    check_width(header.names.len())?;
    let place = format!("line {}", header.line);
    let column = |(index, name): (usize, &String)| match name.is_empty() {
        true => Ok(columns.find(&format!("column_{}", index + 1), String::new).ok()),
        false => columns.find(name, || place.clone()).map(Some),
    };
    let mut fields: Vec<Option<Column>> = header.names.iter().enumerate().map(column).try_collect()?;
    if let Columns::Open = columns {
        number_repeats(fields.iter_mut().flatten().collect(), control);
    }
    check_distinct(fields.iter().flatten(), &place)?;

    let unnamed = fields.iter().zip(&header.names).filter(|(_, name)| name.is_empty());
    let unnamed = unnamed.filter_map(|(column, _)| Some(column.as_ref()?.name.clone())).collect_vec();
    let delimiter = char::from(header.dialect.delimiter);
    let found = if delimiters.len() > 1 { format!("delimiter {delimiter:?}; ") } else { String::new() };
    control.notice(match (options.header, header.line) {
        (Some(HeaderLine::Absent), _) => format!("{found}no header"),
        (_, 1) => format!("{found}header on line 1"),
        (_, line) => format!("{found}header on line {line}, and the lines above it skipped"),
    });
    let decimal = options.decimal.unwrap_or_else(|| header.decimal());
    let header_text = Some(header.text).filter(|_| fields.len() > 1);
    let (is_new, found) = (matches!(columns, Columns::Open), Found::default());
    let layout = Layout { dialect: header.dialect, fields, is_new, copy: None, decimal, header: header_text, found };
    let parsed = portions.parse(|bytes| layout.dialect.record_end(bytes), |portion| layout.parse(portion))?;
    let (mut parts, lines): (Vec<Part>, Vec<RowLines>) = parsed.into_iter().unzip();
    // A header alone still names the columns.
    parts.push(layout.part(vec![Vec::new(); layout.fields.len()], &|_| String::new())?);
    let mut batches = assemble(&parts)?;
    // A delimiter at the end of each line makes a column with neither a name nor values.
    for name in &unnamed {
        let index = batches[0].schema().index_of(name)?;
        if batches.iter().all(|batch| batch.column(index).null_count() == batch.num_rows()) {
            batches.iter_mut().for_each(|batch| drop(batch.remove_column(index)));
        }
    }
    layout.found.report(control);
    Ok(Contents { batches, decimal, lines, strings: Vec::new() })
}

pub fn copy(mut portions: Portions, options: &CopyOptions, columns: Columns) -> Result<Vec<RecordBatch>> {
    let Columns::Declared(columns) = columns else { return Err(Code::UNDEFINED_TABLE.error("COPY needs a table")) };
    let CopyOptions { delimiter, quote, escape, .. } = *options;
    let special = if options.csv { quote } else { b'\\' };
    if delimiter == special || [delimiter, quote, escape].iter().any(|byte| !byte.is_ascii() || b"\r\n".contains(byte))
    {
        let message = "COPY's delimiter and quote must be different ASCII characters, and not line ends";
        return Err(Code::INVALID_PARAMETER_VALUE.error(message));
    }
    let quoting = if options.csv { Quoting::Anywhere { quote, escape } } else { Quoting::Backslashes };
    let dialect = Dialect { delimiter, quoting, null: options.null.clone(), padded: false };
    portions.end_mark = Some(b"\\.");
    if options.header {
        let header = portions.peek(1, |bytes| dialect.record_end(bytes))?;
        header::check_order(header.text()?, &dialect, columns)?;
        portions.skip(header.text()?.len());
    }
    let decimal = if delimiter == b';' { Decimal::CommaOrPoint } else { Decimal::Unknown };
    let fields = columns.iter().cloned().map(Some).collect();
    let layout =
        Layout { dialect, fields, is_new: false, copy: Some(options), decimal, header: None, found: Found::default() };
    assemble(&portions.parse(|bytes| layout.dialect.record_end(bytes), |portion| Ok(layout.parse(portion)?.0))?)
}

/// What the portions of a file held that its owner should hear of.
#[derive(Default)]
struct Found {
    missing: Missing,
    /// How often each thing was met, and on which line first.
    lines: Mutex<BTreeMap<&'static str, (usize, u64)>>,
}

impl Found {
    fn add(&self, what: &'static str, portion: &Portion, starts: &[usize]) {
        let Some(line) = starts.iter().min().map(|&start| portion.line(start)) else { return };
        let mut lines = self.lines.lock().expect("counting does not panic");
        let (count, first) = lines.entry(what).or_insert((0, line));
        (*count, *first) = (*count + starts.len(), line.min(*first));
    }

    fn report(self, control: &Control) {
        for (what, (count, first)) in self.lines.into_inner().expect("counting does not panic") {
            control.notice(format!("{what}: {count}, the first on line {first}"));
        }
        self.missing.report(control);
    }
}

/// How to read the records of one file.
struct Layout<'a> {
    dialect: Dialect,
    /// The column of each field. A field with none must be empty.
    fields: Vec<Option<Column>>,
    /// The table does not exist yet.
    is_new: bool,
    copy: Option<&'a CopyOptions>,
    decimal: Decimal,
    header: Option<String>,
    found: Found,
}

impl Layout<'_> {
    fn parse(&self, portion: &Portion) -> Result<(Part, RowLines)> {
        let (text, width) = (portion.text()?, self.fields.len());
        let expected_rows = marginalia_schema::SEGMENT_ROWS.min(text.len() / width.max(1));
        let mut columns: Vec<Vec<Cell>> = (0..width).map(|_| Vec::with_capacity(expected_rows)).collect();
        let (mut starts, mut start) = (Vec::with_capacity(expected_rows), 0);
        let (mut empty, mut headers) = (Vec::new(), Vec::new());
        while start < text.len() {
            let mut count = 0;
            let end = self.dialect.read_record(text, start, |cell| {
                if let Some(column) = columns.get_mut(count) {
                    column.push(cell);
                }
                count += 1;
            });
            let end = end.map_err(|cause| portion.malformed(start, cause).with_hint(QUOTING_HINT))?;
            let record = &text[start..end];
            let is_empty = self.is_no_row(record);
            if is_empty || self.header.as_deref() == Some(record.trim_ascii_end()) {
                if is_empty { &mut empty } else { &mut headers }.push(start);
                columns.iter_mut().for_each(|column| column.truncate(starts.len()));
            } else if count != width {
                let cause = format!("expected {width} fields but found {count}, in {}", shown(record.trim_end()));
                let hint = if self.copy.is_some() { COPY_HINT } else { QUOTING_HINT };
                return Err(portion.malformed(start, cause).with_hint(hint));
            } else {
                starts.push(start);
            }
            start = end;
        }
        let place = |row: usize| format!("line {}", portion.line(starts[row]));
        if self.copy.is_none() && memchr::memchr(b'"', text.as_bytes()).is_some() {
            let swallowing = self.check_lone_quotes(&columns, &place)?.into_iter().map(|row| starts[row]);
            self.found.add(
                "quoted fields that seem to hold whole rows, as stray quotes would",
                portion,
                &swallowing.collect_vec(),
            );
        }
        self.found.add("empty rows skipped", portion, &empty);
        self.found.add("repeated headers skipped", portion, &headers);
        Ok((self.part(columns, &place)?, portion.row_lines(&starts)))
    }

    /// An empty row of a saved file. For `COPY`, a blank line that can be no row.
    fn is_no_row(&self, record: &str) -> bool {
        match self.copy {
            Some(_) => {
                let is_blank = |byte: u8| byte != self.dialect.delimiter && byte.is_ascii_whitespace();
                self.fields.len() > 1 && record.bytes().all(is_blank)
            }
            None => record.bytes().all(|byte| byte == self.dialect.delimiter || byte.is_ascii_whitespace()),
        }
    }

    /// Two tokens `"` that a careless writer left unquoted make valid CSV, in which the rows between them are one field.
    /// That is refused. Quotes within words are less sure to be stray, so the rows of such fields are returned.
    fn check_lone_quotes(&self, columns: &[Vec<Cell>], place: &dyn Fn(usize) -> String) -> Result<Vec<usize>> {
        let delimiter = char::from(self.dialect.delimiter);
        let edges = [delimiter, '\n', '\r'];
        let holds_rows = |text: &str| {
            let lines = text.matches('\n').count();
            lines > 0 && columns.len() > 1 && text.matches(delimiter).count() == lines * (columns.len() - 1)
        };
        let cells = columns.iter().flat_map(|column| column.iter().enumerate());
        let suspects =
            cells.filter_map(|(row, cell)| Some((row, cell.as_deref().filter(|it| holds_rows(it))?))).collect_vec();
        let lone = suspects.iter().filter(|(_, text)| text.starts_with(edges) && text.ends_with(edges));
        lone.map(|&(row, _)| row).min().map_or(Ok(suspects.iter().map(|&(row, _)| row).collect()), |row| {
            let cause = "a lone quote is ambiguous: it may be a value, or open a field that holds the next rows";
            let hint = "Write the value \" as \"\"\"\". To read the rows as one field, use COPY.";
            Err(Code::BAD_COPY_FILE_FORMAT.error(format!("{}: {cause}", place(row))).with_hint(hint))
        })
    }

    fn part(&self, cells: Vec<Vec<Cell>>, place: &dyn Fn(usize) -> String) -> Result<Part> {
        let mut part = Part { rows: cells.first().map_or(0, Vec::len), columns: Vec::new() };
        for (index, (field, mut cells)) in self.fields.iter().zip(cells).enumerate() {
            if let Some(column) = field {
                self.force_nulls(column, &mut cells);
                let reader = ColumnReader { column, decimal: self.decimal, place };
                let takes_markers = self.copy.is_none() && column.nullable && column.domain().is_none();
                let readings = match self.is_new.then(|| Readings::plain(&cells, self.decimal)).flatten() {
                    Some(plain) => plain,
                    None if takes_markers => self.found.missing.read(&reader, &mut cells)?,
                    None => reader.read(&cells)?,
                };
                part.columns.push((column.clone(), readings));
            } else if let Some(row) = cells.iter().position(|cell| cell.as_ref().is_some_and(|text| !text.is_empty())) {
                let message = format!("{}: field {} has a value, but no name in the header", place(row), index + 1);
                return Err(Code::BAD_COPY_FILE_FORMAT.error(message));
            }
        }
        Ok(part)
    }

    fn force_nulls(&self, column: &Column, cells: &mut [Cell]) {
        let Some(CopyOptions { null, force_null, force_not_null, .. }) = self.copy else { return };
        let (to_null, from_null) = (force_null.contains(&column.name), force_not_null.contains(&column.name));
        for cell in cells {
            match cell {
                None if from_null => *cell = Some(Cow::Owned(null.clone())),
                Some(text) if to_null && text == null => *cell = None,
                _ => {}
            }
        }
    }
}
