//! A model's files: in a folder inside the operator's, or in the cache of Hugging Face, which downloads them once.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use marginalia_schema::{Code, Control, Progress, Result};

use crate::Fault;

const CANCEL_CHECK: Duration = Duration::from_millis(50);

pub enum Files<'a> {
    Folder { root: PathBuf, folder: PathBuf },
    Hub { name: &'a str, control: &'a Control },
}

impl<'a> Files<'a> {
    pub fn new(name: &'a str, root: Option<&Path>, control: &'a Control) -> Result<Self> {
        let is_relative = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        if let Some(root) = root.and_then(|root| root.canonicalize().ok()).filter(|_| is_relative && !name.is_empty())
            && root.join(name).is_dir()
        {
            return Ok(Files::Folder { folder: root.join(name), root });
        }
        let is_plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        if name.split_once('/').is_some_and(|(owner, model)| is_plain(owner) && is_plain(model)) {
            return Ok(Files::Hub { name, control });
        }
        let message =
            format!("\"{name}\" is neither a folder inside the server's --model-dir nor a name on Hugging Face");
        Err(Code::INVALID_PARAMETER_VALUE.error(message).with_hint("Write a name such as 'dslim/distilbert-NER'."))
    }

    /// The first of these files that the model has, and its path.
    pub fn first(&self, files: &[&'static str]) -> Result<Option<(&'static str, PathBuf)>, Fault> {
        // Whatever is at hand comes first, so that a model that was downloaded works without a network.
        for &file in files {
            if let Some(path) = self.at_hand(file)? {
                return Ok(Some((file, path)));
            }
        }
        let Files::Hub { name, control } = self else { return Ok(None) };
        for &file in files {
            if let Some(path) = download(name, file, control)? {
                return Ok(Some((file, path)));
            }
        }
        Ok(None)
    }

    pub fn require(&self, files: &[&'static str]) -> Result<(&'static str, PathBuf), Fault> {
        self.first(files)?.ok_or_else(|| format!("found no {}", files.join(" or ")).into())
    }

    fn at_hand(&self, file: &str) -> Result<Option<PathBuf>, Fault> {
        match self {
            Files::Hub { name, .. } => Ok(Cache::from_env().model((*name).to_owned()).get(file)),
            Files::Folder { root, folder } => match folder.join(file).canonicalize() {
                Ok(path) if !path.starts_with(root) => Err(format!("{file} leads outside --model-dir").into()),
                path => Ok(path.ok()),
            },
        }
    }
}

/// The client cannot be interrupted. It has a thread of its own, which goes on filling the cache after a cancel.
fn download(name: &str, file: &'static str, control: &Control) -> Result<Option<PathBuf>, Fault> {
    let repository = ApiBuilder::from_env().with_progress(false).build()?.model(name.to_owned());
    let (sender, outcome) = mpsc::channel();
    let reporter = Reporter { control: control.clone(), progress: Progress { task: "downloading", done: 0, total: 0 } };
    std::thread::spawn(move || sender.send(repository.download_with_progress(file, reporter)).is_ok());
    loop {
        control.check()?;
        return match outcome.recv_timeout(CANCEL_CHECK) {
            Err(RecvTimeoutError::Timeout) => continue,
            Ok(Err(ApiError::RequestError(error))) if matches!(*error, ureq::Error::Status(404, _)) => Ok(None),
            Ok(Err(cause)) => {
                let error = Code::IO_ERROR.error(format!("could not download \"{name}\": {cause}"));
                Err(error
                    .with_hint(format!("Check the name, or run `hf download {name}` as the server's user."))
                    .into())
            }
            outcome => Ok(Some(outcome??)),
        };
    }
}

struct Reporter {
    control: Control,
    progress: Progress,
}

impl hf_hub::api::Progress for Reporter {
    fn init(&mut self, bytes: usize, _: &str) {
        (self.progress.done, self.progress.total) = (0, bytes as u64);
    }

    fn update(&mut self, bytes: usize) {
        self.progress.done += bytes as u64;
        self.control.progress(self.progress);
    }

    fn finish(&mut self) {}
}
