//! `ANALYZE`, `VACUUM`, `REFRESH` and `LOCK`.

use marginalia_base::Result;

use crate::parser::Parser;
use crate::{Statement, Utility};

const LOCK_MODES: [&str; 8] = [
    "ACCESS SHARE",
    "ROW SHARE",
    "ROW EXCLUSIVE",
    "SHARE UPDATE EXCLUSIVE",
    "SHARE ROW EXCLUSIVE",
    "SHARE",
    "EXCLUSIVE",
    "ACCESS EXCLUSIVE",
];

impl Parser<'_> {
    pub fn utility(&mut self) -> Result<Option<Statement>> {
        let (command, tables) = if self.eat("ANALYZE") || self.eat("ANALYSE") {
            (Utility::Analyze, self.maintained_tables()?)
        } else if self.eat("VACUUM") {
            (Utility::Vacuum, self.maintained_tables()?)
        } else if self.eat("REFRESH MATERIALIZED VIEW") {
            self.eat("CONCURRENTLY");
            let view = self.table_name()?;
            self.eat("WITH DATA");
            (Utility::Refresh, vec![view])
        } else if self.eat("LOCK TABLE") || self.eat("LOCK") {
            self.eat("ONLY");
            let tables = self.list(Self::table_name)?;
            if self.eat("IN") && !LOCK_MODES.iter().any(|mode| self.eat(&format!("{mode} MODE"))) {
                return Err(self.expected("a lock mode"));
            }
            if self.at("NOWAIT") {
                return Err(self.unsupported("NOWAIT").with_hint("Write SET LOCAL lock_timeout = 1 before it."));
            }
            (Utility::Lock, tables)
        } else {
            return Ok(None);
        };
        Ok(Some(Statement::Utility { command, tables }))
    }

    /// The options and the columns are passed over, since they only say how to do what needs no doing.
    fn maintained_tables(&mut self) -> Result<Vec<String>> {
        if self.at("(") {
            self.names()?;
        }
        while ["FULL", "FREEZE", "VERBOSE", "ANALYZE"].iter().any(|option| self.eat(option)) {}
        if self.at_end() {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let table = parser.table_name()?;
            parser.at("(").then(|| parser.names()).transpose().map(|_| table)
        })
    }
}
