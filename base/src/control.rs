//! How a caller stops a running statement, and hears from it.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::{Code, Error, Result};

/// The threads of a pool share one.
pub(crate) type Current = Arc<Mutex<Control>>;

thread_local! {
    pub(crate) static CURRENT: RefCell<Current> = RefCell::default();
}

/// One statement's cancel flag, deadline and listener. Clones share all three.
#[derive(Clone, Default)]
pub struct Control {
    cancelled: Arc<AtomicBool>,
    is_out_of_memory: Option<Arc<AtomicBool>>,
    deadline: Option<Instant>,
    timeout: Option<Duration>,
    listener: Option<Arc<dyn Fn(Event) + Send + Sync>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Progress(Progress),
    Notice(String),
    Warning(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub task: &'static str,
    pub done: u64,
    /// Zero when it is not known.
    pub total: u64,
}

impl fmt::Debug for Control {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Control").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}

impl Control {
    /// The listener is called from the threads that do the work, so it should not block.
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Control { listener: Some(Arc::new(listener)), ..Control::default() }
    }

    /// The same control, which also expires after `timeout`.
    pub fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        let expiry = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Control { deadline: self.deadline.into_iter().chain(expiry).min(), timeout, ..self.clone() }
    }

    /// The same control, whose notices start with what they are about.
    pub fn about(&self, subject: &str) -> Self {
        let (outer, subject) = (self.clone(), subject.to_owned());
        let listener = move |event| match event {
            Event::Notice(message) => outer.notice(format!("{subject}: {message}")),
            other => outer.tell(other),
        };
        Control { listener: Some(Arc::new(listener)), ..self.clone() }
    }

    /// The same control, for work that is done a second time. It tells only of progress.
    pub fn quiet(&self) -> Self {
        let outer = self.clone();
        let listener = move |event| {
            if let Event::Progress(progress) = event {
                outer.progress(progress);
            }
        };
        Control { listener: Some(Arc::new(listener)), ..self.clone() }
    }

    pub(crate) fn with_memory_flag(&self, flag: Arc<AtomicBool>) -> Self {
        Control { is_out_of_memory: Some(flag), ..self.clone() }
    }

    /// The last that it was given.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Fails once the statement should stop. Long loops call this every few milliseconds.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Code::QUERY_CANCELED.error("canceling statement due to user request"));
        }
        if self.is_out_of_memory.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::out_of_memory());
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Code::QUERY_CANCELED.error("canceling statement due to statement timeout"));
        }
        Ok(())
    }

    /// Makes this the current control of some work, and of what that does [`in_parallel`](crate::in_parallel).
    pub fn govern<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Current);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.clone());
            }
        }
        let _restore = Restore(CURRENT.replace(Arc::new(Mutex::new(self.clone()))));
        work()
    }

    /// [`Control::check`] for code that is handed no control, such as a function that DataFusion calls.
    pub fn check_current() -> Result<()> {
        CURRENT.with_borrow(|current| current.lock().check())
    }

    /// Waits for work that another statement is doing. `None` once the deadline has passed.
    pub fn lock_until<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        deadline: Option<Instant>,
    ) -> Result<Option<MutexGuard<'a, T>>> {
        loop {
            let guard = mutex.try_lock_for(Duration::from_millis(20));
            if guard.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(guard);
            }
            self.check()?;
        }
    }

    pub fn lock<'a, T>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>> {
        Ok(self.lock_until(mutex, None)?.expect("there is no deadline"))
    }

    pub fn progress(&self, progress: Progress) {
        self.tell(Event::Progress(progress));
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.tell(Event::Notice(message.into()));
    }

    pub fn warning(&self, message: impl Into<String>) {
        self.tell(Event::Warning(message.into()));
    }

    fn tell(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}
