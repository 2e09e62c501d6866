//! What all sessions share: the last commit, the data folder, and the right to write.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use marginalia_base::{Code, Control, Result};
use marginalia_inference::{Engine, Limits, Snapshot};
use marginalia_schema::{Catalog, Storage};
use marginalia_workers::Workers;
use parking_lot::Mutex;

use crate::model::Library;
use crate::result_cache::ResultCache;
use crate::writer::Writer;
use crate::{Role, Session, SystemCatalog};

pub struct Options {
    pub limits: Limits,
    /// The most memory that the rows of one statement may take.
    pub result_bytes: usize,
    /// How long a transaction that has written may sit idle while another waits to write.
    pub idle_writer_timeout: Duration,
    pub models: Library,
    pub system_catalog: Option<SystemCatalog>,
    pub workers: Arc<Workers>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            limits: Limits::default(),
            result_bytes: 1 << 30,
            idle_writer_timeout: Duration::from_secs(30),
            models: Library::default(),
            system_catalog: None,
            workers: Arc::default(),
        }
    }
}

/// A handle, cheap to clone. The database stops when the last handle and the last session are dropped.
#[derive(Clone)]
pub struct Database {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    engine: Arc<Engine>,
    committed: ArcSwap<Snapshot>,
    durability: Mutex<Durability>,
    pub writer: Arc<Writer>,
    pub results: ResultCache,
    pub result_bytes: usize,
    pub models: Library,
    pub system_catalog: Option<SystemCatalog>,
}

enum Durability {
    InMemory,
    Stored(Storage),
    Stopped,
}

impl Database {
    /// Opens a data folder, or creates it.
    pub fn open(folder: &Path, options: Options) -> Result<Self> {
        let engine =
            Engine::new(options.limits, &options.models.table_functions, Some(folder), options.workers.clone());
        let upgrade = |older: &Catalog| marginalia_planner::upgrade(older, &engine.executor);
        let (storage, catalog) = Storage::open(folder, &engine.memory().chunks, &upgrade)?;
        Ok(Self::new(engine, Durability::Stored(storage), catalog, options))
    }

    pub fn in_memory() -> Self {
        Self::in_memory_with(Options::default())
    }

    pub fn in_memory_with(options: Options) -> Self {
        let engine = Engine::new(options.limits, &options.models.table_functions, None, options.workers.clone());
        Self::new(engine, Durability::InMemory, Catalog::default(), options)
    }

    fn new(engine: Arc<Engine>, durability: Durability, catalog: Catalog, options: Options) -> Self {
        let snapshot = Snapshot::new(&engine, catalog);
        snapshot.publish_stored();
        let shared = Shared {
            engine,
            committed: ArcSwap::new(snapshot),
            durability: Mutex::new(durability),
            writer: Writer::new(options.idle_writer_timeout),
            results: ResultCache::default(),
            result_bytes: options.result_bytes,
            models: options.models,
            system_catalog: options.system_catalog,
        };
        Database { shared: Arc::new(shared) }
    }

    pub fn session(&self, role: Role) -> Session {
        Session::new(self.clone(), role)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.shared.engine
    }

    /// The last commit.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.committed.load_full()
    }

    /// Writes the last commit as a new data folder, while writes go on. Returns the path of its one file.
    pub fn backup(&self, folder: &Path, control: &Control) -> Result<PathBuf> {
        Storage::backup(self.snapshot().catalog(), folder, control)
    }

    /// Waits for a commit in progress, closes the data folder and stops sampling. Later commits fail.
    pub fn stop(&self) {
        self.shared.engine.stop();
        *self.shared.durability.lock() = Durability::Stopped;
    }

    /// Makes a snapshot durable, and then visible. The caller is the writer.
    pub(crate) fn commit(&self, snapshot: &Arc<Snapshot>, control: &Control) -> Result<()> {
        snapshot.check(self.snapshot().catalog(), control)?;
        let mut durability = self.shared.durability.lock();
        match &mut *durability {
            Durability::InMemory => {}
            Durability::Stored(storage) => storage.commit(self.snapshot().catalog(), snapshot.catalog(), control)?,
            Durability::Stopped => return Err(Code::ADMIN_SHUTDOWN.error("the database is shutting down")),
        }
        self.shared.committed.store(snapshot.clone());
        snapshot.worlds().note_commit();
        snapshot.publish(control.timeout());
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.stop();
    }
}
