//! Declares a table for a file. Every value has a say, so a type never fails on a late row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::Column;
use rayon::prelude::*;

use crate::names::shown;
use crate::values::missing::{Missing, is_missing};
use crate::values::{ColumnReader, Readings};
use crate::{Decimal, Options, Sheet};

const TOTALS: [&str; 7] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];
/// How many values say whether a column is nearly all of one type.
const SAMPLE_VALUES: usize = 200;

/// A new table and its rows.
#[derive(Debug)]
pub struct Inferred {
    pub schema: SchemaRef,
    pub primary_key: Vec<usize>,
    pub batches: Vec<RecordBatch>,
}

impl Inferred {
    pub(super) fn declared(columns: &[Column], primary_key: Vec<usize>, mut batches: Vec<RecordBatch>) -> Self {
        batches.retain(|batch| batch.num_rows() > 0);
        Inferred {
            schema: Arc::new(Schema::new(columns.iter().map(Column::field).collect_vec())),
            primary_key,
            batches,
        }
    }
}

/// Gives each column of text the first type that holds all of its values.
pub fn narrow(sheet: Sheet, options: &Options, control: &Control) -> Result<Inferred> {
    let Some(schema) = sheet.batches.first().map(RecordBatch::schema).filter(|it| !it.fields().is_empty()) else {
        return Err(Code::BAD_COPY_FILE_FORMAT.error("the file names no columns, so no table can be made for it"));
    };
    if sheet.strings.is_empty() {
        check_outer_rows(&sheet.batches)?;
    }
    if let Some(name) = options.text.iter().find(|name| schema.index_of(name).is_err()) {
        let error = Code::UNDEFINED_COLUMN.error(format!("the file has no column {} to keep as text", shown(name)));
        return Err(error.suggest(name, schema.fields().iter().map(|field| field.name())));
    }
    let (mut columns, mut arrays) = (Vec::new(), vec![Vec::new(); sheet.batches.len()]);
    for (index, field) in schema.fields().iter().enumerate() {
        let mut column = Column::new(field.name(), field.data_type().clone());
        let mut values = sheet.batches.iter().map(|batch| batch.column(index).clone()).collect_vec();
        let (is_open, is_string) = (!options.text.contains(field.name()), sheet.strings.contains(field.name()));
        for data_type in if is_open { candidates(&values, is_string) } else { Vec::new() } {
            control.check()?;
            let candidate = Column::new(field.name(), data_type);
            if candidate.data_type == DataType::Float64
                && !matches!(sheet.decimal, Decimal::Point)
                && let Some(code) = first_code(&values)
            {
                control.notice(format!(
                    "column {} is text, since {} looks like a code; set decimal to point if it is a number",
                    shown(field.name()),
                    shown(code)
                ));
                break;
            }
            let missing = Missing::default();
            if let Some(typed) = convert(&values, &candidate, sheet.decimal, (!is_string).then_some(&missing))? {
                missing.report(control);
                (column, values) = (candidate, typed);
                break;
            }
        }
        if is_open
            && !is_string
            && column.data_type == DataType::Utf8View
            && let Some(cause) = misfit(&sheet, index)
        {
            control.notice(format!("{cause}, so the column is text"));
        }
        columns.push(column);
        arrays.iter_mut().zip(values).for_each(|(arrays, array)| arrays.push(array));
    }
    let schema = Arc::new(Schema::new(columns.iter().map(Column::field).collect_vec()));
    let batches = arrays.into_iter().map(|arrays| RecordBatch::try_new(schema.clone(), arrays)).try_collect()?;
    Ok(Inferred::declared(&columns, Vec::new(), batches))
}

/// Refuses a second header, a row of units or a row of totals, which would pass for data by making numbers text.
fn check_outer_rows(batches: &[RecordBatch]) -> Result<()> {
    // The first rows clear most files.
    check_outer_rows_by(batches, SAMPLE_VALUES).or_else(|_| check_outer_rows_by(batches, usize::MAX))
}

/// A column holds figures if its first `inner_rows` do.
fn check_outer_rows_by(batches: &[RecordBatch], inner_rows: usize) -> Result<()> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let cells = |index: usize| batches.iter().filter_map(move |it| it.column(index).as_string_view_opt()).flatten();
    let is_figure = |text: &str| text.contains(char::is_numeric) && !text.contains(char::is_alphabetic);
    let holds_figures = |&index: &usize| {
        let mut inner = cells(index).take(rows.saturating_sub(1)).skip(1).take(inner_rows).flatten();
        inner.clone().nth(1).is_some() && inner.all(is_figure)
    };
    let figures = (0..batches[0].num_columns()).filter(holds_figures).collect_vec();
    let is_word = |text: &&str| !text.contains(char::is_numeric) && !text.trim().is_empty() && !is_missing(text);
    let first = figures.iter().filter_map(|&index| cells(index).next()?).collect_vec();
    let heading = first.iter().copied().find(is_word).filter(|_| !first.iter().any(|text| is_figure(text)));
    let last = |index: usize| cells(index).next_back().flatten();
    let says_total = |text: &&str| TOTALS.iter().any(|it| it.eq_ignore_ascii_case(text.trim().trim_end_matches(':')));
    let has_figure = rows > 1 && (1..batches[0].num_columns()).filter_map(last).any(is_figure);
    let total = last(0).filter(|text| (figures.contains(&0) && is_word(text)) || (has_figure && says_total(text)));
    let Some((row, word, kind)) =
        heading.map(|word| (1, word, "a heading")).or(total.map(|word| (rows, word, "totals")))
    else {
        return Ok(());
    };
    let message = format!("row {row} may be {kind}, not data: it has {} among figures", shown(word));
    Err(Code::BAD_COPY_FILE_FORMAT.error(message).with_hint("Delete that row, or create the table first."))
}

