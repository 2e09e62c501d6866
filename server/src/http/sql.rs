//! `POST /sql`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::{DataType, Schema};
use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Version};
use axum::response::Response;
use futures::StreamExt;
use marginalia_base::{Code, Control, Result};
use marginalia_database::{Output, Role, Rows, ScalarValue, Session};
use marginalia_dialect::MAX_SQL_BYTES;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::error::{ErrorBody, Refusal};
use super::once::Once;
use super::progress::Watched;
use super::reply::{AnswerBody, Format, Reply};
use crate::app::{App, blocking};
use crate::cursor::rows_of;
use crate::{metrics, parameters, upload};

/// Room for the longest SQL, with JSON's escapes and parameters.
const MAX_BODY_BYTES: usize = 2 * MAX_SQL_BYTES;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlRequest {
    /// One statement, or several that run as one transaction.
    sql: String,
    /// The values of `$1`, `$2` and so on.
    params: Option<Vec<Value>>,
    /// Settings for this request alone, such as `tolerance`.
    settings: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Choice {
    /// Overrides `Accept`.
    #[param(inline)]
    format: Option<Format>,
}

/// Runs SQL, and returns the last statement's result
#[utoipa::path(post, path = "/sql",
    params(Choice, ("X-Statement-Id" = Option<String>, Header, description = "A unique name, for `/statements/{id}`")),
    request_body(content((String = "text/plain"), (SqlRequest = "application/json"))),
    responses(
        (status = 200, description = "The result",
            content((AnswerBody = "application/json"), ("text/csv"), ("application/vnd.apache.arrow.stream"),
                ("application/vnd.apache.parquet"))),
        (status = "default", description = "An error; nothing was changed", body = ErrorBody),
    ),
)]
pub async fn run(
    State(app): State<App>,
    Extension(role): Extension<Role>,
    choice: Result<Query<Choice>, QueryRejection>,
    version: Version,
    headers: HeaderMap,
    (watched, once): (Watched, Once),
    body: Body,
) -> Result<Response, Refusal> {
    let format = Format::choose(choice?.format, &headers);
    let body = receive(body).await?;
    let (started, running) = (Instant::now(), watched.running.handle());
    let reply = blocking(move || {
        let request = SqlRequest::parse(&headers, &body)?;
        let (rows, command) = once.run(|once| request.execute(app.database.session(role), once, &running.control))?;
        app.metrics.answered(metrics::HTTP, started, rows.sampling.as_ref());
        Reply::new(rows, command, running.take_notices(), format, started)?.begun(version)
    });
    Ok(reply.await?.into_response())
}

async fn receive(body: Body) -> Result<Bytes, Refusal> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = upload::patiently(chunks.next()).await? {
        bytes.extend_from_slice(&chunk.map_err(|_| upload::incomplete())?);
        if bytes.len() > MAX_BODY_BYTES {
            let message = format!("the request is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20);
            let error = Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Send rows to /tables/{name}/rows.");
            return Err(Refusal::too_large(error));
        }
    }
    Ok(bytes.into())
}

impl SqlRequest {
    fn parse(headers: &HeaderMap, body: &[u8]) -> Result<Self> {
        let text = str::from_utf8(body).map_err(|_| parameters::not_utf8())?.trim_start_matches('\u{feff}');
        // No SQL starts with a brace, so `curl -d` needs no header.
        let is_json = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        if !is_json && !text.trim_start().starts_with('{') {
            return Ok(SqlRequest { sql: text.to_owned(), ..SqlRequest::default() });
        }
        serde_json::from_str(text).map_err(|error| {
            let error = Code::INVALID_PARAMETER_VALUE.error(format!("the request's JSON is not valid: {error}"));
            error.with_hint(r#"Send {"sql": "...", "params": [...], "settings": {...}}, or SQL as text/plain."#)
        })
    }

    fn execute(self, mut session: Session, once: &mut Once, control: &Control) -> Result<(Rows, Option<String>)> {
        for (name, value) in self.settings.iter().flatten().filter(|(_, value)| !value.is_null()) {
            session.set(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
        }
        let parameters = values(&mut session, &self.sql, &self.params.unwrap_or_default())?;
        if let Some(answer) = session.ready(&self.sql, &parameters) {
            return Ok((rows_of(&answer), None));
        }
        let statements = session.parse(&self.sql)?;
        let mut result = (Rows::new(Arc::new(Schema::empty()), Vec::new()), None);
        for statement in &statements {
            let elsewhere = |statement: &str, request: &str| {
                let error = Code::FEATURE_NOT_SUPPORTED.error(format!("{statement} needs the PostgreSQL protocol"));
                Err(error.with_hint(format!("Over HTTP, use {request}.")))
            };
            result = match session.execute(statement, &parameters, control)? {
                Output::Rows { tag, rows } => (rows, Some(tag).filter(|tag| !tag.starts_with("SELECT"))),
                Output::Done { tag } | Output::Deallocate { tag, .. } | Output::Close { tag, .. } => {
                    (Rows::new(Arc::new(Schema::empty()), Vec::new()), Some(tag))
                }
                Output::CopyIn { .. } => return elsewhere("COPY", "POST /tables/{name}/rows"),
                Output::CopyOut { .. } => return elsewhere("COPY", "a query with Accept: text/csv"),
                Output::Subscribe { .. } => return elsewhere("SUBSCRIBE", "GET /views/{name}/events"),
            };
            if session.has_writes() {
                once.claim()?;
            }
        }
        if session.status() != marginalia_database::Status::Idle {
            let error =
                Code::ACTIVE_SQL_TRANSACTION.error("the request ended inside a transaction, which was rolled back");
            return Err(error.with_hint("End it with COMMIT, or leave out BEGIN: a request is one transaction."));
        }
        session.finish(control)?;
        Ok(result)
    }
}

/// JSON's numbers and booleans keep their types. A string, like a quoted literal, takes the type of its place.
fn values(session: &mut Session, sql: &str, params: &[Value]) -> Result<Vec<ScalarValue>> {
    let mut types = Vec::new();
    if !params.is_empty()
        && let [statement] = &session.parse(sql)?[..]
    {
        let declared = params.iter().map(|param| Ok(Some(value(param, None)?.data_type()).filter(|_| is_typed(param))));
        types = session.describe(statement, &declared.collect::<Result<Vec<_>>>()?)?.parameters;
    }
    let wanted = types.iter().map(Option::as_ref).chain(std::iter::repeat(None));
    params.iter().zip(wanted).map(|(param, wanted)| value(param, wanted)).collect()
}

fn is_typed(param: &Value) -> bool {
    param.is_number() || param.is_boolean()
}

fn value(param: &Value, wanted: Option<&DataType>) -> Result<ScalarValue> {
    Ok(match param {
        Value::Null => ScalarValue::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), ScalarValue::from),
        Value::String(text) => parameters::from_text(text, wanted.unwrap_or(&DataType::Utf8View))?,
        Value::Array(items) => {
            let wanted = if let Some(DataType::List(item)) = wanted { Some(item.data_type()) } else { None };
            let items = items.iter().map(|item| value(item, wanted)).collect::<Result<Vec<_>>>()?;
            // The widest of their types: text over a fraction over an integer.
            let rank = |kind: &DataType| (!kind.is_null(), !kind.is_numeric(), kind.is_floating());
            let widest = items.iter().map(ScalarValue::data_type).max_by_key(rank);
            parameters::list(items, widest.as_ref().or(wanted).unwrap_or(&DataType::Null))?
        }
        Value::Object(_) => return Err(Code::INVALID_PARAMETER_VALUE.error("a parameter cannot be a JSON object")),
    })
}
