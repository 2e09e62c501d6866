//! `marginalia worker`, and the options by which a server finds its workers.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use marginalia_base::{Code, Pack, Result};
use marginalia_database::worker_jobs;
use marginalia_workers::{Identity, Worker, Workers};

use crate::access::password;
use crate::process::{failed, start_logging, stop_signal};
use crate::serve::{EngineOptions, address};

const SECRET_VARIABLE: &str = "MARGINALIA_WORKER_SECRET";

#[derive(clap::Args)]
pub struct WorkerOptions {
    /// Where to serve; beyond loopback it needs a secret and TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7434", value_parser = address)]
    listen: SocketAddr,
    /// The folder for what does not fit in memory; nothing outlasts the process
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    work_dir: PathBuf,
    /// The folder that holds the same pretrained models as the server's
    #[arg(long, value_name = "DIR")]
    model_dir: Option<PathBuf>,

    #[command(flatten)]
    secret: SecretOption,
    /// A certificate chain in PEM; servers must then use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(clap::Args)]
pub struct TeamOptions {
    /// The workers that ground, sample, tag and evaluate large tables, as HOST:PORT,...
    #[arg(long, value_name = "ADDRS", value_delimiter = ',', env = "MARGINALIA_WORKERS")]
    workers: Vec<String>,
    /// The certificate in PEM that signed those of the workers; they are then reached by TLS
    #[arg(long, value_name = "FILE", env = "MARGINALIA_WORKER_CA", help_heading = "Security")]
    worker_ca: Option<PathBuf>,
    #[command(flatten)]
    secret: SecretOption,
}

#[derive(clap::Args)]
struct SecretOption {
    /// The secret that workers ask of their server [default: the variable MARGINALIA_WORKER_SECRET]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    worker_secret_file: Option<PathBuf>,
}

impl SecretOption {
    fn read(&self) -> Result<Option<String>> {
        password(self.worker_secret_file.as_deref(), SECRET_VARIABLE)
    }
}

impl TeamOptions {
    pub fn workers(&self) -> Result<Workers> {
        let addresses: Vec<&str> = self.workers.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
        if addresses.is_empty() {
            return Ok(Workers::default());
        }
        let authority = self.worker_ca.as_deref().map(read).transpose()?;
        Workers::new(&addresses, self.secret.read()?.as_deref(), authority.as_deref())
    }
}

/// Serves until SIGTERM or Ctrl-C.
pub fn run(options: &WorkerOptions) -> Result<()> {
    start_logging();
    let WorkerOptions { listen, work_dir, model_dir, secret, tls_cert, tls_key, engine } = options;
    let identity = match tls_cert.as_ref().zip(tls_key.as_ref()) {
        Some((certificate, key)) => Some(Identity { certificate: read(certificate)?, key: read(key)? }),
        None => None,
    };
    Pack::temporary(work_dir)
        .map_err(|error| Code::IO_ERROR.error(format!("cannot write in {}: {error}", work_dir.display())))?;
    let jobs = worker_jobs(engine.limits(), &marginalia_models::library(model_dir.clone()), work_dir);
    let worker = Worker::start(*listen, secret.read()?.as_deref(), identity, jobs)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?.block_on(async {
        let stop = stop_signal(None)?;
        println!("Marginalia is working at {}", worker.address);
        stop.await;
        Ok(())
    })
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| Code::IO_ERROR.error(format!("cannot read {}: {error}", file.display())))
}
