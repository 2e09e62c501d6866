//! A file that only grows, for bytes that can be made again or are not yet committed. Nothing in it is flushed.
//!
//! It is a run of *frames*: a length and a checksum, of eight bytes each, and then that many bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Code, Result};

const PREFIX_BYTES: u64 = 16;

pub struct Pack {
    /// The file, and where the next frame goes.
    file: Mutex<(File, u64)>,
}

/// It keeps its pack open, and so can be read even after the file has lost its name.
#[derive(Clone)]
pub struct Frame {
    pack: Arc<Pack>,
    start: u64,
    /// Without the prefix.
    length: u64,
}

impl Pack {
    /// It has no name, and goes with the last of its frames, or with the process.
    pub fn temporary(folder: &Path) -> io::Result<Arc<Pack>> {
        Ok(Arc::new(Pack { file: Mutex::new((tempfile::tempfile_in(folder)?, 0)) }))
    }

    /// Opens a pack, or creates it. Also gives its frames, up to any that is cut short; none is verified.
    pub fn open(path: &Path) -> io::Result<(Arc<Pack>, Vec<Frame>)> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let (size, mut end, mut places) = (file.metadata()?.len(), 0, Vec::new());
        while size - end >= PREFIX_BYTES {
            let [length, _] = read_prefix(&mut file, end)?;
            if length == 0 || length > size - end - PREFIX_BYTES {
                break;
            }
            places.push((end, length));
            end += PREFIX_BYTES + length;
        }
        let pack = Arc::new(Pack { file: Mutex::new((file, end)) });
        let frames = places.into_iter().map(|(start, length)| Frame { pack: pack.clone(), start, length }).collect();
        Ok((pack, frames))
    }

    pub fn bytes(&self) -> u64 {
        self.file.lock().1
    }

    /// Drops all that follows a frame, or everything.
    pub fn cut_after(&self, last: Option<&Frame>) -> io::Result<()> {
        let (file, end) = &mut *self.file.lock();
        *end = last.map_or(0, |last| last.start + PREFIX_BYTES + last.length);
        file.set_len(*end)
    }

    /// A frame for each part, one after another. No part is empty.
    pub fn append(self: &Arc<Self>, parts: &[Vec<u8>]) -> io::Result<Vec<Frame>> {
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| PREFIX_BYTES as usize + part.len()).sum());
        let mut places = Vec::with_capacity(parts.len());
        for part in parts {
            places.push((bytes.len() as u64, part.len() as u64));
            bytes.extend([part.len() as u64, xxh3_64(part)].map(u64::to_le_bytes).as_flattened());
            bytes.extend_from_slice(part);
        }
        let (file, end) = &mut *self.file.lock();
        let first = file.seek(SeekFrom::Start(*end))?;
        // What a full disk took of them would only keep room from a commit.
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(first)))?;
        *end += bytes.len() as u64;
        Ok(places.into_iter().map(|(at, length)| Frame { pack: self.clone(), start: first + at, length }).collect())
    }
}

impl Frame {
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        let mut read = || {
            let (file, _) = &mut *self.pack.file.lock();
            let [_, checksum] = read_prefix(file, self.start)?;
            file.read_exact(&mut bytes).map(|()| checksum)
        };
        let cause = match read() {
            Ok(checksum) if checksum == xxh3_64(&bytes) => return Ok(bytes),
            Ok(_) => "it is damaged".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Code::IO_ERROR.error(format!("could not read back a working file of the data folder: {cause}")))
    }
}

fn read_prefix(file: &mut File, start: u64) -> io::Result<[u64; 2]> {
    let mut words = [[0; 8]; 2];
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}
