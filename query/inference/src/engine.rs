//! What all the snapshots of one database share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use marginalia_base::{Memory, STACK_BYTES, machine_bytes};
use marginalia_planner::{Executor, TableFunction};
use marginalia_workers::{Jobs, Workers};
use marginalia_worlds::{Lots, Store};
use rayon::ThreadPoolBuilder;

use crate::delegation::Evaluate;
use crate::functions;
use crate::sharpener::Sharpener;
use crate::view_state::{ByView, Lasting};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the whole process: tables, terms, kept worlds, views and statements.
    pub memory_bytes: usize,
    /// Of that, what running statements may take.
    pub query_memory_bytes: usize,
    /// Of that, for kept worlds and views' operators. Beyond it the least recently used go, to be made again.
    pub kept_worlds_bytes: usize,
    /// What one factor may ground to.
    pub factor_rows: usize,
    /// About how many rows of a large table are derived from, or grounded, at once.
    pub tract_rows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let machine = machine_bytes().unwrap_or(16 << 30);
        Limits {
            memory_bytes: machine / 5 * 4,
            query_memory_bytes: machine / 2,
            kept_worlds_bytes: 4 << 30,
            factor_rows: 200_000_000,
            tract_rows: 1 << 18,
        }
    }
}

/// Totals since the start, but for the sizes in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub kept_worlds_bytes: u64,
    /// Of the tables in memory that are on disk too.
    pub chunk_bytes: u64,
    pub cells_grounded: u64,
    /// One for each batch of worlds of each component.
    pub components_sampled: u64,
    /// The rows that operators over worlds have read from tables.
    pub rows_evaluated: u64,
}

pub struct Engine {
    pub executor: Arc<Executor>,
    pub(crate) store: Arc<Store>,
    pub(crate) views: ByView<Lasting>,
    pub(crate) sharpener: Sharpener,
    pub(crate) rows_evaluated: AtomicU64,
}

impl Engine {
    /// Queries can call these table functions, besides its own. What does not fit in memory goes to the `folder`.
    pub fn new(
        limits: Limits,
        table_functions: &[TableFunction],
        folder: Option<&Path>,
        workers: Arc<Workers>,
    ) -> Arc<Engine> {
        // It fails only if the process has its pool already.
        let _ = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global();
        let query_bytes = limits.query_memory_bytes.min(limits.memory_bytes);
        let memory =
            Memory::new(limits.memory_bytes, query_bytes, limits.kept_worlds_bytes, folder.map(Path::to_owned));
        let executor = Arc::new(Executor::new(query_bytes, &[&functions::ALL, table_functions].concat()));
        Arc::new(Engine {
            store: Arc::new(Store::new(executor.clone(), memory, limits.factor_rows, limits.tract_rows, workers)),
            executor,
            views: ByView::default(),
            sharpener: Sharpener::start(),
            rows_evaluated: AtomicU64::default(),
        })
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.store.memory
    }

    pub fn workers(&self) -> &Workers {
        &self.store.workers
    }

    /// Those by which it is a worker for other engines.
    pub fn jobs(self: Arc<Self>) -> Jobs {
        let mut jobs = Jobs::new(self.memory().clone());
        let lots = Lots::serve(self.store.clone(), &mut jobs);
        jobs.add(move |job: Evaluate, control, reply| job.run(&lots, &self.executor, control, reply));
        jobs
    }

    pub fn stop(&self) {
        self.sharpener.stop();
        self.store.stop();
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            kept_worlds_bytes: self.memory().cache.bytes() as u64,
            chunk_bytes: self.memory().chunks.bytes() as u64,
            cells_grounded: self.store.cells_grounded(),
            components_sampled: self.store.components_sampled(),
            rows_evaluated: self.rows_evaluated.load(Ordering::Relaxed),
        }
    }
}
