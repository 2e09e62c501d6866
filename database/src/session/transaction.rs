//! Transactions. A snapshot is immutable, so a savepoint is a pointer and a rollback forgets one.
//!
//! At `READ COMMITTED`, the default, each statement reads the last commit, and a write takes its snapshot only once
//! it is the writer. At `REPEATABLE READ` and `SERIALIZABLE` the first statement's snapshot stays, and a write fails
//! if anything was committed since. Either way, those that write run one after another.

use std::sync::Arc;
use std::time::SystemTime;

use marginalia_base::{Code, Control, Error, Result};
use marginalia_dialect::{ISOLATION_LEVELS, Modes, TransactionCommand};
use marginalia_inference::Snapshot;
use marginalia_schema::Catalog;

use super::parameters::Parameters;
use super::temporary::Temporary;
use super::{Output, Session, Status};
use crate::writer::Lease;

pub struct Transaction {
    explicit: bool,
    pub began: SystemTime,
    /// What each statement is told, once the transaction can only be rolled back.
    failure: Option<Error>,
    pub isolation: &'static str,
    pub read_only: bool,
    lease: Option<Lease>,
    /// The commit that it builds on, once that is fixed.
    base: Option<Arc<Snapshot>>,
    /// The base with this transaction's writes, if there are any.
    changed: Option<Arc<Snapshot>>,
    /// What its latest query after `BEGIN` read, before it became the writer.
    pub last_read: Option<Arc<Catalog>>,
    parameters_before: Parameters,
    temporary_before: Temporary,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    changed: Option<Arc<Snapshot>>,
    parameters: Parameters,
    temporary: Temporary,
}

impl Transaction {
    fn is_repeatable(&self) -> bool {
        ISOLATION_LEVELS[2..].contains(&self.isolation)
    }

    pub fn reads_last_commit(&self) -> bool {
        self.failure.is_none() && self.base.is_none() && !self.is_repeatable()
    }

    /// `None` while it reads whatever was committed last.
    pub fn own_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.changed.as_ref().or(self.base.as_ref()).cloned()
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// Keeps the result of a write.
    pub fn keep(&mut self, changed: Arc<Snapshot>) {
        self.changed = Some(changed);
    }

    /// Forgets its first write, and its turn as the writer.
    pub fn start_again(&mut self) {
        (self.lease, self.base, self.changed) = (None, None, None);
    }

    pub fn set_modes(&mut self, modes: Modes) -> Result<()> {
        let started = self.base.is_some() || self.last_read.is_some();
        let changes_level = modes.isolation.is_some_and(|level| level != self.isolation);
        if started && (changes_level || (self.read_only && modes.read_only == Some(false))) {
            return Err(Code::ACTIVE_SQL_TRANSACTION.error("a transaction's modes must be set before any query"));
        }
        self.isolation = modes.isolation.unwrap_or(self.isolation);
        self.read_only = modes.read_only.unwrap_or(self.read_only);
        Ok(())
    }

    /// Gives up whatever no savepoint can bring back.
    fn fail(&mut self, failure: Error) {
        self.failure = Some(failure);
        if self.savepoints.is_empty() {
            (self.lease, self.base, self.changed, self.last_read) = (None, None, None, None);
        }
    }
}

impl Session {
    pub fn status(&self) -> Status {
        match &self.transaction {
            Some(Transaction { explicit: true, failure: Some(_), .. }) => Status::Failed,
            Some(Transaction { explicit: true, .. }) => Status::InTransaction,
            _ => Status::Idle,
        }
    }

    /// Fails as the next statement would, if the transaction can only be rolled back.
    pub fn check_not_failed(&self) -> Result<()> {
        self.transaction.as_ref().and_then(|transaction| transaction.failure.clone()).map_or(Ok(()), Err)
    }

