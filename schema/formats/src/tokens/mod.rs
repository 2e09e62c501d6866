//! The formats that fill a token table, and the rows that they make.

mod annotated;
pub mod conll;
mod layout;
pub mod prose;
pub mod tags;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewBuilder};
use arrow::datatypes::DataType;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::{Column, SEGMENT_ROWS};

use super::Target;
use super::names::Columns;
use super::parts::{Part, assemble};
use super::values::ColumnReader;

/// The token table that is made when there is none. Its key comes first.
pub fn table() -> Vec<Column> {
    let number = |name| Column::new(name, DataType::Int64);
    let text = |name| Column::new(name, DataType::Utf8View);
    let key = Column { nullable: false, ..number("tok_id") };
    vec![
        key,
        number("doc_id"),
        number("sent_id"),
        text("string"),
        text("truth"),
        text("file"),
        number("start"),
        number("stop"),
    ]
}

struct Token<'a> {
    doc_id: i64,
    sent_id: i64,
    string: &'a str,
    truth: Option<String>,
    /// In characters.
    span: Range<i64>,
}

/// Numbers the tokens of one file, in order, and gathers them into batches.
struct Tokens<'a> {
    text: &'a str,
    target: &'a Target,
    control: &'a Control,
    pending: Vec<Token<'a>>,
    parts: Vec<Part>,
    /// The numbers of the next token's document and sentence, and whether those have a token yet.
    document: (i64, bool),
    sentence: (i64, bool),
    /// Where the last token ended, in bytes and in characters.
    end: (usize, i64),
}

impl<'a> Tokens<'a> {
    fn new(text: &'a str, target: &'a Target, control: &'a Control) -> Result<Self> {
        if Columns::Declared(&target.columns).declared("string").is_none() {
            let hint = "A token table has the columns tok_id, doc_id, sent_id and string.";
            return Err(Code::UNDEFINED_COLUMN
                .error("the table has no column \"string\" for the tokens")
                .with_hint(hint));
        }
        let (document, sentence) = ((target.next_doc_id, false), (target.next_sent_id, false));
        Ok(Tokens { text, target, control, pending: Vec::new(), parts: Vec::new(), document, sentence, end: (0, 0) })
    }

    /// Adds the token at these bytes of the text.
    fn push(&mut self, bytes: Range<usize>, truth: Option<String>) -> Result<()> {
        let string = &self.text[bytes.clone()];
        let start = self.end.1 + self.text[self.end.0..bytes.start].chars().count() as i64;
        self.end = (bytes.end, start + string.chars().count() as i64);
        (self.document.1, self.sentence.1) = (true, true);
        let (doc_id, sent_id) = (self.document.0, self.sentence.0);
        self.pending.push(Token { doc_id, sent_id, string, truth, span: start..self.end.1 });
        if self.pending.len() == SEGMENT_ROWS { self.flush() } else { Ok(()) }
    }

    fn end_sentence(&mut self) {
        self.sentence = (self.sentence.0.saturating_add(self.sentence.1.into()), false);
    }

    fn end_document(&mut self) {
        self.end_sentence();
        self.document = (self.document.0.saturating_add(self.document.1.into()), false);
    }

    fn finish(mut self) -> Result<Vec<RecordBatch>> {
        self.flush()?;
        assemble(&self.parts)
    }

    fn flush(&mut self) -> Result<()> {
        self.control.check()?;
        let tokens = std::mem::take(&mut self.pending);
        let earlier = self.parts.len() * SEGMENT_ROWS;
        let first_id = self.target.next_tok_id.saturating_add(earlier as i64);
        let numbers = |number: fn(&Token) -> i64| Arc::new(Int64Array::from_iter_values(tokens.iter().map(number)));
        let ids = Int64Array::from_iter_values((0..tokens.len() as i64).map(|row| first_id.saturating_add(row)));
        let arrays: [(&str, ArrayRef); _] = [
            ("tok_id", Arc::new(ids)),
            ("doc_id", numbers(|token| token.doc_id)),
            ("sent_id", numbers(|token| token.sent_id)),
            ("string", strings(tokens.iter().map(|token| Some(token.string)))),
            ("truth", strings(tokens.iter().map(|token| token.truth.as_deref()))),
            ("file", strings(tokens.iter().map(|_| self.target.file.as_deref()))),
            ("start", numbers(|token| token.span.start)),
            ("stop", numbers(|token| token.span.end)),
        ];
        let place = &|row: usize| format!("token {}", earlier + row + 1);
        let mut part = Part { rows: tokens.len(), columns: Vec::new() };
        for (name, array) in arrays {
            if let Some(column) = Columns::Declared(&self.target.columns).declared(name) {
                part.columns.push((
                    column.clone(),
                    ColumnReader { column, decimal: Default::default(), place }.convert(&array)?,
                ));
            }
        }
        self.parts.push(part);
        Ok(())
    }
}

fn strings<'a>(values: impl ExactSizeIterator<Item = Option<&'a str>>) -> ArrayRef {
    let mut builder = StringViewBuilder::with_capacity(values.len()).with_deduplicate_strings();
    builder.extend(values);
    Arc::new(builder.finish())
}
