//! What the worlds of all the catalogs of one database share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use marginalia_planner::{Executor, STACK_BYTES};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::graph::Graph;

pub struct Store {
    pub(crate) executor: Arc<Executor>,
    /// What one factor may ground to.
    pub(crate) most_factor_rows: usize,
    /// Apart from the threads that evaluate queries, so that long sampling holds up no query whose worlds are kept.
    pub(crate) samplers: ThreadPool,
    /// Any graph can be the starting point for grounding another catalog.
    pub(crate) latest_graph: Mutex<Option<Arc<Graph>>>,
    pub(crate) kept_bytes: Arc<AtomicUsize>,
    pub(crate) cells_grounded: AtomicU64,
    pub(crate) components_sampled: AtomicU64,
    most_kept_bytes: usize,
}

impl Store {
    /// Worlds beyond `most_kept_bytes` are not kept, and are drawn again from their seeds when needed.
    pub fn new(executor: Arc<Executor>, most_kept_bytes: usize, most_factor_rows: usize) -> Self {
        let samplers = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|_| "sampler".into()).build();
        Store {
            executor,
            most_factor_rows,
            samplers: samplers.expect("threads can be started"),
            latest_graph: Mutex::default(),
            kept_bytes: Arc::default(),
            cells_grounded: AtomicU64::default(),
            components_sampled: AtomicU64::default(),
            most_kept_bytes,
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes.load(Ordering::Relaxed)
    }

    pub fn cells_grounded(&self) -> u64 {
        self.cells_grounded.load(Ordering::Relaxed)
    }

    /// One for each batch of worlds of each component.
    pub fn components_sampled(&self) -> u64 {
        self.components_sampled.load(Ordering::Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.kept_bytes() <= self.most_kept_bytes
    }
}
