//! An error as a status and a JSON body.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use marginalia_base::{Code, Error};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    #[schema(inline)]
    pub error: ErrorDetail,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorDetail {
    /// An SQLSTATE, as in PostgreSQL.
    pub code: String,
    pub message: String,
    /// What to write or do instead.
    pub hint: Option<String>,
    /// The place in the SQL, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u64>,
}

impl From<Error> for ErrorBody {
    fn from(Error { code, message, hint, position, .. }: Error) -> Self {
        let (line, column) = position.unzip();
        ErrorBody { error: ErrorDetail { code: code.0.to_owned(), message, hint, line, column } }
    }
}

pub struct Refusal(pub StatusCode, pub Error);

impl Refusal {
    /// For a request whose path names a table or a view.
    pub fn or_not_found(error: Error) -> Self {
        if error.code == Code::UNDEFINED_TABLE { Refusal(StatusCode::NOT_FOUND, error) } else { error.into() }
    }

    pub fn too_large(error: Error) -> Self {
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code {
            Code::INVALID_PASSWORD => StatusCode::UNAUTHORIZED,
            Code::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
            Code::LOCK_NOT_AVAILABLE | Code::SERIALIZATION_FAILURE => StatusCode::CONFLICT,
            Code::TOO_MANY_CONNECTIONS | Code::ADMIN_SHUTDOWN => StatusCode::SERVICE_UNAVAILABLE,
            Code::DISK_FULL => StatusCode::INSUFFICIENT_STORAGE,
            Code::IO_ERROR | Code::INTERNAL_ERROR | Code::DATA_CORRUPTED => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Refusal(status, error)
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Code::INVALID_PARAMETER_VALUE.error(rejection.body_text()).into()
    }
}

impl From<PathRejection> for Refusal {
    fn from(rejection: PathRejection) -> Self {
        Code::INVALID_PARAMETER_VALUE.error(rejection.body_text()).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Refusal(status, error) = self;
        crate::app::log_fault(&error);
        (status, Json(ErrorBody::from(error))).into_response()
    }
}

pub async fn no_such_path(uri: Uri) -> Refusal {
    let error = Code::UNDEFINED_OBJECT.error(format!("there is nothing at {}", uri.path()));
    Refusal(StatusCode::NOT_FOUND, error.with_hint("/openapi.json lists the requests."))
}

pub async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    let error = Code::FEATURE_NOT_SUPPORTED.error(format!("{} does not take {method}", uri.path()));
    Refusal(StatusCode::METHOD_NOT_ALLOWED, error.with_hint("/openapi.json lists the requests."))
}
