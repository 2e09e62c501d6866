//! `marginalia serve`: its options, starting up and stopping.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use marginalia_base::{Code, Result};
use marginalia_database::{Database, Limits, Options, STACK_BYTES};
use marginalia_schema::SEGMENT_ROWS;

use crate::access::Passwords;
use crate::app::Server;
use crate::metrics::Metrics;
use crate::process::{failed, start_logging, stop_signal};
use crate::tls::Tls;
use crate::worker::TeamOptions;
use crate::{http, listener, postgres};

/// How long cancelled statements have to end before the process does.
const DRAIN_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct FolderOptions {
    /// The data folder, which is created if it is missing
    #[arg(long, value_name = "DIR", default_value = "marginalia-data")]
    data: PathBuf,
    #[command(flatten)]
    serve: ServeOptions,
}

#[derive(clap::Args)]
pub struct ServeOptions {
    /// Where to serve HTTP; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7433", value_parser = address)]
    http: SocketAddr,
    /// Where to serve the PostgreSQL protocol
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433", value_parser = address)]
    pg: SocketAddr,
    /// The folder whose subfolders CREATE MODEL may name as `pretrained`
    #[arg(long, value_name = "DIR")]
    model_dir: Option<PathBuf>,
    /// The process that starts the server, which then stops when that one ends
    #[arg(long, value_name = "PID")]
    parent: Option<u32>,

    /// The owner's password, needed to listen beyond loopback [default: the variable MARGINALIA_PASSWORD]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    password_file: Option<PathBuf>,
    /// The password of `reader`, who can only read materialized views [default: MARGINALIA_READER_PASSWORD]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    reader_password_file: Option<PathBuf>,
    /// A certificate chain in PEM; both ports then require TLS
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    team: TeamOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitOptions {
    /// Open connections on each port
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// The size of one upload or COPY
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    max_upload_mib: u32,
    /// The size of one result
    #[arg(long, value_name = "MIB", default_value_t = mib(Options::default().result_bytes))]
    max_result_mib: u32,
    /// How long an idle transaction may keep other writers waiting
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().idle_writer_timeout.as_secs())]
    idle_writer_timeout: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct EngineOptions {
    /// Memory for everything; by default four fifths of what the machine or its container has
    #[arg(long, value_name = "MIB", default_value_t = mib(Limits::default().memory_bytes))]
    memory_mib: u32,
    /// Of that, memory for running statements; by default half of what the machine has
    #[arg(long, value_name = "MIB", default_value_t = mib(Limits::default().query_memory_bytes))]
    query_memory_mib: u32,
    /// Of that, memory for the worlds and the views' state that are kept for later queries
    #[arg(long, value_name = "MIB", default_value_t = mib(Limits::default().kept_worlds_bytes))]
    kept_worlds_mib: u32,
    /// The rows that one factor may ground to
    #[arg(long, value_name = "N", default_value_t = Limits::default().factor_rows)]
    max_factor_rows: usize,
    /// About how many rows of a large table are grounded at once, and dealt to one worker
    #[arg(long, value_name = "N", default_value_t = Limits::default().tract_rows as u32, value_parser = clap::value_parser!(u32).range(SEGMENT_ROWS as i64..))]
    tract_rows: u32,
}

impl EngineOptions {
    pub fn limits(&self) -> Limits {
        Limits {
            memory_bytes: bytes(self.memory_mib),
            query_memory_bytes: bytes(self.query_memory_mib),
            kept_worlds_bytes: bytes(self.kept_worlds_mib),
            factor_rows: self.max_factor_rows,
            tract_rows: self.tract_rows as usize,
        }
    }
}

impl ServeOptions {
    fn database(&self) -> Result<Options> {
        Ok(Options {
            limits: self.engine.limits(),
            result_bytes: bytes(self.limits.max_result_mib),
            idle_writer_timeout: Duration::from_secs(self.limits.idle_writer_timeout),
            models: marginalia_models::library(self.model_dir.clone()),
            system_catalog: Some(marginalia_pg_catalog::SYSTEM_CATALOG),
            workers: self.team.workers()?.into(),
        })
    }

    /// Refuses to open a port to the network without a password.
    fn security(&self) -> Result<(Option<Passwords>, Option<Tls>)> {
        let passwords = Passwords::read(self.password_file.as_deref(), self.reader_password_file.as_deref())?;
        let tls =
            self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(|(cert, key)| Tls::read(cert, key)).transpose()?;
        if let Some(open) = [self.http, self.pg].into_iter().find(|address| !address.ip().is_loopback()) {
            if passwords.is_none() {
                let error = Code::INSUFFICIENT_PRIVILEGE.error(format!("listening on {open} needs a password"));
                return Err(error.with_hint("Give --password-file, or set MARGINALIA_PASSWORD."));
            }
            if tls.is_none() {
                tracing::warn!("without --tls-cert, data and HTTP passwords cross the network unencrypted");
            }
        }
        Ok((passwords, tls))
    }
}

fn bytes(mib: u32) -> usize {
    (mib as usize) << 20
}

fn mib(bytes: usize) -> u32 {
    (bytes >> 20) as u32
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; write it as HOST:PORT"))?.next();
    found.ok_or_else(|| "this name has no address".to_owned())
}

/// Where the server listens.
pub struct Addresses {
    http: SocketAddr,
    pg: SocketAddr,
    has_tls: bool,
}

impl Addresses {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.has_tls { "https" } else { "http" }, self.http)
    }

    pub fn postgres_url(&self) -> String {
        format!("postgresql://marginalia@{}/marginalia", self.pg)
    }
}

pub fn folder(options: &FolderOptions) -> Result<()> {
    let open = |database| Database::open(&options.data, database);
    serve(open, &options.serve, |addresses| {
        println!("Marginalia is serving {}", options.data.display());
        println!("  HTTP and console   {}", addresses.url());
        println!("  PostgreSQL         {}", addresses.postgres_url());
    })
}

/// Serves until SIGTERM, Ctrl-C or the end of `--parent`. `open` is called once the options have proved sound and the
/// ports are ours.
pub fn serve(
    open: impl FnOnce(Options) -> Result<Database>,
    options: &ServeOptions,
    ready: impl FnOnce(&Addresses),
) -> Result<()> {
    start_logging();
    let (passwords, tls) = options.security()?;
    let database = options.database()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        // A thread for every connection, so that no statement waits for another to end.
        .max_blocking_threads(4 * options.limits.max_connections as usize)
        .build()
        .map_err(failed)?;
    let http = runtime.block_on(listener::bind(options.http, "--http"))?;
    let pg = runtime.block_on(listener::bind(options.pg, "--pg"))?;
    let addresses = Addresses {
        http: http.local_addr().map_err(failed)?,
        pg: pg.local_addr().map_err(failed)?,
        has_tls: tls.is_some(),
    };
    let app = Arc::new(Server {
        database: open(database)?,
        passwords,
        tls,
        max_upload_bytes: u64::from(options.limits.max_upload_mib) << 20,
        max_connections: options.limits.max_connections,
        metrics: Metrics::new(),
        stopping: Default::default(),
    });

    let served = runtime.block_on(async {
        let signal = stop_signal(options.parent)?;
        let stop = async {
            signal.await;
            app.stopping.cancel();
            Ok(())
        };
        ready(&addresses);
        tokio::try_join!(http::serve(&app, http), postgres::serve(&app, pg), stop).map(drop)
    });
    runtime.shutdown_timeout(DRAIN_TIME);
    app.database.stop();
    served
}
