//! Threads for long work.
//!
//! A pool runs each job to its end, so in a shared one a quick job would wait for a long one, past any timeout. Each
//! job therefore has a pool to itself, and the operating system shares out the processors.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::control::{CURRENT, Current};
use crate::{Control, Error, Result};

/// Plans and expressions are walked recursively, as deep as the limit on nesting.
pub const STACK_BYTES: usize = 64 << 20;
/// This many jobs at once get a thread for each processor. Further ones get fewer, which bounds the threads.
const FULL_POOLS: usize = 2;
/// How long work has to stop by itself, and give its memory back, before it is abandoned.
const PATIENCE: Duration = Duration::from_millis(200);

static PROCESSORS: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    chosen.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
});
/// By rank, each pool that has been started and is idle, or `None` while a job has it.
static POOLS: Mutex<Vec<Option<(ThreadPool, Current)>>> = Mutex::new(Vec::new());

/// Runs work that uses `rayon`.
pub fn in_parallel<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if rayon::current_thread_index().is_some() {
        return work();
    }
    let borrowed = Borrowed::take();
    let (pool, current) = borrowed.pool.as_ref().expect("held until the drop");
    *current.lock() = CURRENT.with_borrow(|own| own.lock().clone());
    pool.install(work)
}

/// Runs the same work up to `most` times at once, once for each processor. They are no pool's threads, so the work may
/// hold a lock while it waits for a pool: a pool's thread could meanwhile take up a job that wants that lock.
pub fn side_by_side<T: Send>(most: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let control = CURRENT.with_borrow(|own| own.lock().clone());
    std::thread::scope(|scope| {
        let start = |_| {
            let thread = std::thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, || control.govern(&work)).expect("threads can be started")
        };
        let others: Vec<_> = (1..most.min(*PROCESSORS)).map(start).collect();
        let own = work();
        let others = others.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.chain([own]).collect()
    })
}

type Job = Box<dyn FnOnce() + Send>;

/// Runs work on another thread, and waits for it only as long as the control allows.
///
/// One call into a library, such as a rule of the optimiser or a regular expression over a batch, can take seconds
/// between two checks. Work that is abandoned so ends by itself at its next check.
pub fn abandonable<T: Send + 'static>(
    control: &Control,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    static IDLE: Mutex<Vec<Sender<Job>>> = Mutex::new(Vec::new());
    let idle = IDLE.lock().pop();
    let thread = idle.unwrap_or_else(|| {
        let (jobs, received) = channel::<Job>();
        let thread = std::thread::Builder::new().name("statement".into()).stack_size(STACK_BYTES);
        thread.spawn(|| received.into_iter().for_each(|job| job())).expect("threads can be started");
        jobs
    });
    let ((reply, replied), own) = (channel(), control.clone());
    let job = move || drop(reply.send(catch_unwind(AssertUnwindSafe(|| own.govern(work)))));
    thread.send(Box::new(job)).expect("the thread lives as long as its channel");
    loop {
        let allowed = control.check();
        if let Ok(result) = replied.recv_timeout(PATIENCE) {
            IDLE.lock().push(thread);
            return result.map_err(|panic| Error::of_panic(&*panic))?;
        }
        allowed?;
    }
}

struct Borrowed {
    rank: usize,
    pool: Option<(ThreadPool, Current)>,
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
        let current = Current::default();
        let shared = current.clone();
        let pool = pool.start_handler(move |_| CURRENT.set(shared.clone())).build().expect("threads can be started");
        pools.push(None);
        Borrowed { rank, pool: Some((pool, current)) }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // A control's listener may hold a client's channel open.
        self.pool.iter().for_each(|(_, current)| *current.lock() = Control::default());
        POOLS.lock()[self.rank] = self.pool.take();
    }
}
