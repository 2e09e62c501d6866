//! Durability: a data folder holds one `redb` file, and each transaction is one commit to it.
//!
//! At the start `redb` verifies the checksum of every page, and the catalog is read without its chunks. Each of those is
//! read when a statement needs it. A commit writes the difference between two catalogs, which share whatever did not change.

mod file;
pub mod ipc;
mod lock;
mod records;
mod segments;

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use marginalia_base::{Cache, Code, Control, Error, Result};
use redb::backends::FileBackend;

use self::file::DataFile;
pub(crate) use self::file::Record;
use self::lock::Lock;
use self::records::{FORMAT_VERSION, POSTGRES_SQL, Stamp};
use crate::{Catalog, MAX_COLUMNS};

/// The file that holds the whole database.
pub const DATA_FILE: &str = "marginalia.redb";
/// Chunks have a cache of their own, so this one is of little use.
const CACHE_BYTES: usize = 16 << 20;
/// More chunks than a small write replaces.
const MUCH_GARBAGE: usize = MAX_COLUMNS + 1;

pub struct Storage {
    file: Arc<DataFile>,
    /// For chunks.
    cache: Arc<Cache>,
    stamp: Stamp,
    /// Whether the last commit did.
    has_failed: bool,
    lock: Lock,
}

impl Storage {
    /// Opens the folder, or creates it, and reads the last commit. A folder of an older format is brought to this one in
    /// a single commit, with its SQL rewritten by `upgrade`.
    pub fn open(folder: &Path, cache: &Arc<Cache>, upgrade: &dyn Fn(&Catalog) -> Catalog) -> Result<(Self, Catalog)> {
        let path = folder.join(DATA_FILE);
        let open = || -> Result<_, Fault> {
            let lock = Lock::take(folder)?;
            if !path.try_exists()? {
                lock.check(None)?;
                create(folder, &Catalog::default(), &Control::default())?;
            }
            let file = DataFile::open(&path)?;
            let stamp = file.with(records::stamp)?;
            lock.check(Some(stamp))?;
            let (mut catalog, version) = file.with(|database| records::read(database, &file, cache))?;
            let mut storage = Storage { file, cache: cache.clone(), stamp, has_failed: false, lock };
            if version == FORMAT_VERSION {
                return Ok((storage, catalog));
            }
            let upgraded = if version < POSTGRES_SQL { upgrade(&catalog) } else { catalog.clone() };
            catalog.tables.values_mut().for_each(|table| Arc::make_mut(table).restore(Vec::new()));
            storage.try_commit((&catalog, &upgraded), segments::delete_unchunked, &Control::default())?;
            Ok((storage, upgraded))
        };
        open().map_err(|fault| fault.explain(&path))
    }

    /// Makes `new` durable, where `old` is what the last commit wrote. On failure the file still holds `old`.
    pub fn commit(&mut self, old: &Catalog, new: &Catalog, control: &Control) -> Result<()> {
        // Whatever the file lists is held by `old`, and so is no garbage.
        let mut garbage = std::mem::take(&mut *self.file.garbage.lock());
        let may_need_room = std::mem::take(&mut self.has_failed) || garbage.len() >= MUCH_GARBAGE;
        let mut commit = || {
            // Room that a commit frees is of use only to later ones.
            if may_need_room && !garbage.is_empty() {
                self.file.with(|database| {
                    let transaction = self.begin(database)?;
                    segments::delete_chunks(&transaction, &garbage)?;
                    Ok(transaction.commit()?)
                })?;
                garbage.clear();
            }
            self.try_commit((old, new), |transaction| segments::delete_chunks(transaction, &garbage), control)
        };
        commit().map_err(|fault| {
            self.file.garbage.lock().append(&mut garbage);
            if !matches!(fault, Fault::Refused(_)) {
                self.has_failed = true;
                self.file.fail();
            }
            fault.explain(&self.file.path)
        })
    }

    fn try_commit(
        &mut self,
        catalogs: (&Catalog, &Catalog),
        delete: impl FnOnce(&redb::WriteTransaction) -> Result<(), Fault>,
        control: &Control,
    ) -> Result<(), Fault> {
        let stamp = Stamp { commits: self.stamp.commits + 1, ..self.stamp };
        let written = self.file.with(|database| {
            let transaction = self.begin(database)?;
            delete(&transaction)?;
            records::write(transaction, stamp, catalogs, Some(&self.file), control)
        })?;
        written.into_iter().for_each(|chunk| chunk.settle(&self.file, &self.cache));
        self.stamp = stamp;
        self.lock.witness(stamp);
        Ok(())
    }

