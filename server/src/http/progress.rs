//! Lets a client watch its own request from a second one, under a name that it chose.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use marginalia_base::{Code, Progress};
use marginalia_database::Role;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{ErrorBody, Refusal};
use super::header;
use crate::app::{Report, Running};

/// Whether the owner chose the name, and the name.
type Key = (bool, Vec<u8>);

#[derive(Clone, Default)]
pub struct Statements(Arc<Mutex<HashMap<Key, Arc<Mutex<Report>>>>>);

/// The request's statement, listed for as long as it runs if the request named it.
pub struct Watched {
    pub running: Running,
    listing: Option<(Statements, Key)>,
}

impl<S: Sync> FromRequestParts<S> for Watched {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let running = Running::start();
        let listing = parts.extensions.get::<Statements>().zip(parts.headers.get(header::STATEMENT_ID));
        let listing = listing.map(|(statements, id)| {
            let key = (parts.extensions.get() == Some(&Role::Owner), id.as_bytes().to_vec());
            statements.0.lock().insert(key.clone(), running.report.clone());
            (statements.clone(), key)
        });
        Ok(Watched { running, listing })
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some((statements, key)) = &self.listing {
            // A request that was sent again has taken its place.
            let mut listed = statements.0.lock();
            if listed.get(key).is_some_and(|report| Arc::ptr_eq(report, &self.running.report)) {
                listed.remove(key);
            }
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProgressBody {
    /// What the statement is doing.
    pub task: String,
    pub done: u64,
    /// 0 if it is not known.
    pub total: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Choice {
    /// Gives 204 in place of 404, which a browser would log as an error.
    if_running: Option<bool>,
}

/// The progress of the request that was sent with this `X-Statement-Id`
#[utoipa::path(get, path = "/statements/{id}", params(("id" = String, Path), Choice), responses(
    (status = 200, description = "It is running", body = ProgressBody),
    (status = 204, description = "It is not, and `if_running` was given"),
    (status = 404, description = "It has not begun, or it has ended", body = ErrorBody),
))]
pub async fn report(
    Extension(statements): Extension<Statements>,
    Extension(role): Extension<Role>,
    Path(id): Path<String>,
    choice: Result<Query<Choice>, QueryRejection>,
) -> Result<Response, Refusal> {
    let report = statements.0.lock().get(&(role == Role::Owner, id.into_bytes())).cloned();
    if choice?.if_running == Some(true) && report.is_none() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let missing = || Refusal(StatusCode::NOT_FOUND, Code::UNDEFINED_OBJECT.error("no such statement is running"));
    let progress = report.ok_or_else(missing)?.lock().progress;
    let Progress { task, done, total } = progress.unwrap_or(Progress { task: "running", done: 0, total: 0 });
    Ok(Json(ProgressBody { task: task.to_owned(), done, total }).into_response())
}
