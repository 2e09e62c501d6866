//! A server's connection to one worker, and whether that worker is up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::common::{DataFusionError, exec_datafusion_err};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel, WorkerResolver};
use marginalia_base::{Code, Result};
use parking_lot::Mutex;
use tonic::codegen::http::Request;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::{Host, Url};

use crate::pass::Pass;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A process that is silent for this long is taken for hung.
pub const PATIENCE: Duration = Duration::from_secs(4);

pub struct Link {
    pub url: Url,
    /// It connects again by itself.
    channel: BoxCloneSyncChannel,
    health: Mutex<Health>,
}

#[derive(Clone, Copy)]
enum Health {
    Unknown,
    /// When the last heartbeat that it answered was sent.
    Up(Instant),
    Down,
}

impl Link {
    /// With an `authority`, in PEM, it speaks TLS. It must be called within a runtime.
    pub fn new(address: &str, pass: Pass, authority: Option<&[u8]>) -> Result<Link> {
        let invalid = |cause: &str| Code::INVALID_PARAMETER_VALUE.error(format!("the worker {address} {cause}"));
        let url = Url::parse(&format!("{}://{address}", if authority.is_some() { "https" } else { "http" })).ok();
        let ends_in_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = url.filter(|url| ends_in_port && url.path() == "/").ok_or_else(|| invalid("is no HOST:PORT"))?;
        let is_guarded = pass.has_secret() && authority.is_some();
        if !is_loopback(&url) && !is_guarded {
            let hint = "Give --worker-ca, and --worker-secret-file or MARGINALIA_WORKER_SECRET.";
            return Err(invalid("is beyond loopback, so it needs a secret and TLS").with_hint(hint));
        }
        let unusable = |error| invalid(&format!("cannot be reached: {error:?}"));
        let mut endpoint = Endpoint::from_shared(url.to_string()).map_err(unusable)?;
        if let Some(authority) = authority {
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).timeout(PATIENCE);
            endpoint = endpoint.tls_config(tls).map_err(unusable)?;
        }
        let endpoint = endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(PATIENCE);
        let channel = endpoint.connect_lazy().map_request(move |mut request: Request<_>| {
            pass.show(request.headers_mut());
            request
        });
        Ok(Link { url, channel: BoxCloneSyncChannel::new(channel), health: Mutex::new(Health::Unknown) })
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.health.lock(), Health::Up(_))
    }

    /// Whether it is down, or has answered a heartbeat that was sent after this moment, or at all.
    pub fn is_known_since(&self, moment: Option<Instant>) -> bool {
        match *self.health.lock() {
            Health::Unknown => false,
            Health::Up(sent) => Some(sent) >= moment,
            Health::Down => true,
        }
    }

    pub async fn keep_asking(&self) {
        loop {
            let (sent, mut client) = (Instant::now(), create_worker_client(self.channel.clone()));
            let fault = match tokio::time::timeout(PATIENCE, client.get_worker_info(GetWorkerInfoRequest {})).await {
                Ok(answer) => answer.err().map(|error| error.find_root().to_string()),
                Err(_) => Some("it does not answer".to_owned()),
            };
            let health = if fault.is_none() { Health::Up(sent) } else { Health::Down };
            match (std::mem::replace(&mut *self.health.lock(), health), fault) {
                (Health::Up(_), None) | (Health::Down, Some(_)) => {}
                (_, None) => tracing::info!(worker = %self.url, "a worker is up"),
                (_, Some(cause)) => tracing::warn!(worker = %self.url, cause, "a worker is down"),
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

/// Those of one plan's tasks.
#[derive(Clone)]
pub struct Links(pub Vec<Arc<Link>>);

impl WorkerResolver for Links {
    fn get_urls(&self) -> Result<Vec<Url>, DataFusionError> {
        Ok(self.0.iter().map(|link| link.url.clone()).collect())
    }
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let link =
            self.0.iter().find(|link| link.url == *url).ok_or_else(|| exec_datafusion_err!("{url} is no worker"))?;
        Ok(create_worker_client(link.channel.clone()))
    }
}
