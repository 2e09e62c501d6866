//! Accepts connections on a port, and counts them against the limit.

use std::net::SocketAddr;
use std::time::Duration;

use marginalia_base::{Code, Error, Result};
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::app::App;
use crate::metrics::Door;

/// How long a client may take over its handshake, or to send a request's head.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// How long connections have to say goodbye when the server stops.
const GRACE_TIME: Duration = Duration::from_secs(3);

pub async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let message = format!("cannot listen on {address}: {error}");
        Code::IO_ERROR.error(message).with_hint(format!("Choose another address with {flag}."))
    })
}

/// Serves each connection in a task of its own, until the server stops.
pub async fn accept<F>(app: &App, listener: TcpListener, serve: impl Fn(TcpStream, SocketAddr) -> F)
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = app.stopping.cancelled() => break,
            Some(ended) = connections.join_next() => if let Ok(Err(error)) = ended {
                tracing::debug!(%error, "a connection ended");
            },
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(serve(stream, peer))),
                Err(error) => {
                    // Most likely out of file descriptors, which closing connections will free.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    tokio::time::timeout(GRACE_TIME, async { while connections.join_next().await.is_some() {} }).await.ok();
}

/// One of a door's places for connections, given back when it is dropped.
pub struct Place(Gauge);

impl Place {
    pub fn take(app: &App, door: Door) -> Result<Self> {
        let place = Place(app.metrics.connections(door));
        if place.0.inc() < i64::from(app.max_connections) { Ok(place) } else { Err(full(app)) }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn full(app: &App) -> Error {
    Code::TOO_MANY_CONNECTIONS
        .error(format!("the server has reached its limit of {} connections on this port", app.max_connections))
        .with_hint("Close some, or raise the server's --max-connections.")
}
