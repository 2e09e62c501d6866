//! Cuts a stream between records, into portions that can be parsed apart.
//!
//! One thread reads and cuts, which takes little more than finding line ends. Only a few portions are in flight at once,
//! so the memory beyond the parsed rows does not grow with the file.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::mpsc::{Receiver, sync_channel};

use marginalia_base::{Code, Control, Error, Progress, Result};
use marginalia_schema::SEGMENT_ROWS;
use memchr::{memchr, memchr_iter, memchr2};

use crate::malformed;
use crate::source::{Input, read_error};

const MAX_RECORD_BYTES: usize = 64 << 20;
/// A portion of long records ends early.
const PORTION_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 1 << 20;

pub struct Portions<'a> {
    source: Input<'a>,
    control: &'a Control,
    buffer: Vec<u8>,
    /// Where the next portion starts in `buffer`, and on which line.
    start: usize,
    line: u64,
    exhausted: bool,
    /// A record that ends the data. Whatever follows it is passed over.
    pub end_mark: Option<&'static [u8]>,
}

/// Whole records.
pub struct Portion {
    bytes: Vec<u8>,
    first_line: u64,
}

/// The line of each row of a portion. Rows past the last that is listed follow it line by line.
#[derive(Default)]
pub struct RowLines(Vec<u64>);

impl RowLines {
    pub fn of(&self, row: usize) -> u64 {
        let listed = row.min(self.0.len().saturating_sub(1));
        self.0.get(listed).unwrap_or(&1) + (row - listed) as u64
    }
}

/// Where the first line of `bytes` ends, if it does.
pub fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr2(b'\n', b'\r', bytes)
}

/// Steps over the LF, CRLF or CR at `end`.
pub fn after_line_end(bytes: &[u8], end: usize) -> usize {
    bytes.len().min(end + if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// The lines of `text`, each with its offset.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let rest = text.as_bytes().get(start..).filter(|rest| !rest.is_empty())?;
        let end = start + line_end(rest).unwrap_or(rest.len());
        next = after_line_end(text.as_bytes(), end);
        Some((start, &text[start..end]))
    })
}

fn count_line_ends(bytes: &[u8]) -> u64 {
    let bare_returns = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + bare_returns.count()) as u64
}

impl<'a> Portions<'a> {
    pub fn new(source: Input<'a>, control: &'a Control) -> Self {
        Portions { source, control, buffer: Vec::new(), start: 0, line: 1, exhausted: false, end_mark: None }
    }

