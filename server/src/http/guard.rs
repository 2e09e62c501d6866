//! Decides whether a request is let in, and as whom.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use marginalia_base::{Code, Result};
use marginalia_database::Role;

use super::console;
use super::error::Refusal;
use crate::access::{Passwords, role_of};
use crate::app::{App, stopping};
use crate::listener::Place;
use crate::metrics;

pub struct Peer {
    pub address: SocketAddr,
    pub place: Result<Place>,
}

pub async fn admit(
    State(app): State<App>,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match role(&app, &peer, request.headers()) {
        Ok(role) => {
            request.extensions_mut().insert(role);
            // Dropping a handler cancels its statement.
            let response = app.stopping.run_until_cancelled(next.run(request)).await;
            response.unwrap_or_else(|| Refusal::from(stopping()).into_response())
        }
        Err(error) if request.uri().path() == "/" && console::is_browser(request.headers()) => console::refusal(error),
        Err(error) => Refusal::from(error).into_response(),
    };
    let status = response.status();
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    if status == StatusCode::UNAUTHORIZED {
        headers
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="Marginalia", charset="UTF-8""#));
    }
    if status.as_u16() >= 400 && status != StatusCode::NOT_FOUND {
        app.metrics.failed(metrics::HTTP);
    }
    response
}

fn role(app: &App, peer: &Peer, headers: &HeaderMap) -> Result<Role> {
    peer.place.as_ref().map_err(Clone::clone)?;
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    check_origin(text(header::ORIGIN), host)?;
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| Credentials::parse(value.as_bytes()));
    let Some(passwords) = &app.passwords else {
        check_host(host)?;
        return Ok(credentials.and_then(|credentials| credentials.role).unwrap_or(Role::Owner));
    };
    let Some(credentials) = credentials else {
        let error = Code::INVALID_PASSWORD.error("this server needs a password");
        return Err(error.with_hint("Send it by Basic or Bearer authorization, or set MARGINALIA_PASSWORD."));
    };
    credentials.admitted(passwords).ok_or_else(|| {
        tracing::warn!(peer = %peer.address, "a login over HTTP failed");
        Code::INVALID_PASSWORD.error("password authentication failed")
    })
}

/// A browser names the page that makes a request, and only our own pages may.
fn check_origin(origin: Option<&str>, host: &str) -> Result<()> {
    let is_ours = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
    if origin.is_none_or(is_ours) {
        return Ok(());
    }
    Err(Code::INSUFFICIENT_PRIVILEGE.error("a web page from another origin may not use this server"))
}

/// A page can point its own name at 127.0.0.1 and so become "our" origin. A password stops it; so does this.
fn check_host(host: &str) -> Result<()> {
    let name = host.parse::<Authority>().map(|authority| authority.host().to_ascii_lowercase()).unwrap_or_default();
    if name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    {
        return Ok(());
    }
    let error = Code::INSUFFICIENT_PRIVILEGE.error("without a password, this server answers only to a loopback name");
    Err(error.with_hint("Use 127.0.0.1 or localhost, or start the server with --password-file."))
}

struct Credentials {
    /// A Bearer token names no user.
    role: Option<Role>,
    password: Vec<u8>,
}

impl Credentials {
    fn parse(authorization: &[u8]) -> Option<Self> {
        // curl sends a header in UTF-8, and browsers and Python in Latin-1.
        let latin_1 = |_| authorization.iter().copied().map(char::from).collect();
        let authorization: String = str::from_utf8(authorization).map_or_else(latin_1, str::to_owned);
        let (scheme, secret) = authorization.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Credentials { role: None, password: secret.into() });
        }
        let login = BASE64_STANDARD.decode(secret).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let (user, password) = str::from_utf8(&login).ok()?.split_once(':')?;
        Some(Credentials { role: Some(role_of(user)), password: password.into() })
    }

    fn admitted(&self, passwords: &Passwords) -> Option<Role> {
        let fits = |&role: &Role| self.role.is_none_or(|named| named == role) && passwords.admit(role, &self.password);
        [Role::Owner, Role::Reader].into_iter().find(fits)
    }
}
