//! One request to a server: logging in, showing its progress, and explaining a refusal.

use std::io::Read;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::percent_decode_str;
use ureq::{Agent, AgentBuilder, Request, Response};

use super::{Failure, Status, printable};
use crate::http::{ErrorBody, ProgressBody, header};
use crate::{access, tls};

pub const UPLOADING: &str = "uploading";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientOptions {
    /// The server's HTTP address
    #[arg(long, env = "MARGINALIA_URL", hide_env_values = true, default_value = "http://127.0.0.1:7433")]
    url: String,
    /// `reader` for the dashboard login; any other name is the owner
    #[arg(long, default_value = "marginalia")]
    user: String,
    /// A file whose first line is the password [default: the variable MARGINALIA_PASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file, in place of the public authorities
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
    /// The name under which the server reports on our request.
    id: String,
    /// Drawn on standard error, if that is a terminal.
    pub bar: ProgressBar,
}

impl Client {
    pub fn new(options: &ClientOptions) -> Result<Self, Failure> {
        if !["http://", "https://"].iter().any(|scheme| options.url.starts_with(scheme)) || options.url.contains('@') {
            return Err(Status::Usage.because("--url should look like http://127.0.0.1:7433, with no password in it"));
        }
        let mut agent = AgentBuilder::new().redirects(0).timeout_connect(Duration::from_secs(10));
        if let Some(authority) = &options.tls_ca {
            agent = agent.tls_config(tls::trusting(authority)?);
        }
        let password = access::password(options.password_file.as_deref(), access::PASSWORD_VARIABLE)?;
        let login = BASE64_STANDARD.encode(format!("{}:{}", options.user, password.unwrap_or_default()));
        Ok(Client {
            agent: agent.build(),
            url: options.url.trim_end_matches('/').to_owned(),
            authorization: format!("Basic {login}"),
            id: format!("{:032x}", rand::random::<u128>()),
            bar: ProgressBar::no_length(),
        })
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        self.agent.request(method, &format!("{}{path}", self.url)).set("Authorization", &self.authorization)
    }

    /// Sends the request, shows the server's progress until it answers, and prints its notices.
    /// An error's position is shown in `sql`.
    pub fn send(&self, request: Request, body: impl Read, sql: &str) -> Result<Response, Failure> {
        let request = request.set(header::STATEMENT_ID, &self.id);
        let outcome = std::thread::scope(|scope| {
            let (_running, finished) = mpsc::channel::<()>();
            if !self.bar.is_hidden() {
                scope.spawn(move || {
                    while finished.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                        self.show_progress();
                    }
                });
            }
            request.send(body).map_err(|error| self.failure(error, sql))
        });
        self.bar.finish_and_clear();
        let response = outcome?;
        if response.status() != 200 {
            return Err(self.not_a_server(response.status()));
        }
        for notice in response.all(header::NOTICE) {
            eprintln!("{}", printable(&percent_decode_str(notice).decode_utf8_lossy()));
        }
        Ok(response)
    }

    /// Starts the bar again, for a task of `total` steps, or of unknown length if that is 0.
    pub fn show(&self, task: &str, total: u64) {
        let template = match total {
            0 => "{spinner} {msg} {elapsed}",
            _ => "{spinner} {msg} [{bar:30}] {percent}% {elapsed}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> "));
        self.bar.set_message(task.to_owned());
        self.bar.set_length(total);
    }

    fn show_progress(&self) {
        let response = self.request("GET", &format!("/statements/{}", self.id)).timeout(Duration::from_secs(2)).call();
        let Some(progress) = response.ok().and_then(|response| response.into_json::<ProgressBody>().ok()) else {
            return;
        };
        // While an upload lasts, only this side knows how much is left.
        if self.bar.position() >= self.bar.length().unwrap_or(0) || self.bar.message() != UPLOADING {
            self.show(&printable(&progress.task), progress.total);
            self.bar.set_position(progress.done);
        }
        self.bar.tick();
    }

    fn failure(&self, error: ureq::Error, sql: &str) -> Failure {
        match error {
            ureq::Error::Transport(error) => Status::NoConnection
                .because(format_args!("{error}\nhint: start a server with `marginalia serve`, or name one with --url")),
            ureq::Error::Status(status, response) => match response.into_json::<ErrorBody>() {
                Ok(body) if status == 401 => Status::NoConnection.because(explain(body, sql)),
                Ok(body) => Status::Failed.because(explain(body, sql)),
                Err(_) => self.not_a_server(status),
            },
        }
    }

    fn not_a_server(&self, status: u16) -> Failure {
        Status::NoConnection.because(format_args!("{} answered with status {status}, and not as Marginalia", self.url))
    }
}

/// The message, the line of the query with a caret under the place, and the hint.
fn explain(ErrorBody { error }: ErrorBody, sql: &str) -> String {
    let mut text = format!("{} [{}]", error.message, error.code);
    if let (Some(line), Some(column)) = (error.line, error.column)
        && let Some(source) = sql.lines().nth((line as usize).saturating_sub(1))
    {
        // Of a long line, only the part around the place.
        let place = (column as usize).saturating_sub(1);
        let skipped = place.saturating_sub(70);
        let shown: String = source.replace('\t', " ").chars().skip(skipped).take(110).collect();
        let margin = " ".repeat(line.to_string().len());
        text += &format!("\n {line} | {shown}\n {margin} | {}^", " ".repeat(place - skipped));
    }
    text + &error.hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default()
}
