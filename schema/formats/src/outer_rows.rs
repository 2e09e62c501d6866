//! Rows at the edges of a table that are not its data: totals, units, or a second header.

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

/// Refuses a second header, a row of units or a row of totals, which would pass for data by making numbers text.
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
    let Some((row, word, kind)) =
        heading.map(|word| (1, word, "a heading")).or(total.map(|word| (rows, word, "totals")))
    else {
        return Ok(());
    };
    let message = format!("row {row} may be {kind}, not data: it has {} among figures", shown(word));
    Err(Code::BAD_COPY_FILE_FORMAT.error(message).with_hint("Delete that row, or create the table first."))
}
