//! The PostgreSQL door.
//!
//! pgwire negotiates TLS, runs SCRAM, and encodes and decodes messages. The conversation after a login is ours,
//! because transactions belong to the session and rows are encoded a batch at a time.

mod connection;
mod copy;
mod extended;
mod rows;
mod socket;
mod startup;
mod subscribe;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_database::Role;
use parking_lot::Mutex;
use pgwire::api::auth::sasl::scram::ScramAuth;
use pgwire::api::{PidSecretKeyGenerator, RandomPidSecretKeyGenerator};
use pgwire::messages::startup::{Authentication, BackendKeyData, SecretKey};
use pgwire::tokio::server::negotiate_tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use self::connection::Connection;
use self::socket::{Socket, error_response};
use self::startup::Opening;
use crate::app::{App, stopping};
use crate::listener::{self, HANDSHAKE_TIME, Place};
use crate::metrics;

/// What this door's connections share.
struct Door {
    app: App,
    scram: Option<ScramAuth>,
    keys: RandomPidSecretKeyGenerator,
    /// Each connection's current statement, under the key that a cancel request must show.
    statements: Mutex<HashMap<CancelKey, Arc<Mutex<Control>>>>,
    encoded: rows::Cache,
}

type CancelKey = (i32, Bytes);

/// Why a message could not be carried out.
enum Stop {
    /// The client is told, and goes on.
    Statement(Error),
    Connection(io::Error),
}

type Outcome<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Statement(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Stop::Connection(error)
    }
}

pub async fn serve(app: &App, listener: TcpListener) -> Result<()> {
    let (keys, statements, encoded) = Default::default();
    let door = Arc::new(Door { app: app.clone(), scram: startup::scram(app)?, keys, statements, encoded });
    listener::accept(app, listener, |stream, peer| greet(door.clone(), stream, peer)).await;
    Ok(())
}

async fn greet(door: Arc<Door>, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
    let acceptor = door.app.tls.as_ref().map(|tls| tls.acceptor.clone());
    let Some(mut handshake) = timeout(HANDSHAKE_TIME, negotiate_tls(stream, acceptor)).await?? else { return Ok(()) };
    let opening = timeout(HANDSHAKE_TIME, startup::open(&door.app, door.scram.as_ref(), &mut handshake)).await?;
    let (_, secret) = door.keys.generate(&handshake);
    let mut socket = Socket::new(handshake);
    let ended = match opening {
        Ok(Opening::Cancel(request)) => {
            let key = (request.pid, request.secret_key.to_bytes());
            door.statements.lock().get(&key).inspect(|control| control.lock().cancel());
            Ok(())
        }
        Ok(Opening::Login { role, settings }) => converse(&door, &mut socket, role, settings, secret).await,
        Err(error) => Err(io::Error::other(error)),
    };
    // An error of ours is worth telling; any other means that the socket is gone.
    if let Err(error) = ended {
        let error: Error = error.downcast()?;
        if error.code == Code::INVALID_PASSWORD {
            tracing::warn!(%peer, "a login over the PostgreSQL protocol failed");
        }
        socket.send(error_response("FATAL", error, ""));
    }
    timeout(HANDSHAKE_TIME, socket.close()).await?
}

async fn converse(
    door: &Door,
    socket: &mut Socket,
    role: Role,
    settings: Vec<(String, String)>,
    secret: SecretKey,
) -> io::Result<()> {
    let _place = Place::take(&door.app, metrics::POSTGRES).map_err(io::Error::other)?;
    socket.send(Authentication::Ok);
    let session = door.app.database.session(role);
    let key = BackendKeyData::new(session.id(), secret);
    let mut connection = Connection::new(door, socket, session, (key.pid, key.secret_key.to_bytes()));
    connection.configure(settings).map_err(io::Error::other)?;
    connection.socket.send(key);
    let served = door.app.stopping.run_until_cancelled(connection.serve()).await;
    served.unwrap_or_else(|| Err(io::Error::other(stopping())))
}
