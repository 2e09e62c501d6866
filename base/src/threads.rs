//! Threads for long parallel work.
//!
//! A pool runs each job to its end, so in a shared one a quick job would wait for a long one, past any timeout. Each
//! job therefore has a pool to itself, and the operating system shares out the processors.

use std::num::NonZero;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Plans and expressions are walked recursively, as deep as the limit on nesting.
pub const STACK_BYTES: usize = 64 << 20;
/// This many jobs at once get a thread for each processor. Further ones get fewer, which bounds the threads.
const FULL_POOLS: usize = 2;

static PROCESSORS: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    chosen.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
});
/// By rank, each pool that has been started and is idle, or `None` while a job has it.
static POOLS: Mutex<Vec<Option<ThreadPool>>> = Mutex::new(Vec::new());

/// Runs work that uses `rayon`.
pub fn in_parallel<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if rayon::current_thread_index().is_some() {
        return work();
    }
    Borrowed::take().pool.as_ref().expect("held until the drop").install(work)
}

struct Borrowed {
    rank: usize,
    pool: Option<ThreadPool>,
}

impl Borrowed {
    fn take() -> Self {
        let mut pools = POOLS.lock();
        if let Some(rank) = pools.iter().position(Option::is_some) {
            return Borrowed { rank, pool: pools[rank].take() };
        }
        let rank = pools.len();
        let threads = (*PROCESSORS * FULL_POOLS / (rank + 1)).clamp(1, *PROCESSORS);
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).thread_name(|_| "worker".into());
        let pool = pool.build().expect("threads can be started");
        pools.push(None);
        Borrowed { rank, pool: Some(pool) }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        POOLS.lock()[self.rank] = self.pool.take();
    }
}
