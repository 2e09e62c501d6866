//! One client's conversation, from its login to its leaving.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use marginalia_base::{Code, Control, Error, Progress, Result};
use marginalia_database::{Basis, Output, Sampling, Session, Status};
use parking_lot::Mutex;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;

use super::extended::{Portal, Prepared};
use super::rows::Formats;
use super::socket::{Received, Socket};
use super::{CancelKey, Door, Outcome, Stop};
use crate::app::{Notice, Running, blocking, log_fault};
use crate::cursor::Cursor;
use crate::{metrics, parameters};

/// How often a long statement tells of its progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// The settings that a client is told at its login.
const REPORTED: [&str; 11] = [
    "client_encoding",
    "DateStyle",
    "integer_datetimes",
    "IntervalStyle",
    "in_hot_standby",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];
/// Those that can change, of which it is also told each new value.
const FOLLOWED: [&str; 2] = ["application_name", "default_transaction_read_only"];

pub struct Connection<'a> {
    pub door: &'a Door,
    pub socket: &'a mut Socket,
    /// Only one job at a time has it, and the connection waits for that job, so the lock is never contended.
    pub session: Arc<Mutex<Session>>,
    pub statements: HashMap<String, Arc<Prepared>>,
    pub portals: HashMap<String, Portal>,
    /// By their text and declared types, for the drivers that prepare a statement anew each time that they run it.
    pub lookups: HashMap<(Arc<str>, Vec<u32>), Arc<Prepared>>,
    /// The work of the current message.
    pub running: Running,
    /// The SQL that an error's position refers to.
    pub sql: Arc<str>,
    started: Instant,
    /// What the client was last told of each of [`FOLLOWED`].
    told: [Option<String>; 2],
    /// Whether it has been told of an answer that rests on an assumed error.
    knows_assumed: bool,
    key: CancelKey,
    cancellable: Arc<Mutex<Control>>,
}

impl<'a> Connection<'a> {
    pub fn new(door: &'a Door, socket: &'a mut Socket, session: Session, key: CancelKey) -> Self {
        let (statements, portals, lookups, sql, told, knows_assumed, cancellable) = Default::default();
        door.statements.lock().insert(key.clone(), Arc::clone(&cancellable));
        let session = Arc::new(Mutex::new(session));
        let (running, started) = (Running::start(), Instant::now());
        Connection {
            door,
            socket,
            session,
            statements,
            portals,
            lookups,
            running,
            sql,
            started,
            told,
            knows_assumed,
            key,
            cancellable,
        }
    }

    pub fn configure(&mut self, settings: Vec<(String, String)>) -> Result<()> {
        let mut session = self.session.lock();
        for (name, value) in settings {
            match session.set(&name, &value) {
                // Drivers ask for their machine's time zone and encoding unbidden, and then go by what is reported.
                Err(error) if REPORTED.iter().any(|reported| reported.eq_ignore_ascii_case(&name)) => {
                    self.socket.notice(Notice { is_warning: true, message: error.message });
                }
                outcome => outcome?,
            }
        }
        self.socket.least_severity = least_severity(&session);
        for name in REPORTED {
            self.socket.send(ParameterStatus::new(name.to_owned(), session.get(name)?));
        }
        Ok(())
    }

    pub async fn serve(&mut self) -> io::Result<()> {
        self.ready_for_query().await?;
        // After an error in the extended protocol, everything up to the next Sync is passed over.
        let mut skipping = false;
        loop {
            let Received { message, is_utf8 } = self.receive().await?;
            match message {
                Frontend::Terminate(_) => return Ok(()),
                Frontend::Sync(_) => skipping = false,
                _ if skipping => continue,
                _ => {}
            }
            let ends_cycle = matches!(message, Frontend::Query(_) | Frontend::Sync(_));
            (self.running, self.started) = (Running::start(), Instant::now());
            *self.cancellable.lock() = self.running.control.clone();
            let outcome = if is_utf8 { self.handle(message).await } else { Err(parameters::not_utf8().into()) };
            match outcome {
                Ok(()) => {}
                Err(Stop::Connection(error)) => return Err(error),
                Err(Stop::Statement(error)) => {
                    self.fail(error);
                    skipping = !ends_cycle;
                    self.socket.flush().await?;
                }
            }
            if ends_cycle {
                self.ready_for_query().await?;
            }
        }
    }

    async fn receive(&mut self) -> io::Result<Received> {
        let patience = self.session.lock().idle_timeout();
        let Some(patience) = patience else { return self.socket.receive().await };
        tokio::time::timeout(patience, self.socket.receive()).await.unwrap_or_else(|_| {
            let message = "terminating connection due to idle-in-transaction timeout";
            Err(io::Error::other(Code::IDLE_IN_TRANSACTION_SESSION_TIMEOUT.error(message)))
        })
    }

    async fn handle(&mut self, message: Frontend) -> Outcome {
        match message {
            Frontend::Query(query) => self.simple_query(query.query.into()).await,
            Frontend::Parse(parse) => self.parse(parse).await,
            Frontend::Bind(bind) => Ok(self.bind(bind)?),
            Frontend::Describe(describe) => Ok(self.describe(describe)?),
            Frontend::Execute(execute) => self.execute(execute).await,
            Frontend::Close(close) => {
                self.close(close);
                Ok(())
            }
            Frontend::Sync(_) => self.finish().await,
            Frontend::Flush(_) => Ok(self.socket.flush().await?),
            // What is left of a COPY that failed.
            Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => Ok(()),
            _ => Err(io::Error::other(Code::PROTOCOL_VIOLATION.error("this message belongs to a login")).into()),
        }
    }

