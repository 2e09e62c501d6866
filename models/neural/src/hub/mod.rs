//! Models on Hugging Face, kept in the cache that its own clients use.
//!
//! ```text
//! models--owner--name/refs/main                    the commit that a branch or a tag was found at
//!                     snapshots/COMMIT/FILE
//!                     .no_exist/COMMIT/FILE        a file that the commit lacks
//! ```
//!
//! The crate `hf-hub` cannot be cancelled, and asks for an `ETag` with a range, which mirrors do not send.

mod environment;
mod requests;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use marginalia_base::{Code, Control, Error, Result};
use tempfile::NamedTempFile;

use self::environment::Environment;
use self::requests::{COMMIT_HEADER, Requests};
use crate::Fault;

const COMMIT_DIGITS: usize = 40;

/// One commit of a repository, from which all of a model's files come.
pub struct Snapshot<'a> {
    repository: &'a str,
    commit: String,
    folder: PathBuf,
    requests: Requests<'a>,
}

impl<'a> Snapshot<'a> {
    /// `revision` is a commit, a branch or a tag. The hub is asked only about one that the cache does not know.
    pub fn find(repository: &'a str, revision: &str, control: &'a Control) -> Result<Self> {
        let environment = Environment::read();
        let folder = environment.cache.join(format!("models--{}", repository.replace('/', "--")));
        let requests = Requests { environment, control };
        let reference = folder.join("refs").join(revision);
        let ask = || -> Result<String, Fault> {
            let reply = requests.head(&format!("{repository}/resolve/{}/config.json", revision.replace('/', "%2F")))?;
            if reply.status() == 404 {
                return Err("the hub has no such model or revision".into());
            }
            let commit = reply.header(COMMIT_HEADER).filter(|it| is_hash(it)).ok_or("the hub named no commit")?;
            let mut file = beside(&reference)?;
            file.write_all(commit.as_bytes())?;
            file.persist(&reference)?;
            Ok(commit.to_owned())
        };
        let cached = fs::read_to_string(&reference).ok().map(|commit| commit.trim().to_owned());
        let given = (revision.len() == COMMIT_DIGITS).then(|| revision.to_owned());
        let known = given.into_iter().chain(cached).find(|it| is_hash(it));
        let commit = known.map_or_else(ask, Ok).map_err(|fault| failure(repository, revision, fault))?;
        Ok(Snapshot { repository, commit, folder, requests })
    }

    pub fn name(&self) -> String {
        format!("{}@{}", self.repository, self.commit)
    }

    /// Where the file is, once it has been downloaded.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(&self.commit).join(file)
    }

    /// Offline, the cache is all there is.
    pub fn is_known_to_lack(&self, file: &str) -> bool {
        !self.path(file).exists() && (self.requests.environment.is_offline || self.absence(file).exists())
    }

    /// `None` if the hub has no such file.
    pub fn download(&self, file: &str) -> Result<Option<PathBuf>> {
        let (Snapshot { repository, commit, .. }, path) = (self, self.path(file));
        let download = || -> Result<_, Fault> {
            let mut partial = beside(&path)?;
            let address = format!("{repository}/resolve/{commit}/{file}");
            let Some(refusal) = self.requests.fetch(&address, partial.as_file_mut())? else {
                partial.as_file().sync_all()?;
                partial.persist(&path)?;
                return Ok(Some(path.clone()));
            };
            // Any other 404 may be a proxy's, or pass.
            if refusal.header("x-error-code") == Some("EntryNotFound") {
                beside(&self.absence(file))?.persist(self.absence(file))?;
            }
            Ok(None)
        };
        download().map_err(|fault| failure(repository, commit, fault))
    }

    fn absence(&self, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(&self.commit).join(file)
    }
}

/// Whether it is safe as one step of a path or of an address.
pub fn is_plain(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
}

fn is_hash(revision: &str) -> bool {
    !revision.is_empty() && revision.bytes().all(|it| it.is_ascii_hexdigit())
}

/// A file that can take this path once it is whole.
fn beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let folder = path.parent().expect("it is within the cache");
    fs::create_dir_all(folder)?;
    NamedTempFile::new_in(folder)
}

fn failure(repository: &str, revision: &str, fault: Fault) -> Error {
    let undownloaded = |cause| {
        let error = Code::IO_ERROR.error(format!("could not download \"{repository}\": {cause}"));
        let command = format!("hf download {repository} --revision {revision}");
        error.with_hint(format!("Check the name, or run `{command}` as the server's user."))
    };
    fault.downcast::<Error>().map_or_else(undownloaded, |error| *error)
}
