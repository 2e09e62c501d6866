//! The workers of one server, and what it does when they fail.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use marginalia_base::{Code, Control, Result};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::link::Link;
use crate::pass::Pass;
use crate::team::Team;

/// How often one who waits looks at its control.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Besides one for each worker that may be lost.
const SPARE_ATTEMPTS: usize = 2;

/// By default there are none.
#[derive(Default)]
pub struct Workers {
    pub(crate) links: Vec<Arc<Link>>,
    pub traffic: Traffic,
    runtime: Option<Runtime>,
}

/// The bytes of jobs and of their replies, before the transport compresses those.
#[derive(Default)]
pub struct Traffic {
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

impl Workers {
    /// None of them need be up yet. `authority` is the certificate in PEM that theirs are checked against.
    pub fn new(addresses: &[&str], secret: Option<&str>, authority: Option<&[u8]>) -> Result<Self> {
        let (pass, mut workers) = (Pass::new(secret)?, Workers::default());
        let handle = workers.runtime.insert(runtime(Builder::new_multi_thread())?).handle().clone();
        let _entered = handle.enter();
        for address in addresses {
            let link = Arc::new(Link::new(address, pass.clone(), authority)?);
            if workers.links.iter().any(|other| other.url == link.url) {
                return Err(Code::INVALID_PARAMETER_VALUE.error(format!("the worker {address} is named twice")));
            }
            workers.links.push(link);
        }
        for link in workers.links.clone() {
            tokio::spawn(async move { link.keep_asking().await });
        }
        Ok(workers)
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn up(&self) -> usize {
        self.links.iter().filter(|link| link.is_up()).count()
    }

    /// Has `work` done with those that are up, and again with the rest if one is lost meanwhile.
    ///
    /// `None` leaves the work to the caller: none is up, or a job failed. So an error that a user sees is always the server's own.
    pub fn attempt<T>(&self, control: &Control, mut work: impl FnMut(&Team) -> Result<T>) -> Result<Option<T>> {
        let mut failed_at = None;
        for _ in 0..self.links.len() + SPARE_ATTEMPTS {
            while !self.links.iter().all(|link| link.is_known_since(failed_at)) {
                control.check()?;
                std::thread::sleep(CHECK_INTERVAL);
            }
            let Some(team) = Team::new(self, control) else { break };
            let error = match work(&team) {
                Ok(done) => return Ok(Some(done)),
                Err(error) => error,
            };
            control.check()?;
            tracing::warn!(%error, "workers did not finish a job");
            if error.code != Code::CONNECTION_FAILURE {
                break;
            }
            failed_at = Some(Instant::now());
        }
        Ok(None)
    }

    pub(crate) fn runtime(&self) -> &Handle {
        self.runtime.as_ref().expect("there are workers").handle()
    }
}

/// The last handle to a database may be dropped within another runtime, where nothing may block.
impl Drop for Workers {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub fn runtime(mut runtime: Builder) -> Result<Runtime> {
    runtime.enable_all().build().map_err(|error| Code::IO_ERROR.error(format!("cannot start threads: {error}")))
}
