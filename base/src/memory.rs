//! One budget for all memory, in the bytes that the process really holds.
//!
//! No operator counts what it allocates. While statements run, a thread reads the resident size of the process. Near
//! the budget it evicts from each [`Cache`]; past a limit it stops the statement that grew, through its [`Control`].
//!
//! ```text
//! working = resident - cache - chunks
//! stop one if   resident > the budget   or   working - a statement's floor > the limit for statements
//! ```

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Cache, Control, Pack};

const READING_INTERVAL: Duration = Duration::from_millis(10);
/// An allocator holds freed pages for about a second, and the next statement fills those without growing.
const RELEASE_TIME: Duration = Duration::from_secs(2);
/// A statement that has grown by less is never stopped, so a full server can still drop a table.
const LEAST_BLAMED_BYTES: usize = 16 << 20;
/// The caches leave this much of the budget to statements, unless it is small.
const WORKING_BYTES: usize = 1 << 30;

pub struct Memory {
    /// Kept worlds and views' state.
    pub cache: Arc<Cache>,
    /// The chunks of tables that are on disk too.
    pub chunks: Arc<Cache>,
    /// What takes longest to make again. It has no limit of its own, and goes only when the cache has no more to give.
    pub reserve: Cache,
    /// For working files. Without one, everything stays in memory.
    pub folder: Option<PathBuf>,
    pub most_bytes: usize,
    most_statement_bytes: usize,
    state: Mutex<State>,
    reader: Thread,
}

#[derive(Default)]
struct State {
    /// The oldest is first.
    running: Vec<Running>,
    /// The floor of the last large statement that was stopped, and when it did.
    abandoned: Option<(usize, Instant)>,
    /// The resident size at the last eviction. What that freed is used up once the process has grown again.
    evicted_at: usize,
    /// At the last reading.
    working: usize,
    is_read: bool,
}

struct Running {
    is_stopped: Arc<AtomicBool>,
    purpose: Purpose,
    start: Instant,
    /// The least working memory while it ran.
    floor: usize,
    /// The same, since any statement was last stopped.
    recent_floor: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Statement,
    /// What it takes becomes a table, so only the whole budget bounds it.
    Load,
}

/// The control of work that is held to the budget until this is dropped.
pub struct Watched {
    control: Control,
    is_stopped: Arc<AtomicBool>,
    memory: Arc<Memory>,
}

impl Memory {
    pub fn new(
        most_bytes: usize,
        most_statement_bytes: usize,
        most_cache_bytes: usize,
        folder: Option<PathBuf>,
    ) -> Arc<Self> {
        let spare_bytes = most_bytes.saturating_sub(WORKING_BYTES).max(most_bytes / 4);
        let (cache, chunks) = (Cache::new(most_cache_bytes.min(spare_bytes / 2)), Cache::new(spare_bytes / 2));
        Arc::new_cyclic(|memory: &Weak<Memory>| {
            let memory = memory.clone();
            let reader = thread::Builder::new().name("memory".into()).spawn(move || keep_reading(&memory));
            let reader = reader.expect("threads can be started").thread().clone();
            Memory {
                cache: cache.into(),
                chunks: chunks.into(),
                folder,
                reserve: Cache::new(usize::MAX),
                most_bytes,
                most_statement_bytes,
                state: Mutex::default(),
                reader,
            }
        })
    }

    /// `None` if no file can be made, and then what was meant for it stays in memory.
    pub fn scratch(&self) -> Option<Arc<Pack>> {
        Pack::temporary(self.folder.as_ref()?).ok()
    }

    pub fn watch(self: &Arc<Self>, control: &Control, purpose: Purpose) -> Watched {
        let (is_stopped, mut state) = (Arc::new(AtomicBool::new(false)), self.state.lock());
        let floor =
            state.abandoned.filter(|(_, at)| at.elapsed() < RELEASE_TIME).map_or(usize::MAX, |(floor, _)| floor);
        state.running.push(Running {
            is_stopped: is_stopped.clone(),
            purpose,
            start: Instant::now(),
            floor,
            recent_floor: usize::MAX,
        });
        if !std::mem::replace(&mut state.is_read, true) {
            self.reader.unpark();
        }
        Watched { control: control.with_memory_flag(is_stopped.clone()), is_stopped, memory: self.clone() }
    }

