//! Finds the delimiter and the header of a file as it was saved.

use csv_nose::Sniffer;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_schema::Column;

use super::dialect::Dialect;
use crate::malformed;
use crate::names::{Columns, check_width, shown};
use crate::portions::Portion;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SNIFFED_BYTES: usize = 16 << 10;

pub struct Header {
    pub dialect: Dialect,
    /// Trimmed, and empty for a column with no name.
    pub names: Vec<String>,
    pub line: u64,
    /// Where the rows start.
    pub end: usize,
}

struct Record {
    fields: Vec<String>,
    start: usize,
    end: usize,
}

impl Record {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.trim().is_empty()).count()
    }
}

/// The delimiter is the one under which the header names most of the table's columns, or else the sniffer's.
pub fn find(sample: &Portion, usual_delimiter: u8, columns: Columns) -> Result<Header> {
    let text = sample.text()?;
    let header = |delimiter| under(delimiter, text, sample, columns);
    let known = |header: &Header| header.names.iter().filter(|name| columns.declared(name).is_some()).count();
    let candidates = [usual_delimiter].into_iter().chain(DELIMITERS).filter_map(header).collect_vec();
    let best = candidates.iter().filter(|header| known(header) > 0).rev().max_by_key(|header| known(header));
    let delimiter = best.map(|header| header.dialect.delimiter).or_else(|| {
        // A delimiter that splits no header is only common in the values of a single column.
        let splitting = candidates.iter().filter(|header| header.names.len() > 1);
        let splitting = splitting.map(|header| header.dialect.delimiter).collect_vec();
        let sniffed = Sniffer::new().sniff_bytes(&text.as_bytes()[..text.floor_char_boundary(SNIFFED_BYTES)]).ok();
        let sniffed = sniffed.map(|metadata| metadata.dialect.delimiter);
        sniffed.filter(|delimiter| splitting.contains(delimiter)).or(splitting.first().copied())
    });
    let header = header(delimiter.unwrap_or(usual_delimiter))
        .ok_or_else(|| Code::BAD_COPY_FILE_FORMAT.error("the file is empty, or has no header that can be read"))?;
    // Years and dates may name columns, though not the first.
    let is_value = |&(index, name): &(usize, &String)| {
        let is_period = name.len() == 4 || name.parse::<f64>().is_err();
        name.contains(char::is_numeric) && !name.contains(char::is_alphabetic) && (index == 0 || !is_period)
    };
    if let Some((_, value)) = header.names.iter().enumerate().find(is_value).filter(|_| known(&header) == 0) {
        let cause = format!("{} is a value, where a header should name the columns", shown(value));
        return Err(malformed(header.line, cause).with_hint("Add a first line of column names."));
    }
    Ok(header)
}

/// `COPY` goes by position, so a header that names its columns in another order says that values would be misplaced.
pub fn check_order(header: &str, dialect: &Dialect, columns: &[Column]) -> Result<()> {
    let names = records(dialect, header).into_iter().flat_map(|record| record.fields);
    let named = names.map(|name| Some(&Columns::Declared(columns).declared(&name)?.name)).collect::<Option<Vec<_>>>();
    let expected = || columns.iter().map(|column| &column.name);
    match named.filter(|named| named.iter().copied().sorted().eq(expected().sorted())) {
        Some(named) if !named.iter().copied().eq(expected()) => {
            let cause = format!("the header's order is not that of COPY's columns, {}", expected().join(", "));
            let hint = format!("List them as the file does: COPY ... ({}) FROM STDIN.", named.iter().join(", "));
            Err(malformed(1, cause).with_hint(hint))
        }
        _ => Ok(()),
    }
}

/// The header is the first record that is not a title: a lone cell above a wider table, or any of the narrower rows
/// that an empty row sets apart from it.
fn under(delimiter: u8, text: &str, sample: &Portion, columns: Columns) -> Option<Header> {
    let mut dialect = Dialect::saved(delimiter);
    let records = records(&dialect, text);
    let filled = records.iter().filter(|record| record.filled() > 0);
    let (width, _) = filled.map(Record::filled).counts().into_iter().max_by_key(|&(width, count)| (count, width))?;
    let is_title = |index: usize| {
        let record = &records[index];
        let mut names = record.fields.iter().map(|field| field.trim()).filter(|name| !name.is_empty());
        let is_lone = record.filled() == 1 && width > 1 && !record.fields[0].trim().is_empty();
        let next = records[index..].iter().find(|below| below.filled() == 0 || below.filled() >= width);
        !names.all(|name| columns.declared(name).is_some()) && (is_lone || next.is_some_and(|next| next.filled() == 0))
    };
    let header = &records[(0..records.len()).find(|&index| records[index].filled() > 0 && !is_title(index))?];
    let mut later_names = text[header.start..header.end].split(char::from(delimiter)).skip(1);
    dialect.padded = header.fields.len() > 1 && later_names.all(|name| name.starts_with(' '));
    let names = header.fields.iter().map(|name| name.trim().to_owned()).collect();
    Some(Header { dialect, names, line: sample.line(header.start), end: header.end })
}

/// The records before the first that cannot be read.
fn records(dialect: &Dialect, text: &str) -> Vec<Record> {
    let (mut records, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let mut fields = Vec::new();
        let read = dialect.read_record(text, start, |field| {
            // Past the limit on columns, only that there are too many matters.
            if check_width(fields.len()).is_ok() {
                fields.push(field.unwrap_or_default().into_owned());
            }
        });
        let Ok(end) = read else { break };
        records.push(Record { fields, start, end });
        start = end;
    }
    records
}
