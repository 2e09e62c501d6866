//! Statements about the session itself: transactions, settings and prepared statements.

use marginalia_base::Result;
use sqlparser::tokenizer::Token;

use crate::parser::Parser;
use crate::{Discarded, ISOLATION_LEVELS, Modes, Statement, TransactionCommand};

impl Parser<'_> {
    pub fn session_statement(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if let Some(command) = self.transaction_command()? {
            Statement::Transaction(command)
        } else if self.eat("SET") {
            self.set()?
        } else if self.eat("RESET ALL") {
            Statement::ResetAll
        } else if self.eat("RESET") {
            Statement::Set { name: self.setting_name()?, value: None, local: false }
        } else if self.eat("SHOW CREATE MODEL") {
            Statement::ShowCreateModel { name: self.name()? }
        } else if self.eat("SHOW ALL") {
            Statement::ShowAll
        } else if self.eat("SHOW") {
            Statement::Show { name: self.setting_name()? }
        } else if self.eat("DEALLOCATE PREPARE") || self.eat("DEALLOCATE") {
            Statement::Deallocate { name: (!self.eat("ALL")).then(|| self.name()).transpose()? }
        } else if self.eat("DISCARD") {
            use Discarded::*;
            let words = [
                ("ALL", All),
                ("PLANS", Plans),
                ("SEQUENCES", Sequences),
                ("TEMP", Temporary),
                ("TEMPORARY", Temporary),
            ];
            let what = words.into_iter().find(|(word, _)| self.eat(word));
            Statement::Discard(what.ok_or_else(|| self.expected("ALL or TEMP"))?.1)
        } else if self.eat("PREPARE") {
            self.prepare()?
        } else if self.eat("EXECUTE") {
            Statement::Execute { name: self.name()?, arguments: if self.at("(") { self.values()? } else { Vec::new() } }
        } else if self.eat("CLOSE") {
            Statement::Close { name: (!self.eat("ALL")).then(|| self.name()).transpose()? }
        } else if self.eat("UNLISTEN") {
            if !self.inner.consume_token(&Token::Mul) {
                self.name()?;
            }
            Statement::Unlisten
        } else {
            return Ok(None);
        }))
    }

    fn prepare(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let types = self.at("(").then(|| self.parenthesized(|it| it.list(|it| it.typed_column(String::new()))));
        let types = types.transpose()?.unwrap_or_default();
        self.expect("AS")?;
        if !self.at_query() && !self.at_write() {
            return Err(self.expected("a query, INSERT, UPDATE or DELETE"));
        }
        Ok(Statement::Prepare { name, types, statement: Box::new(self.query_or_write()?) })
    }

    fn transaction_command(&mut self) -> Result<Option<TransactionCommand>> {
        Ok(Some(if self.transaction_verb("BEGIN") || self.eat("START TRANSACTION") {
            TransactionCommand::Begin(self.modes()?)
        } else if self.transaction_verb("COMMIT") || self.transaction_verb("END") {
            TransactionCommand::Commit
        } else if self.transaction_verb("ROLLBACK") || self.transaction_verb("ABORT") {
            let to_savepoint = self.eat("TO SAVEPOINT") || self.eat("TO");
            if to_savepoint { TransactionCommand::RollbackTo(self.name()?) } else { TransactionCommand::Rollback }
        } else if self.eat("SAVEPOINT") {
            TransactionCommand::Savepoint(self.name()?)
        } else if self.eat("RELEASE SAVEPOINT") || self.eat("RELEASE") {
            TransactionCommand::Release(self.name()?)
        } else if self.eat("SET TRANSACTION") {
            TransactionCommand::SetModes(self.modes()?)
        } else if self.eat("SET SESSION CHARACTERISTICS AS TRANSACTION") {
            TransactionCommand::SetDefaultModes(self.modes()?)
        } else {
            return Ok(None);
        }))
    }

    fn transaction_verb(&mut self, verb: &str) -> bool {
        self.eat(&format!("{verb} WORK")) || self.eat(&format!("{verb} TRANSACTION")) || self.eat(verb)
    }

    fn modes(&mut self) -> Result<Modes> {
        let mut modes = Modes::default();
        while !self.at_end() {
            if self.eat("ISOLATION LEVEL") {
                let level = ISOLATION_LEVELS.into_iter().find(|level| self.eat(level));
                modes.isolation = Some(level.ok_or_else(|| self.expected("an isolation level"))?);
            } else if self.eat("READ ONLY") {
                modes.read_only = Some(true);
            } else if self.eat("READ WRITE") {
                modes.read_only = Some(false);
            // A reader's snapshot is always safe, so there is nothing to defer.
            } else if !(self.eat("DEFERRABLE") || self.eat("NOT DEFERRABLE") || self.eat(",")) {
                return Err(self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE"));
            }
        }
        Ok(modes)
    }

    fn set(&mut self) -> Result<Statement> {
        let local = (self.at("SESSION AUTHORIZATION") || !self.eat("SESSION")) && self.eat("LOCAL");
        let takes_no_sign =
            ["TIME ZONE", "NAMES", "ROLE", "SCHEMA", "SESSION AUTHORIZATION"].iter().any(|it| self.at(it));
        let name = self.setting_name()?;
        if !(self.eat("=") || self.eat("TO") || takes_no_sign) {
            return Err(self.expected("= or TO"));
        }
        let value = (!self.eat("DEFAULT")).then(|| self.list(Self::setting)).transpose()?;
        Ok(Statement::Set { name, value: value.map(|parts| parts.join(", ")), local })
    }

    /// In lower case, even if it was quoted.
    fn setting_name(&mut self) -> Result<String> {
        const PHRASES: [(&str, &str); 5] = [
            ("SCHEMA", "search_path"),
            ("TIME ZONE", "timezone"),
            ("NAMES", "client_encoding"),
            ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
            ("SESSION AUTHORIZATION", "session_authorization"),
        ];
        if let Some((_, name)) = PHRASES.into_iter().find(|(phrase, _)| self.eat(phrase)) {
            return Ok(name.to_owned());
        }
        let mut name = self.name()?;
        while self.inner.consume_token(&Token::Period) {
            name = format!("{name}.{}", self.name()?);
        }
        Ok(name.to_lowercase())
    }
}
