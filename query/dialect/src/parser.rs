//! The cursor over tokens, and the choice of a statement by its first words.

use marginalia_base::{Code, Error, OptionList, Result};
use sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};
use sqlparser::parser::{self, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::given::Given;
use crate::grammar::Grammar;
use crate::source::{START, SqlText};
use crate::spellings::respell;
use crate::{Definition, ObjectKind, Query, Statement, ast, catalog_name, nesting, precedence};

/// Statements of PostgreSQL that deserve a better answer than "syntax error".
const UNSUPPORTED: &str = "ALTER CALL CHECKPOINT CLUSTER COMMENT CREATE DECLARE DO DROP FETCH GRANT LISTEN LOAD MERGE \
    MOVE NOTIFY REINDEX REVOKE";

/// PostgreSQL's folding of a name.
pub fn normalize(identifier: &ast::Ident) -> String {
    if identifier.quote_style.is_some() { identifier.value.clone() } else { identifier.value.to_ascii_lowercase() }
}

pub(crate) fn is_reserved(name: &str) -> bool {
    const EXPRESSIONS: &str = "ALL AND ANY ARRAY AS ASC BETWEEN CASE CAST CHECK COLUMN CONSTRAINT CURRENT_DATE \
        CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER DEFAULT DESC DISTINCT ELSE EXISTS FALSE FOREIGN IN INTERVAL IS \
        LIKE NOT NULL OR PRIMARY TABLE THEN TRIM TRUE UNIQUE USER WHEN";
    let word = name.to_ascii_uppercase();
    let keyword = ALL_KEYWORDS.binary_search(&word.as_str()).map_or(Keyword::NoKeyword, |at| ALL_KEYWORDS_INDEX[at]);
    RESERVED_FOR_COLUMN_ALIAS.contains(&keyword)
        || RESERVED_FOR_TABLE_ALIAS.contains(&keyword)
        || EXPRESSIONS.split(' ').any(|reserved| reserved == word)
}

/// Whether the token is this word, unquoted, in any case.
pub(crate) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

pub(crate) fn located(error: Error, location: Location) -> Error {
    error.at(location.line, location.column)
}

pub(crate) fn syntax_error(message: &str) -> Error {
    let message = message.replacen("Expected:", "expected", 1).replacen("found:", "found", 1);
    Code::SYNTAX_ERROR.error(format!("syntax error: {}", message.replace("found EOF", "found the end of the text")))
}

pub(crate) struct Parser<'a> {
    pub source: &'a SqlText<'a>,
    pub inner: parser::Parser<'static>,
    /// A `GIVEN` clause that was cut out of the tokens, until its query takes it.
    pub given: Option<Given>,
    pub qualified: Vec<String>,
    end: Location,
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a SqlText<'a>, tokens: Vec<TokenWithSpan>) -> Result<Self> {
        nesting::check_tokens(&tokens)?;
        let end = tokens.last().map_or(START, |token| token.span.end);
        let inner = parser::Parser::new(&Grammar).with_recursion_limit(nesting::MAX_NESTING);
        Ok(Parser {
            source,
            inner: inner.with_tokens_with_locations(respell(tokens)),
            given: None,
            qualified: Vec::new(),
            end,
        })
    }

    pub fn statement(&mut self) -> Result<Statement> {
        let statement = if self.at_query() || self.at_write() {
            self.query_or_write()?
        } else if self.eat("EXPLAIN") {
            self.explain()?
        } else if self.eat("SUBSCRIBE") {
            self.eat("TO");
            Statement::Subscribe { view: self.table_name()? }
        } else if self.eat("COPY") {
            self.copy()?
        } else if let Some(statement) = self.session_statement()? {
            statement
        } else if let Some(statement) = self.utility()? {
            statement
        } else {
            Statement::Define(Box::new(self.definition()?))
        };
        self.expect_end()?;
        Ok(statement)
    }

    fn definition(&mut self) -> Result<Definition> {
        if let Some(definition) = self.table_definition()? {
            return Ok(definition);
        }
        if let Some(definition) = self.model_definition()? {
            return Ok(definition);
        }
        if self.eat("CREATE SCHEMA") {
            let refusal = self.unsupported("a schema other than public").with_hint("Put the tables in public.");
            return match (self.eat("IF NOT EXISTS"), self.name()? == "public") {
                (true, true) => Ok(Definition::CreatePublicSchema),
                (false, true) => Err(Code::DUPLICATE_SCHEMA.error("schema \"public\" already exists")),
                (_, false) => Err(refusal),
            };
        }
        if let Some(kind) = self.dropped_kind() {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Definition::Drop {
                kind,
                if_exists,
                names: self.list(Self::table_name)?,
                cascade: self.cascade(),
            });
        }
        match UNSUPPORTED.split(' ').find(|word| self.at(word)) {
            Some(verb @ ("ALTER" | "CREATE" | "DROP")) if matches!(self.peek(1), Token::Word(_)) => {
                Err(self.unsupported(&format!("{verb} {}", self.peek(1).to_string().to_uppercase())))
            }
            Some("LISTEN") => Err(self.unsupported("LISTEN").with_hint("SUBSCRIBE to a materialized view.")),
            Some("MERGE") => Err(self.unsupported("MERGE").with_hint("Use INSERT ... ON CONFLICT.")),
            Some(verb) => Err(self.unsupported(verb)),
            None => Err(self.expected("a statement")),
        }
    }

    fn dropped_kind(&mut self) -> Option<ObjectKind> {
        use ObjectKind::*;
        let kinds = [Table, Index, View, MaterializedView, Factor, Assertion, Model];
        let kind = kinds.into_iter().find(|kind| self.eat(&format!("DROP {kind}")));
        kind.or_else(|| self.eat("DROP LEARNED FACTOR").then_some(Factor))
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.eat("ANALYZE") || self.eat("( ANALYZE )") || self.eat("ANALYSE");
        if !self.at_query() {
            return Err(self.expected("ANALYZE or a query"));
        }
        Ok(Statement::Explain { analyze, query: self.query()? })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.inner.token_at(self.inner.index() + ahead).token
    }

    /// Where the next token starts.
    pub fn location(&self) -> Location {
        Some(self.inner.peek_token_ref().span.start).filter(|start| start.line > 0).unwrap_or(self.end)
    }

    pub fn seek(&mut self, index: usize) {
        while self.inner.index() > index {
            self.inner.prev_token();
        }
        while self.inner.index() < index {
            self.inner.advance_token();
        }
    }

    /// Whether the next tokens are these words and signs, which are separated by spaces.
    pub fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, text)| match text {
            "(" => *self.peek(ahead) == Token::LParen,
            ")" => *self.peek(ahead) == Token::RParen,
            "," => *self.peek(ahead) == Token::Comma,
            "=" => *self.peek(ahead) == Token::Eq,
            _ => is_word(self.peek(ahead), text),
        })
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::SemiColon | Token::EOF)
    }

    pub fn at_query(&self) -> bool {
        let parentheses = (0..).take_while(|&ahead| *self.peek(ahead) == Token::LParen).count();
        ["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(self.peek(parentheses), word))
    }

    /// Moves past the phrase, if it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.seek(self.inner.index() + phrase.split(' ').count());
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    pub fn expected(&self, what: &str) -> Error {
        located(syntax_error(&format!("expected {what}, found {}", self.peek(0))), self.location())
    }

    pub fn unsupported(&self, what: &str) -> Error {
        located(Code::FEATURE_NOT_SUPPORTED.error(format!("{what} is not supported")), self.location())
    }

    /// Lets `sqlparser` read the next piece.
    pub fn delegate<T>(
        &mut self,
        read: impl FnOnce(&mut parser::Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        read(&mut self.inner).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => located(nesting::too_nested(), self.location()),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                let place = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
                    let (line, column) = place.split_once(", Column: ")?;
                    Some(syntax_error(message).at(line.parse().ok()?, column.parse().ok()?))
                });
                place.unwrap_or_else(|| located(syntax_error(&message), self.location()))
            }
        })
    }

    /// The same for a piece that can hold expressions, whose depth must be bounded.
    pub fn tree<T: ast::VisitMut>(
        &mut self,
        read: impl FnOnce(&mut parser::Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let start = self.location();
        let mut tree = self.delegate(read)?;
        precedence::mend(&mut tree);
        nesting::check_tree(&mut tree).map_err(|error| located(error, start))?;
        Ok(tree)
    }

    pub fn expression(&mut self) -> Result<ast::Expr> {
        self.tree(parser::Parser::parse_expr)
    }

    pub fn query(&mut self) -> Result<Query> {
        let start = self.location();
        let body = self.tree(parser::Parser::parse_query)?;
        let end = (!self.at_end()).then(|| self.location());
        let given = self.given.take_if(|given| given.lies_within(start, end));
        Ok(Query { given: given.map(|given| given.condition_for(&body)).transpose()?, body })
    }

    /// The text of what `read` reads.
    pub fn text<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<String> {
        let (start, given_end) = (self.location(), self.given.as_ref().map(|given| given.span.end));
        read(self)?;
        // Some of sqlparser's rules step past the last token.
        let mut read = (0..self.inner.index()).rev().map(|index| self.inner.token_at(index));
        let end = read.find(|token| token.token != Token::EOF).map_or(start, |token| token.span.end);
        let end = given_end.filter(|_| self.given.is_none()).map_or(end, |given_end| end.max(given_end));
        Ok(self.source.slice(start, end).to_owned())
    }

    pub fn name(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if !word.value.is_empty() => Ok(normalize(&self.delegate(|it| it.parse_identifier())?)),
            _ => Err(self.expected("a name")),
        }
    }

    /// The name of a table, a view or a factor, as the catalog spells it.
    pub fn table_name(&mut self) -> Result<String> {
        let start = self.location();
        let mut parts = vec![ast::Ident::with_quote('"', self.name()?)];
        while self.inner.consume_token(&Token::Period) {
            parts.push(ast::Ident::with_quote('"', self.name()?));
        }
        let has_schema = parts.len() > 1;
        let name = catalog_name(&parts.into()).map_err(|error| located(error, start))?;
        self.qualified.extend(has_schema.then(|| name.clone()));
        Ok(name)
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.inner.consume_token(&Token::Comma) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = read(self)?;
        self.expect(")")?;
        Ok(inside)
    }

    /// `(a, b)`
    pub fn names(&mut self) -> Result<Vec<String>> {
        self.parenthesized(|parser| parser.list(Self::name))
    }

    /// Reads something if the phrase introduces it.
    pub fn after<T>(&mut self, phrase: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| read(self)).transpose()
    }

    pub fn cascade(&mut self) -> bool {
        !self.eat("RESTRICT") && self.eat("CASCADE")
    }

    /// A word, a string or a signed number, as text.
    pub fn setting(&mut self) -> Result<String> {
        let (text, tokens) = match (self.peek(0), self.peek(1)) {
            (Token::Word(_), _) => return self.name(),
            (Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text), _) => (text.clone(), 1),
            (Token::Number(digits, false), _) => (digits.replace('_', ""), 1),
            (Token::Minus, Token::Number(digits, false)) => (format!("-{}", digits.replace('_', "")), 2),
            _ => return Err(self.expected("a word, a string or a number")),
        };
        self.seek(self.inner.index() + tokens);
        Ok(text)
    }

    /// `WITH (name = value, ...)`, if it comes next. A name alone is true.
    pub fn options(&mut self) -> Result<OptionList> {
        let mut options = OptionList::default();
        if self.eat("WITH (") {
            self.list(|parser| {
                let (start, name) = (parser.location(), parser.name()?);
                if options.text(&name).is_some() {
                    return Err(located(syntax_error(&format!("option \"{name}\" is given twice")), start));
                }
                options.0.push((name, parser.after("=", Self::setting)?.unwrap_or_else(|| "true".to_owned())));
                Ok(())
            })?;
            self.expect(")")?;
        }
        Ok(options)
    }
}
