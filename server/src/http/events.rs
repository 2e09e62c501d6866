//! Server-sent events of one materialized view, or of all of them over one connection.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{Stream, StreamExt};
use marginalia_base::{Error, Result};
use marginalia_database::{Role, Snapshot};
use serde_json::json;

use super::catalog_name;
use super::error::{ErrorBody, Refusal};
use super::reply::Format;
use super::views::Choices;
use crate::app::{App, Running, blocking};
use crate::follow::Follower;

/// How soon a new view is noticed while the others stand still.
const CATALOG_INTERVAL: Duration = Duration::from_millis(200);

/// A materialized view's answer now and after each change, as server-sent events
#[utoipa::path(get, path = "/views/{name}/events", params(("name" = String, Path), Choices), responses(
    (status = 200, description = "Events named `answer`, and at most one named `failure`",
        content_type = "text/event-stream"),
    (status = "default", description = "An error", body = ErrorBody),
))]
pub async fn of_one(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    name: Result<Path<String>, PathRejection>,
    choices: Result<Query<Choices>, QueryRejection>,
) -> Result<Response, Refusal> {
    let (view, choices) = (catalog_name(&app, name?.0), choices?.for_events());
    let mut answers = answers(choices.follower(&app, role, view.clone())?, &view, choices);
    let first = answers.next().await.transpose().map_err(Refusal::or_not_found)?;
    let rest = answers.map(move |answer| answer.unwrap_or_else(|error| failure(&view, error)));
    Ok(send(&app, stream::iter(first).chain(rest)))
}

/// The answers of all materialized views, present and future, as server-sent events
#[utoipa::path(get, path = "/events", params(Choices), responses(
    (status = 200, description = "Events named `views`, `answer` and `failure`", content_type = "text/event-stream"),
    (status = "default", description = "An error", body = ErrorBody),
))]
pub async fn of_all(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    choices: Result<Query<Choices>, QueryRejection>,
) -> Result<Response, Refusal> {
    let choices = choices?.for_events();
    choices.session(&app, role)?;
    let all = AllViews { app: app.clone(), role, choices, followed: BTreeMap::new(), answers: SelectAll::new() };
    let events = stream::unfold((all, true), |(mut all, is_first)| async move {
        let events = if is_first { vec![all.start()] } else { all.next().await };
        Some((stream::iter(events), (all, false)))
    });
    Ok(send(&app, events.flatten()))
}

fn send(app: &App, events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let events = events.map(Ok::<_, Infallible>).take_until(app.stopping.clone().cancelled_owned());
    Sse::new(events).keep_alive(KeepAlive::new()).into_response()
}

/// It ends after its first error. Dropping it cancels its work.
fn answers(follower: Follower, view: &str, choices: Choices) -> BoxStream<'static, Result<Event>> {
    let name = json!(view).to_string();
    let next = move |(mut follower, running): (Follower, Running)| {
        let name = name.clone();
        async move {
            let answer = follower.next(&running.control).await?;
            let event = blocking(move || {
                let object = choices.reply(&answer, Format::Json, Instant::now())?.into_bytes()?;
                let members = String::from_utf8_lossy(&object[1..]);
                Ok(Event::default().event("answer").data(format!("{{\"view\":{name},{members}")))
            });
            Ok(Some((event.await?, (follower, running))))
        }
    };
    stream::try_unfold((follower, Running::start()), next).boxed()
}

fn failure(view: &str, error: Error) -> Event {
    Event::default().event("failure").data(json!({"view": view, "error": ErrorBody::from(error).error}).to_string())
}

struct AllViews {
    app: App,
    role: Role,
    choices: Choices,
    followed: BTreeMap<String, Followed>,
    /// Each with its view's name.
    answers: SelectAll<BoxStream<'static, (String, Result<Event>)>>,
}

struct Followed {
    definition: String,
    /// The last commit when its answers began. If they fail, they begin again with any later one.
    since: Weak<Snapshot>,
    has_failed: bool,
    abort: AbortHandle,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

impl AllViews {
    fn start(&mut self) -> Event {
        self.follow_catalog();
        self.list()
    }

    /// The catalog is read after an answer, so that none is sent under the definition that its view had before.
    async fn next(&mut self) -> Vec<Event> {
        let answer = tokio::select! {
            Some(answer) = self.answers.next() => Some(answer),
            () = tokio::time::sleep(CATALOG_INTERVAL) => None,
        };
        let changed = self.follow_catalog();
        let list = (!changed.is_empty()).then(|| self.list());
        let event = answer.filter(|(view, _)| !changed.contains(view)).map(|(view, answer)| {
            answer.unwrap_or_else(|error| {
                self.followed.entry(view.clone()).and_modify(|followed| followed.has_failed = true);
                failure(&view, error)
            })
        });
        list.into_iter().chain(event).collect()
    }

    /// Returns the views that came, went, or have another definition.
    fn follow_catalog(&mut self) -> Vec<String> {
        let snapshot = self.app.database.snapshot();
        let materialized = snapshot.catalog().views.iter().filter(|(_, view)| view.materialized.is_some());
        let definitions: BTreeMap<&String, &String> = materialized.map(|(name, view)| (name, &view.sql)).collect();
        let gone = self.followed.extract_if(.., |view, followed| definitions.get(view) != Some(&&followed.definition));
        let mut changed: Vec<String> = gone.map(|(view, _)| view).collect();
        for (view, definition) in definitions {
            match self.followed.get(view) {
                None => changed.push(view.clone()),
                Some(followed) if followed.has_failed && followed.since.as_ptr() != Arc::as_ptr(&snapshot) => {}
                Some(_) => continue,
            }
            let (definition, since, abort) = (definition.clone(), Arc::downgrade(&snapshot), self.follow(view.clone()));
            self.followed.insert(view.clone(), Followed { definition, since, has_failed: false, abort });
        }
        changed
    }

    fn follow(&mut self, view: String) -> AbortHandle {
        let (answers, abort) = stream::abortable(match self.choices.follower(&self.app, self.role, view.clone()) {
            Ok(follower) => answers(follower, &view, self.choices),
            Err(error) => stream::iter([Err(error)]).boxed(),
        });
        self.answers.push(answers.map(move |answer| (view.clone(), answer)).boxed());
        abort
    }

    fn list(&self) -> Event {
        let entry = |(view, followed): (&String, &Followed)| {
            let definition = (self.role == Role::Owner).then_some(&followed.definition);
            json!({"view": view, "definition": definition})
        };
        Event::default().event("views").data(json!(Vec::from_iter(self.followed.iter().map(entry))).to_string())
    }
}