    /// The next `records` records, which stay to be read. `record_end` is as `line_end`, for a record.
    pub fn peek(&mut self, records: usize, record_end: impl Fn(&[u8]) -> Option<usize>) -> Result<Portion> {
        let (mut length, mut found) = (0, 0);
        while found < records && length < PORTION_BYTES {
            let rest = &self.buffer[self.start + length..];
            let text_end = record_end(rest);
            // A record that ends with the buffer may yet have the LF of its CRLF to come.
            let end = text_end.map(|end| after_line_end(rest, end)).filter(|&end| end < rest.len());
            if (end.is_some() || self.exhausted) && self.end_mark == Some(&rest[..text_end.unwrap_or(rest.len())]) {
                self.buffer.truncate(self.start + length);
                // An upload that breaks off must still fail.
                std::io::copy(&mut self.source, &mut std::io::sink()).map_err(read_error)?;
                self.exhausted = true;
                break;
            }
            if end.unwrap_or(rest.len()) > MAX_RECORD_BYTES {
                let line = self.line + count_line_ends(&self.buffer[self.start..][..length]);
                let message = format!("line {line}: the record is longer than {} MiB", MAX_RECORD_BYTES >> 20);
                return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("A quote may have been left open."));
            }
            match end {
                Some(end) => (length, found) = (length + end, found + 1),
                None if self.exhausted => (length, found) = (length + rest.len(), records),
                // Doubling keeps the repeated scans of a long record linear.
                None => self.fill(READ_BYTES.max(rest.len()).min(MAX_RECORD_BYTES / 4))?,
            }
        }
        Ok(Portion { bytes: self.buffer[self.start..][..length].to_vec(), first_line: self.line })
    }

    /// The first bytes, which stay to be read.
    pub fn head(&mut self) -> Result<&[u8]> {
        self.fill(READ_BYTES)?;
        Ok(&self.buffer)
    }

    /// All that is left, however long its lines are.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        while !self.exhausted {
            self.control.check()?;
            self.fill(PORTION_BYTES)?;
        }
        self.buffer.drain(..self.start);
        Ok(self.buffer)
    }

    /// Passes over bytes that `peek` has shown.
    pub fn skip(&mut self, length: usize) {
        self.line += count_line_ends(&self.buffer[self.start..][..length]);
        self.start += length;
    }

    /// Parses every portion, on all cores. The results are in order, and the error is the file's first.
    pub fn parse<T: Send>(
        mut self,
        record_end: impl Fn(&[u8]) -> Option<usize>,
        parse: impl Fn(&Portion) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (mut parsed, mut in_flight) = (Vec::new(), VecDeque::<Receiver<Result<T>>>::new());
        // The scope raises the panic of a parser that never answered.
        let wait = |answer: Receiver<_>| answer.recv().unwrap_or_else(|_| Err(Code::INTERNAL_ERROR.error("no rows")));
        // This thread reads, so that a slow client holds none of the pool's.
        rayon::in_place_scope(|scope| {
            while let Some(portion) = self.next(&record_end)? {
                let ((sender, answer), parse) = (sync_channel(1), &parse);
                scope.spawn(move |_| drop(sender.send(parse(&portion))));
                in_flight.push_back(answer);
                if in_flight.len() > 4 * rayon::current_num_threads() {
                    parsed.extend(in_flight.pop_front().map(wait).transpose()?);
                }
            }
            parsed.into_iter().map(Ok).chain(in_flight.into_iter().map(wait)).collect()
        })
    }

    pub fn into_text(mut self) -> Result<String> {
        let mut text = String::new();
        while let Some(portion) = self.next(line_end)? {
            text.push_str(portion.text()?);
        }
        Ok(text)
    }

    fn next(&mut self, record_end: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Portion>> {
        self.control.check()?;
        let portion = self.peek(SEGMENT_ROWS, record_end)?;
        self.skip(portion.bytes.len());
        self.control.progress(Progress { task: "reading lines", done: self.line - 1, total: 0 });
        Ok(Some(portion).filter(|portion| !portion.bytes.is_empty()))
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.reserve(bytes);
        let read = self.source.by_ref().take(bytes as u64).read_to_end(&mut self.buffer).map_err(read_error)?;
        self.exhausted = read < bytes;
        Ok(())
    }
}

impl Portion {
    pub fn text(&self) -> Result<&str> {
        let refuse = |offset: usize| {
            let message = format!("line {}: byte 0x{:02x} is not UTF-8 text", self.line(offset), self.bytes[offset]);
            let hint = "Name the file's encoding, such as --encoding windows-1252 for Excel's CSV, or its format.";
            Code::CHARACTER_NOT_IN_REPERTOIRE.error(message).with_hint(hint)
        };
        let text = std::str::from_utf8(&self.bytes).map_err(|error| refuse(error.valid_up_to()))?;
        // PostgreSQL's clients cannot hold a NUL, and it is the sign of a binary file or of unmarked UTF-16.
        memchr(0, &self.bytes).map_or(Ok(text), |offset| Err(refuse(offset)))
    }

    pub fn line(&self, offset: usize) -> u64 {
        self.first_line + count_line_ends(&self.bytes[..offset])
    }

    /// The lines of the rows that start at these offsets.
    pub fn row_lines(&self, starts: &[usize]) -> RowLines {
        if starts.first() == Some(&0)
            && self.line(starts[starts.len() - 1]) + 1 == self.first_line + starts.len() as u64
        {
            return RowLines(vec![self.first_line]);
        }
        let step = |(from, line): &mut (usize, u64), &start: &usize| {
            *line += count_line_ends(&self.bytes[std::mem::replace(from, start)..start]);
            Some(*line)
        };
        RowLines(starts.iter().scan((0, self.first_line), step).collect())
    }

    pub fn malformed(&self, offset: usize, cause: impl std::fmt::Display) -> Error {
        malformed(self.line(offset), cause)
    }
}
