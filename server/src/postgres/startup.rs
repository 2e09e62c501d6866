//! A connection's first steps: TLS, the startup message, and the password.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{SinkExt, StreamExt};
use marginalia_base::{Code, Error, Result};
use marginalia_database::Role;
use pgwire::api::ClientInfo;
use pgwire::api::auth::mechanism::AuthMechanismFactory;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{
    self, AuthDriver, AuthOutcome, AuthSource, DefaultServerParameterProvider, LoginInfo, Password,
};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio_util::codec::Framed;

use crate::access::{Passwords, role_of};
use crate::app::App;

/// The socket while pgwire still leads the conversation.
pub type Handshake = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

pub enum Opening {
    Login { role: Role, settings: Vec<(String, String)> },
    Cancel(CancelRequest),
}

pub async fn open(app: &App, scram: Option<&ScramAuth>, handshake: &mut Handshake) -> Result<Opening> {
    let startup = match next(handshake).await.map_err(refusal)? {
        PgWireFrontendMessage::CancelRequest(request) => return Ok(Opening::Cancel(request)),
        PgWireFrontendMessage::Startup(startup) => startup,
        _ => return Err(refusal(PgWireError::InvalidStartupMessage)),
    };
    if app.tls.is_some() && !handshake.is_secure() {
        return Err(Code::INVALID_AUTHORIZATION_SPECIFICATION.error("this server accepts only connections with TLS"));
    }
    auth::protocol_negotiation(handshake, &startup).await.map_err(refusal)?;
    auth::save_startup_parameters_to_metadata(handshake, &startup);
    if let Some(scram) = scram {
        authenticate(scram, handshake).await.map_err(refusal)?;
    }
    let role = role_of(handshake.metadata().get("user").map_or("", String::as_str));
    Ok(Opening::Login { role, settings: settings(handshake.metadata())? })
}

async fn authenticate(scram: &ScramAuth, handshake: &mut Handshake) -> PgWireResult<()> {
    let driver = AuthDriver::new(DefaultServerParameterProvider::default());
    let mut outcome = driver.begin_authentication(handshake, scram.create()).await?;
    loop {
        if let AuthOutcome::Authenticated { final_message, .. } = outcome {
            if let Some(message) = final_message {
                handshake.feed(PgWireBackendMessage::Authentication(message)).await?;
            }
            return Ok(());
        }
        let PgWireFrontendMessage::PasswordMessageFamily(message) = next(handshake).await? else {
            return Err(PgWireError::InvalidStartupMessage);
        };
        outcome = driver.advance_authentication(handshake, message).await?;
    }
}

async fn next(handshake: &mut Handshake) -> PgWireResult<PgWireFrontendMessage> {
    handshake.next().await.unwrap_or_else(|| Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()))
}

fn refusal(error: PgWireError) -> Error {
    match error {
        PgWireError::InvalidPassword(user) => {
            Code::INVALID_PASSWORD.error(format!("password authentication failed for user \"{user}\""))
        }
        other => Code::PROTOCOL_VIOLATION.error(other.to_string()),
    }
}

/// The settings in a startup message: its own fields, and `-c name=value` or `--name=value` in its `options`.
fn settings(parameters: &HashMap<String, String>) -> Result<Vec<(String, String)>> {
    let is_setting = |name: &str| !["user", "database", "options"].contains(&name) && !name.starts_with("_pq_.");
    let mut settings: Vec<_> = parameters.clone().into_iter().filter(|(name, _)| is_setting(name)).collect();
    // No field can hold a zero byte, so one can stand for an escaped space.
    let options = parameters.get("options").map(|options| options.replace("\\ ", "\0")).unwrap_or_default();
    for option in options.split_whitespace().filter(|&word| word != "-c") {
        let setting = option.strip_prefix("--").or(option.strip_prefix("-c")).unwrap_or(option).split_once('=');
        let (name, value) = setting.ok_or_else(|| Code::SYNTAX_ERROR.error("write each option as -c name=value"))?;
        settings.push((name.replace('-', "_"), value.replace('\0', " ")));
    }
    Ok(settings)
}

pub fn scram(app: &App) -> Result<Option<ScramAuth>> {
    let Some(passwords) = &app.passwords else { return Ok(None) };
    let mut scram = ScramAuth::new(Arc::new(Secrets::new(passwords).map_err(refusal)?));
    // Channel binding is not defined for every kind of certificate, and SCRAM works without it.
    if let Some(tls) = &app.tls
        && let Err(error) = scram.configure_certificate(&tls.certificate_pem)
    {
        tracing::warn!(%error, "SCRAM cannot bind logins to this certificate");
    }
    Ok(Some(scram))
}

struct Secrets {
    owner: Password,
    reader: Password,
}

impl Secrets {
    fn new(passwords: &Passwords) -> PgWireResult<Self> {
        let secret = |role| {
            let salt = rand::random::<[u8; 16]>().to_vec();
            // A login without a password gets a secret that nobody knows.
            let salted = match passwords.of(role) {
                Some(password) => gen_salted_password(password, &salt, SCRAM_ITERATIONS)?,
                None => rand::random::<[u8; 32]>().to_vec(),
            };
            PgWireResult::Ok(Password::new(Some(salt), salted))
        };
        Ok(Secrets { owner: secret(Role::Owner)?, reader: secret(Role::Reader)? })
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Secrets").finish_non_exhaustive()
    }
}

#[async_trait]
impl AuthSource for Secrets {
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        Ok(match role_of(login.user().unwrap_or_default()) {
            Role::Owner => self.owner.clone(),
            Role::Reader => self.reader.clone(),
        })
    }
}