    pub fn has_writes(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.lease.is_some())
    }

    /// Does what an error in a statement does. The caller uses it for errors of its own.
    pub fn abort(&mut self) {
        const ABORTED: &str = "current transaction is aborted, commands ignored until end of transaction block";
        match &mut self.transaction {
            Some(transaction) if transaction.explicit => {
                transaction.fail(Code::IN_FAILED_SQL_TRANSACTION.error(ABORTED))
            }
            _ => self.rollback(),
        }
    }

    pub(super) fn pause(&self) {
        self.lease().into_iter().for_each(Lease::pause);
    }

    pub(super) fn resume(&mut self) {
        let Some(transaction) = &mut self.transaction else { return };
        if let Some(Err(lost)) = transaction.lease.as_ref().map(Lease::resume) {
            transaction.savepoints.clear();
            transaction.fail(lost);
        }
    }

    /// The open transaction, or a new implicit one. Fails if it has failed.
    pub(super) fn transaction(&mut self) -> Result<&mut Transaction> {
        let transaction = self.transaction.get_or_insert_with(|| Transaction {
            explicit: false,
            began: SystemTime::now(),
            failure: None,
            isolation: self.parameters.default_isolation(),
            read_only: self.parameters.default_read_only(),
            lease: None,
            base: None,
            changed: None,
            last_read: None,
            parameters_before: self.parameters.clone(),
            temporary_before: self.temporary.clone(),
            savepoints: Vec::new(),
        });
        transaction.failure.clone().map_or(Ok(transaction), Err)
    }

    /// What the next statement reads.
    pub(super) fn snapshot(&mut self) -> Result<Arc<Snapshot>> {
        let latest = self.database.snapshot();
        let transaction = self.transaction()?;
        if transaction.is_repeatable() {
            transaction.base.get_or_insert(latest);
        }
        self.visible()
    }

    /// The same for a query, whose rows the client may go on to base a write on.
    pub(super) fn snapshot_to_read(&mut self) -> Result<Arc<Snapshot>> {
        let snapshot = self.snapshot()?;
        let transaction = self.transaction()?;
        transaction.last_read =
            (transaction.explicit && transaction.lease.is_none()).then(|| snapshot.catalog().clone().into());
        Ok(snapshot)
    }

    /// The same for a write, once this session is the writer.
    pub(super) fn snapshot_to_write(&mut self, control: &Control) -> Result<Arc<Snapshot>> {
        let (database, timeout) = (self.database.clone(), self.parameters.timeout("lock_timeout"));
        let transaction = self.writable_transaction()?;
        if transaction.lease.is_none() {
            let (lease, latest) = (database.shared.writer.acquire(timeout, control)?, database.snapshot());
            if !Arc::ptr_eq(transaction.base.get_or_insert_with(|| latest.clone()), &latest) {
                let message = "could not serialize access: another transaction committed after this one began";
                return Err(Code::SERIALIZATION_FAILURE.error(message).with_hint("Run the transaction again."));
            }
            transaction.lease = Some(lease);
        }
        self.snapshot()
    }

    pub(super) fn check_may_change(&mut self, table: &str) -> Result<()> {
        if Catalog::is_temporary(table) { self.transaction() } else { self.writable_transaction() }.map(drop)
    }

    pub(super) fn writable_transaction(&mut self) -> Result<&mut Transaction> {
        match self.transaction()? {
            Transaction { read_only: true, .. } => {
                Err(Code::READ_ONLY_SQL_TRANSACTION.error("cannot write in a read-only transaction"))
            }
            transaction => Ok(transaction),
        }
    }

    /// Ends the transaction, whether or not it succeeds.
    pub(super) fn commit(&mut self, control: &Control) -> Result<()> {
        let Some(transaction) = self.transaction.take() else { return Ok(()) };
        let parameters = std::mem::replace(&mut self.parameters, transaction.parameters_before);
        let temporary = std::mem::replace(&mut self.temporary, transaction.temporary_before);
        if let Some(failure) = transaction.failure {
            return Err(failure);
        }
        transaction.changed.iter().try_for_each(|snapshot| self.database.commit(snapshot, control))?;
        (self.parameters, self.temporary) = (parameters.without_local(), temporary.after_commit());
        Ok(())
    }

    fn rollback(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            (self.parameters, self.temporary) = (transaction.parameters_before, transaction.temporary_before);
        }
    }

    pub(super) fn control_transaction(&mut self, command: &TransactionCommand, control: &Control) -> Result<Output> {
        use TransactionCommand::*;
        let status = self.status();
        match command {
            Commit | Rollback if status == Status::Idle => control.warning("there is no transaction in progress"),
            Begin(_) if status == Status::InTransaction => {
                control.warning("there is already a transaction in progress")
            }
            Savepoint(_) | Release(_) | RollbackTo(_) if status == Status::Idle => {
                return Err(Code::NO_ACTIVE_SQL_TRANSACTION.error("savepoints can only be used after BEGIN"));
            }
            _ => {}
        }
        // A client that was already told of the failure gets PostgreSQL's quiet ROLLBACK. Any other gets the error.
        let failure = self.transaction.as_ref().and_then(|transaction| transaction.failure.as_ref());
        let was_told = failure.is_some_and(|failure| failure.code == Code::IN_FAILED_SQL_TRANSACTION);
        let tag = match command {
            Begin(modes) => {
                let transaction = self.transaction()?;
                transaction.explicit = true;
                transaction.set_modes(*modes).map(|()| "BEGIN")?
            }
            SetModes(modes) => self.transaction()?.set_modes(*modes).map(|()| "SET")?,
            SetDefaultModes(modes) => {
                self.transaction()?;
                self.parameters.set_default_modes(*modes).map(|()| "SET")?
            }
            Commit if !was_told => self.commit(control).map(|()| "COMMIT")?,
            Commit | Rollback => {
                self.rollback();
                "ROLLBACK"
            }
            Savepoint(name) => {
                let (name, parameters, temporary) = (name.clone(), self.parameters.clone(), self.temporary.clone());
                let transaction = self.transaction()?;
                transaction.savepoints.push(self::Savepoint {
                    name,
                    changed: transaction.changed.clone(),
                    parameters,
                    temporary,
                });
                "SAVEPOINT"
            }
            Release(name) => {
                let savepoints = &mut self.transaction()?.savepoints;
                savepoints.truncate(position(savepoints, name)?);
                "RELEASE"
            }
            RollbackTo(name) => {
                let transaction = self.transaction.as_mut().expect("the status is not idle");
                let lost = transaction.failure.clone().filter(|_| !was_told);
                let position = lost.map_or_else(|| position(&transaction.savepoints, name), Err)?;
                transaction.savepoints.truncate(position + 1);
                let savepoint = &transaction.savepoints[position];
                (transaction.changed, transaction.failure) = (savepoint.changed.clone(), None);
                (self.parameters, self.temporary) = (savepoint.parameters.clone(), savepoint.temporary.clone());
                "ROLLBACK"
            }
        };
        Ok(Output::done(tag))
    }
}

fn position(savepoints: &[Savepoint], name: &str) -> Result<usize> {
    let missing = || Code::INVALID_SAVEPOINT_SPECIFICATION.error(format!("savepoint \"{name}\" does not exist"));
    savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(missing)
}
