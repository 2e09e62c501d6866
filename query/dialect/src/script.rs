//! Cuts a text into statements. The rows of a long `INSERT ... VALUES` are parsed as they come, and their tokens let go.

use marginalia_base::{Code, Control, Result};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::parser::{Parser, is_word, located};
use crate::source::SqlText;
use crate::writes::uneven_rows;
use crate::{Action, Insert, InsertSource, Parsed, Statement, Value};

const MAX_STATEMENTS: usize = 200_000;
/// Not counting the rows of `INSERT ... VALUES`.
const MAX_STATEMENT_TOKENS: usize = 1 << 20;

pub fn statements(source: &SqlText, control: &Control) -> Result<Vec<Parsed>> {
    let (mut statements, mut pending) = (Vec::new(), Pending::default());
    while !source.is_exhausted() {
        control.check()?;
        pending.parse_rows_so_far(source)?;
        for token in source.window()? {
            let ends_statement = token.token == Token::SemiColon;
            pending.push(token)?;
            if ends_statement {
                statements.extend(std::mem::take(&mut pending).parse(source)?);
            }
        }
        if statements.len() > MAX_STATEMENTS {
            let message = format!("the SQL text holds more statements than the limit of {MAX_STATEMENTS}");
            return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message));
        }
    }
    statements.extend(pending.parse(source)?);
    Ok(statements)
}

/// A statement whose end has not come yet.
#[derive(Default)]
struct Pending {
    tokens: Vec<TokenWithSpan>,
    depth: isize,
    saw_values: bool,
    /// While only rows have followed the first `VALUES`: where they start, and the last comma between them.
    first_row: Option<usize>,
    last_comma: Option<usize>,
    /// The rows whose tokens are gone.
    rows: Vec<Vec<Value>>,
}

impl Pending {
    fn push(&mut self, token: TokenWithSpan) -> Result<()> {
        let position = self.tokens.len();
        match &token.token {
            Token::LParen | Token::LBracket => self.depth += 1,
            Token::RParen | Token::RBracket => self.depth -= 1,
            _ if self.depth != 0 => {}
            Token::Comma if self.first_row.is_some_and(|first| first < position) => self.last_comma = Some(position),
            word if is_word(word, "VALUES") && !self.saw_values => {
                (self.saw_values, self.first_row) = (true, Some(position + 1))
            }
            _ => (self.first_row, self.last_comma) = (None, None),
        }
        if position == MAX_STATEMENT_TOKENS {
            let message = format!("the statement is longer than the limit of {MAX_STATEMENT_TOKENS} tokens");
            let error = Code::STATEMENT_TOO_COMPLEX.error(message).with_hint("Put the values in a table.");
            return Err(located(error, token.span.start));
        }
        self.tokens.push(token);
        Ok(())
    }

    /// Up to a comma between its rows, an `INSERT` is a statement in itself.
    fn parse_rows_so_far(&mut self, source: &SqlText) -> Result<()> {
        let Some((first_row, comma)) = self.first_row.zip(self.last_comma.take()) else { return Ok(()) };
        if !is_word(&self.tokens[0].token, "INSERT") {
            return Ok(());
        }
        let part = Pending {
            tokens: self.tokens[..comma].to_vec(),
            rows: std::mem::take(&mut self.rows),
            ..Pending::default()
        };
        if let Some(rows) = part.parse(source)?.as_mut().and_then(|parsed| listed_rows(&mut parsed.statement)) {
            self.rows = std::mem::take(rows);
            self.tokens.drain(first_row..=comma);
        }
        Ok(())
    }

    fn parse(mut self, source: &SqlText) -> Result<Option<Parsed>> {
        let mut parser = Parser::new(source, self.tokens)?;
        if parser.at_end() {
            return Ok(None);
        }
        let start = parser.location();
        let mut statement = parser.statement_with_given()?;
        if let Some(width) = self.rows.first().map(Vec::len) {
            let rows = listed_rows(&mut statement).expect("it starts as it did when the earlier rows were parsed");
            if rows[0].len() != width {
                return Err(uneven_rows(start));
            }
            self.rows.append(rows);
            *rows = self.rows;
        }
        Ok(Some(Parsed { statement, qualified: parser.qualified }))
    }
}

fn listed_rows(statement: &mut Statement) -> Option<&mut Vec<Vec<Value>>> {
    let Statement::Write(write) = statement else { return None };
    let Action::Insert(Insert { source: InsertSource::Values(rows), .. }) = &mut write.action else { return None };
    Some(rows)
}
