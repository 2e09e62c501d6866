//! Starts the binary on free loopback ports, and speaks to it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
use ureq::{OrAnyStatus, Request, Response};

/// Each coin shows heads with probability 3/4.
pub const COINS: &str = "
    CREATE TABLE coin (id BIGINT PRIMARY KEY, name TEXT, side TEXT UNCERTAIN ('H', 'T'));
    INSERT INTO coin (id, name) VALUES (1, 'dime'), (2, 'nickel');
    CREATE FACTOR bias AS SELECT ln(3.0) FROM coin WHERE side = 'H';
    CREATE MATERIALIZED VIEW heads AS SELECT name FROM coin WHERE side = 'H'";

pub const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 9000000000000000) AS t (n) WHERE n % 7 = 3";

/// It is killed when dropped.
pub struct Server {
    pub process: Child,
    /// The working folder, which holds the data and the log.
    pub folder: TempDir,
    pub url: String,
    pub postgres_url: String,
    arguments: Vec<String>,
}

/// The binary, whatever the environment of whoever runs the tests.
pub fn marginalia() -> Command {
    without_variables(Command::new(env!("CARGO_BIN_EXE_marginalia")))
}

fn without_variables(mut command: Command) -> Command {
    for variable in [
        "MARGINALIA_PASSWORD",
        "MARGINALIA_READER_PASSWORD",
        "MARGINALIA_URL",
        "MARGINALIA_WORKERS",
        "MARGINALIA_WORKER_CA",
        "MARGINALIA_WORKER_SECRET",
    ] {
        command.env_remove(variable);
    }
    command
}

impl Server {
    pub fn start() -> Self {
        Self::with(&["serve"])
    }

    /// The command and its options, without addresses.
    pub fn with(arguments: &[&str]) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap(), arguments)
    }

    pub fn in_folder(folder: TempDir, arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let (process, url, postgres_url) = launch(marginalia(), &folder, &arguments);
        Server { process, folder, url, postgres_url, arguments }
    }

    /// Serves by way of a command that ends by running the binary with its own arguments. A restart does without it.
    pub fn through(command: Command) -> Self {
        let (folder, arguments) = (tempfile::tempdir().unwrap(), vec!["serve".to_owned()]);
        let (process, url, postgres_url) = launch(without_variables(command), &folder, &arguments);
        Server { process, folder, url, postgres_url, arguments }
    }

    /// Kills it as `kill -9` does, and starts it again on the same data.
    pub fn restart(&mut self) {
        self.restart_through(marginalia());
    }

    /// The same [`Server::through`] a command.
    pub fn restart_through(&mut self, command: Command) {
        self.kill();
        (self.process, self.url, self.postgres_url) = launch(without_variables(command), &self.folder, &self.arguments);
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    /// A figure of the process's memory, such as `VmRSS`. Zero where there is no `/proc`.
    pub fn memory_mib(&self, figure: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap_or_default();
        let line = status.lines().find(|line| line.starts_with(figure));
        line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).unwrap_or(0) >> 10
    }

    /// The value of a metric that has no labels.
    pub fn metric(&self, name: &str) -> f64 {
        let report = self.get("/metrics").call().unwrap().into_string().unwrap();
        let value = report.lines().find_map(|line| line.strip_prefix(&format!("marginalia_{name} ")));
        value.expect("it is reported").parse().unwrap()
    }

    pub fn get(&self, path: &str) -> Request {
        ureq::get(&format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str) -> Request {
        ureq::post(&format!("{}{path}", self.url))
    }

    /// The JSON answer to SQL that must succeed.
    pub fn sql(&self, sql: &str) -> Value {
        let (status, body) = json(self.post("/sql").send_string(sql));
        assert_eq!(status, 200, "{sql}: {body}");
        body
    }

    pub fn rows(&self, sql: &str) -> Value {
        self.sql(sql)["rows"].take()
    }

    pub fn postgres(&self) -> postgres::Client {
        postgres::Client::connect(&self.postgres_url, postgres::NoTls).unwrap()
    }

    /// A client's command, aimed at this server and run in its folder.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = marginalia();
        command.args(arguments).env("MARGINALIA_URL", &self.url).current_dir(self.folder.path());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(mut command: Command, folder: &TempDir, arguments: &[String]) -> (Child, String, String) {
    let log = folder.path().join("log");
    command.args(arguments).args(["--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]).current_dir(folder.path());
    command
        .env("MARGINALIA_LOG", "marginalia=trace")
        .stderr(File::options().create(true).append(true).open(&log).unwrap());
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let mut next_url = |scheme: &str| {
        let url =
            printed.find_map(|line| line.split_whitespace().find(|word| word.starts_with(scheme)).map(str::to_owned));
        url.unwrap_or_else(|| panic!("the server did not start: {}", std::fs::read_to_string(&log).unwrap()))
    };
    let (url, postgres_url) = (next_url("http"), next_url("postgresql:"));
    (process, url, postgres_url)
}

/// The response, whatever its status.
pub fn response(sent: Result<Response, ureq::Error>) -> Response {
    sent.or_any_status().unwrap()
}

pub fn json(sent: Result<Response, ureq::Error>) -> (u16, Value) {
    let response = response(sent);
    (response.status(), response.into_json().unwrap())
}

/// The status and the SQLSTATE of a refusal.
pub fn refusal(sent: Result<Response, ureq::Error>) -> String {
    let (status, body) = json(sent);
    format!("{status} {}", body["error"]["code"].as_str().unwrap_or("is no error"))
}

/// A number from the environment, by which a test can be made longer.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().expect(variable))
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
