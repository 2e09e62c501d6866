//! What a server and a worker have in common as processes: a log, and an end.

use std::io::IsTerminal;
use std::time::Duration;

use marginalia_base::{Code, Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const PARENT_INTERVAL: Duration = Duration::from_millis(200);

pub fn start_logging() {
    let filter = EnvFilter::try_from_env("MARGINALIA_LOG").unwrap_or_else(|_| EnvFilter::new("warn,marginalia=info"));
    let colours = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(colours).init();
}

/// Listens from now on for SIGTERM, Ctrl-C or the end of the `parent`.
pub fn stop_signal(parent: Option<u32>) -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = orphaned(parent) => {}
        }
        tracing::info!("stopping");
    })
}

/// Waits until the system gives this process another parent. That happens even if the first was killed, and even if
/// its other children live on, which would hold a pipe open.
async fn orphaned(parent: Option<u32>) {
    let Some(parent) = parent else { return std::future::pending().await };
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(PARENT_INTERVAL).await;
    }
}

pub fn failed(error: std::io::Error) -> Error {
    Code::IO_ERROR.error(format!("cannot start the server: {error}"))
}
