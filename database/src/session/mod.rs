//! One client's conversation with the database.
//!
//! Every statement runs in a transaction. Outside `BEGIN` that is an implicit one, which lasts until
//! [`Session::finish`], so that several statements sent together stand or fall together.

mod change;
mod copy;
mod dispatch;
mod parameters;
mod prepared;
mod resolve;
mod temporary;
mod transaction;
mod utility;

use std::collections::HashMap;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, CopyOptions, Error, Purpose, Result, STACK_BYTES, abandonable};
use marginalia_dialect as dialect;
use marginalia_inference::{Answer, Rows, Snapshot};

use self::parameters::Parameters;
pub use self::parameters::Variables;
use self::prepared::Prepared;
use self::temporary::Temporary;
use self::transaction::Transaction;
use crate::access::denied;
use crate::execution::Kept;
use crate::lookup::{Lookup, Patience};
use crate::{Database, Load, Loaded, Role};

/// The reader is not trusted with the memory that parsing a long text takes.
const MAX_READER_SQL_BYTES: usize = 1 << 20;
/// The parser checks no control within one statement, which takes long only in a text of this length.
const LONG_SQL_BYTES: usize = 64 << 10;

/// Dropping it rolls back its transaction, without blocking.
pub struct Session {
    database: Database,
    role: Role,
    id: i32,
    parameters: Parameters,
    temporary: Temporary,
    /// Whether the running statement's snapshot holds the temporary tables.
    sees_temporary: bool,
    kept: Kept,
    /// By `PREPARE`.
    prepared: HashMap<String, Arc<Prepared>>,
    transaction: Option<Transaction>,
    /// What the last text took to parse. It counts towards the timeout of the next statement.
    parsing: Duration,
}

/// A parsed statement, cheap to clone. It never goes stale: all but a lookup by key is planned anew each time.
#[derive(Clone, Debug)]
pub struct Statement {
    syntax: Arc<dialect::Statement>,
    /// The text of a query that came alone, by which its result may be cached.
    text: Option<Arc<str>>,
    qualified: Arc<[String]>,
    calls_system_function: bool,
    lookup: Arc<ArcSwapOption<Lookup>>,
}

impl Statement {
    pub fn syntax(&self) -> &dialect::Statement {
        &self.syntax
    }
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    /// `None` if the statement returns no rows.
    pub schema: Option<SchemaRef>,
    /// One for each `$n`; `None` where the statement does not tell the type.
    pub parameters: Vec<Option<DataType>>,
}

/// A tag is PostgreSQL's, such as `INSERT 0 3`. Rows are already computed: reading them never blocks or fails.
pub enum Output {
    Done {
        tag: String,
    },
    Rows {
        tag: String,
        rows: Rows,
    },
    /// The caller gets the data from its client, and passes it to [`Session::load`].
    CopyIn {
        load: Box<Load>,
        columns: usize,
    },
    CopyOut {
        rows: Rows,
        /// `None` for the binary format.
        options: Option<CopyOptions>,
    },
    Subscribe {
        view: String,
    },
    /// The caller forgets one of its prepared statements, or all.
    Deallocate {
        tag: String,
        name: Option<String>,
    },
    /// The caller closes one of its portals, or all.
    Close {
        tag: String,
        name: Option<String>,
    },
}

impl Output {
    pub(crate) fn done(tag: impl Into<String>) -> Self {
        Output::Done { tag: tag.into() }
    }

