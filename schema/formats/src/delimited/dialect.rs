//! Where the fields and records of delimited text end, and what a field says.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3};

use crate::portions::after_line_end;
use crate::values::Cell;

pub struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
    /// The unquoted field that is NULL.
    pub null: String,
    /// A space follows each delimiter, and is no part of the field.
    pub padded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// RFC 4180, where a quote inside an unquoted field is text.
    WholeFields,
    /// PostgreSQL's CSV, where a quote opens or closes anywhere.
    Anywhere { quote: u8, escape: u8 },
    /// PostgreSQL's text format.
    Backslashes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Plain,
    Quoted,
    Escaped,
    /// The bytes end inside quotes.
    Unclosed,
    /// Text follows the closing quote.
    Overrun,
}

impl Dialect {
    pub fn saved(delimiter: u8) -> Self {
        Dialect { delimiter, quoting: Quoting::WholeFields, null: String::new(), padded: false }
    }

    /// Where the first record of `bytes` ends, if it does.
    pub fn record_end(&self, bytes: &[u8]) -> Option<usize> {
        let stop = memchr3(b'\n', b'\r', self.special(), bytes)?;
        if bytes[stop] != self.special() {
            return Some(stop);
        }
        let mut start = 0;
        loop {
            let (end, shape) = self.field_end(bytes, start);
            // A quote that is text may yet prove to open a field, when more bytes come.
            if *bytes.get(end).filter(|_| shape != Shape::Unclosed)? != self.delimiter {
                return Some(end);
            }
            start = end + 1;
        }
    }

