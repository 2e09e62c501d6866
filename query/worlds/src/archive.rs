//! The first batch of worlds at the default settings, kept on disk: for the next start, and to make room in memory.
//!
//! It is a cache outside any commit. Worlds are found by their components' hashes and verified before they are used, so
//! a file that is stale, damaged or missing costs only time.
//!
//! An *entry* holds the draws of some components of one shard, as frames of a pack: a [`Label`], a [`Header`], and one
//! frame for each list of postings.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Cache, Frame, Home, Pack, Page, Result, from_bytes, to_bytes};
use marginalia_grounding::ColumnId;
use marginalia_schema::Catalog;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::component::Component;
use crate::draws::{Drawn, Draws, List, Postings, Span, span};

const FOLDER: &str = "worlds";
/// The packs may take this much, and this much more for each uncertain cell. Past that the oldest goes.
const LEAST_BYTES: u64 = 64 << 20;
const BYTES_PER_CELL: u64 = 256;
/// The same for those with no name.
const UNNAMED_BYTES: u64 = 1 << 30;
/// About how many packs that is.
const PACKS: u64 = 16;

#[derive(Default)]
pub struct Archive {
    /// `None` for a database in memory.
    packs: Mutex<Option<Packs>>,
    /// Those that were there at the start, the oldest first. Shards hold on to the later ones themselves.
    entries: Mutex<Vec<Arc<Entry>>>,
}

struct Packs {
    folder: PathBuf,
    /// Another program may draw other worlds from the same seed, so each has packs of its own name. With no name,
    /// they go with the process.
    program: Option<String>,
    /// By their numbers, the oldest first.
    open: VecDeque<(u64, Arc<Pack>)>,
    most_bytes: u64,
}

