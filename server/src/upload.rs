//! Carries an upload from a socket to the loader, a few chunks at a time, within the limits on its size and pauses.

use std::io::{self, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use marginalia_base::{Code, Error, Result};
use tokio::sync::mpsc;

/// A client that stalls must not keep a thread, and what it has sent so far, for ever.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CHUNKS_IN_FLIGHT: usize = 16;

/// One file. Its reader sees the end only after [`Sender::finish`]; if the sender is dropped, it sees an error.
pub fn channel() -> (Sender, Reader) {
    let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
    (Sender(sender), Reader { receiver, chunk: Some(Bytes::new()) })
}

pub struct Sender(mpsc::Sender<Option<Bytes>>);

impl Sender {
    /// False if the loader has stopped reading.
    pub async fn send(&self, chunk: Bytes) -> bool {
        self.0.send(Some(chunk)).await.is_ok()
    }

    pub async fn finish(self) {
        self.0.send(None).await.ok();
    }
}

pub struct Reader {
    receiver: mpsc::Receiver<Option<Bytes>>,
    /// `None` at the end of the file.
    chunk: Option<Bytes>,
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.chunk.as_ref().is_some_and(Bytes::is_empty) {
            self.chunk = self.receiver.blocking_recv().ok_or_else(|| io::Error::other(incomplete()))?;
        }
        self.chunk.as_mut().map_or(Ok(0), |chunk| chunk.reader().read(out))
    }
}

pub fn incomplete() -> Error {
    Code::QUERY_CANCELED.error("the upload stopped before its end; nothing was loaded")
}

/// Waits for the client's next piece.
pub async fn patiently<T>(piece: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(LONGEST_PAUSE, piece).await.map_err(|_| {
        Code::QUERY_CANCELED.error(format!("the client sent nothing for {} seconds", LONGEST_PAUSE.as_secs()))
    })
}

pub fn check_size(bytes: u64, max_bytes: u64) -> Result<()> {
    if bytes <= max_bytes {
        return Ok(());
    }
    let message = format!("the upload is larger than the limit of {} MiB", max_bytes >> 20);
    Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Split it, or raise the server's --max-upload-mib."))
}
