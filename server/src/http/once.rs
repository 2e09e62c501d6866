//! A request that is sent twice writes once. A browser resends one by itself if a used connection breaks.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use marginalia_base::{Code, Error, Result};
use marginalia_database::Role;
use parking_lot::Mutex;

use super::header;

const REMEMBERED_WRITES: usize = 100_000;
const STATEMENT_COMPLETION_UNKNOWN: Code = Code("40003");

/// The ids of the latest requests that wrote. Only their hashes are kept, since an id may be of any length.
#[derive(Clone, Default)]
pub struct Written {
    hasher: RandomState,
    ids: Arc<Mutex<(HashSet<u64>, VecDeque<u64>)>>,
}

impl Written {
    fn contains(&self, id: u64) -> bool {
        self.ids.lock().0.contains(&id)
    }

    /// Whether it is new.
    fn insert(&self, id: u64) -> bool {
        let (set, order) = &mut *self.ids.lock();
        if !set.insert(id) {
            return false;
        }
        order.push_back(id);
        for oldest in order.drain(..order.len().saturating_sub(REMEMBERED_WRITES)) {
            set.remove(&oldest);
        }
        true
    }
}

/// The request's id, if it has one that it has yet to claim.
pub struct Once(Option<(Written, u64)>);

impl<S: Sync> FromRequestParts<S> for Once {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let is_owner = parts.extensions.get() == Some(&Role::Owner);
        let named = parts.extensions.get::<Written>().zip(parts.headers.get(header::STATEMENT_ID));
        Ok(Once(named.map(|(written, id)| (written.clone(), written.hasher.hash_one((is_owner, id))))))
    }
}

impl Once {
    /// Refuses a repeat. The work must [`claim`](Self::claim) the id before it commits.
    pub fn run<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check()?;
        // Of two that ran together, the later may fail on what the earlier wrote.
        work(&mut self).or_else(|error| self.check().and(Err(error)))
    }

    pub fn claim(&mut self) -> Result<()> {
        if self.0.take().is_none_or(|(written, id)| written.insert(id)) { Ok(()) } else { Err(repeated()) }
    }

    fn check(&self) -> Result<()> {
        if self.0.as_ref().is_some_and(|(written, id)| written.contains(*id)) { Err(repeated()) } else { Ok(()) }
    }
}

fn repeated() -> Error {
    let message = "this request came twice under one X-Statement-Id, and the first may have been stored";
    STATEMENT_COMPLETION_UNKNOWN.error(message).with_hint("This one changed nothing.")
}
