//! The HTTP door.

mod console;
mod error;
mod events;
mod guard;
mod once;
mod progress;
mod reply;
mod service;
mod sql;
mod tables;
mod views;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use marginalia_base::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::either::Either;

pub use self::error::ErrorBody;
use self::guard::Peer;
pub use self::progress::ProgressBody;
pub use self::tables::LoadedBody;
use crate::app::App;
use crate::listener::{self, HANDSHAKE_TIME, Place};
use crate::metrics;

/// Our own headers. They carry what only JSON has room for in the body.
pub mod header {
    pub const STATEMENT_ID: &str = "x-statement-id";
    pub const COMMAND: &str = "x-command";
    pub const WORLDS: &str = "x-worlds";
    pub const CALIBRATION: &str = "x-calibration";
    pub const CONVERGED: &str = "x-converged";
    /// Percent-encoded.
    pub const NOTICE: &str = "x-notice";
    /// Likewise.
    pub const WARNING: &str = "x-warning";
}

pub async fn serve(app: &App, listener: TcpListener) -> Result<()> {
    let router = Router::new()
        .route("/sql", post(sql::run))
        .route("/tables/{name}/rows", post(tables::append))
        .route("/views/{name}", get(views::answer))
        .route("/views/{name}/events", get(events::of_one))
        .route("/events", get(events::of_all))
        .route("/statements/{id}", get(progress::report))
        .route("/backup", post(service::backup))
        .route("/metrics", get(service::metrics))
        .route("/openapi.json", get(service::openapi))
        .merge(console::routes())
        .fallback(error::no_such_path)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(middleware::from_fn_with_state(app.clone(), guard::admit))
        // Outside the guard, so that a probe needs no password and no free connection.
        .route("/health", get(service::health))
        .layer(Extension(progress::Statements::default()))
        .layer(Extension(once::Written::default()))
        .with_state(app.clone());
    listener::accept(app, listener, |stream, address| connection(app.clone(), router.clone(), stream, address)).await;
    Ok(())
}

/// A path has no quotes, so a name in it is folded to lower case as in SQL, unless something is named just so.
fn catalog_name(app: &App, name: String) -> String {
    let snapshot = app.database.snapshot();
    let is_taken = snapshot.catalog().tables.contains_key(&name) || snapshot.catalog().views.contains_key(&name);
    if is_taken { name } else { name.to_ascii_lowercase() }
}

async fn connection(app: App, router: Router, stream: TcpStream, address: SocketAddr) -> io::Result<()> {
    let peer = Arc::new(Peer { address, place: Place::take(&app, metrics::HTTP) });
    stream.set_nodelay(true)?;
    let stream = match &app.tls {
        Some(tls) => Either::Left(tokio::time::timeout(HANDSHAKE_TIME, tls.acceptor.accept(stream)).await??),
        None => Either::Right(stream),
    };
    let keep_alive = peer.place.is_ok();
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HANDSHAKE_TIME)
            .keep_alive(keep_alive)
            .serve_connection(TokioIo::new(stream), service)
    );
    if let Some(ended) = app.stopping.run_until_cancelled(connection.as_mut()).await {
        return ended.map_err(io::Error::other);
    }
    connection.as_mut().graceful_shutdown();
    connection.await.map_err(io::Error::other)
}