    fn selected((rows, count): (Rows, usize)) -> Self {
        Output::Rows { tag: format!("SELECT {count}"), rows }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Not after `BEGIN`.
    Idle,
    InTransaction,
    /// Only `ROLLBACK` is accepted.
    Failed,
}

/// These may block. An error rolls back an implicit transaction, and fails an explicit one.
impl Session {
    pub fn parse(&mut self, sql: &str) -> Result<Vec<Statement>> {
        self.guarded(|session| {
            if session.role == Role::Reader && sql.len() > MAX_READER_SQL_BYTES {
                let limit = MAX_READER_SQL_BYTES >> 20;
                let message = format!("the SQL text is longer than the reader's limit of {limit} MiB");
                return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message));
            }
            let start = Instant::now();
            let timed = Control::default().with_timeout(session.parameters.timeout("statement_timeout"));
            let statements = if timed.timeout().is_some() && sql.len() > LONG_SQL_BYTES {
                let (sql, control) = (sql.to_owned(), timed.clone());
                abandonable(&timed, move || dialect::parse_for_resolver(&sql, &control))
            } else {
                dialect::parse_for_resolver(sql, &timed)
            }?;
            session.parsing = start.elapsed();
            let is_one_query =
                matches!(&statements[..], [only] if matches!(only.statement, dialect::Statement::Query(_)));
            let text = is_one_query.then(|| Arc::from(sql));
            let statement = |parsed| Ok(Statement { text: text.clone(), ..session.statement(parsed)? });
            statements.into_iter().map(statement).collect()
        })
    }

    /// `declared` holds the types that the client gave for the first parameters.
    pub fn describe(&mut self, statement: &Statement, declared: &[Option<DataType>]) -> Result<Description> {
        self.guarded(|session| session.describe_statement(statement, declared))
    }

    pub fn execute(&mut self, statement: &Statement, parameters: &[ScalarValue], control: &Control) -> Result<Output> {
        self.limited(control, Purpose::Statement, |session, control| {
            session.execute_statement(statement, parameters, control)
        })
    }

    /// Runs statements as one transaction, unless they say otherwise, and returns the last one's output.
    pub fn execute_script(&mut self, sql: &str, parameters: &[ScalarValue], control: &Control) -> Result<Output> {
        let mut output = Output::done("");
        for statement in self.parse(sql)? {
            if matches!(output, Output::CopyIn { .. } | Output::Subscribe { .. }) {
                self.abort();
                return Err(Code::FEATURE_NOT_SUPPORTED.error("no statement can follow COPY FROM or SUBSCRIBE here"));
            }
            output = self.execute(&statement, parameters, control)?;
        }
        self.finish(control)?;
        Ok(output)
    }

    /// Appends a file's rows to a table. It waits to be the writer only once the source has ended.
    pub fn load(&mut self, load: &Load, source: impl Read + Send, control: &Control) -> Result<Loaded> {
        self.load_all([Ok((load.clone(), source))].into_iter(), control)
    }

    /// The same for several files of one table, which its models then read in one go.
    pub fn load_all<R: Read + Send>(
        &mut self,
        files: impl Iterator<Item = Result<(Load, R)>>,
        control: &Control,
    ) -> Result<Loaded> {
        self.limited(control, Purpose::Load, |session, control| match session.role {
            Role::Owner => session.load_files(files, control),
            Role::Reader => Err(denied()),
        })
    }

    /// A materialized view's answer, once it is as precise as this session asks.
    pub fn view(&mut self, name: &str, control: &Control) -> Result<Arc<Answer>> {
        self.limited(control, Purpose::Statement, |session, control| {
            let snapshot = session.snapshot()?;
            session.role.permit_view(name, snapshot.catalog())?;
            snapshot.view(name, session.parameters.sampler(), control)
        })
    }

    /// Commits the implicit transaction, if there is one. It blocks only if [`Session::has_writes`].
    pub fn finish(&mut self, control: &Control) -> Result<()> {
        match self.status() {
            Status::Idle if self.has_writes() => self.limited(control, Purpose::Statement, Self::commit),
            Status::Idle => self.commit(control),
            Status::InTransaction | Status::Failed => Ok(()),
        }
    }

    /// Fails if a commit would be refused for what has been written, and commits nothing.
    pub fn rehearse(&mut self, control: &Control) -> Result<()> {
        self.limited(control, Purpose::Statement, |session, control| {
            session.snapshot()?.check(session.database.snapshot().catalog(), control)
        })
    }

    /// Runs one call of the client, held to the session's timeout and the database's memory.
    fn limited<T>(
        &mut self,
        control: &Control,
        purpose: Purpose,
        call: impl FnOnce(&mut Self, &Control) -> Result<T>,
    ) -> Result<T> {
        let (timeout, parsing) = (self.parameters.timeout("statement_timeout"), std::mem::take(&mut self.parsing));
        // The whole timeout comes last, as views that a write changes get that much for themselves.
        let timed = control.with_timeout(timeout.map(|timeout| timeout.saturating_sub(parsing))).with_timeout(timeout);
        let watched = self.database.engine().memory().watch(&timed, purpose);
        watched.govern(|| self.guarded(|session| call(session, &watched)))
    }

    /// Runs one call of the client. Whatever panics was working on private copies, so only the statement is lost.
    fn guarded<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.resume();
        // A deep statement needs more stack than a caller's thread may have.
        let roomy = || stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || call(self));
        let result = catch_unwind(AssertUnwindSafe(roomy)).unwrap_or_else(|panic| Err(Error::of_panic(&*panic)));
        if result.is_err() {
            self.abort();
        }
        (self.sees_temporary, self.kept) = (false, Kept::default());
        self.pause();
        result.map_err(|error| if self.role == Role::Reader { error.redact() } else { error })
    }
}

