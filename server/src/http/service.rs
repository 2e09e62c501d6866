//! Requests about the server itself: health, metrics, a backup, and the description of this interface.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use marginalia_base::{Code, Error};
use marginalia_database::Role;
use marginalia_schema::Storage;
use serde_json::json;
use tokio_util::io::ReaderStream;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::error::{ErrorBody, Refusal};
use super::progress::{self, Watched};
use super::{events, sql, tables, views};
use crate::app::{App, blocking};

#[derive(OpenApi)]
#[openapi(
    info(title = "Marginalia", description = "SQL over uncertain data, answered with probabilities."),
    paths(
        sql::run, tables::append, views::answer, events::of_one, events::of_all, progress::report, backup, health,
        metrics, openapi,
    ),
    security(("basic" = []), ("bearer" = []), ()),
)]
struct Interface;

/// This description
#[utoipa::path(get, path = "/openapi.json", responses(
    (status = 200, description = "OpenAPI", content_type = "application/json"),
))]
pub async fn openapi() -> impl IntoResponse {
    let mut interface = Interface::openapi();
    let schemes = [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)];
    let schemes = schemes.map(|(name, scheme)| (name, SecurityScheme::Http(Http::new(scheme))));
    interface.components.get_or_insert_default().add_security_schemes_from_iter(schemes);
    Json(interface)
}

/// Whether the server is ready; it needs no password
#[utoipa::path(get, path = "/health", security(()), responses(
    (status = 200, description = "Ready", content_type = "application/json"),
))]
pub async fn health() -> impl IntoResponse {
    Json(json!({"status": "ready"}))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Metrics", content_type = "application/openmetrics-text"),
))]
pub async fn metrics(State(app): State<App>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        app.metrics.report(app.database.engine()),
    )
}

/// A copy of the data file, as of the last commit
#[utoipa::path(post, path = "/backup", responses(
    (status = 200, description = "The file `marginalia.redb`", content_type = "application/octet-stream"),
    (status = "default", description = "An error", body = ErrorBody),
))]
pub async fn backup(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    watched: Watched,
) -> Result<impl IntoResponse, Refusal> {
    if role != Role::Owner {
        return Err(Code::INSUFFICIENT_PRIVILEGE.error("only the owner may take a backup").into());
    }
    let control = watched.running.control.clone();
    let (file, bytes) = blocking(move || {
        let file = Storage::unnamed_backup(app.database.snapshot().catalog(), &control)?;
        let bytes = file.metadata().map_err(failed)?.len();
        Ok((file, bytes))
    })
    .await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream".to_owned()), (CONTENT_LENGTH, bytes.to_string())];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 20))))
}

fn failed(error: std::io::Error) -> Error {
    Code::IO_ERROR.error(format!("cannot write the backup to the server's temporary folder: {error}"))
}