    async fn simple_query(&mut self, sql: Arc<str>) -> Outcome {
        self.sql = sql.clone();
        let ready = self.session.lock().ready(&sql, &[]);
        if let Some(answer) = ready {
            self.describe_rows(Some(answer.rows.schema_ref()), &Formats::TEXT);
            self.send_answer(&answer, &Formats::TEXT).await?;
            return self.finish().await;
        }
        let statements = self.work(move |session, _| session.parse(&sql)).await?;
        if statements.is_empty() {
            self.socket.send(EmptyQueryResponse::new());
        }
        let count = statements.len();
        for (index, statement) in statements.into_iter().enumerate() {
            let is_last = index + 1 == count;
            let output = self.work(move |session, control| session.execute(&statement, &[], control)).await?;
            let tag = match output {
                Output::Rows { tag, rows } => {
                    // A failure to commit takes the place of the rows.
                    if is_last {
                        self.finish().await?;
                    }
                    self.answered(rows.sampling);
                    self.describe_rows(Some(&rows.schema), &Formats::TEXT);
                    self.send_rows(&mut Cursor::new(rows), &Formats::TEXT, usize::MAX).await?;
                    tag
                }
                other => self.carry_out(other, None).await?,
            };
            if is_last {
                self.finish().await?;
            }
            self.socket.send(CommandComplete::new(tag));
        }
        Ok(())
    }

    /// Does what a statement left to the connection, and gives its tag. Only a portal has `formats`.
    pub async fn carry_out(&mut self, output: Output, formats: Option<&Formats>) -> Outcome<String> {
        let tag = match output {
            Output::Done { tag } | Output::Rows { tag, .. } => tag,
            Output::CopyIn { load, columns } => self.copy_in(*load, columns).await?,
            Output::CopyOut { rows, options } => return self.copy_out(rows, options).await,
            Output::Subscribe { view } => match self.subscribe(view, formats).await? {},
            Output::Deallocate { tag, name } => {
                self.deallocate(name)?;
                tag
            }
            Output::Close { tag, name } => {
                self.close_portals(name)?;
                tag
            }
        };
        self.answered(None);
        Ok(tag)
    }

    pub fn answered(&mut self, sampling: Option<Sampling>) {
        self.door.app.metrics.answered(metrics::POSTGRES, self.started, sampling.as_ref());
        if let Some(warning) = Notice::of(sampling.as_ref()) {
            self.socket.notice(warning);
        }
        if sampling.is_some_and(|sampling| sampling.calibration == Some(Basis::Assumed)) && !self.knows_assumed {
            let message = "this model's error is assumed, not measured on labels, so intervals may miss the truth";
            self.socket.notice(Notice { is_warning: false, message: message.into() });
            self.knows_assumed = true;
        }
    }

    /// Commits the implicit transaction.
    pub async fn finish(&mut self) -> Outcome {
        if self.session.lock().has_writes() {
            return self.work(Session::finish).await;
        }
        Ok(self.session.lock().finish(&self.running.control)?)
    }

    pub async fn work<T, F>(&mut self, work: F) -> Outcome<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Session, &Control) -> Result<T> + Send + 'static,
    {
        let (session, control) = (self.session.clone(), self.running.control.clone());
        let result = self.wait(blocking(move || work(&mut session.lock(), &control))).await?;
        self.socket.least_severity = least_severity(&self.session.lock());
        Ok(result)
    }

    /// Waits for a job, passing on its notices and its progress, unless the client leaves first.
    pub async fn wait<T>(&mut self, job: impl Future<Output = Result<T>>) -> Outcome<T> {
        let mut job = pin!(job);
        loop {
            let result = tokio::select! {
                biased;
                result = &mut job => Some(result),
                error = self.socket.closed() => return Err(error.into()),
                () = tokio::time::sleep(PROGRESS_INTERVAL) => None,
            };
            self.running.take_notices().into_iter().for_each(|notice| self.socket.notice(notice));
            if let Some(result) = result {
                return Ok(result?);
            }
            let progress = match self.running.report.lock().progress {
                Some(Progress { task, total: 0, .. }) => task.to_owned(),
                Some(Progress { task, done, total }) => format!("{task}, {:.0}%", 100.0 * done as f64 / total as f64),
                None => "running".to_owned(),
            };
            let message = format!("{progress} ({} s)", self.started.elapsed().as_secs());
            self.socket.notice(Notice { is_warning: false, message });
            self.socket.flush().await?;
        }
    }

    fn fail(&mut self, error: Error) {
        log_fault(&error);
        self.door.app.metrics.failed(metrics::POSTGRES);
        self.session.lock().abort();
        self.socket.error(error, &self.sql);
    }

    async fn ready_for_query(&mut self) -> io::Result<()> {
        let status = match self.session.lock().status() {
            Status::Idle => TransactionStatus::Idle,
            Status::InTransaction => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        };
        // A portal lasts as long as its transaction.
        if status == TransactionStatus::Idle {
            self.portals.clear();
        }
        for (name, told) in FOLLOWED.into_iter().zip(&mut self.told) {
            let value = self.session.lock().get(name).unwrap_or_default();
            if told.as_ref() != Some(&value) {
                self.socket.send(ParameterStatus::new(name.to_owned(), told.insert(value).clone()));
            }
        }
        self.socket.send(ReadyForQuery::new(status));
        self.socket.flush().await
    }
}

fn least_severity(session: &Session) -> String {
    session.get("client_min_messages").unwrap_or_default().to_lowercase()
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.door.statements.lock().remove(&self.key);
    }
}
