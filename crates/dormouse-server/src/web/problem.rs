//! Errors, as RFC 9457 describes them.

use std::fmt::Display;

use axum::extract::OriginalUri;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use dormouse::store::excerpt;
use dormouse::{ClientError, StoreError};
use dormouse_forms::input::Mistake;
use serde::Serialize;
use utoipa::ToSchema;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";
/// A detail may quote what was sent, and that may be megabytes.
const DETAIL_BYTES: usize = 2000;

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a request was refused, or failed.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(super) struct Problem {
    /// Always `about:blank`. Tell problems apart by `code`.
    r#type: &'static str,
    /// The name of the status.
    pub(super) title: &'static str,
    /// The HTTP status.
    pub(super) status: u16,
    /// A word for programs, such as `not_found`.
    code: &'static str,
    /// What is wrong, and what to do about it.
    pub(super) detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) field: Option<String>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        let (title, detail) =
            (status.canonical_reason().unwrap_or_default(), excerpt(&detail.to_string(), DETAIL_BYTES));
        Self { r#type: "about:blank", title, status: status.as_u16(), code, detail, field: None }
    }

    pub(super) fn invalid(field: &str, cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", cause).in_field(field)
    }

    /// The server is at one of its bounds.
    pub(super) fn busy(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "busy", format_args!("{cause}; try again in a moment"))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.code == "busy"
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.code == "not_found"
    }

    pub(super) fn in_field(self, field: &str) -> Self {
        let field = excerpt(field, 200);
        Self { detail: format!("`{field}`: {}", self.detail), field: Some(field), ..self }
    }

    /// The error of a request whose payload is in `field`.
    pub(super) fn with_payload(error: ClientError, field: &str) -> Self {
        match error {
            ClientError::Store(StoreError::OverLimit { setting: "payload_bytes" | "json_depth", .. }) => {
                Self::from(error).in_field(field)
            }
            _ => error.into(),
        }
    }
}

/// Turns a refusal of one field's value into a problem that names the field.
pub(super) trait InField<T> {
    fn in_field(self, field: &str) -> Result<T>;
}

impl<T, E: Display> InField<T> for Result<T, E> {
    fn in_field(self, field: &str) -> Result<T> {
        self.map_err(|cause| Problem::invalid(field, cause))
    }
}

impl From<Mistake> for Problem {
    fn from(Mistake { field, cause }: Mistake) -> Self {
        Self::invalid(&field, cause)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let (status, code) = match &error {
            StoreError::NotFound(_) | StoreError::UnknownSchedule { .. } | StoreError::UnknownStepQueue { .. } => {
                (StatusCode::NOT_FOUND, "not_found")
            }
            StoreError::AlreadyExists(_) => (StatusCode::CONFLICT, "already_exists"),
            StoreError::Sealed(_) => (StatusCode::CONFLICT, "sealed"),
            StoreError::Completed { .. } => (StatusCode::CONFLICT, "completed"),
            StoreError::CommandInProgress { .. } | StoreError::Held { .. } => (StatusCode::CONFLICT, "in_progress"),
            StoreError::UnknownWorkflow { .. } => {
                return Self::new(StatusCode::UNPROCESSABLE_ENTITY, "unknown_workflow", error).in_field("workflow");
            }
            StoreError::OverLimit { setting: "payload_bytes", .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            StoreError::OverLimit { setting: "unread_signals", .. } => (StatusCode::TOO_MANY_REQUESTS, "inbox_full"),
            StoreError::OverLimit { .. } | StoreError::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            StoreError::Unsupported(_) => (StatusCode::NOT_IMPLEMENTED, "unsupported"),
            // Neither ends until an operator acts, so a client must not be told to retry.
            StoreError::SchemaTooOld { .. } => (StatusCode::CONFLICT, "schema_too_old"),
            StoreError::MigrationBlocked { .. } => (StatusCode::CONFLICT, "migration_blocked"),
            StoreError::LockTimeout => (StatusCode::SERVICE_UNAVAILABLE, "lock_timeout"),
            StoreError::Unavailable(_) | StoreError::Conflict | StoreError::Closed => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            _ => return failure(error),
        };
        Self::new(status, code, error)
    }
}

impl From<ClientError> for Problem {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Store(error) => error.into(),
            ClientError::CommandReplaced { .. } => Self::new(StatusCode::CONFLICT, "replaced", error),
            ClientError::CannotRepair { .. } => Self::new(StatusCode::CONFLICT, "cannot_repair", error),
            ClientError::CommandFailed { .. } => Self::new(StatusCode::CONFLICT, "command_failed", error),
            _ => failure(error),
        }
    }
}

/// A fault of the server's, which its log must show.
pub(super) fn failure(error: impl Display) -> Problem {
    tracing::error!("a request failed: {:?}", error.to_string());
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "failed", error)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(&self)).into_response();
        response.headers_mut().extend(match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, 1.into())),
            _ => None,
        });
        // The dashboard makes a page of it.
        response.extensions_mut().insert(self);
        response
    }
}

pub(super) async fn no_such_path(OriginalUri(uri): OriginalUri) -> Problem {
    let detail = format!("nothing is at {}; `/api/v1/openapi.json` lists the API's paths", uri.path());
    Problem::new(StatusCode::NOT_FOUND, "no_such_path", detail)
}

pub(super) async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this path does not take {method}; the `Allow` header lists what it takes");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", detail)
}
