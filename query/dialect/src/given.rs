//! `GIVEN condition`, without reserving the word.
//!
//! A statement is first read as plain SQL. If that fails, each `given` is tried as the start of the clause: the
//! clause is cut out, and the rest must then read as a statement with a query around the cut.

use marginalia_base::{Code, Error, Result};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::parser::{Parser, is_word, located};
use crate::walk::relations;
use crate::{Statement, ast};

/// Each try reads the statement again.
const MAX_TRIES: usize = 32;
const FOLLOWERS: [&str; 8] = [")", "ORDER BY", "LIMIT", "OFFSET", "FETCH", "ON CONFLICT", "RETURNING", "WITH"];

pub(crate) struct Given {
    condition: ast::Expr,
    pub span: Span,
    /// Where the innermost parentheses around the clause open and close.
    enclosure: Option<(Location, Location)>,
}

impl Given {
    /// A query without an `end` runs to the end of the statement.
    pub fn lies_within(&self, start: Location, end: Option<Location>) -> bool {
        start < self.span.start && end.is_none_or(|end| self.span.start <= end)
    }

    /// The condition holds for the whole query, so a subquery may carry it only if nothing outside reads a table.
    pub fn condition_for(self, query: &ast::Query) -> Result<ast::Expr> {
        let Some((open, close)) = self.enclosure else { return Ok(self.condition) };
        let is_enclosed = |name: &ast::ObjectName| {
            name.0[0].as_ident().is_some_and(|name| open < name.span.start && name.span.start < close)
        };
        if relations(query).iter().all(is_enclosed) { Ok(self.condition) } else { Err(misplaced(self.span.start)) }
    }
}

fn misplaced(location: Location) -> Error {
    let error = Code::FEATURE_NOT_SUPPORTED.error("GIVEN applies to a whole query, and to nothing else");
    located(error.with_hint("Write one GIVEN, at the end of the outermost query."), location)
}

impl Parser<'_> {
    pub fn statement_with_given(&mut self) -> Result<Statement> {
        let length = (0..).take_while(|&ahead| !matches!(self.peek(ahead), Token::SemiColon | Token::EOF)).count();
        let cuts: Vec<usize> = (1..length).filter(|&at| self.may_start_clause(at)).take(MAX_TRIES).collect();
        // `FROM coin GIVEN (SELECT true)` would also read as an alias with one typed column.
        let certain = |&at: &usize| *self.peek(at + 1) == Token::LParen && is_word(self.peek(at + 2), "SELECT");
        let mut failure = match (cuts.iter().any(certain), self.statement()) {
            (false, Ok(statement)) => return Ok(statement),
            (true, Ok(_)) => misplaced(self.inner.token_at(cuts[0]).span.start),
            (_, Err(error)) => error,
        };
        for cut in cuts {
            let tokens = (0..length).map(|index| self.inner.token_at(index).clone()).collect();
            match self.statement_without(tokens, cut) {
                Ok(statement) => return Ok(statement),
                // The reading that got furthest is the likeliest to be what was meant.
                Err(error) if error.code != Code::SYNTAX_ERROR || error.position > failure.position => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn may_start_clause(&self, at: usize) -> bool {
        let before = self.peek(at - 1);
        is_word(self.peek(at), "GIVEN")
            && !matches!(before, Token::Period | Token::Comma | Token::LParen)
            && !["AS", "SELECT", "INTO", "FROM", "JOIN"].iter().any(|word| is_word(before, word))
    }

    fn statement_without(&self, tokens: Vec<TokenWithSpan>, cut: usize) -> Result<Statement> {
        let mut clause = Parser::new(self.source, tokens)?;
        clause.seek(cut + 1);
        let condition = clause.expression()?;
        if !clause.at_end() && !FOLLOWERS.iter().any(|phrase| clause.at(phrase)) {
            return Err(clause.expected("the end of the query after GIVEN"));
        }
        let end = clause.inner.index();
        let mut tokens = clause.inner.into_tokens();
        let span = tokens[cut].span.union(&tokens[end - 1].span);
        let enclosure = unmatched(tokens[..cut].iter().rev(), &Token::LParen, &Token::RParen).zip(unmatched(
            tokens[end..].iter(),
            &Token::RParen,
            &Token::LParen,
        ));
        tokens.drain(cut..end);

        let mut rest = Parser::new(self.source, tokens)?;
        rest.given = Some(Given { condition, span, enclosure });
        let statement = rest.statement()?;
        if rest.given.is_some() { Err(misplaced(span.start)) } else { Ok(statement) }
    }
}

fn unmatched<'a>(
    mut tokens: impl Iterator<Item = &'a TokenWithSpan>,
    wanted: &Token,
    opposite: &Token,
) -> Option<Location> {
    let mut depth = 0;
    let found = tokens.find(|token| {
        depth += i64::from(token.token == *opposite) - i64::from(token.token == *wanted);
        depth < 0
    });
    found.map(|token| token.span.start)
}
