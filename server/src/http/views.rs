//! `GET /views/{name}` and its events, for dashboards.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Instant;

use arrow::array::Float64Array;
use arrow::compute::kernels::cmp::gt_eq;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode, Version};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use marginalia_base::{Code, Result};
use marginalia_database::{Answer, Role};
use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa::IntoParams;

use super::catalog_name;
use super::error::{ErrorBody, Refusal};
use super::reply::{AnswerBody, Format, Reply};
use crate::app::{App, Running, blocking};
use crate::cursor::rows_of;
use crate::follow::{Follower, identity};
use crate::metrics;

/// Versions start again with each process, so a tag names the process too.
static PROCESS: LazyLock<u64> = LazyLock::new(rand::random);

/// Short, so that a view is seen converging.
const EVENT_TIME_BUDGET_SECONDS: f64 = 0.25;

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Choices {
    /// At most this many rows, the most probable first.
    limit: Option<usize>,
    /// Only rows that are at least this probable.
    min_probability: Option<f64>,
    /// The precision to wait for.
    tolerance: Option<f64>,
    /// The most seconds to wait for it.
    time_budget: Option<f64>,
    /// Overrides `Accept`. Events are always JSON.
    #[param(inline)]
    format: Option<Format>,
    /// Ignored. jQuery adds it to get past caches.
    #[serde(rename = "_")]
    #[param(value_type = Option<String>)]
    _cache_buster: Option<IgnoredAny>,
}

/// A materialized view's answer
#[utoipa::path(get, path = "/views/{name}", params(("name" = String, Path), Choices), responses(
    (status = 200, description = "The answer",
        content((AnswerBody = "application/json"), ("text/csv"), ("application/vnd.apache.arrow.stream"),
                ("application/vnd.apache.parquet"))),
    (status = 304, description = "The answer is still the one whose `ETag` is in `If-None-Match`"),
    (status = "default", description = "An error", body = ErrorBody),
))]
pub async fn answer(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    name: Result<Path<String>, PathRejection>,
    choices: Result<Query<Choices>, QueryRejection>,
    version: Version,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let (started, running, Query(choices)) = (Instant::now(), Running::start(), choices?);
    let format = Format::choose(choices.format, &headers);
    let answer = choices.follower(&app, role, name?.0)?.next(&running.control).await.map_err(Refusal::or_not_found)?;
    app.metrics.answered(metrics::HTTP, started, answer.sampling.as_ref());

    let (number, converged) = identity(&answer);
    let tag = format!("\"{:x}-{number}-{converged}-{format:?}\"", *PROCESS);
    let is_known = headers
        .get_all(IF_NONE_MATCH)
        .iter()
        .any(|known| known.to_str().is_ok_and(|known| known == "*" || known.contains(&tag)));
    // The tag is weak, since `elapsed_ms` varies.
    let caching = [(ETAG, format!("W/{tag}")), (CACHE_CONTROL, "private, no-cache".into()), (VARY, "Accept".into())];
    if is_known {
        return Ok((StatusCode::NOT_MODIFIED, caching).into_response());
    }
    let reply = blocking(move || choices.reply(&answer, format, started)?.begun(version)).await?;
    Ok((caching, reply.into_response()).into_response())
}

/// A materialized view's answer now and after each change, as server-sent events
#[utoipa::path(get, path = "/views/{name}/events", params(("name" = String, Path), Choices), responses(
    (status = 200, description = "Events named `answer`, and at most one named `failure`",
        content_type = "text/event-stream"),
    (status = "default", description = "An error", body = ErrorBody),
))]
pub async fn events(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    name: Result<Path<String>, PathRejection>,
    choices: Result<Query<Choices>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(mut choices) = choices?;
    choices.time_budget.get_or_insert(EVENT_TIME_BUDGET_SECONDS);
    let mut events = Events { follower: choices.follower(&app, role, name?.0)?, running: Running::start(), choices };
    let first = events.next().await.map_err(Refusal::or_not_found)?;
    let rest = stream::try_unfold(events, |mut events| async move { Ok(Some((events.next().await?, events))) });
    let all = stream::iter([Ok(first)]).chain(rest).map(|event: Result<Event>| {
        let failure = |error| serde_json::to_string(&ErrorBody::from(error)).unwrap_or_default();
        Ok::<_, Infallible>(event.unwrap_or_else(|error| Event::default().event("failure").data(failure(error))))
    });
    Ok(Sse::new(all.take_until(app.stopping.clone().cancelled_owned())).keep_alive(KeepAlive::new()).into_response())
}

struct Events {
    follower: Follower,
    running: Running,
    choices: Choices,
}

impl Events {
    async fn next(&mut self) -> Result<Event> {
        let (answer, choices) = (self.follower.next(&self.running.control).await?, self.choices);
        blocking(move || {
            let json = choices.reply(&answer, Format::Json, Instant::now())?.into_bytes()?;
            Ok(Event::default().event("answer").data(String::from_utf8_lossy(&json)))
        })
        .await
    }
}

impl Choices {
    fn follower(&self, app: &App, role: Role, view: String) -> Result<Follower> {
        let mut session = app.database.session(role);
        for (name, value) in [("tolerance", self.tolerance), ("time_budget", self.time_budget)] {
            value.map(|value| session.set(name, &value.to_string())).transpose()?;
        }
        Ok(Follower::new(session, catalog_name(app, view)))
    }

    fn reply(&self, answer: &Answer, format: Format, started: Instant) -> Result<Reply> {
        let mut rows = answer.rows.clone();
        if let Some(least) = self.min_probability {
            if !(0.0..=1.0).contains(&least) {
                return Err(Code::INVALID_PARAMETER_VALUE.error("min_probability must be between 0 and 1"));
            }
            let column = rows.column_by_name("probability").ok_or_else(|| {
                Code::UNDEFINED_COLUMN.error("min_probability needs a view with a column named \"probability\"")
            })?;
            let likely = gt_eq(&cast(column, &DataType::Float64)?, &Float64Array::new_scalar(least))?;
            rows = filter_record_batch(&rows, &likely)?;
        }
        let rows = rows.slice(0, rows.num_rows().min(self.limit.unwrap_or(usize::MAX)));
        let chosen = Answer::new(rows, answer.sampling);
        Reply::new(rows_of(&chosen), None, Vec::new(), format, started)
    }
}
