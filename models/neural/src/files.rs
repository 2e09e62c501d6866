//! A model's files: in a folder inside the operator's, or in the cache of Hugging Face, which downloads them once.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::{Cache, Repo};
use marginalia_base::{Code, Control, Progress, Result};
use tempfile::NamedTempFile;

use crate::Fault;

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: u32 = 5;
/// A download can be cancelled after each piece.
const PIECE_BYTES: u64 = 1 << 18;

pub enum Files<'a> {
    Folder { root: PathBuf, folder: PathBuf },
    Hub { name: &'a str, control: &'a Control },
}

impl<'a> Files<'a> {
    pub fn new(name: &'a str, root: Option<&Path>, control: &'a Control) -> Result<Self> {
        if let Some(root) = root_of(name, root).filter(|root| root.join(name).is_dir()) {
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
            Files::Folder { root, folder } => inside(root, folder, file),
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

/// Puts a file where the hub's own clients would. `None` if the model has no such file.
///
/// The client in `hf_hub` cannot be cancelled, and asks for an `ETag` with a range, which mirrors do not send.
fn download(name: &str, file: &str, control: &Control) -> Result<Option<PathBuf>, Fault> {
    let cache = Cache::from_env();
    let repository = cache.path().join(Repo::model(name.to_owned()).folder_name());
    // A file's absence is cached too, or an optional one would need the network at each start.
    let absences =
        std::fs::read_to_string(repository.join("refs/main")).map(|it| repository.join(".no_exist").join(it));
    if absences.as_ref().is_ok_and(|folder| folder.join(file).exists()) {
        return Ok(None);
    }
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let request = |method: &str, redirects: u32| {
        let agent = ureq::builder().redirects(redirects).try_proxy_from_env(true).timeout_read(LONGEST_PAUSE);
        let agent = agent.redirect_auth_headers(ureq::RedirectAuthHeaders::SameHost).build();
        let request = agent.request(method, &format!("{endpoint}/{name}/resolve/main/{file}"));
        let request =
            cache.token().iter().fold(request, |it, token| it.set("Authorization", &format!("Bearer {token}")));
        match request.call() {
            Ok(reply) => Ok(Some(reply)),
            Err(ureq::Error::Status(404, _)) => Ok(None),
            Err(cause) => Err(Code::IO_ERROR
                .error(format!("could not download \"{name}\": {cause}"))
                .with_hint(format!("Check the name, or run `hf download {name}` as the server's user."))),
        }
    };
    // Only the hub's own reply names the commit, and not that of the store that it redirects to.
    let Some(head) = request("HEAD", 0)? else {
        // A cache that cannot be written still serves.
        let _ = absences.and_then(|it| std::fs::create_dir_all(&it).and_then(|()| std::fs::write(it.join(file), "")));
        return Ok(None);
    };
    let commit =
        head.header("x-repo-commit").filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_hexdigit()));
    let commit = commit.ok_or("the hub named no commit")?;
    let Some(reply) = request("GET", MOST_REDIRECTS)? else { return Ok(None) };

    let folder = repository.join("snapshots").join(commit);
    let path = folder.join(file);
    std::fs::create_dir_all(path.parent().unwrap_or(&folder))?;
    let total = reply.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let (mut partial, mut body, mut done) = (NamedTempFile::new_in(&folder)?, reply.into_reader(), 0);
    while let copied @ 1.. = std::io::copy(&mut body.by_ref().take(PIECE_BYTES), &mut partial)? {
        done += copied;
        control.progress(Progress { task: "downloading", done, total });
        control.check()?;
    }
    partial.persist(&path)?;
    cache.model(name.to_owned()).create_ref(commit)?;
    Ok(Some(path))
}