struct Entry {
    label: Label,
    pack: u64,
    /// The header's and the lists'.
    frames: Vec<Frame>,
    header: OnceLock<Option<Header>>,
    draws: OnceLock<Option<Arc<Draws>>>,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Label {
    span: Span,
    lists: usize,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Header {
    drawn: Vec<Drawn>,
    varying: usize,
    /// With their bytes in memory.
    lists: Vec<(List, usize)>,
}

impl Archive {
    /// If its folder cannot be used, it keeps nothing.
    pub fn open(&self, data_folder: &Path) {
        if let Ok((packs, entries)) = Packs::open(data_folder.join(FOLDER)) {
            (*self.packs.lock(), *self.entries.lock()) = (Some(packs), entries);
        }
    }

    /// Only to make room in memory. A pack goes once it is not among the last, and no shard holds any of it.
    pub fn open_unnamed(&self, folder: &Path) {
        let (folder, open) = (folder.to_owned(), VecDeque::new());
        *self.packs.lock() = Some(Packs { folder, program: None, open, most_bytes: UNNAMED_BYTES });
    }

    /// Takes no more room than this catalog's worlds deserve.
    pub fn fit(&self, catalog: &Catalog) {
        let cells: u64 = ColumnId::all(catalog).map(|(_, table, _)| u64::from(table.row_slots())).sum();
        if let Some(packs) = &mut *self.packs.lock() {
            packs.most_bytes = LEAST_BYTES + BYTES_PER_CELL * cells;
            self.trim(packs);
        }
    }

    /// Leaves the folder to the next process.
    pub fn close(&self) {
        *self.packs.lock() = None;
    }

    /// Gives the draws' lists a home, unless the disk is full.
    pub fn keep(&self, draws: &mut Draws, span: Span, cache: &Arc<Cache>) {
        if self.packs.lock().is_none() || draws.lists.is_empty() {
            return;
        }
        let Ok(parts) = encode(draws, span) else { return };
        let frames =
            self.packs.lock().as_mut().and_then(|packs| packs.append(&parts).ok().inspect(|_| self.trim(packs)));
        let Some(frames) = frames else { return };
        draws.charge = None;
        for ((_, page), frame) in draws.lists.iter().zip(frames.into_iter().skip(2)) {
            page.settle(Arc::new(Archived(frame)), cache);
        }
    }

    /// The latest draws of these components that an earlier process made, the oldest first.
    pub fn recall(&self, components: &[&Component], cache: &Arc<Cache>) -> Vec<Arc<Draws>> {
        let Some([first, last]) = span(components) else { return Vec::new() };
        let overlaps = |entry: &&Arc<Entry>| entry.label.span[0] <= last && first <= entry.label.span[1];
        let near = self.entries.lock().iter().rev().filter(overlaps).cloned().collect_vec();
        let mut lacking: HashSet<u128> = components.iter().take_while(|_| !near.is_empty()).map(|it| it.hash).collect();
        let mut found = Vec::new();
        for entry in near {
            let is_useful = |header: &&Header| header.drawn.iter().any(|drawn| lacking.contains(&drawn.hash));
            if let Some(draws) = entry.header().filter(is_useful).and_then(|header| entry.draws(header, cache)) {
                draws.drawn.iter().for_each(|drawn| _ = lacking.remove(&drawn.hash));
                found.insert(0, draws);
            }
        }
        found
    }

    fn trim(&self, packs: &mut Packs) {
        while packs.open.iter().map(|(_, pack)| pack.bytes()).sum::<u64>() > packs.most_bytes {
            let (oldest, _) = packs.open.pop_front().expect("it has bytes");
            let _ = packs.path(oldest).map(fs::remove_file);
            self.entries.lock().retain(|entry| entry.pack != oldest);
        }
    }
}

fn encode(draws: &Draws, span: Span) -> Result<Vec<Vec<u8>>> {
    let lists = draws.lists.iter().map(|(list, page)| (*list, page.bytes)).collect_vec();
    let (label, header) =
        (Label { span, lists: lists.len() }, Header { drawn: draws.drawn.clone(), varying: draws.varying, lists });
    let postings = (0..label.lists).map(|list| Ok(to_bytes(&*draws.postings(list)?)));
    [Ok(to_bytes(&label)), Ok(to_bytes(&header))].into_iter().chain(postings).collect()
}

fn decode<T: BorshDeserialize>(frame: &Frame) -> Result<T> {
    from_bytes(&frame.read()?)
}

impl Packs {
    fn open(folder: PathBuf) -> io::Result<(Packs, Vec<Arc<Entry>>)> {
        let executable = std::env::current_exe()?.metadata()?;
        let program =
            format!("{:016x}", xxh3_64(format!("{} {:?}", executable.len(), executable.modified()?).as_bytes()));
        let mut packs = Packs { folder, program: Some(program.clone()), open: VecDeque::new(), most_bytes: u64::MAX };
        let (mut numbers, mut entries) = (Vec::new(), Vec::new());
        for file in fs::read_dir(&packs.folder).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            match name.split_once('.').and_then(|(program, number)| Some((program, number.parse::<u64>().ok()?))) {
                Some((maker, number)) if maker == program => numbers.push((number, file.path())),
                Some((maker, _)) if maker.len() == program.len() => fs::remove_file(file.path())?,
                _ => {}
            }
        }
        for (number, path) in numbers.into_iter().sorted() {
            let (pack, frames) = Pack::open(&path)?;
            let (mut rest, mut last) = (&frames[..], None);
            while let Some((entry, later)) = Entry::first(number, rest) {
                (rest, last) = (later, entry.frames.last().cloned());
                entries.push(Arc::new(entry));
            }
            pack.cut_after(last.as_ref())?;
            packs.open.push_back((number, pack));
        }
        Ok((packs, entries))
    }

    fn path(&self, number: u64) -> Option<PathBuf> {
        self.program.as_ref().map(|program| self.folder.join(format!("{program}.{number}")))
    }

    fn append(&mut self, parts: &[Vec<u8>]) -> io::Result<Vec<Frame>> {
        if self.open.back().is_none_or(|(_, pack)| pack.bytes() > self.most_bytes / PACKS) {
            let number = self.open.back().map_or(0, |(last, _)| last + 1);
            fs::create_dir(&self.folder).or_else(|error| if self.folder.is_dir() { Ok(()) } else { Err(error) })?;
            let pack = match self.path(number) {
                Some(path) => Pack::open(&path)?.0,
                None => Pack::temporary(&self.folder)?,
            };
            self.open.push_back((number, pack));
        }
        self.open.back().expect("there is one now").1.append(parts)
    }
}

impl Entry {
    /// `None` unless the frames begin with a whole one. Also gives those that follow.
    fn first(pack: u64, frames: &[Frame]) -> Option<(Entry, &[Frame])> {
        let (label, rest) = frames.split_first()?;
        let label: Label = decode(label).ok()?;
        let (own, later) = rest.split_at_checked(label.lists.checked_add(1)?)?;
        Some((Entry { label, pack, frames: own.to_vec(), header: OnceLock::new(), draws: OnceLock::new() }, later))
    }

    fn header(&self) -> Option<&Header> {
        self.header.get_or_init(|| decode(&self.frames[0]).ok()).as_ref()
    }

    /// `None` if any list is damaged.
    fn draws(&self, header: &Header, cache: &Arc<Cache>) -> Option<Arc<Draws>> {
        let list = |(&(list, bytes), frame): (&(List, usize), &Frame)| {
            frame.read().ok().map(|_| (list, Page::at(Arc::new(Archived(frame.clone())), bytes, cache)))
        };
        let draws = self.draws.get_or_init(|| {
            let lists = header.lists.iter().zip(&self.frames[1..]).map(list).collect::<Option<_>>()?;
            Some(Arc::new(Draws::new(header.drawn.clone(), header.varying, lists)))
        });
        draws.clone().filter(|draws| !draws.is_lost())
    }
}

/// One list of postings.
struct Archived(Frame);

impl Home<Arc<Postings>> for Archived {
    fn read(&self) -> Result<Arc<Postings>> {
        let mut postings: Postings = decode(&self.0)?;
        postings.shrink();
        Ok(Arc::new(postings))
    }
}
