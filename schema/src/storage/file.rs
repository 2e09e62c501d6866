//! The open data file, which the writer shares with every chunk that may have to be read from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use marginalia_base::{Code, Result};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use redb::{ReadableDatabase, ReadableTable};
use xxhash_rust::xxh3::xxh3_64;

use super::segments::CHUNKS;
use super::{CACHE_BYTES, Fault, damaged};

pub struct DataFile {
    pub path: PathBuf,
    state: RwLock<State>,
    /// The chunks that no snapshot holds any more. The next commit deletes them.
    pub garbage: Mutex<Vec<u64>>,
}

enum State {
    Open(redb::Database),
    /// `redb` must open the file again to recover from an I/O error.
    Failed,
    Closed,
}

/// A chunk in the data file, which stays there for as long as this lives.
pub struct Record {
    pub file: Arc<DataFile>,
    pub id: u64,
    pub checksum: u64,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Arc<DataFile>, Fault> {
        let state = RwLock::new(State::Open(open(path)?));
        Ok(Arc::new(DataFile { path: path.to_owned(), state, garbage: Mutex::default() }))
    }

    pub fn with<T>(&self, work: impl FnOnce(&redb::Database) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut state = self.state.read_recursive();
        if let State::Failed = *state {
            drop(state);
            let mut failed = self.state.write();
            if let State::Failed = *failed {
                *failed = State::Open(open(&self.path)?);
            }
            state = RwLockWriteGuard::downgrade(failed);
        }
        let State::Open(database) = &*state else {
            return Err(Code::ADMIN_SHUTDOWN.error("the database is shutting down").into());
        };
        work(database)
    }

    pub fn fail(&self) {
        let mut state = self.state.write();
        if let State::Open(_) = *state {
            *state = State::Failed;
        }
    }

    pub fn close(&self) {
        *self.state.write() = State::Closed;
    }
}

fn open(path: &Path) -> Result<redb::Database, Fault> {
    Ok(redb::Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?)
}

impl Record {
    pub fn read(&self) -> Result<Vec<u8>> {
        let read = |database: &redb::Database| {
            let chunks = database.begin_read()?.open_table(CHUNKS)?;
            let bytes = chunks.get(self.id)?.ok_or_else(|| damaged("a chunk is missing"))?;
            match xxh3_64(bytes.value()) == self.checksum {
                true => Ok(bytes.value().to_vec()),
                false => Err(damaged("a chunk fails its checksum")),
            }
        };
        // It trusts the pages that it verified when it opened the file, and may panic on one that has changed since.
        let guarded = |database: &redb::Database| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(database)))
                .unwrap_or_else(|_| Err(damaged("a page makes no sense")))
        };
        let bytes = match self.file.with(guarded) {
            // After one I/O error, even a commit's, it refuses everything.
            Err(Fault::Io(_)) => {
                self.file.fail();
                self.file.with(guarded)
            }
            bytes => bytes,
        };
        bytes.map_err(|fault| fault.explain(&self.file.path))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.file.garbage.lock().push(self.id);
    }
}
