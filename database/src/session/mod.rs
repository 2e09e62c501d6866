//! One client's conversation with the database.
//!
//! Every statement runs in a transaction. Outside `BEGIN` that is an implicit one, which lasts until
//! [`Session::finish`], so that several statements sent together stand or fall together.

mod copy;
mod dispatch;
mod parameters;
mod transaction;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, CopyOptions, Error, Purpose, Result, STACK_BYTES, Watched};
use marginalia_dialect as dialect;
use marginalia_inference::{Answer, Rows, Snapshot};

use self::parameters::Parameters;
use self::transaction::Transaction;
use crate::access::denied;
use crate::{Database, Load, Loaded, Role};

/// The reader is not trusted with the memory that parsing a long text takes.
const MAX_READER_SQL_BYTES: usize = 1 << 20;

/// Dropping it rolls back its transaction, without blocking.
pub struct Session {
    database: Database,
    role: Role,
    parameters: Parameters,
    transaction: Option<Transaction>,
}

/// A parsed statement, cheap to clone. It is planned anew each time, so it never goes stale.
#[derive(Clone, Debug)]
pub struct Statement {
    syntax: Arc<dialect::Statement>,
    /// The text of a query that came alone, by which its result may be cached.
    text: Option<Arc<str>>,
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
        load: Load,
        columns: usize,
    },
    CopyOut {
        rows: Rows,
        options: CopyOptions,
    },
    Subscribe {
        view: String,
    },
    /// The caller forgets one of its prepared statements, or all.
    Deallocate {
        tag: String,
        name: Option<String>,
    },
}

impl Output {
    pub(crate) fn done(tag: impl Into<String>) -> Self {
        Output::Done { tag: tag.into() }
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
            let statements = dialect::parse(sql)?;
            let text = matches!(statements[..], [dialect::Statement::Query(_)]).then(|| Arc::from(sql));
            Ok(statements.into_iter().map(|syntax| Statement { syntax: syntax.into(), text: text.clone() }).collect())
        })
    }

    /// `declared` holds the types that the client gave for the first parameters.
    pub fn describe(&mut self, statement: &Statement, declared: &[Option<DataType>]) -> Result<Description> {
        self.guarded(|session| session.describe_statement(&statement.syntax, declared))
    }

    pub fn execute(&mut self, statement: &Statement, parameters: &[ScalarValue], control: &Control) -> Result<Output> {
        let control = self.limited(control, Purpose::Statement);
        self.guarded(|session| session.execute_statement(statement, parameters, &control))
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
        let control = self.limited(control, Purpose::Load);
        self.guarded(|session| match session.role {
            Role::Owner => session.load_rows(load, source, &control),
            Role::Reader => Err(denied()),
        })
    }

    /// A materialized view's answer, once it is as precise as this session asks.
    pub fn view(&mut self, name: &str, control: &Control) -> Result<Arc<Answer>> {
        let control = self.limited(control, Purpose::Statement);
        self.guarded(|session| {
            let snapshot = session.snapshot()?;
            session.role.permit_view(name, snapshot.catalog())?;
            snapshot.view(name, session.parameters.sampler(), &control)
        })
    }

    /// Commits the implicit transaction, if there is one. It blocks only if [`Session::has_writes`].
    pub fn finish(&mut self, control: &Control) -> Result<()> {
        match self.status() {
            Status::Idle if self.has_writes() => {
                let control = self.limited(control, Purpose::Statement);
                self.guarded(|session| session.commit(&control))
            }
            Status::Idle => self.commit(control),
            Status::InTransaction | Status::Failed => Ok(()),
        }
    }

    /// The control, held to the session's timeout and the database's memory.
    fn limited(&self, control: &Control, purpose: Purpose) -> Watched {
        let timed = control.with_timeout(self.parameters.timeout("statement_timeout"));
        self.database.engine().memory().watch(&timed, purpose)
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
        self.pause();
        result.map_err(|error| if self.role == Role::Reader { error.redact() } else { error })
    }
}

/// These never block.
impl Session {
    pub(crate) fn new(database: Database, role: Role) -> Self {
        Session { database, role, parameters: Parameters::default(), transaction: None }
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
        self.transaction.as_ref().is_none_or(Transaction::reads_last_commit).then(|| self.database.snapshot())
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// As `SET name = value`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.set_parameter(&name.to_lowercase(), Some(value), false)
    }

    /// As `SHOW name`.
    pub fn get(&self, name: &str) -> Result<String> {
        self.parameter(&name.to_lowercase())
    }
}
