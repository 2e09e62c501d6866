//! Durability: a data folder holds one `redb` file, and each transaction is one commit to it.
//!
//! Queries never read the file. It is read once, at the start, after `redb` has verified the checksum of every page.
//! A commit writes the difference between two catalogs, which share whatever did not change.

mod ipc;
mod lock;
mod records;

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use marginalia_base::{Code, Control, Error, Result};
use redb::backends::FileBackend;

use self::lock::Lock;
use self::records::Stamp;
use crate::Catalog;

/// The file that holds the whole database.
pub const DATA_FILE: &str = "marginalia.redb";
/// Pages are written once and not read again, so a cache is of little use.
const CACHE_BYTES: usize = 16 << 20;

pub struct Storage {
    path: PathBuf,
    /// `None` after a failed commit, which `redb` must reopen the file to recover from.
    file: Option<redb::Database>,
    stamp: Stamp,
    lock: Lock,
}

impl Storage {
    /// Opens the folder, or creates it, and reads the last commit. The SQL in a folder of an older format is first
    /// rewritten by `upgrade`, in one commit with the new version.
    pub fn open(folder: &Path, upgrade: &dyn Fn(&Catalog) -> Catalog) -> Result<(Storage, Catalog)> {
        let path = folder.join(DATA_FILE);
        let open = || -> Result<_, Fault> {
            let lock = Lock::take(folder)?;
            if !path.try_exists()? {
                lock.check(None)?;
                create(folder, &Catalog::default(), &Control::default())?;
            }
            let file = open_file(&path)?;
            let stamp = records::stamp(&file)?;
            lock.check(Some(stamp))?;
            let catalog = records::read(&file)?;
            let upgraded = records::has_older_sql(&file)?.then(|| upgrade(&catalog));
            let mut storage = Storage { path: path.clone(), file: Some(file), stamp, lock };
            if let Some(upgraded) = &upgraded {
                storage.try_commit(&catalog, upgraded, &Control::default())?;
            }
            Ok((storage, upgraded.unwrap_or(catalog)))
        };
        open().map_err(|fault| fault.explain(&path))
    }

    /// Makes `new` durable, where `old` is what the last commit wrote. On failure the file still holds `old`.
    pub fn commit(&mut self, old: &Catalog, new: &Catalog, control: &Control) -> Result<()> {
        self.try_commit(old, new, control).map_err(|fault| {
            if !matches!(fault, Fault::Refused(_)) {
                self.file = None;
            }
            fault.explain(&self.path)
        })
    }

    fn try_commit(&mut self, old: &Catalog, new: &Catalog, control: &Control) -> Result<(), Fault> {
        if self.file.is_none() {
            let file = open_file(&self.path)?;
            if records::stamp(&file)? != self.stamp {
                let message = "a commit that reported an I/O error did reach the disk; restart the server to see it";
                return Err(Code::IO_ERROR.error(message).into());
            }
            self.file = Some(file);
        }
        let stamp = Stamp { commits: self.stamp.commits + 1, ..self.stamp };
        records::write(self.file.as_ref().expect("just opened"), stamp, old, new, control)?;
        self.stamp = stamp;
        self.lock.witness(stamp);
        Ok(())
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
    records::write(&file, Stamp::first(), &Catalog::default(), catalog, control)?;
    file.close()?;
    Ok(())
}

fn open_file(path: &Path) -> Result<redb::Database, Fault> {
    Ok(redb::Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)?)
}

/// A failure that has yet to be told which file it concerns.
enum Fault {
    Refused(Error),
    Io(io::Error),
    Damaged(String),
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
