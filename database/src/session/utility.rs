//! Statements that tidy up, or that ask for what always holds here.

use marginalia_base::{Code, Control, Result};
use marginalia_dialect::{Discarded, Utility};

use super::{Output, Session, Status};

impl Session {
    pub(super) fn utility(&mut self, command: Utility, tables: &[String], control: &Control) -> Result<Output> {
        let snapshot = match command {
            Utility::Lock if self.status() == Status::Idle => {
                return Err(Code::NO_ACTIVE_SQL_TRANSACTION.error("LOCK TABLE can only be used after BEGIN"));
            }
            // No other session can change any table while this one is the writer.
            Utility::Lock => self.snapshot_to_write(control)?,
            _ => self.visible()?,
        };
        let catalog = snapshot.catalog();
        for name in tables {
            if command == Utility::Refresh {
                self.role.permit_view(name, catalog)?;
            } else if !catalog.views.contains_key(name) {
                catalog.table(name)?;
            }
        }
        // Statistics, free space and materialized views follow each write by themselves.
        Ok(Output::done(match command {
            Utility::Analyze => "ANALYZE",
            Utility::Vacuum => "VACUUM",
            Utility::Refresh => "REFRESH MATERIALIZED VIEW",
            Utility::Lock => "LOCK TABLE",
        }))
    }

    pub(super) fn deallocate(&mut self, name: Option<&str>) -> Output {
        match name {
            Some(name) if self.prepared.remove(name).is_some() => Output::done("DEALLOCATE"),
            Some(name) => Output::Deallocate { tag: "DEALLOCATE".to_owned(), name: Some(name.to_owned()) },
            None => {
                self.prepared.clear();
                Output::Deallocate { tag: "DEALLOCATE ALL".to_owned(), name: None }
            }
        }
    }

    pub(super) fn discard(&mut self, what: Discarded) -> Result<Output> {
        match what {
            Discarded::Plans => Ok(Output::done("DISCARD PLANS")),
            Discarded::Sequences => Ok(Output::done("DISCARD SEQUENCES")),
            Discarded::Temporary => {
                self.temporary = Default::default();
                Ok(Output::done("DISCARD TEMP"))
            }
            Discarded::All if self.status() != Status::Idle => {
                Err(Code::ACTIVE_SQL_TRANSACTION.error("DISCARD ALL cannot run inside a transaction"))
            }
            Discarded::All => {
                self.parameters.reset_all();
                (self.temporary, self.prepared) = Default::default();
                Ok(Output::Deallocate { tag: "DISCARD ALL".to_owned(), name: None })
            }
        }
    }
}
