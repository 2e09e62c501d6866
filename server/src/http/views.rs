//! `GET /views/{name}`, for dashboards.

use std::sync::LazyLock;
use std::time::Instant;

use arrow::array::Float64Array;
use arrow::compute::kernels::cmp::gt_eq;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Schema};
use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use marginalia_base::{Code, Result};
use marginalia_database::{Answer, Role, Session};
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
    /// In place of `limit`, for a view of one number, whose distribution needs all its rows.
    distribution_limit: Option<usize>,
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
    let mut follower = choices.follower(&app, role, catalog_name(&app, name?.0))?;
    let answer = follower.next(&running.control).await.map_err(Refusal::or_not_found)?;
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

impl Choices {
    pub fn for_events(&self) -> Self {
        Choices { time_budget: self.time_budget.or(Some(EVENT_TIME_BUDGET_SECONDS)), ..*self }
    }

    pub fn session(&self, app: &App, role: Role) -> Result<Session> {
        let mut session = app.database.session(role);
        for (name, value) in [("tolerance", self.tolerance), ("time_budget", self.time_budget)] {
            value.map(|value| session.set(name, &value.to_string())).transpose()?;
        }
        Ok(session)
    }

    pub fn follower(&self, app: &App, role: Role, view: String) -> Result<Follower> {
        Ok(Follower::new(self.session(app, role)?, view))
    }

    pub fn reply(&self, answer: &Answer, format: Format, started: Instant) -> Result<Reply> {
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
        let limit = self.distribution_limit.filter(|_| is_one_number(rows.schema_ref())).or(self.limit);
        let rows = rows.slice(0, rows.num_rows().min(limit.unwrap_or(usize::MAX)));
        let chosen = Answer::new(rows, answer.sampling);
        Reply::new(rows_of(&chosen), None, Vec::new(), format, started)
    }
}

fn is_one_number(schema: &Schema) -> bool {
    let mut own = schema.fields().iter().filter(|field| !matches!(field.name().as_str(), "probability" | "std_error"));
    own.next().is_some_and(|field| field.data_type().is_numeric()) && own.next().is_none()
}
