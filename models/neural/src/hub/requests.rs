//! Requests to the hub, which follow redirects, are tried again while it is busy, and can be cancelled.

use std::io::{Read, Seek};
use std::time::{Duration, Instant};

use marginalia_base::{Control, Progress};
use ureq::{ErrorKind, OrAnyStatus, Proxy, Response};
use url::Url;

use super::environment::{Environment, proxy};
use crate::Fault;

pub const COMMIT_HEADER: &str = "x-repo-commit";
const MOST_REDIRECTS: usize = 10;
const MOST_RETRIES: u32 = 5;
/// Each further wait is twice as long, unless the hub says how long.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A download can be cancelled after each piece.
const PIECE_BYTES: u64 = 1 << 18;

pub struct Requests<'a> {
    pub environment: Environment,
    pub control: &'a Control,
}

impl Requests<'_> {
    /// The hub's own reply, and not that of the store that it redirects to, which names no commit.
    pub fn head(&self, path: &str) -> Result<Response, Fault> {
        self.follow("HEAD", path, 0)
    }

    /// Writes the body to the file, going on from where it broke off if it does. Returns the reply if that is a 404.
    pub fn fetch(&self, path: &str, file: &mut std::fs::File) -> Result<Option<Response>, Fault> {
        let mut retries = 0;
        loop {
            let reply = self.follow("GET", path, file.stream_position()?)?;
            match reply.status() {
                404 => return Ok(Some(reply)),
                206 => {}
                _ => file.set_len(0).and_then(|()| file.rewind())?,
            }
            match self.copy(reply, file)? {
                None => return Ok(None),
                Some(cause) if retries == MOST_RETRIES => return Err(cause.into()),
                Some(_) => self.wait(retries, None)?,
            }
            retries += 1;
        }
    }

    /// Returns why the body broke off, if it did.
    fn copy(&self, reply: Response, file: &mut std::fs::File) -> Result<Option<std::io::Error>, Fault> {
        let (mut done, length) = (file.stream_position()?, reply.header("content-length"));
        let total = length.and_then(|length| length.parse::<u64>().ok()).map_or(0, |rest| rest.saturating_add(done));
        let mut body = reply.into_reader();
        loop {
            self.control.progress(Progress { task: "downloading", done, total });
            self.control.check()?;
            let mut piece = Vec::new();
            let read = body.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            done += std::io::copy(&mut &piece[..], file)?;
            if !matches!(read, Ok(1..)) {
                return Ok(read.err());
            }
        }
    }

    /// A success or a 404.
    fn follow(&self, method: &str, path: &str, offset: u64) -> Result<Response, Fault> {
        if self.environment.is_offline {
            return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into());
        }
        let mut url = Url::parse(&format!("{}/{path}", self.environment.endpoint.trim_end_matches('/')))?;
        let hub = url.origin();
        for _ in 0..=MOST_REDIRECTS {
            let token = self.environment.token.as_deref().filter(|_| url.origin() == hub);
            let reply = self.send(method, &url, token, offset)?;
            match (reply.status(), reply.header("location")) {
                (200 | 206 | 404, _) => return Ok(reply),
                (300..=399, _) if method == "HEAD" && reply.has(COMMIT_HEADER) => return Ok(reply),
                (300..=399, Some(location)) => url = url.join(location)?,
                (status @ (401 | 403), _) => {
                    return Err(format!("status code {status}: it is misspelt, or needs an HF_TOKEN").into());
                }
                (status, _) => return Err(format!("status code {status}").into()),
            }
        }
        Err("too many redirects".into())
    }

    fn send(&self, method: &str, url: &Url, token: Option<&str>, offset: u64) -> Result<Response, Fault> {
        let mut agent = ureq::builder().redirects(0).timeout_read(self.environment.longest_silence);
        if let Some(proxy) = proxy(url) {
            agent = agent.proxy(Proxy::new(proxy)?);
        }
        // An offset counts the bytes of the file itself.
        let mut request = agent.build().request_url(method, url).set("Accept-Encoding", "identity");
        if let Some(token) = token {
            // The library's complaint would quote it.
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err("the token has characters that no token has".into());
            }
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.set("Range", &format!("bytes={offset}-"));
        }
        for retries in 0..MOST_RETRIES {
            let asked_seconds = match request.clone().call().or_any_status() {
                Ok(reply) if matches!(reply.status(), 408 | 429 | 500 | 502..=504) => {
                    reply.header("retry-after").and_then(|seconds| seconds.parse().ok())
                }
                // The connection was made, and then broke or fell silent.
                Err(cause) if cause.kind() == ErrorKind::Io => None,
                outcome => return Ok(outcome?),
            };
            self.wait(retries, asked_seconds)?;
        }
        Ok(request.call().or_any_status()?)
    }

    fn wait(&self, retries: u32, asked_seconds: Option<u64>) -> Result<(), Fault> {
        let wait = asked_seconds.map_or(FIRST_WAIT * (1 << retries), Duration::from_secs).min(LONGEST_WAIT);
        self.control.progress(Progress { task: "waiting for the hub", done: 0, total: 0 });
        let started = Instant::now();
        while started.elapsed() < wait {
            self.control.check()?;
            std::thread::sleep(CHECK_INTERVAL);
        }
        Ok(())
    }
}
