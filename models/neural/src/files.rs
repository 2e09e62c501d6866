//! A model's files: in a folder inside the operator's, or in the cache of Hugging Face, which downloads them once.

use std::path::{Path, PathBuf};

use marginalia_base::{Code, Control, Result};

use crate::Fault;
use crate::hub::{Snapshot, is_plain};

pub enum Files<'a> {
    Folder { root: PathBuf, name: &'a str },
    Hub(Box<Snapshot<'a>>),
}

impl<'a> Files<'a> {
    pub fn new(name: &'a str, root: Option<&Path>, control: &'a Control) -> Result<Self> {
        if let Some(root) = root_of(name, root).filter(|root| root.join(name).is_dir()) {
            return Ok(Files::Folder { root, name });
        }
        let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
        if repository.split('/').count() == 2 && repository.split('/').chain(revision.split('/')).all(is_plain) {
            return Ok(Files::Hub(Box::new(Snapshot::find(repository, revision, control)?)));
        }
        let message =
            format!("\"{name}\" is neither a folder inside the server's --model-dir nor a name on Hugging Face");
        Err(Code::INVALID_PARAMETER_VALUE.error(message).with_hint("Write a name such as 'dslim/distilbert-NER'."))
    }

    pub fn pinned_name(&self) -> String {
        match self {
            Files::Hub(snapshot) => snapshot.name(),
            Files::Folder { name, .. } => (*name).to_owned(),
        }
    }

    /// The path of a file that a model may lack.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>, Fault> {
        match self {
            Files::Hub(snapshot) if snapshot.is_known_to_lack(file) => Ok(None),
            _ => Ok(self.first(&[file])?.map(|(_, path)| path)),
        }
    }

    /// The first of these files that the model has, and its path.
    pub fn require<'f>(&self, files: &[&'f str]) -> Result<(&'f str, PathBuf), Fault> {
        self.first(files)?.ok_or_else(|| format!("found no {}", files.join(" or ")).into())
    }

    fn first<'f>(&self, files: &[&'f str]) -> Result<Option<(&'f str, PathBuf)>, Fault> {
        // Whatever is at hand comes first, so that a model that was downloaded works without a network.
        for &file in files {
            if let Some(path) = self.at_hand(file)? {
                return Ok(Some((file, path)));
            }
        }
        let Files::Hub(snapshot) = self else { return Ok(None) };
        for &file in files {
            if let Some(path) = snapshot.download(file)? {
                return Ok(Some((file, path)));
            }
        }
        Ok(None)
    }

    fn at_hand(&self, file: &str) -> Result<Option<PathBuf>, Fault> {
        match self {
            // The names of shards come from the model.
            _ if !is_plain(file) => Err(format!("\"{file}\" is not the name of a file").into()),
            Files::Hub(snapshot) => Ok(Some(snapshot.path(file)).filter(|path| path.is_file())),
            Files::Folder { root, name } => inside(root, &root.join(name), file),
        }
    }
}

/// The file of this name in the operator's folder, if there is one.
pub fn lone_file(name: &str, root: Option<&Path>) -> Result<Option<PathBuf>, Fault> {
    root_of(name, root).filter(|root| root.join(name).is_file()).map_or(Ok(None), |root| inside(&root, &root, name))
}

/// The operator's folder, unless the name would leave it.
fn root_of(name: &str, root: Option<&Path>) -> Option<PathBuf> {
    let is_relative = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
    root?.canonicalize().ok().filter(|_| is_relative && !name.is_empty())
}

fn inside(root: &Path, folder: &Path, file: &str) -> Result<Option<PathBuf>, Fault> {
    match folder.join(file).canonicalize() {
        Ok(path) if !path.starts_with(root) => Err(format!("{file} leads outside --model-dir").into()),
        path => Ok(path.ok()),
    }
}
