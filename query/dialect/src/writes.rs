//! `INSERT`, `UPDATE` and `DELETE`.

use marginalia_base::{Code, Error, Result};
use marginalia_schema::Catalog;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token};

use crate::parser::{Parser, is_reserved, located};
use crate::{
    Action, Assignment, ConflictTarget, Filter, Insert, InsertSource, OnConflict, Statement, Value, Write, ast,
};

impl Parser<'_> {
    pub fn at_write(&self) -> bool {
        self.at("INSERT") || self.at("UPDATE") || self.at("DELETE")
    }

    /// Either may start with `WITH`.
    pub fn query_or_write(&mut self) -> Result<Statement> {
        let start = self.inner.index();
        let with = self.after("WITH", |parser| {
            let with_token = parser.inner.get_current_token().clone().into();
            let recursive = parser.eat("RECURSIVE");
            Ok(ast::With { with_token, recursive, cte_tables: parser.list(|it| it.tree(|it| it.parse_cte()))? })
        })?;
        if !self.at_write() {
            self.seek(start);
            return Ok(Statement::Query(self.query()?));
        }
        let read_action = if self.eat("UPDATE") {
            Self::update
        } else if self.eat("DELETE") {
            self.expect("FROM")?;
            Self::delete
        } else {
            self.expect("INSERT INTO")?;
            Self::insert
        };
        let table = self.table_name()?;
        let alias = self.alias()?.unwrap_or_else(|| Catalog::split_name(&table).1.to_owned());
        let action = read_action(self)?;
        let returning = self.after("RETURNING", |parser| parser.tree(|it| it.parse_projection()))?;
        Ok(Statement::Write(Box::new(Write { with, table, alias, action, returning: returning.unwrap_or_default() })))
    }

    fn alias(&mut self) -> Result<Option<String>> {
        let clauses = ["SET", "USING", "WHERE", "RETURNING", "OVERRIDING", "DEFAULT"];
        // A stray keyword, as in `DELETE FROM t LIMIT`, must not pass for a name.
        let is_name =
            matches!(self.peek(0), Token::Word(word) if word.quote_style.is_some() || !is_reserved(&word.value));
        let bare = is_name && !self.at_query() && !clauses.iter().any(|it| self.at(it));
        (self.eat("AS") || bare).then(|| self.name()).transpose()
    }

    fn insert(&mut self) -> Result<Action> {
        let mut columns = (self.at("(") && !self.at_query()).then(|| self.names()).transpose()?;
        let overriding_system_value = self.eat("OVERRIDING SYSTEM VALUE");
        let source = if columns.is_none() && self.eat("DEFAULT VALUES") {
            columns = Some(Vec::new());
            InsertSource::Values(vec![Vec::new()])
        } else if self.eat("VALUES") {
            InsertSource::Values(self.rows()?)
        } else if self.at_query() {
            InsertSource::Query(self.query()?)
        } else {
            return Err(self.expected("VALUES or a query"));
        };
        let on_conflict = self.after("ON CONFLICT", Self::on_conflict)?;
        Ok(Action::Insert(Insert { columns, overriding_system_value, source, on_conflict }))
    }

    fn rows(&mut self) -> Result<Vec<Vec<Value>>> {
        let mut width = None;
        self.list(|parser| {
            let start = parser.location();
            let mut row = parser.values()?;
            if *width.get_or_insert(row.len()) != row.len() {
                return Err(uneven_rows(start));
            }
            row.shrink_to_fit();
            Ok(row)
        })
    }

    /// `(value, ...)`
    pub fn values(&mut self) -> Result<Vec<Value>> {
        self.parenthesized(|parser| parser.list(Self::value))
    }

    pub fn value(&mut self) -> Result<Value> {
        let signed = usize::from(*self.peek(0) == Token::Minus);
        let alone = matches!(self.peek(signed + 1), Token::Comma | Token::RParen | Token::SemiColon | Token::EOF)
            || matches!(self.peek(signed + 1), Token::Word(word)
                if matches!(word.keyword, Keyword::WHERE | Keyword::FROM | Keyword::RETURNING));
        let literal = match (signed, self.peek(signed)) {
            _ if !alone => None,
            (_, Token::Number(digits, false)) => {
                Some(Value::Number("-".repeat(signed).chars().chain(digits.chars().filter(|&c| c != '_')).collect()))
            }
            (0, Token::SingleQuotedString(text)) => Some(Value::Text(text.clone())),
            (0, Token::Placeholder(name)) => parameter_index(name).map(Value::Parameter),
            (0, Token::Word(word)) => match word.keyword {
                Keyword::DEFAULT => Some(Value::Default),
                Keyword::NULL => Some(Value::Null),
                Keyword::TRUE | Keyword::FALSE => Some(Value::Boolean(word.keyword == Keyword::TRUE)),
                _ => None,
            },
            _ => None,
        };
        let Some(literal) = literal else { return Ok(Value::Expression(Box::new(self.expression()?))) };
        self.seek(self.inner.index() + signed + 1);
        Ok(literal)
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let target = match self.after("ON CONSTRAINT", Self::name)? {
            Some(name) => ConflictTarget::Constraint(name),
            None if self.at("(") => ConflictTarget::Columns(self.names()?),
            None => ConflictTarget::Any,
        };
        if self.eat("DO NOTHING") {
            return Ok(OnConflict { target, assignments: Vec::new(), condition: None });
        }
        if matches!(target, ConflictTarget::Any) {
            return Err(self.expected("the columns of a key, or DO NOTHING"));
        }
        self.expect("DO UPDATE")?;
        Ok(OnConflict { target, assignments: self.assignments()?, condition: self.after("WHERE", Self::expression)? })
    }

    fn update(&mut self) -> Result<Action> {
        Ok(Action::Update { assignments: self.assignments()?, filter: self.filter("FROM")? })
    }

    fn delete(&mut self) -> Result<Action> {
        Ok(Action::Delete { filter: self.filter("USING")? })
    }

    /// `SET a = 1, (b, c) = (2, 3)`
    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("SET")?;
        let groups = self.list(|parser| {
            let (start, several) = (parser.location(), parser.at("("));
            let columns = if several { parser.names()? } else { vec![parser.name()?] };
            parser.expect("=")?;
            if several && parser.at_query() {
                return Err(parser.unsupported("one subquery for several columns").with_hint("Use UPDATE ... FROM."));
            }
            let values = if several { parser.values()? } else { vec![parser.value()?] };
            if columns.len() != values.len() {
                return Err(located(Code::SYNTAX_ERROR.error("the numbers of columns and of values differ"), start));
            }
            Ok(std::iter::zip(columns, values).map(|(column, value)| Assignment { column, value }))
        })?;
        Ok(groups.into_iter().flatten().collect())
    }

    fn filter(&mut self, introduction: &str) -> Result<Filter> {
        let from = self.after(introduction, |parser| parser.list(|it| it.tree(|it| it.parse_table_and_joins())))?;
        Ok(Filter { from: from.unwrap_or_default(), condition: self.after("WHERE", Self::expression)? })
    }
}

pub fn uneven_rows(location: Location) -> Error {
    located(Code::SYNTAX_ERROR.error("VALUES lists must all be the same length"), location)
}

/// `$1` is 0. The protocol counts parameters in 16 bits.
fn parameter_index(placeholder: &str) -> Option<usize> {
    usize::from(placeholder.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}
