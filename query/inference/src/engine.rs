//! What all the snapshots of one database share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use marginalia_planner::{Executor, STACK_BYTES};
use marginalia_base::{Control, Result};
use parking_lot::{Mutex, MutexGuard};
use rayon::{ThreadPool, ThreadPoolBuilder};
use marginalia_worlds::Graph;

use crate::Snapshot;
use crate::materialized::{Sharpener, Views};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the rows that running queries hold.
    pub query_memory_bytes: usize,
    /// Worlds beyond this are not kept, and are drawn again from their seeds when needed.
    pub kept_worlds_bytes: usize,
    /// What one factor may ground to.
    pub factor_rows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { query_memory_bytes: 8 << 30, kept_worlds_bytes: 4 << 30, factor_rows: 200_000_000 }
    }
}

/// Totals since the start, but for the size of the kept worlds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub kept_worlds_bytes: u64,
    pub cells_grounded: u64,
    /// One for each batch of worlds of each component.
    pub components_sampled: u64,
    /// The rows that operators over worlds have read from tables.
    pub rows_evaluated: u64,
}

pub struct Engine {
    pub(crate) limits: Limits,
    pub(crate) executor: Arc<Executor>,
    /// Apart from the threads that evaluate queries, so that long sampling holds up no query whose worlds are kept.
    pub(crate) samplers: ThreadPool,
    /// Any graph can be the starting point for grounding another snapshot.
    pub(crate) latest_graph: Mutex<Option<Arc<Graph>>>,
    pub(crate) views: Views,
    pub(crate) kept_worlds_bytes: Arc<AtomicUsize>,
    pub(crate) cells_grounded: AtomicU64,
    pub(crate) components_sampled: AtomicU64,
    pub(crate) rows_evaluated: AtomicU64,
    sharpener: Sharpener,
}

impl Engine {
    pub fn new(limits: Limits) -> Arc<Engine> {
        // It fails only if the process has its pool already.
        let _ = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global();
        let samplers = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|_| "sampler".into()).build();
        Arc::new(Engine {
            limits,
            executor: Arc::new(Executor::new(limits.query_memory_bytes)),
            samplers: samplers.expect("threads can be started"),
            latest_graph: Mutex::default(),
            views: Views::default(),
            kept_worlds_bytes: Arc::default(),
            cells_grounded: AtomicU64::default(),
            components_sampled: AtomicU64::default(),
            rows_evaluated: AtomicU64::default(),
            sharpener: Sharpener::start(),
        })
    }

    /// Tells of a commit. The snapshot's materialized views sharpen in the background until the next.
    pub fn publish(&self, snapshot: &Arc<Snapshot>) {
        self.views.retain(snapshot.catalog());
        self.sharpener.turn_to(Some(snapshot.clone()));
    }

    pub fn stop(&self) {
        self.sharpener.turn_to(None);
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            kept_worlds_bytes: self.kept_worlds_bytes.load(Ordering::Relaxed) as u64,
            cells_grounded: self.cells_grounded.load(Ordering::Relaxed),
            components_sampled: self.components_sampled.load(Ordering::Relaxed),
            rows_evaluated: self.rows_evaluated.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn has_room_for_worlds(&self) -> bool {
        self.kept_worlds_bytes.load(Ordering::Relaxed) <= self.limits.kept_worlds_bytes
    }
}

/// Waits for work that another statement is doing. `None` once the deadline has passed.
pub(crate) fn lock_until<'a, T>(
    mutex: &'a Mutex<T>,
    deadline: Option<Instant>,
    control: &Control,
) -> Result<Option<MutexGuard<'a, T>>> {
    loop {
        let guard = mutex.try_lock_for(Duration::from_millis(20));
        if guard.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(guard);
        }
        control.check()?;
    }
}

pub(crate) fn lock<'a, T>(mutex: &'a Mutex<T>, control: &Control) -> Result<MutexGuard<'a, T>> {
    Ok(lock_until(mutex, None, control)?.expect("there is no deadline"))
}
