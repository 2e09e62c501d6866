//! The lock file. It keeps a second server out, and remembers the last commit.
//!
//! The flag by which `redb` tells its newer root from its older one has no checksum, so one wrong bit would bring
//! back the commit before the last. What the lock remembers is a lower bound, and so needs no flush of its own.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{Read, Seek, Write};
use std::path::Path;

use itertools::Itertools;
use marginalia_base::Code;

use super::Fault;
use super::records::Stamp;

const LOCK_FILE: &str = "lock";

pub struct Lock {
    file: File,
    witnessed: Option<Stamp>,
}

impl Lock {
    /// Creates the folder if it is missing, for its owner alone.
    pub fn take(folder: &Path) -> Result<Self, Fault> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(LOCK_FILE))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Code::OBJECT_IN_USE.error(format!("another server is using the folder {}", folder.display())).into()
            }
            TryLockError::Error(error) => Fault::Io(error),
        })?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let numbers = String::from_utf8_lossy(&bytes).split_whitespace().flat_map(str::parse).collect_tuple();
        Ok(Lock { file, witnessed: numbers.map(|(file, commits)| Stamp { file, commits }) })
    }

    /// Fails if the data file is missing or has gone back in time. A backup is another file, and passes.
    pub fn check(&self, found: Option<Stamp>) -> Result<(), Fault> {
        let cause = match (self.witnessed, found) {
            (Some(_), None) => "it is missing".to_owned(),
            (Some(last), Some(found)) if last.file == found.file && last.commits > found.commits => {
                format!("it holds {} commits of {}", found.commits, last.commits)
            }
            _ => return Ok(()),
        };
        Err(Fault::Damaged(format!("{cause} (if that is intended, delete the file \"{LOCK_FILE}\" beside it)")))
    }

    /// The commit is durable whether or not this succeeds.
    pub fn witness(&mut self, stamp: Stamp) {
        let line = format!("{:20} {:20}\n", stamp.file, stamp.commits);
        let _ = self.file.rewind().and_then(|()| self.file.write_all(line.as_bytes()));
    }
}
