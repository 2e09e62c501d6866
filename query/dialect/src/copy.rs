//! `COPY`, from and to the client alone: no statement names a file of the server.

use marginalia_base::{Code, CopyOptions, Format, Result, parse_boolean};
use sqlparser::tokenizer::Token;

use crate::parser::{Parser, located};
use crate::{CopySource, Statement};

/// The options as written. The defaults of the others depend on the format, which may come last.
#[derive(Default, PartialEq)]
struct Stated {
    format: Option<String>,
    header: Option<bool>,
    delimiter: Option<u8>,
    null: Option<String>,
    quote: Option<u8>,
    escape: Option<u8>,
    force_null: Vec<String>,
    force_not_null: Vec<String>,
}

impl Parser<'_> {
    pub fn copy(&mut self) -> Result<Statement> {
        let source = if self.at("(") {
            CopySource::Query(self.parenthesized(Self::query)?)
        } else {
            let (name, columns) = (self.table_name()?, if self.at("(") { self.names()? } else { Vec::new() });
            if self.eat("FROM") {
                return Ok(Statement::CopyFrom { table: name, columns, format: self.copy_format("STDIN")? });
            }
            CopySource::Table { name, columns }
        };
        self.expect("TO")?;
        let refusal = self.unsupported("COPY TO with FORCE_NULL, or in a format other than text, csv and binary,");
        match self.copy_format("STDOUT")? {
            Format::Copy(options) if options.force_null.is_empty() && options.force_not_null.is_empty() => {
                Ok(Statement::CopyTo { source, options: Some(options) })
            }
            Format::Binary => Ok(Statement::CopyTo { source, options: None }),
            _ => Err(refusal),
        }
    }

    /// Reads both `WITH (FORMAT csv, HEADER)` and the older `WITH CSV HEADER`.
    fn copy_format(&mut self, stream: &str) -> Result<Format> {
        let start = self.location();
        if !self.eat(stream) {
            let error = Code::INSUFFICIENT_PRIVILEGE.error("COPY cannot use the server's files or programs");
            return Err(located(error.with_hint(format!("Use {stream}, or \\copy in psql.")), start));
        }
        let mut stated = Stated::default();
        self.eat("WITH");
        if self.at("(") {
            self.parenthesized(|parser| parser.list(|parser| parser.copy_option(&mut stated)))?;
        } else {
            while !self.at_end() {
                self.copy_option(&mut stated)?;
            }
        }
        stated.into_format().map_err(|error| located(error, start))
    }

    fn copy_option(&mut self, stated: &mut Stated) -> Result<()> {
        let (refusal, name) = (self.unsupported(&format!("this use of COPY's option {}", self.peek(0))), self.name()?);
        self.eat("AS");
        let byte = |text: String| match *text.as_bytes() {
            [byte] if !b"\r\n".contains(&byte) => Ok(Some(byte)),
            _ => Err(refusal.clone()),
        };
        match name.as_str() {
            "csv" | "binary" => stated.format = Some(name),
            "format" => stated.format = Some(self.setting()?.to_lowercase()),
            "null" => stated.null = Some(self.setting()?),
            "header" | "freeze" => {
                let has_value = matches!(self.peek(1), Token::Comma | Token::RParen) && !self.at(",") && !self.at(")");
                let is_on = !has_value || parse_boolean(&self.setting()?).ok_or(refusal)?;
                // FREEZE spares PostgreSQL some later work, which there is none of here.
                stated.header = (name == "header").then_some(is_on).or(stated.header);
            }
            "delimiter" => stated.delimiter = byte(self.setting()?)?,
            "quote" => stated.quote = byte(self.setting()?)?,
            "escape" => stated.escape = byte(self.setting()?)?,
            "force_null" => stated.force_null = self.names()?,
            "force_not_null" => stated.force_not_null = self.names()?,
            "encoding" if self.setting()?.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            _ => return Err(refusal),
        }
        Ok(())
    }
}

impl Stated {
    fn into_format(mut self) -> Result<Format> {
        let refuse = |message: &str| Err(Code::FEATURE_NOT_SUPPORTED.error(message));
        let forces = !self.force_null.is_empty() || !self.force_not_null.is_empty();
        let defaults = match self.format.take().as_deref() {
            Some("csv") => CopyOptions::csv(),
            None | Some("text") if self.quote.or(self.escape).is_none() && !forces => CopyOptions::text(),
            None | Some("text") => return refuse("QUOTE, ESCAPE, FORCE_NULL and FORCE_NOT_NULL need FORMAT csv"),
            Some("binary") if self == Stated::default() => return Ok(Format::Binary),
            Some(other) if self == Stated::default() => return other.parse(),
            Some(_) => return refuse("only the formats text and csv take options"),
        };
        let (delimiter, quote) = (self.delimiter.unwrap_or(defaults.delimiter), self.quote.unwrap_or(b'"'));
        if delimiter == if defaults.csv { quote } else { b'\\' } {
            return refuse("COPY's delimiter cannot be its quote or its escape");
        }
        Ok(Format::Copy(CopyOptions {
            csv: defaults.csv,
            header: self.header.unwrap_or(defaults.header),
            null: self.null.unwrap_or(defaults.null),
            escape: self.escape.unwrap_or(quote),
            force_null: self.force_null,
            force_not_null: self.force_not_null,
            delimiter,
            quote,
        }))
    }
}
