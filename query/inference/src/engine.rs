//! What all the snapshots of one database share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use marginalia_planner::{Executor, STACK_BYTES, TableFunction};
use marginalia_worlds::Store;
use rayon::ThreadPoolBuilder;

use crate::background::Background;
use crate::functions;
use crate::view_state::{ByView, Lasting};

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
    pub(crate) executor: Arc<Executor>,
    pub(crate) store: Arc<Store>,
    pub(crate) views: ByView<Lasting>,
    /// It sharpens the views of the latest commit.
    pub(crate) sharpener: Background,
    pub(crate) rows_evaluated: AtomicU64,
}

impl Engine {
    /// Queries can call these table functions, besides its own.
    pub fn new(limits: Limits, table_functions: &[TableFunction]) -> Arc<Engine> {
        // It fails only if the process has its pool already.
        let _ = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global();
        let executor = Arc::new(Executor::new(limits.query_memory_bytes, &[&functions::ALL, table_functions].concat()));
        Arc::new(Engine {
            store: Arc::new(Store::new(executor.clone(), limits.kept_worlds_bytes, limits.factor_rows)),
            executor,
            views: ByView::default(),
            sharpener: Background::start("sharpener"),
            rows_evaluated: AtomicU64::default(),
        })
    }

    pub fn stop(&self) {
        self.sharpener.stop();
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            kept_worlds_bytes: self.store.kept_bytes() as u64,
            cells_grounded: self.store.cells_grounded(),
            components_sampled: self.store.components_sampled(),
            rows_evaluated: self.rows_evaluated.load(Ordering::Relaxed),
        }
    }
}