    /// False if nothing runs.
    fn enforce(&self) -> bool {
        let Some(resident) = resident_bytes() else { return false };
        let (working, mut state) =
            (resident.saturating_sub(self.cache.bytes() + self.chunks.bytes()), self.state.lock());
        state.working = working;
        let is_loading = state.running.iter().any(|running| running.purpose == Purpose::Load);
        for running in &mut state.running {
            running.floor = if is_loading { working } else { running.floor.min(working) };
            running.recent_floor = running.recent_floor.min(working);
        }
        let is_past_limit = |running: &Running| working - running.floor > self.most_statement_bytes;
        if resident > self.most_bytes || state.running.iter().any(is_past_limit) {
            state.stop_one(working, LEAST_BLAMED_BYTES.max(self.most_statement_bytes.min(self.most_bytes) / 32));
        }

        let step = self.most_bytes / 16;
        let must_evict = resident > self.most_bytes - 2 * step && resident > state.evicted_at + step / 4;
        state.evicted_at = if must_evict { resident } else { state.evicted_at.min(resident) };
        state.is_read = !state.running.is_empty();
        let (is_read, oldest) =
            (state.is_read, state.running.first().map_or_else(Instant::now, |running| running.start));
        drop(state);
        if must_evict {
            let shortfall = self.chunks.free(2 * step, Instant::now());
            let shortfall = self.cache.free(shortfall, Instant::now());
            // A statement would only make again, at once, what it has used.
            self.reserve.free(shortfall, oldest);
        }
        is_read
    }
}

impl State {
    /// Every statement that was already running sees a newer one's growth, so the youngest to see most of it is blamed.
    fn stop_one(&mut self, working: usize, least_blamed: usize) {
        let growth = |running: &Running| working - running.recent_floor;
        let suspects = self.running.iter().filter(|running| !running.is_stopped.load(Ordering::Relaxed));
        let enough = least_blamed.max(suspects.clone().map(growth).max().unwrap_or(0) / 2);
        if let Some(blamed) = suspects.rev().find(|running| growth(running) >= enough) {
            blamed.is_stopped.store(true, Ordering::Relaxed);
            self.running.iter_mut().for_each(|running| running.recent_floor = working);
        }
    }
}

impl Deref for Watched {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut state = self.memory.state.lock();
        let place = state.running.iter().position(|running| Arc::ptr_eq(&running.is_stopped, &self.is_stopped));
        let ended = state.running.remove(place.expect("it was added"));
        let was_large = state.working.saturating_sub(ended.recent_floor) > self.memory.most_statement_bytes / 4;
        if self.is_stopped.load(Ordering::Relaxed) || was_large && self.control.check().is_err() {
            state.abandoned = Some((ended.floor, Instant::now()));
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.reader.unpark();
    }
}

fn keep_reading(memory: &Weak<Memory>) {
    thread::park();
    while let Some(is_busy) = memory.upgrade().map(|memory| memory.enforce()) {
        if !is_busy {
            thread::park();
        }
        thread::sleep(READING_INTERVAL);
    }
}

/// Without mapped files, which the system can take back. `None` where there is no `/proc`.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    kibibytes(&status, "RssAnon:").or_else(|| kibibytes(&status, "VmRSS:"))
}

/// What the machine has, or the container if that is less.
pub fn machine_bytes() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let own_group = read("/proc/self/cgroup").and_then(|groups| {
        groups.lines().find_map(|line| Some(format!("/sys/fs/cgroup{}/memory.max", line.strip_prefix("0::")?)))
    });
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = files.into_iter().chain(own_group.as_deref()).filter_map(|path| read(path)?.trim().parse().ok());
    limits.chain(read("/proc/meminfo").and_then(|text| kibibytes(&text, "MemTotal:"))).min()
}

fn kibibytes(text: &str, label: &str) -> Option<usize> {
    Some(text.split_once(label)?.1.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}
