//! Declares a table for a file. Every value has a say, so a type never fails on a late row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::Column;
use rayon::prelude::*;

use crate::Sheet;
use crate::names::shown;
use crate::values::{ColumnReader, Readings};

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
pub fn narrow(sheet: Sheet, control: &Control) -> Result<Inferred> {
    let Some(schema) = sheet.batches.first().map(RecordBatch::schema).filter(|it| !it.fields().is_empty()) else {
        return Err(Code::BAD_COPY_FILE_FORMAT.error("the file names no columns, so no table can be made for it"));
    };
    if sheet.strings.is_empty() {
        check_outer_rows(&sheet.batches)?;
    }
    let (mut columns, mut arrays) = (Vec::new(), vec![Vec::new(); sheet.batches.len()]);
    for (index, field) in schema.fields().iter().enumerate() {
        let mut column = Column::new(field.name(), field.data_type().clone());
        let mut values = sheet.batches.iter().map(|batch| batch.column(index).clone()).collect_vec();
        for data_type in candidates(&values, sheet.strings.contains(field.name())) {
            control.check()?;
            let candidate = Column::new(field.name(), data_type);
            if let Some(typed) = convert(&values, &candidate, sheet.semicolons)? {
                (column, values) = (candidate, typed);
                break;
            }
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
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let cells = |index: usize| batches.iter().filter_map(move |it| it.column(index).as_string_view_opt()).flatten();
    let is_figure = |text: &str| text.contains(char::is_numeric) && !text.contains(char::is_alphabetic);
    let holds_figures = |&index: &usize| {
        let mut inner = cells(index).take(rows.saturating_sub(1)).skip(1).flatten();
        inner.clone().nth(1).is_some() && inner.all(is_figure)
    };
    let figures = (0..batches[0].num_columns()).filter(holds_figures).collect_vec();
    let is_word = |text: &&str| !text.contains(char::is_numeric) && !text.trim().is_empty();
    let first = figures.iter().filter_map(|&index| cells(index).next()?).collect_vec();
    let heading = first.iter().copied().find(is_word).filter(|_| !first.iter().any(|text| is_figure(text)));
    let total = figures.contains(&0).then(|| cells(0).next_back()?).flatten().filter(is_word);
    let Some((row, word, kind)) =
        heading.map(|word| (1, word, "a heading")).or(total.map(|word| (rows, word, "totals")))
    else {
        return Ok(());
    };
    let message = format!("row {row} may be {kind}, not data: it has {} in a column of figures", shown(word));
    Err(Code::BAD_COPY_FILE_FORMAT.error(message).with_hint("Delete that row, or create the table first."))
}

/// The types worth trying: those that would lose nothing, such as the zeros of `007` or the digits of a long key.
fn candidates(arrays: &[ArrayRef], is_string: bool) -> Vec<DataType> {
    let texts = arrays.iter().filter_map(|array| array.as_string_view_opt()).flatten().flatten();
    let texts = texts.map(str::trim).filter(|text| !text.is_empty());
    let all = |test: fn(&str) -> bool| texts.clone().next().is_some() && texts.clone().all(test);
    let is_quantity = |text: &str| !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_whole = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let is_numeric = !is_string && texts.clone().any(|text| text.contains(char::is_numeric)) && all(is_quantity);
    let is_truth = |text: &str| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    let is_date = |text: &str| text.contains(['-', '/', '.', ' ']) && !text.contains(':');
    let is_integer = is_numeric && all(is_whole);
    let is_exact = || !texts.clone().any(|text| text.len() > 15 && is_whole(text));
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

/// `None` if some value is not of the column's type, and an error if all are, in two ways.
fn convert(arrays: &[ArrayRef], column: &Column, semicolons: bool) -> Result<Option<Vec<ArrayRef>>> {
    let read = |(index, array): (usize, &ArrayRef)| {
        let first_row = || arrays[..index].iter().map(|array| array.len()).sum::<usize>() + 1;
        ColumnReader { column, semicolons, place: &|row| format!("row {}", first_row() + row) }.convert(array).ok()
    };
    let Some(parts) = arrays.par_iter().enumerate().map(read).collect::<Option<Vec<Readings>>>() else {
        return Ok(None);
    };
    let convention = Readings::settle(parts.iter())?;
    Ok(parts.iter().map(|part| part.under(convention).ok()).collect())
}
