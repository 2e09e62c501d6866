//! Finds the delimiter and the header of a file as it was saved.

use csv_nose::Sniffer;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_schema::Column;

use super::dialect::Dialect;
use crate::names::{Columns, check_width, shown};
use crate::portions::Portion;
use crate::tokens::tags;
use crate::values::missing::is_missing;
use crate::values::needs_decimal_comma;
use crate::{Decimal, HeaderLine, malformed};

const SNIFFED_BYTES: usize = 16 << 10;

pub struct Header {
    pub dialect: Dialect,
    /// Trimmed, and empty for a column with no name.
    pub names: Vec<String>,
    pub line: u64,
    /// Its text, which files that were joined repeat.
    pub text: String,
    /// Where the rows start.
    pub end: usize,
    /// The records of the sample below it, but for empty ones.
    rows: Vec<Vec<String>>,
}

impl Header {
    /// What the delimiter and the first rows say of the decimal mark.
    pub fn decimal(&self) -> Decimal {
        match self.dialect.delimiter {
            b';' => Decimal::LikelyComma,
            _ if self.rows.iter().flatten().any(|field| needs_decimal_comma(field)) => Decimal::MaybeComma,
            _ => Decimal::Unknown,
        }
    }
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

/// The delimiter is the one under which the header names most of the table's columns, or else the one that fits most
/// rows, or else the sniffer's.
pub fn find(sample: &Portion, delimiters: &[u8], columns: Columns, choice: Option<HeaderLine>) -> Result<Header> {
    let text = sample.text()?;
    let header = |delimiter| under(delimiter, text, sample, columns, choice);
    let known = |header: &Header| header.names.iter().filter(|name| columns.declared(name).is_some()).count();
    let candidates = delimiters.iter().copied().filter_map(header).collect_vec();
    let best = candidates.iter().filter(|header| known(header) > 0).rev().max_by_key(|header| known(header));
    let delimiter = best.map(|header| header.dialect.delimiter).or_else(|| {
        // A delimiter that splits no header is only common in the values of a single column.
        let splitting = candidates.iter().filter(|header| header.names.len() > 1);
        let fit = |header: &&Header| {
            let fitting = header.rows.iter().filter(|row| row.len() == header.names.len()).count();
            (fitting == header.rows.len(), fitting)
        };
        let splitting = splitting.max_set_by_key(fit).iter().map(|header| header.dialect.delimiter).collect_vec();
        let sniffed = Sniffer::new().sniff_bytes(&text.as_bytes()[..text.floor_char_boundary(SNIFFED_BYTES)]).ok();
        let sniffed = sniffed.map(|metadata| metadata.dialect.delimiter);
        sniffed.filter(|delimiter| splitting.contains(delimiter)).or(splitting.first().copied())
    });
    let header = header(delimiter.unwrap_or(delimiters[0]))
        .ok_or_else(|| Code::BAD_COPY_FILE_FORMAT.error("the file is empty, or has no header that can be read"))?;
    if choice.is_none() && known(&header) == 0 {
        check_is_header(&header)?;
    }
    Ok(header)
}

/// Refuses a first row that would be lost by passing for the names of the columns.
fn check_is_header(header: &Header) -> Result<()> {
    let rows = || header.rows.iter().filter(|row| **row != header.names);
    let below = |index: usize| rows().filter_map(move |row| Some(row.get(index)?.trim()));
    let is_tag = |field: &str| field == "O" || tags::split(field).is_some_and(|_| !field.contains(char::is_lowercase));
    let is_tagged =
        |(index, name): (usize, &String)| is_tag(name) && below(index).count() > 0 && below(index).all(is_tag);
    if header.names.iter().enumerate().any(is_tagged) {
        return Err(tags::mistaken("a table with a header"));
    }
    // A word above numbers is no value of theirs, so its line is a header whatever else it holds.
    let names_numbers = |(index, name): (usize, &String)| {
        let is_word = name.contains(char::is_alphabetic) && !name.contains(char::is_numeric) && !is_missing(name);
        is_word && below(index).count() > 0 && below(index).all(|value| value.parse::<f64>().is_ok())
    };
    if header.names.iter().enumerate().any(names_numbers) {
        return Ok(());
    }
    let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "9");
    let is_year = |text: &str| text.parse().is_ok_and(|year: u32| (1800..2100).contains(&year));
    let is_value = |&(index, name): &(usize, &String)| {
        // Years and dates may name columns, though not the first, nor one of their like.
        let is_period = name.len() == 4 || name.parse::<f64>().is_err();
        let is_figure = !name.contains(char::is_alphabetic) && (index == 0 || !is_period);
        let is_alike = |value: &str| shape(value) == shape(name) && is_year(value) == is_year(name);
        let is_like_values = below(index).count() > 0 && below(index).all(is_alike);
        let recurs = !name.is_empty() && below(index).filter(|value| value == name).count() > 1;
        let is_address = |mark: &&str| name.contains(mark) && below(index).any(|value| value.contains(mark));
        recurs
            || ["@", "://"].iter().any(is_address)
            || (name.contains(char::is_numeric) && (is_figure || is_like_values))
    };
    header.names.iter().enumerate().find(is_value).map_or(Ok(()), |(_, value)| {
        let cause = format!("{} is a value, where a header should name the columns", shown(value));
        Err(malformed(header.line, cause)
            .with_hint("Set header to true if it is one, to false if the file has none, or to the header's line."))
    })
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

/// The header is the first record that is not a title: a comment, a lone cell above a wider table, or any of the narrower rows
/// that an empty row sets apart from it.
fn under(delimiter: u8, text: &str, sample: &Portion, columns: Columns, choice: Option<HeaderLine>) -> Option<Header> {
    let mut dialect = Dialect::saved(delimiter);
    let records = records(&dialect, text);
    let filled = records.iter().filter(|record| record.filled() > 0);
    let (width, _) = filled.map(Record::filled).counts().into_iter().max_by_key(|&(width, count)| (count, width))?;
    let is_marked = |record: &Record| text[record.start..].starts_with('#');
    let has_figures = |record: &Record| record.fields.iter().any(|field| field.trim().parse::<f64>().is_ok());
    let is_names = |record: &Record| {
        record.filled() == record.fields.len()
            && !has_figures(record)
            && !record.fields.iter().any(|field| is_missing(field))
    };
    // A header may start with `#` too, but then a row follows it, and not another line of words above figures.
    let is_comment = |index: usize| {
        let (record, below) = (&records[index], &records[index + 1..]);
        let is_above_header =
            || below.first().is_some_and(|next| is_names(next) || is_marked(next)) && below.iter().any(has_figures);
        let is_misfit = below.iter().find(|it| !is_marked(it)).is_some_and(|it| it.fields.len() != record.fields.len());
        let is_prose = ["# ", "##"].iter().any(|mark| record.fields[0].starts_with(mark));
        is_marked(record) && (is_misfit || (is_prose && is_above_header()))
    };
    let is_title = |index: usize| {
        let record = &records[index];
        let mut names = record.fields.iter().map(|field| field.trim()).filter(|name| !name.is_empty());
        let is_lone = record.filled() == 1 && width > if record.fields[0].trim().is_empty() { 2 } else { 1 };
        let next = records[index..].iter().find(|below| below.filled() == 0 || below.filled() >= width);
        !names.all(|name| columns.declared(name).is_some())
            && (is_lone || is_comment(index) || next.is_some_and(|next| next.filled() == 0))
    };
    let index = (0..records.len()).find(|&index| match choice {
        Some(HeaderLine::At(line)) => sample.line(records[index].start) == line,
        Some(HeaderLine::Absent) => records[index].filled() > 0,
        _ => records[index].filled() > 0 && !is_title(index),
    })?;
    let header = &records[index];
    let mut later_names = text[header.start..header.end].split(char::from(delimiter)).skip(1);
    dialect.padded = header.fields.len() > 1 && later_names.all(|name| name.starts_with(' '));
    let name = |(position, field): (usize, &String)| match (choice, columns) {
        (Some(HeaderLine::Absent), Columns::Declared(columns)) if position < columns.len() => {
            columns[position].name.clone()
        }
        (Some(HeaderLine::Absent), _) => String::new(),
        _ => field.trim().to_owned(),
    };
    let names = header.fields.iter().enumerate().map(name).collect();
    let end = if choice == Some(HeaderLine::Absent) { header.start } else { header.end };
    let rows = records[index + 1..].iter().filter(|row| row.filled() > 0).map(|row| row.fields.clone()).collect();
    Some(Header {
        dialect,
        names,
        line: sample.line(header.start),
        text: text[header.start..end].trim_end().to_owned(),
        end,
        rows,
    })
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