/// These never block.
impl Session {
    pub(crate) fn new(database: Database, role: Role) -> Self {
        static SESSIONS: AtomicI32 = AtomicI32::new(1);
        let id = SESSIONS.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let (parameters, temporary, prepared, parsing) = Default::default();
        Session {
            database,
            role,
            id,
            parameters,
            temporary,
            sees_temporary: false,
            kept: Kept::default(),
            prepared,
            transaction: None,
            parsing,
        }
    }

    /// Whether the statement is a lookup by key, and the description that had this schema still holds.
    pub fn is_described_lookup(&self, statement: &Statement, schema: &SchemaRef) -> bool {
        self.lookup_of(statement).zip(self.shared_snapshot()).is_some_and(|(lookup, snapshot)| {
            Arc::ptr_eq(&lookup.schema, schema) && lookup.still_defined(snapshot.catalog()).is_some()
        })
    }

    /// As [`Session::execute`], for a lookup by key that was planned before and whose index is filled.
    pub fn look_up(&mut self, statement: &Statement, parameters: &[ScalarValue]) -> Option<Output> {
        statement.lookup.load().as_ref()?;
        self.resume();
        let output = self.run_lookup(statement, parameters, Patience::AtOnce);
        self.pause();
        // Executing it tells of any error.
        output.ok()?
    }

    /// The result of a query over materialized views that was run before, with exactly this text, if it still holds.
    pub fn ready(&self, sql: &str, parameters: &[ScalarValue]) -> Option<Arc<Answer>> {
        self.database.shared.results.get(sql, parameters, &*self.shared_snapshot()?, self.parameters.sampler())
    }

    /// A materialized view's answer, if it is already as precise as this session asks.
    pub fn ready_view(&self, name: &str) -> Option<Arc<Answer>> {
        let snapshot = self.shared_snapshot()?;
        snapshot.catalog().views.get(name)?.materialized?;
        snapshot.ready_view(name, self.parameters.sampler())
    }

    /// The last commit, if that is what this session's next statement would read.
    fn shared_snapshot(&self) -> Option<Arc<Snapshot>> {
        let reads_last_commit = self.transaction.as_ref().is_none_or(Transaction::reads_last_commit);
        let latest = reads_last_commit.then(|| self.database.snapshot());
        latest.filter(|latest| !self.temporary.hides_a_view(latest.catalog()))
    }

    /// What `pg_backend_pid()` gives.
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// A setting of the login: as `SET name = value`, and `RESET` returns to it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.to_lowercase();
        self.set_parameter(&name, Some(value), false)?;
        self.parameters.keep_for_reset(&name, value)
    }

    /// How long the client may now stay silent.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.parameters.timeout("idle_in_transaction_session_timeout").filter(|_| self.status() != Status::Idle)
    }

    /// As `SHOW name`.
    pub fn get(&self, name: &str) -> Result<String> {
        self.parameter(&name.to_lowercase())
    }
}
