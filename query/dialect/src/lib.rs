//! The SQL dialect: text in, [`Statement`]s out.
//!
//! `sqlparser` reads queries, expressions and type names. The statements around them are read here, so a clause
//! that the database would not enforce is a syntax error and can never be ignored.
//!
//! A syntax tree does not always print as SQL that means the same (`- -1` prints as a comment). What must be kept
//! is therefore kept as the text that the user typed, and queries are composed as trees.

mod copy;
mod given;
mod grammar;
mod models;
mod names;
mod nesting;
mod parser;
mod precedence;
mod script;
mod session;
mod source;
mod spellings;
mod statement;
mod tables;
pub mod tree;
mod types;
mod upgrade;
mod utility;
pub mod walk;
mod writes;

use marginalia_base::{Code, Control, Result};
use marginalia_schema::Catalog;
pub use sqlparser::ast;
pub use sqlparser::tokenizer::Span;

pub use self::names::{Resolver, with_table_renamed};
use self::parser::Parser;
pub use self::parser::normalize;
use self::source::SqlText;
pub use self::statement::*;
pub use self::types::{arrow_type, type_hint};
pub use self::upgrade::upgrade;

/// The most SQL text that one request may hold.
pub const MAX_SQL_BYTES: usize = 32 << 20;

/// Parses statements that are separated by semicolons.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    Ok(parse_for_resolver(sql, &Control::default())?.into_iter().map(|parsed| parsed.statement).collect())
}

/// The same, with what a [`Resolver`] must know of each.
pub fn parse_for_resolver(sql: &str, control: &Control) -> Result<Vec<Parsed>> {
    script::statements(&SqlText::new(sql)?, control)
}

pub fn parse_query(sql: &str) -> Result<Query> {
    match <[Statement; 1]>::try_from(parse(sql)?) {
        Ok([Statement::Query(query)]) => Ok(query),
        _ => Err(Code::SYNTAX_ERROR.error("expected one query")),
    }
}

pub fn parse_expression(sql: &str) -> Result<ast::Expr> {
    let source = SqlText::new(sql)?;
    let mut parser = Parser::new(&source, source.tokens()?)?;
    let expression = parser.expression()?;
    parser.expect_end()?;
    Ok(expression)
}

/// A column's default.
pub fn parse_value(sql: &str) -> Result<Value> {
    let source = SqlText::new(sql)?;
    Parser::new(&source, source.tokens()?)?.value()
}

/// Whether a name needs no quotes, unless it is a keyword.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
}

/// A name as SQL text, in quotes unless it is plain.
pub fn quote_identifier(name: &str) -> String {
    let plain = is_plain_name(name) && !parser::is_reserved(name);
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Text as an SQL literal.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A name in the catalog as SQL text.
pub fn quote_table(name: &str) -> String {
    match Catalog::split_name(name) {
        ("public", name) => quote_identifier(name),
        (schema, name) => format!("{schema}.{}", quote_identifier(name)),
    }
}

/// The name in the catalog that a name in a query stands for. There is one database, and any name for it will do.
pub fn catalog_name(name: &ast::ObjectName) -> Result<String> {
    let parts: Vec<String> = name.0.iter().filter_map(ast::ObjectNamePart::as_ident).map(normalize).collect();
    match &parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [name] | ["public", name] | [_, "public", name] => Ok((*name).to_owned()),
        ["weights", factor] | [_, "weights", factor] => Ok(Catalog::weights_table(factor)),
        ["calibration", name] | [_, "calibration", name] => Ok(format!("calibration.{name}")),
        ["pg_temp", name] | [_, "pg_temp", name] => Ok(Catalog::temporary_table(name)),
        _ => Err(Code::INVALID_SCHEMA_NAME.error(format!("{name} is in no schema that can be written"))),
    }
}
