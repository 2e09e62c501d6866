//! SQL text as tokens, a window at a time: a token takes some ninety bytes, so those of a long text are never all held.

use std::cell::Cell;

use itertools::Itertools;
use marginalia_base::{Code, Result};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::MAX_SQL_BYTES;
use crate::parser::{located, syntax_error};

const WINDOW_BYTES: usize = 1 << 16;
/// The most text with no comma or semicolon between its tokens, in tokens, white space included.
const MAX_WINDOW_TOKENS: usize = 1 << 21;
pub const START: Location = Location { line: 1, column: 1 };

pub struct SqlText<'a> {
    text: &'a str,
    /// The last place looked up, and its offset in bytes. Look-ups mostly move forward.
    cursor: Cell<(Location, usize)>,
    /// The same for the start of the next window.
    next_window: Cell<(Location, usize)>,
}

impl<'a> SqlText<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        if text.len() > MAX_SQL_BYTES {
            let message = format!("the SQL text is longer than the limit of {} MiB", MAX_SQL_BYTES >> 20);
            return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Load rows from a file, or with COPY."));
        }
        // Editors on Windows start a file with a byte order mark.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Ok(SqlText { text, cursor: Cell::new((START, 0)), next_window: Cell::new((START, 0)) })
    }

    pub fn is_exhausted(&self) -> bool {
        self.next_window.get().1 == self.text.len()
    }

    /// The next tokens, without white space, up to a comma, a semicolon or the end. No token spans such a cut.
    pub fn window(&self) -> Result<Vec<TokenWithSpan>> {
        let (origin, offset) = self.next_window.get();
        let place = |at: Location| match at.line {
            1 => Location::new(origin.line, origin.column + at.column - 1),
            line => Location::new(origin.line + line - 1, at.column),
        };
        let (rest, mut length) = (&self.text[offset..], WINDOW_BYTES);
        let mut tokens = Vec::new();
        loop {
            let window = &rest[..rest.floor_char_boundary(length)];
            let outcome = Tokenizer::new(&PostgreSqlDialect {}, window).tokenize_with_location_into_buf(&mut tokens);
            let mut cuts = tokens.iter().positions(|it| matches!(it.token, Token::Comma | Token::SemiColon));
            let is_last = window.len() == rest.len();
            // A window that grew to hold one long string stops right after it.
            let cut = if length > WINDOW_BYTES { cuts.next() } else { cuts.next_back().filter(|_| !is_last) };
            if let Some(cut) = cut {
                tokens.truncate(cut + 1);
                let end = place(tokens[cut].span.end);
                self.next_window.set((end, self.advance((origin, offset), end)));
                break;
            }
            if is_last {
                outcome.map_err(|error| located(syntax_error(&error.message), place(error.location)))?;
                self.next_window.set((origin, self.text.len()));
                break;
            }
            if tokens.len() > MAX_WINDOW_TOKENS {
                let message =
                    format!("more than the limit of {MAX_WINDOW_TOKENS} tokens and spaces come with no comma");
                return Err(located(Code::STATEMENT_TOO_COMPLEX.error(message), origin));
            }
            tokens.clear();
            length *= 2;
        }
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens.iter_mut().for_each(|token| token.span = place(token.span.start).span_to(place(token.span.end)));
        Ok(tokens)
    }

    /// All of the tokens that are left.
    pub fn tokens(&self) -> Result<Vec<TokenWithSpan>> {
        let mut tokens = Vec::new();
        while !self.is_exhausted() {
            tokens.extend(self.window()?);
        }
        Ok(tokens)
    }

    pub fn slice(&self, start: Location, end: Location) -> &'a str {
        let known = Some(self.cursor.get()).filter(|(at, _)| *at <= start).unwrap_or((START, 0));
        let offset = self.advance(known, start);
        self.cursor.set((start, offset));
        &self.text[offset..self.advance((start, offset), end)]
    }

    /// The offset of a place, from an earlier one whose offset is known.
    fn advance(&self, (mut at, mut offset): (Location, usize), wanted: Location) -> usize {
        for character in self.text[offset..].chars() {
            if at >= wanted {
                break;
            }
            at = if character == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
            offset += character.len_utf8();
        }
        offset
    }
}