    /// Hands each field of the record at `start` to `field`, and gives the start of the next record.
    #[inline]
    pub fn read_record<'a>(
        &self,
        text: &'a str,
        mut start: usize,
        mut field: impl FnMut(Cell<'a>),
    ) -> Result<usize, &'static str> {
        let bytes = text.as_bytes();
        loop {
            let (end, shape) = self.field_end(bytes, start);
            let raw = &text[start..end];
            field(match shape {
                Shape::Quoted => Some(self.unquote(raw)),
                Shape::Unclosed if self.delimiter != b'\t' || self.quoting != Quoting::WholeFields => {
                    return Err("a quote is never closed");
                }
                Shape::Overrun => return Err("text follows a closing quote"),
                Shape::Escaped if raw != self.null => Some(unescape(raw)?.into()),
                _ => {
                    let raw = if self.padded { raw.trim_matches(' ') } else { raw };
                    (raw != self.null && !(raw.is_empty() && self.quoting == Quoting::WholeFields))
                        .then_some(Cow::Borrowed(raw))
                }
            });
            if bytes.get(end) != Some(&self.delimiter) {
                return Ok(after_line_end(bytes, end));
            }
            start = end + 1;
        }
    }

    fn special(&self) -> u8 {
        match self.quoting {
            Quoting::WholeFields => b'"',
            Quoting::Anywhere { quote, .. } => quote,
            Quoting::Backslashes => b'\\',
        }
    }

    /// The first delimiter, line end or `special` from `start` on, or else the end of the bytes.
    #[inline]
    fn stop(&self, bytes: &[u8], mut start: usize, special: u8) -> usize {
        // Fields are short, so eight bytes at a time in a register beats both a loop over bytes and a call to SIMD.
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let stops = [self.delimiter, b'\n', b'\r', special];
        while let Some(word) = bytes[start..].first_chunk().map(|&word| u64::from_le_bytes(word)) {
            let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
            let found = stops.iter().fold(0, |found, &stop| found | zero_bytes(word ^ (ONES * u64::from(stop))));
            if found != 0 {
                return start + found.trailing_zeros() as usize / 8;
            }
            start += 8;
        }
        bytes[start..].iter().position(|byte| stops.contains(byte)).map_or(bytes.len(), |offset| start + offset)
    }

    #[inline]
    fn field_end(&self, bytes: &[u8], start: usize) -> (usize, Shape) {
        let special = self.special();
        let stop = self.stop(bytes, start, special);
        if bytes.get(stop) == Some(&special) {
            self.special_field_end(bytes, start, stop)
        } else {
            (stop, Shape::Plain)
        }
    }

    fn special_field_end(&self, bytes: &[u8], start: usize, mut at: usize) -> (usize, Shape) {
        let (special, shape) = match self.quoting {
            Quoting::WholeFields => return self.quoted_field_end(bytes, start, at),
            Quoting::Anywhere { quote, .. } => (quote, Shape::Quoted),
            Quoting::Backslashes => (b'\\', Shape::Escaped),
        };
        while bytes.get(at) == Some(&special) {
            let last = match self.quoting {
                Quoting::Anywhere { quote, escape } => closing_quote(bytes, at, quote, escape),
                _ => Some((at + 1).min(bytes.len() - 1)),
            };
            let Some(last) = last else { return (bytes.len(), Shape::Unclosed) };
            at = self.stop(bytes, last + 1, special);
        }
        (at, shape)
    }

    fn quoted_field_end(&self, bytes: &[u8], start: usize, open: usize) -> (usize, Shape) {
        let is_padding = |bytes: &[u8]| bytes.iter().all(|&byte| byte == b' ');
        let plain_end = |from| self.stop(bytes, from, self.delimiter);
        if !is_padding(&bytes[start..open]) {
            return (plain_end(open), Shape::Plain);
        }
        let close = closing_quote(bytes, open, b'"', b'"');
        let (end, shape) = close.map_or((bytes.len(), Shape::Unclosed), |close| {
            let end = plain_end(close);
            (end, if is_padding(&bytes[close + 1..end]) { Shape::Quoted } else { Shape::Overrun })
        });
        if self.delimiter != b'\t' {
            return (end, shape);
        }
        // Many writers of tab-separated text never quote, so there a quote is text if it stands alone, if it does not
        // enclose the field, or if it would swallow whole rows.
        let inside = &bytes[open + 1..close.unwrap_or(bytes.len())];
        let swallows_rows = memchr(b'\t', inside).is_some() && memchr2(b'\n', b'\r', inside).is_some();
        match shape {
            _ if plain_end(open) == open + 1 || swallows_rows => (plain_end(open), Shape::Plain),
            Shape::Quoted => (end, shape),
            Shape::Unclosed => (plain_end(open), shape),
            _ => (plain_end(open), Shape::Plain),
        }
    }

    fn unquote<'a>(&self, raw: &'a str) -> Cow<'a, str> {
        let (raw, quote, escape) = match self.quoting {
            Quoting::Anywhere { quote, escape } => (raw, char::from(quote), char::from(escape)),
            _ => (raw.trim_matches(' '), '"', '"'),
        };
        let inside = raw.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        if let Some(inside) = inside.filter(|inside| memchr2(quote as u8, escape as u8, inside.as_bytes()).is_none()) {
            return Cow::Borrowed(inside);
        }
        let (mut value, mut is_quoted, mut characters) = (String::new(), false, raw.chars().peekable());
        while let Some(character) = characters.next() {
            match characters.next_if(|&next| is_quoted && character == escape && (next == quote || next == escape)) {
                Some(escaped) => value.push(escaped),
                None if character == quote => is_quoted = !is_quoted,
                None => value.push(character),
            }
        }
        Cow::Owned(value)
    }
}

fn closing_quote(bytes: &[u8], open: usize, quote: u8, escape: u8) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr2(quote, escape, &bytes[at..])?;
        match bytes.get(at + 1) {
            Some(&next) if bytes[at] == escape && (next == quote || next == escape) => at += 2,
            _ if bytes[at] == quote => return Some(at),
            _ => at += 1,
        }
    }
}

/// Undoes the backslash escapes of PostgreSQL's text format.
fn unescape(raw: &str) -> Result<String, &'static str> {
    let (mut value, mut rest) = (Vec::with_capacity(raw.len()), raw.as_bytes());
    // The value of up to `most` leading digits, and their number.
    let digits = |bytes: &[u8], radix: u32, most: usize| {
        let digits = bytes.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        digits.fold((0_u8, 0), |(value, count), digit| ((u32::from(value) * radix + digit) as u8, count + 1))
    };
    while let Some((&first, after)) = rest.split_first() {
        let (byte, length) = match (first, after) {
            (b'\\', [b'0'..=b'7', ..]) => digits(after, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                let (byte, length) = digits(&after[1..], 16, 2);
                (byte, length + 1)
            }
            (b'\\', [letter, ..]) => (memchr(*letter, b"btnvfr").map_or(*letter, |index| 8 + index as u8), 1),
            _ => (first, 0),
        };
        value.push(byte);
        rest = &after[length..];
    }
    String::from_utf8(value).ok().filter(|value| !value.contains('\0')).ok_or("an escape is not UTF-8 text")
}
