//! Follows a materialized view from one answer to the next, for `SUBSCRIBE` and server-sent events.

use std::sync::Arc;
use std::time::Duration;

use marginalia_base::{Control, Result};
use marginalia_database::{Answer, Session};
use parking_lot::Mutex;

use crate::app::blocking;

/// Changes that come faster than this are merged.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Follower {
    session: Arc<Mutex<Session>>,
    view: String,
    last: Option<Arc<Answer>>,
}

impl Follower {
    /// The session's settings say how precise an answer is waited for, and how long.
    pub fn new(session: Session, view: String) -> Self {
        Follower { session: Arc::new(Mutex::new(session)), view, last: None }
    }

    /// The view's answer at first, and then each one that differs from the last.
    pub async fn next(&mut self, control: &Control) -> Result<Arc<Answer>> {
        loop {
            if self.last.is_some() {
                tokio::time::sleep(INTERVAL).await;
            }
            control.check()?;
            let answer = self.read(control).await?;
            if self.last.as_deref().map(identity) != Some(identity(&answer)) {
                return Ok(self.last.insert(answer).clone());
            }
        }
    }

    async fn read(&self, control: &Control) -> Result<Arc<Answer>> {
        if let Some(answer) = self.session.lock().ready_view(&self.view) {
            return Ok(answer);
        }
        let (session, view, control) = (self.session.clone(), self.view.clone(), control.clone());
        blocking(move || {
            let mut session = session.lock();
            let answer = session.view(&view, &control)?;
            session.finish(&control)?;
            Ok(answer)
        })
        .await
    }
}

/// Equal for two answers only if a client could not tell them apart.
pub fn identity(answer: &Answer) -> (u64, bool) {
    (answer.version, answer.sampling.is_none_or(|sampling| sampling.converged))
}
