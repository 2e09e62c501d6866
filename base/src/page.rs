//! A value that may leave memory once it has a copy on disk.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::{Cache, Charge, Evictable, Result};

/// Where a page's copy is.
pub trait Home<T>: Send + Sync {
    fn read(&self) -> Result<T>;
}

/// Its value is cheap to clone, and a clone outlives an eviction.
pub struct Page<T> {
    /// In memory.
    pub bytes: usize,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Option<T>,
    /// Without one the value stays, and no cache counts it.
    home: Option<(Arc<dyn Home<T>>, Arc<Cache>)>,
    charge: Option<Charge>,
    last_used: Instant,
}

impl<T: Clone + Send + 'static> Page<T> {
    pub fn new(value: T, bytes: usize) -> Arc<Self> {
        Self::of(Some(value), bytes)
    }

    /// One that has yet to be read.
    pub fn at(home: Arc<dyn Home<T>>, bytes: usize, cache: &Arc<Cache>) -> Arc<Self> {
        let page = Self::of(None, bytes);
        page.settle(home, cache);
        page
    }

    fn of(value: Option<T>, bytes: usize) -> Arc<Self> {
        Arc::new(Page {
            bytes,
            state: Mutex::new(State { value, home: None, charge: None, last_used: Instant::now() }),
        })
    }

    /// Gives it a home, or a new one. From then on the cache decides how long it stays in memory.
    pub fn settle(self: &Arc<Self>, home: Arc<dyn Home<T>>, cache: &Arc<Cache>) {
        let mut state = self.state.lock();
        let is_first = state.home.replace((home, cache.clone())).is_none();
        state.charge = state.value.is_some().then(|| cache.charge(self.bytes));
        drop(state);
        if is_first {
            cache.register(self);
            cache.make_room(Instant::now());
        }
    }

    pub fn get(&self) -> Result<T> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.last_used = now;
        if let Some(value) = &state.value {
            return Ok(value.clone());
        }
        let (home, cache) = state.home.clone().expect("only a page with a home is evicted");
        let value = state.value.insert(home.read()?).clone();
        state.charge = Some(cache.charge(self.bytes));
        drop(state);
        cache.make_room(now);
        Ok(value)
    }
}

/// A page that is being read is passed over.
impl<T: Send> Evictable for Page<T> {
    fn last_used(&self) -> Option<Instant> {
        self.state.try_lock().filter(|state| state.charge.is_some()).map(|state| state.last_used)
    }

    fn evict(&self) {
        if let Some(mut state) = self.state.try_lock().filter(|state| state.home.is_some()) {
            (state.value, state.charge) = (None, None);
        }
    }
}
