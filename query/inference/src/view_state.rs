//! What is kept of materialized views.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::ViewAnswer;
use crate::incremental::Memory;
use crate::rows::Answer;

/// Something for each view, by its name.
#[derive(Default)]
pub struct ByView<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T: Default> ByView<T> {
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().get(name).cloned()
    }

    pub fn get_or_default(&self, name: &str) -> Arc<T> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.0.lock().retain(|name, _| is_wanted(name));
    }
}

/// What outlives a snapshot: a view's operators, and its last answer.
#[derive(Default)]
pub struct Lasting {
    pub memory: Memory,
    pub last: Mutex<Option<Arc<Answer>>>,
}

/// A view in one snapshot.
#[derive(Default)]
pub struct Current {
    pub best: Mutex<Option<ViewAnswer>>,
    /// Readers that arrive together share one computation.
    pub computing: Mutex<()>,
}
