//! `COPY`, from and to the client alone: no statement names a file of the server.

use datafusion::sql::sqlparser::tokenizer::Token;
use marginalia_schema::{Code, Result, parse_boolean};

use super::parser::{Parser, located};
use super::{CopyOptions, CopySource, Statement};

impl Parser<'_> {
    pub fn copy(&mut self) -> Result<Statement> {
        if self.at("(") {
            let source = CopySource::Query(self.parenthesized(Self::query)?);
            self.expect("TO")?;
            return Ok(Statement::CopyTo { source, options: self.copy_options("STDOUT")? });
        }
        let name = self.table_name()?;
        let columns = if self.at("(") { self.names()? } else { Vec::new() };
        if self.eat("FROM") {
            return Ok(Statement::CopyFrom { table: name, columns, options: self.copy_options("STDIN")? });
        }
        self.expect("TO")?;
        Ok(Statement::CopyTo { source: CopySource::Table { name, columns }, options: self.copy_options("STDOUT")? })
    }

    /// Reads both `WITH (FORMAT csv, HEADER)` and the older `WITH CSV HEADER`.
    fn copy_options(&mut self, stream: &str) -> Result<CopyOptions> {
        if !self.eat(stream) {
            let error = Code::INSUFFICIENT_PRIVILEGE.error("COPY cannot use the server's files or programs");
            return Err(located(error.with_hint(format!("Use {stream}, or \\copy in psql.")), self.location()));
        }
        let mut options = CopyOptions::default();
        self.eat("WITH");
        if self.at("(") {
            self.parenthesized(|parser| parser.list(|parser| parser.copy_option(&mut options)))?;
        } else {
            while !self.at_end() {
                self.copy_option(&mut options)?;
            }
        }
        Ok(options)
    }

    fn copy_option(&mut self, options: &mut CopyOptions) -> Result<()> {
        let (refusal, name) = (self.unsupported(&format!("this use of COPY's option {}", self.peek(0))), self.name()?);
        self.eat("AS");
        match name.as_str() {
            "csv" | "binary" => options.format = Some(name),
            "format" => options.format = Some(self.setting()?.to_lowercase()),
            "null" => options.null = Some(self.setting()?),
            "header" => {
                let stated = matches!(self.peek(1), Token::Comma | Token::RParen) && !self.at(",") && !self.at(")");
                options.header = Some(!stated || parse_boolean(&self.setting()?).ok_or(refusal)?);
            }
            "delimiter" => match self.setting()?.as_bytes() {
                &[delimiter] if !b"\r\n\"".contains(&delimiter) => options.delimiter = Some(delimiter),
                _ => return Err(refusal),
            },
            // These may only restate the default.
            "quote" | "escape" if self.setting()? == "\"" => {}
            "encoding" if self.setting()?.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            _ => return Err(refusal),
        }
        Ok(())
    }
}
