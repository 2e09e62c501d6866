//! What is kept of materialized views.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use marginalia_base::Error;
use marginalia_schema::Catalog;
use parking_lot::Mutex;

use crate::context::ViewAnswer;
use crate::incremental::Memory;
use crate::rows::Answer;

/// Something for each view, by its name.
pub struct ByView<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T> Default for ByView<T> {
    fn default() -> Self {
        ByView(Mutex::default())
    }
}

impl<T> ByView<T> {
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().get(name).cloned()
    }

    pub fn get_or(&self, name: &str, new: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.0.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }

    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.0.lock().retain(|name, _| is_wanted(name));
    }
}

/// What outlives a write to what a view reads.
#[derive(Default)]
pub struct Lasting {
    /// With the number of the commit that it was last found in.
    pub latest: Mutex<Option<(u64, Arc<Current>)>>,
    pub last_answer: Mutex<Option<Arc<Answer>>>,
}

impl Lasting {
    /// The state of the view that depends on just these objects.
    pub fn current(&self, basis: Catalog) -> Arc<Current> {
        let latest = self.latest.lock().as_ref().map(|(_, latest)| latest.clone());
        let memory = match latest {
            Some(latest) if latest.basis.is_same(&basis) => return latest,
            // Operators' state is of use only to the same definitions.
            Some(latest) if latest.basis.views == basis.views => latest.memory.clone(),
            _ => Arc::default(),
        };
        let (outcome, computing, agenda) = Default::default();
        Arc::new(Current { basis, memory, outcome, computing, agenda })
    }

    pub fn note(&self, commit: u64, current: &Arc<Current>) {
        let mut latest = self.latest.lock();
        if latest.as_ref().is_none_or(|(own, _)| *own <= commit) {
            *latest = Some((commit, current.clone()));
        }
    }
}

/// A view, in all the snapshots that agree on what it depends on.
pub struct Current {
    basis: Catalog,
    pub memory: Arc<Memory>,
    pub outcome: Mutex<Outcome>,
    /// Readers that arrive together share one computation.
    pub computing: Mutex<()>,
    pub agenda: Mutex<Agenda>,
}

#[derive(Default)]
pub struct Outcome {
    pub best: Option<ViewAnswer>,
    pub stall: Option<Stall>,
    pub failure: Option<Error>,
}

/// An answer that fell short of its tolerance.
pub struct Stall {
    pub answer: ViewAnswer,
    /// The time that has gone into the view since it last got nearer. The longest there is, if time is of no use.
    pub spent: Duration,
}

/// What the background has left to do for a view.
#[derive(Clone, Copy, Default)]
pub enum Agenda {
    #[default]
    FirstTurn,
    Turn {
        tolerance: f64,
        time_budget: Duration,
    },
    /// Nothing until a read has succeeded.
    Asleep,
    Done,
}
