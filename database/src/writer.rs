//! The right to write, which one transaction holds at a time, first come first served.
//!
//! A transaction's changes are private until it commits, so the right can simply be taken from one that idles:
//! nothing has to be undone, and no timer is needed. The loser finds out when it next speaks. One that has long work to
//! do stands aside in the same way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use marginalia_base::{Code, Control, Result};
use parking_lot::{Condvar, Mutex};

/// How often a waiter looks at its cancel flag and at the holder's idleness.
const PATIENCE: Duration = Duration::from_millis(50);
/// How long the holder keeps the right after it has stood aside. Shorter work is quicker to wait for than to repeat.
const GRACE: Duration = Duration::from_millis(250);

pub struct Writer {
    queue: Mutex<Queue>,
    idle_timeout: Duration,
}

#[derive(Default)]
struct Queue {
    /// The first is the holder. Each waits on its own signal, so a release wakes one thread.
    turns: VecDeque<Arc<Condvar>>,
    /// When the next in line may take the holder's place.
    yields_at: Option<Instant>,
}

impl Queue {
    fn is_first(&self, turn: &Arc<Condvar>) -> bool {
        self.turns.front().is_some_and(|first| Arc::ptr_eq(first, turn))
    }

    fn advance(&mut self) {
        self.turns.pop_front();
        self.yields_at = None;
        if let Some(next) = self.turns.front() {
            next.notify_one();
        }
    }
}

/// A place in the queue, given up when dropped.
pub struct Lease {
    writer: Arc<Writer>,
    turn: Arc<Condvar>,
}

impl Writer {
    pub fn new(idle_timeout: Duration) -> Arc<Self> {
        Arc::new(Writer { queue: Mutex::default(), idle_timeout })
    }

    pub fn acquire(self: &Arc<Self>, timeout: Option<Duration>, control: &Control) -> Result<Lease> {
        let start = Instant::now();
        let lease = Lease { writer: self.clone(), turn: Arc::default() };
        let mut queue = self.queue.lock();
        queue.turns.push_back(lease.turn.clone());
        while !queue.is_first(&lease.turn) {
            control.check()?;
            if timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
                return Err(Code::LOCK_NOT_AVAILABLE.error("canceling statement due to lock timeout"));
            }
            if queue.yields_at.is_some_and(|time| Instant::now() >= time) {
                queue.advance();
            } else {
                lease.turn.wait_for(&mut queue, PATIENCE);
            }
        }
        drop(queue);
        Ok(lease)
    }
}

impl Lease {
    /// From now until [`Lease::resume`], the holder is waiting for its client.
    pub fn pause(&self) {
        self.yield_after(self.writer.idle_timeout);
    }

    /// From now until [`Lease::resume`], it does work that others need not wait for.
    pub fn stand_aside(&self) {
        self.yield_after(GRACE);
    }

    fn yield_after(&self, delay: Duration) {
        let mut queue = self.writer.queue.lock();
        if queue.is_first(&self.turn) && queue.yields_at.is_none() {
            queue.yields_at = Instant::now().checked_add(delay);
        }
    }

    pub fn resume(&self) -> Result<()> {
        let mut queue = self.writer.queue.lock();
        if !queue.is_first(&self.turn) {
            let timeout = self.writer.idle_timeout;
            let message = format!("the transaction was rolled back: it sat idle for {timeout:?} while another waited");
            return Err(Code::IDLE_IN_TRANSACTION_SESSION_TIMEOUT.error(message).with_hint("Run it again."));
        }
        queue.yields_at = None;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut queue = self.writer.queue.lock();
        if queue.is_first(&self.turn) {
            queue.advance();
        } else {
            queue.turns.retain(|turn| !Arc::ptr_eq(turn, &self.turn));
        }
    }
}
