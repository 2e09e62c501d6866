//! `marginalia backup`: fetches a server's data file into a new data folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use marginalia_schema::DATA_FILE;
use tempfile::NamedTempFile;

use super::client::{Client, ClientOptions};
use super::{Failure, Status, about};

#[derive(clap::Args)]
pub struct BackupOptions {
    /// The folder to write, on this machine; it must not hold a database yet
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    client: ClientOptions,
}

pub fn run(BackupOptions { folder, client }: BackupOptions) -> Result<(), Failure> {
    if folder.join(DATA_FILE).exists() {
        return Err(Status::Failed.because(format_args!("{} already holds a database", folder.display())));
    }
    let client = Client::new(&client)?;
    let response = client.send(client.request("POST", "/backup"), io::empty(), "")?;
    client.bar.reset();
    client.show("downloading", response.header("Content-Length").and_then(|bytes| bytes.parse().ok()).unwrap_or(0));

    // An empty folder would open as a new database, so it is made only when all of the file is on the disk.
    let save = || {
        let nearest = folder.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("."));
        let mut file = NamedTempFile::with_prefix_in("unfinished-backup-", nearest)?;
        let bytes = io::copy(&mut client.bar.wrap_read(response.into_reader()), &mut file)?;
        file.as_file().sync_all()?;
        fs::create_dir_all(&folder)?;
        file.persist_noclobber(folder.join(DATA_FILE))?;
        File::open(&folder)?.sync_all()?;
        Ok(bytes)
    };
    let saved = save();
    client.bar.finish_and_clear();
    println!("Copied {} to {}", HumanBytes(saved.map_err(about(&folder))?), folder.display());
    Ok(())
}
