//! Rows at the edges of a table that are not its data: totals, a note, units, or a second header.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};

use crate::names::shown;
use crate::values::missing::is_missing;

const TOTALS: [&str; 7] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];
const SAMPLE_ROWS: usize = 200;

fn says_total(text: &str) -> bool {
    TOTALS.iter().any(|it| it.eq_ignore_ascii_case(text.trim().trim_end_matches(':')))
}

/// A table that its owner declared takes every row that fits, so a last row of totals is only pointed out.
pub fn report(batches: &[RecordBatch], control: &Control) {
    let Some([first, others @ ..]) = batches.last().map(RecordBatch::columns) else { return };
    let label = first.as_string_view_opt().and_then(|texts| texts.iter().next_back()?).filter(|text| says_total(text));
    if let Some(label) = label.filter(|_| others.iter().any(|column| column.data_type().is_numeric())) {
        control.notice(format!("the last row starts with {}, and was loaded as data", shown(label)));
    }
}

/// Refuses a second header, a row of units, a row of totals or a closing note, which would pass for data.
pub fn refuse(batches: &[RecordBatch]) -> Result<()> {
    let filled = batches.iter().filter(|batch| batch.num_rows() > 0).collect_vec();
    let edges = if let [first, _, .., last] = filled[..] { vec![first, last] } else { filled.clone() };
    // The first rows and the last clear most files.
    refuse_by(&as_text(&edges)?, SAMPLE_ROWS).or_else(|_| refuse_by(&as_text(&filled)?, usize::MAX))
}

fn as_text(batches: &[&RecordBatch]) -> Result<Vec<Vec<StringViewArray>>> {
    let text = |array: &ArrayRef| Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone());
    batches.iter().map(|batch| batch.columns().iter().map(text).collect()).collect()
}

/// A column holds figures if its first `inner_rows` do.
fn refuse_by(batches: &[Vec<StringViewArray>], inner_rows: usize) -> Result<()> {
    let Some(width) = batches.first().map(Vec::len) else { return Ok(()) };
    let rows: usize = batches.iter().map(|batch| batch[0].len()).sum();
    let cells = |index: usize| batches.iter().flat_map(move |batch| &batch[index]);
    let is_figure = |text: &str| text.contains(char::is_numeric) && !text.contains(char::is_alphabetic);
    let holds_figures = |&index: &usize| {
        let mut inner = cells(index).take(rows.saturating_sub(1)).skip(1).take(inner_rows).flatten();
        inner.clone().nth(1).is_some() && inner.all(is_figure)
    };
    let figures = (0..width).filter(holds_figures).collect_vec();
    let is_word = |text: &&str| !text.contains(char::is_numeric) && !text.trim().is_empty() && !is_missing(text);
    let first = figures.iter().filter_map(|&index| cells(index).next()?).collect_vec();
    let heading = first.iter().copied().find(is_word).filter(|_| !first.iter().any(|text| is_figure(text)));
    let last = |index: usize| cells(index).next_back().flatten();
    let has_figure = rows > 1 && (1..width).filter_map(last).any(is_figure);
    let total = last(0).filter(|text| (figures.contains(&0) && is_word(text)) || (has_figure && says_total(text)));
    let adds_up = |&index: &usize| {
        let mut numbers = cells(index).rev().map(|text| text.and_then(|text| text.trim().parse::<f64>().ok()));
        let (last, sum) = (numbers.next().flatten().filter(|&last| last != 0.0), numbers.flatten().sum::<f64>());
        // Only all the rows can tell.
        last.is_some_and(|last| inner_rows < usize::MAX || (last - sum).abs() <= 1e-9 * last.abs())
    };
    let bare_total = figures.iter().find(|it| last(0).is_none() && adds_up(it)).and_then(|&index| last(index));
    let is_alone = figures.iter().any(|&index| index > 0) && (1..width).all(|index| last(index).is_none());
    let note = last(0).filter(|text| is_alone && (text.contains(": ") || text.starts_with('*')));
    let edges = [(1, heading, "a heading"), (rows, total.or(bare_total), "totals"), (rows, note, "a note")];
    let Some((row, Some(word), kind)) = edges.into_iter().find(|(_, word, _)| word.is_some()) else { return Ok(()) };
    let message = format!("row {row} may be {kind}, not data: it has {} among figures", shown(word));
    Err(Code::BAD_COPY_FILE_FORMAT.error(message).with_hint("Delete that row, or create the table first."))
}
