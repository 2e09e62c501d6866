//! What the two doors, HTTP and the PostgreSQL protocol, share.

use std::sync::Arc;

use marginalia_base::{Code, Control, Error, Event, Progress, Result};
use marginalia_database::{Database, Sampling};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::access::Passwords;
use crate::metrics::Metrics;
use crate::tls::Tls;

pub type App = Arc<Server>;

pub struct Server {
    pub database: Database,
    pub passwords: Option<Passwords>,
    pub tls: Option<Tls>,
    pub max_upload_bytes: u64,
    pub max_connections: u32,
    pub metrics: Metrics,
    pub stopping: CancellationToken,
}

/// Starts work that may block, away from the threads that serve sockets. A panic fails this work only.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let job = tokio::task::spawn_blocking(work);
    async { job.await.map_err(|error| Code::INTERNAL_ERROR.error(error.to_string()))? }
}

/// A running statement, as its connection sees it. Dropping it cancels the statement, so a connection that closes
/// leaves no work behind.
pub struct Running(Handle);

/// For the thread that does the work.
#[derive(Clone)]
pub struct Handle {
    pub control: Control,
    pub report: Arc<Mutex<Report>>,
}

#[derive(Default)]
pub struct Report {
    pub progress: Option<Progress>,
    pub notices: Vec<Notice>,
}

pub struct Notice {
    pub is_warning: bool,
    pub message: String,
}

impl Running {
    pub fn start() -> Self {
        let report = Arc::new(Mutex::new(Report::default()));
        let heard = Arc::clone(&report);
        let control = Control::new(move |event| match event {
            Event::Progress(progress) => heard.lock().progress = Some(progress),
            Event::Notice(message) => heard.lock().notices.push(Notice { is_warning: false, message }),
            Event::Warning(message) => heard.lock().notices.push(Notice { is_warning: true, message }),
        });
        Running(Handle { control, report })
    }

    pub fn handle(&self) -> Handle {
        self.0.clone()
    }
}

impl std::ops::Deref for Running {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Handle {
    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.report.lock().notices)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.cancel();
    }
}

impl Notice {
    /// The warning that goes with an answer that has not converged.
    pub fn of(sampling: Option<&Sampling>) -> Option<Self> {
        let worlds = sampling.filter(|sampling| !sampling.converged)?.worlds;
        let message = format!(
            "this answer has not converged after {worlds} worlds, so it may be further off than std_error says; \
             raise time_budget, or tolerance"
        );
        Some(Notice { is_warning: true, message })
    }
}

/// Logs an error that is the server's fault. A user's mistake may quote their data, and goes only to them.
pub fn log_fault(error: &Error) {
    if matches!(error.code, Code::INTERNAL_ERROR | Code::IO_ERROR | Code::DISK_FULL | Code::DATA_CORRUPTED) {
        tracing::error!(code = error.code.0, cause = ?error.message, "a statement failed");
    }
}

pub fn stopping() -> Error {
    Code::ADMIN_SHUTDOWN.error("the server is stopping")
}
