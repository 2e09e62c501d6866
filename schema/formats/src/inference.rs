//! Declares a table for a file. Every value has a say, so a type never fails on a late row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::Column;
use rayon::prelude::*;

use crate::names::shown;
use crate::portions::RowLines;
use crate::values::missing::{Missing, is_missing};
use crate::values::{ColumnReader, Readings};
use crate::{Contents, Decimal, Options, outer_rows};

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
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
pub fn narrow(contents: Contents, options: &Options, control: &Control) -> Result<Inferred> {
    let Some(schema) = contents.batches.first().map(RecordBatch::schema).filter(|it| !it.fields().is_empty()) else {
        return Err(Code::BAD_COPY_FILE_FORMAT.error("the file names no columns, so no table can be made for it"));
    };
    if contents.strings.is_empty() {
        outer_rows::refuse(&contents.batches)?;
    }
    if let Some(name) = options.text.iter().find(|name| schema.index_of(name).is_err()) {
        let error = Code::UNDEFINED_COLUMN.error(format!("the file has no column {} to keep as text", shown(name)));
        return Err(error.suggest(name, schema.fields().iter().map(|field| field.name())));
    }
    let (mut columns, mut arrays) = (Vec::new(), vec![Vec::new(); contents.batches.len()]);
    for (index, field) in schema.fields().iter().enumerate() {
        let mut column = Column::new(field.name(), field.data_type().clone());
        let mut values = contents.batches.iter().map(|batch| batch.column(index).clone()).collect_vec();
        if options.text.contains(field.name())
            && (column.data_type.is_numeric() || column.data_type == DataType::Boolean)
        {
            column.data_type = DataType::Utf8View;
            values = values.iter().map(|plain| cast(plain, &column.data_type)).try_collect()?;
        }
        let is_open = column.data_type == DataType::Utf8View && !options.text.contains(field.name());
        let is_string = contents.strings.contains(field.name());
        let is_worth_trying = |data_type: &DataType| match data_type {
            DataType::Date32 | DataType::Timestamp(..) => texts(&values).next().is_some(),
            DataType::Boolean => !is_string && texts(&values).next().is_some(),
            // Words such as `Inf` alone make no column of numbers.
            _ => !is_string && has_figure(&values),
        };
        for data_type in TYPES.into_iter().filter(|it| is_open && is_worth_trying(it)).collect_vec() {
            control.check()?;
            let (candidate, missing) = (Column::new(field.name(), data_type), Missing::default());
            let Some(typed) = convert(&values, &candidate, contents.decimal, (!is_string).then_some(&missing))? else {
                continue;
            };
            let may_be_codes = candidate.data_type == DataType::Float64 && contents.decimal != Decimal::Point;
            if let Some(code) = may_be_codes.then(|| first_code(&values)).flatten() {
                control.notice(format!(
                    "column {} is text, since {} looks like a code; set decimal to point if it is a number",
                    shown(field.name()),
                    shown(code)
                ));
            } else {
                missing.report(control);
                (column, values) = (candidate, typed);
            }
            break;
        }
        if is_open
            && !is_string
            && column.data_type == DataType::Utf8View
            && let Some(cause) = misfit(&contents, index)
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

/// The types to try, in order.
const TYPES: [DataType; 5] = [DataType::Boolean, DataType::Int64, DataType::Float64, DataType::Date32, TIMESTAMP];

/// Whether a value may be of this type and lose nothing, such as the zeros of `007` or the digits of a long key.
#[inline]
fn may_be(data_type: &DataType, text: &str) -> bool {
    let is_quantity = || !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_whole = || text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    match data_type {
        DataType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        DataType::Int64 => is_quantity() && is_whole(),
        DataType::Float64 => is_quantity() && !(text.len() > 15 && is_whole()),
        DataType::Date32 => text.contains(['-', '/', '.', ' ']) && !text.contains(':'),
        _ => text.contains(['-', '/', '.', ' ', ':']),
    }
}

/// The values that have a say in a column's type.
fn texts(arrays: &[ArrayRef]) -> impl Iterator<Item = &str> + Clone {
    let texts = arrays.iter().filter_map(|array| array.as_string_view_opt()).flatten().flatten();
    texts.filter_map(telling)
}

/// A cell's value, unless it is blank or marks a missing one.
#[inline]
fn telling(cell: &str) -> Option<&str> {
    let is_bare = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_digit);
    if is_bare(cell.as_bytes().first()) && is_bare(cell.as_bytes().last()) {
        return Some(cell);
    }
    Some(cell.trim()).filter(|text| !text.is_empty() && !is_missing(text))
}

/// Whether a number comes before any text that no number is.
fn has_figure(arrays: &[ArrayRef]) -> bool {
    let is_figure = |text: &str| text.contains(char::is_numeric);
    texts(arrays).find(|text| is_figure(text) || text.parse::<f64>().is_err()).is_some_and(is_figure)
}

/// The first value that passes a test.
fn find(arrays: &[ArrayRef], test: impl Fn(&str) -> bool + Sync) -> Option<&str> {
    arrays.par_chunks(1).find_map_first(|array| texts(array).find(|text| test(text)))
}

/// A value that only looks like a number: `12E3`, or `250.10` where `250.1` is another value of the column.
fn first_code(arrays: &[ArrayRef]) -> Option<&str> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_lettered = |text: &str| {
        let letter = text.bytes().position(|byte| !byte.is_ascii_digit()).filter(|&at| at > 0);
        letter.and_then(|at| text[at..].strip_prefix('E')).is_some_and(is_digits)
    };
    let decimals = |text: &str| text.bytes().rev().position(|byte| byte == b'.');
    let is_padded = |text: &str| text.ends_with('0') && decimals(text) > Some(1);
    let suspect = find(arrays, |text| is_lettered(text) || is_padded(text))?;
    find(arrays, is_lettered).or_else(|| {
        find(arrays, |text| decimals(text).is_some_and(|places| Some(places) != decimals(suspect)))?;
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
fn misfit(contents: &Contents, index: usize) -> Option<String> {
    let arrays = contents.batches.iter().map(|batch| batch.column(index).clone()).collect_vec();
    let sample = texts(&arrays).take(SAMPLE_VALUES).map(without_unit).collect_vec();
    [DataType::Float64, DataType::Date32, TIMESTAMP, DataType::Boolean].into_iter().find_map(|data_type| {
        let column = &Column::new(contents.batches[0].schema().field(index).name(), data_type);
        let reader = ColumnReader { column, decimal: contents.decimal, place: &|_| String::new() };
        let fitting = sample.iter().filter(|&&text| reader.read(&[Some(text.into())]).is_ok()).count();
        if 4 * fitting < 3 * sample.len() {
            return None;
        }
        let read = |(array, lines): (&ArrayRef, &RowLines)| {
            let cells = array.as_string_view().iter().map(|text| text.filter(|it| !is_missing(it)).map(Cow::Borrowed));
            ColumnReader { place: &|row| format!("line {}", lines.of(row)), ..reader }.read(&cells.collect_vec())
        };
        let parts: Result<Vec<Readings>> = arrays.iter().zip(&contents.lines).map(read).collect();
        let agreed = parts.and_then(|parts| {
            let Ok(convention) = Readings::settle(parts.iter()) else { return Ok(()) };
            parts.iter().try_for_each(|part| part.under(convention).map(drop))
        });
        agreed.err().map(|error| error.message)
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
        if !texts(std::slice::from_ref(array)).all(|text| may_be(&column.data_type, text)) {
            return None;
        }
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