/// The types worth trying: those that would lose nothing, such as the zeros of `007` or the digits of a long key.
fn candidates(arrays: &[ArrayRef], is_string: bool) -> Vec<DataType> {
    let texts = texts(arrays);
    let all = |test: fn(&str) -> bool| texts.clone().next().is_some() && find(arrays, |text| !test(text)).is_none();
    let is_quantity = |text: &str| !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_whole = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let is_numeric = !is_string && texts.clone().any(|text| text.contains(char::is_numeric)) && all(is_quantity);
    let is_truth = |text: &str| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    let is_date = |text: &str| text.contains(['-', '/', '.', ' ']) && !text.contains(':');
    let is_integer = is_numeric && all(is_whole);
    let is_exact = || find(arrays, |text| text.len() > 15 && is_whole(text)).is_none();
    [
        (!is_string && all(is_truth), DataType::Boolean),
        (is_integer, DataType::Int64),
        (is_numeric && !is_integer && is_exact(), DataType::Float64),
        (all(is_date), DataType::Date32),
        (all(|text| text.contains(':')), DataType::Timestamp(TimeUnit::Microsecond, None)),
    ]
    .into_iter()
    .filter_map(|(is_possible, data_type)| is_possible.then_some(data_type))
    .collect()
}

/// The values that have a say in a column's type.
fn texts(arrays: &[ArrayRef]) -> impl Iterator<Item = &str> + Clone {
    let texts = arrays.iter().filter_map(|array| array.as_string_view_opt()).flatten().flatten();
    texts.map(str::trim).filter(|text| !text.is_empty() && !is_missing(text))
}

/// The first of those that passes a test.
fn find(arrays: &[ArrayRef], test: impl Fn(&str) -> bool + Sync) -> Option<&str> {
    arrays.par_chunks(1).find_map_first(|array| texts(array).find(|text| test(text)))
}

/// A value that only looks like a number: `12E3`, or `250.10` where `250.1` is another value of the column.
fn first_code(arrays: &[ArrayRef]) -> Option<&str> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_lettered =
        |text: &str| text.split_once('E').is_some_and(|(left, right)| is_digits(left) && is_digits(right));
    let decimals = |text: &str| text.split_once('.').map(|(_, fraction)| fraction.len());
    let is_padded = |text: &str| text.ends_with('0') && decimals(text) > Some(1);
    find(arrays, is_lettered).or_else(|| {
        let places = decimals(find(arrays, is_padded)?);
        find(arrays, |text| decimals(text).is_some() && decimals(text) != places)?;
        let padded = texts(arrays).filter(|text| is_padded(text));
        let by_value: foldhash::HashMap<&str, &str> = padded.map(|text| (text.trim_end_matches('0'), text)).collect();
        find(arrays, |text| by_value.contains_key(text)).map(|text| by_value[text])
    })
}

/// `12` of `$12`, `12%`, `(12)` or `12 kg`.
fn without_unit(text: &str) -> &str {
    let is_word = |(_, unit): &(&str, &str)| unit.chars().all(char::is_alphabetic);
    text.split_once(' ').filter(is_word).map_or(text, |(figure, _)| figure).trim_matches(|c| "$€£¥%() ".contains(c))
}

/// The first value that keeps a column from being of the type that nearly all of its values suggest.
fn misfit(sheet: &Sheet, index: usize) -> Option<String> {
    let arrays = sheet.batches.iter().map(|batch| batch.column(index).clone()).collect_vec();
    let sample = texts(&arrays).take(SAMPLE_VALUES).map(without_unit).collect_vec();
    [DataType::Float64, DataType::Date32, DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Boolean]
        .into_iter()
        .find_map(|data_type| {
            let column = &Column::new(sheet.batches[0].schema().field(index).name(), data_type);
            let reader = ColumnReader { column, decimal: sheet.decimal, place: &|_| String::new() };
            let fitting = sample.iter().filter(|&&text| reader.read(&[Some(text.into())]).is_ok()).count();
            if 4 * fitting < 3 * sample.len() {
                return None;
            }
            arrays.iter().zip(&sheet.lines).find_map(|(array, lines)| {
                let cells =
                    array.as_string_view().iter().map(|text| text.filter(|it| !is_missing(it)).map(Cow::Borrowed));
                let place = &|row| format!("line {}", lines.of(row));
                ColumnReader { place, ..reader }.read(&cells.collect_vec()).err().map(|error| error.message)
            })
        })
}

/// `None` if some value is not of the column's type, and an error if all are, in two ways.
fn convert(
    arrays: &[ArrayRef],
    column: &Column,
    decimal: Decimal,
    missing: Option<&Missing>,
) -> Result<Option<Vec<ArrayRef>>> {
    let read = |(index, array): (usize, &ArrayRef)| {
        let first_row = || arrays[..index].iter().map(|array| array.len()).sum::<usize>() + 1;
        let reader = ColumnReader { column, decimal, place: &|row| format!("row {}", first_row() + row) };
        let mut cells = array.as_string_view().iter().map(|text| text.map(Cow::Borrowed)).collect_vec();
        match missing {
            Some(missing) => missing.read(&reader, &mut cells).ok(),
            None => reader.read(&cells).ok(),
        }
    };
    let Some(parts) = arrays.par_iter().enumerate().map(read).collect::<Option<Vec<Readings>>>() else {
        return Ok(None);
    };
    let convention = Readings::settle(parts.iter())?;
    Ok(parts.iter().map(|part| part.under(convention).ok()).collect())
}
