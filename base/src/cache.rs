//! What is kept only to save work, and is given up by least recent use.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

/// An owner of things that can be made again.
pub trait Evictable: Send + Sync {
    /// `None` while it keeps nothing.
    fn last_used(&self) -> Option<Instant>;

    fn evict(&self);
}

pub struct Cache {
    bytes: Arc<AtomicUsize>,
    most_bytes: usize,
    owners: Mutex<Vec<Weak<dyn Evictable>>>,
}

/// Bytes that count as the cache's until this is dropped.
pub struct Charge {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Cache {
    pub fn new(most_bytes: usize) -> Self {
        Cache { bytes: Arc::default(), most_bytes, owners: Mutex::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge { bytes, total: self.bytes.clone() }
    }

    pub fn register<T: Evictable + 'static>(&self, owner: &Arc<T>) {
        let mut owners = self.owners.lock();
        if owners.len() == owners.capacity() {
            owners.retain(|owner| owner.strong_count() > 0);
            let living = owners.len();
            owners.reserve(living);
        }
        owners.push(Arc::<T>::downgrade(owner));
    }

    /// Whether there is room, if need be at the cost of what has not been used `since`.
    pub fn make_room(&self, since: Instant) -> bool {
        if self.bytes() > self.most_bytes {
            // With some to spare, the owners are not sorted again for each batch.
            self.shrink_to(self.most_bytes - self.most_bytes / 8, since);
        }
        self.bytes() <= self.most_bytes
    }

    /// Evicts about this many bytes that have not been used `since`, and returns how many it could not.
    pub(crate) fn free(&self, bytes: usize, since: Instant) -> usize {
        if bytes == 0 {
            return 0;
        }
        let before = self.bytes();
        self.shrink_to(before.saturating_sub(bytes), since);
        bytes.saturating_sub(before.saturating_sub(self.bytes()))
    }

    fn shrink_to(&self, bytes: usize, since: Instant) {
        let owners: Vec<_> = self.owners.lock().iter().filter_map(Weak::upgrade).collect();
        let mut used: Vec<_> = owners.iter().filter_map(|owner| Some((owner.last_used()?, owner))).collect();
        used.sort_by_key(|(last_used, _)| *last_used);
        let spare = used.into_iter().take_while(|(last_used, _)| *last_used < since && self.bytes() > bytes);
        spare.for_each(|(_, owner)| owner.evict());
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