    fn begin(&self, database: &redb::Database) -> Result<redb::WriteTransaction, Fault> {
        if records::stamp(database)? != self.stamp {
            let message = "a commit that reported an I/O error did reach the disk; restart the server to see it";
            return Err(Code::IO_ERROR.error(message).into());
        }
        records::begin(database)
    }

    /// Writes a catalog as a new data folder, and returns the path of its file.
    pub fn backup(catalog: &Catalog, folder: &Path, control: &Control) -> Result<PathBuf> {
        let path = folder.join(DATA_FILE);
        let write = || -> Result<(), Fault> {
            let _lock = Lock::take(folder)?;
            if path.try_exists()? {
                return Err(Code::DUPLICATE_OBJECT.error(format!("{} already exists", path.display())).into());
            }
            create(folder, catalog, control)
        };
        let is_new = !folder.exists();
        write().map_err(|fault| {
            // Left as it is, it would open as a new database.
            if is_new && !path.exists() {
                let _ = std::fs::remove_dir_all(folder);
            }
            fault.explain(&path)
        })?;
        Ok(path)
    }

    /// Writes a catalog as a data file that has no name, so that it goes when it is closed, even by a crash.
    pub fn unnamed_backup(catalog: &Catalog, control: &Control) -> Result<File> {
        let write = || -> Result<File, Fault> {
            let mut file = tempfile::tempfile()?;
            fill(file.try_clone()?, catalog, control)?;
            file.rewind()?;
            Ok(file)
        };
        write().map_err(|fault| fault.explain(&std::env::temp_dir()))
    }
}

/// Snapshots may outlive it, and must not keep the file open.
impl Drop for Storage {
    fn drop(&mut self) {
        self.file.close();
    }
}

/// The file gets its name only once it is whole, so an empty or short one is always damage.
fn create(folder: &Path, catalog: &Catalog, control: &Control) -> Result<(), Fault> {
    let unfinished = tempfile::NamedTempFile::with_prefix_in("unfinished-", folder)?;
    fill(unfinished.reopen()?, catalog, control)?;
    unfinished.persist(folder.join(DATA_FILE)).map_err(io::Error::from)?;
    // The new name, and the folder's own, must outlast a power cut too.
    #[cfg(unix)]
    for directory in folder.canonicalize()?.ancestors().take(2).filter_map(|directory| File::open(directory).ok()) {
        directory.sync_all()?;
    }
    Ok(())
}

fn fill(empty: File, catalog: &Catalog, control: &Control) -> Result<(), Fault> {
    let file = redb::Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(FileBackend::new(empty))?;
    records::write(records::begin(&file)?, Stamp::first(), (&Catalog::default(), catalog), None, control)?;
    file.close()?;
    Ok(())
}

/// A failure that has yet to be told which file it concerns.
pub(crate) enum Fault {
    Refused(Error),
    Io(io::Error),
    Damaged(String),
}

fn damaged(cause: impl ToString) -> Fault {
    Fault::Damaged(cause.to_string())
}

impl Fault {
    fn explain(self, path: &Path) -> Error {
        use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
        let path_name = path.display();
        match self {
            Fault::Refused(error) => error,
            Fault::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => Code::DISK_FULL
                .error(format!("could not write {path_name}: {error}"))
                .with_hint("Nothing was changed. Free some space and try again."),
            Fault::Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Fault::Damaged(error.to_string()).explain(path)
            }
            Fault::Io(error) => Code::IO_ERROR.error(format!("could not use {path_name}: {error}")),
            Fault::Damaged(cause) => {
                Code::DATA_CORRUPTED.error(format!("{path_name} is damaged: {cause}")).with_hint("Restore a backup.")
            }
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Fault::Refused(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Fault::Io(error)
    }
}

macro_rules! faults_of_redb {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Fault {
            fn from(error: redb::$error) -> Self {
                match redb::Error::from(error) {
                    redb::Error::Io(error) => Fault::Io(error),
                    redb::Error::Corrupted(cause) => Fault::Damaged(cause),
                    other => Fault::Io(io::Error::other(other.to_string())),
                }
            }
        }
    )*};
}
faults_of_redb!(CommitError, DatabaseError, StorageError, TableError, TransactionError);
