//! The server's one error type, and the one place where it becomes a status.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::protocol::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const PROBLEM_TYPE: &str = "application/problem+json";

/// Messages are for the caller. What `Database` and `Internal` hold is only logged.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{detail}")]
    Throttled { detail: String, retry_seconds: u64 },
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::Invalid(detail.into())
    }

    /// Whether a statement broke `constraint`. Of a worker's error, Citus passes on only the message.
    pub fn broke(&self, constraint: &str) -> bool {
        let Self::Database(error) = self else { return false };
        error.as_database_error().is_some_and(|error| error.message().contains(constraint))
    }

    /// Postgres ended the transaction to break a deadlock, so running it again is right.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, Self::Database(error) if sql_state(error) == "40P01")
    }

    /// What the caller is told. Logs the cause where that is not the caller's doing.
    pub fn problem(&self) -> Problem {
        let internal = "the server failed; its log has the cause under this answer's x-request-id";
        let (status, detail) = match self {
            Self::Invalid(detail) => (StatusCode::BAD_REQUEST, detail.as_str()),
            Self::Unauthenticated(detail) => (StatusCode::UNAUTHORIZED, detail.as_str()),
            Self::Forbidden(detail) => (StatusCode::FORBIDDEN, detail.as_str()),
            Self::NotFound(detail) => (StatusCode::NOT_FOUND, detail.as_str()),
            Self::Conflict(detail) => (StatusCode::CONFLICT, detail.as_str()),
            Self::TooLarge(detail) => (StatusCode::PAYLOAD_TOO_LARGE, detail.as_str()),
            Self::Throttled { detail, .. } => (StatusCode::TOO_MANY_REQUESTS, detail.as_str()),
            Self::Database(error) => explain(error).unwrap_or((StatusCode::INTERNAL_SERVER_ERROR, internal)),
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, internal),
        };
        if status.is_server_error() {
            tracing::error!(cause = format!("{self:#}"), "request failed");
        }
        problem(status, detail)
    }
}

fn sql_state(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

fn explain(error: &sqlx::Error) -> Option<(StatusCode, &'static str)> {
    let away = (StatusCode::SERVICE_UNAVAILABLE, "the database is away or busy; try again shortly");
    if matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed) {
        return Some(away);
    }
    let state = sql_state(error);
    match (state.as_str(), state.get(..2)?) {
        ("57014", _) => Some((StatusCode::BAD_REQUEST, "the query passed the time limit; narrow its period")),
        ("23505" | "23P01", _) => Some((StatusCode::CONFLICT, "that clashes with something that exists")),
        (_, "22") => Some((StatusCode::BAD_REQUEST, "a value is out of range or holds a NUL character")),
        (_, "08" | "40" | "53" | "57") => Some(away),
        _ => None,
    }
}

pub fn problem(status: StatusCode, detail: &str) -> Problem {
    let title = status.canonical_reason().unwrap_or_default().into();
    Problem { title, status: status.as_u16(), detail: detail.into() }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, PROBLEM_TYPE)], Json(self)).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = self.problem().into_response();
        let (name, value) = match (self, response.status()) {
            (Self::Throttled { retry_seconds, .. }, _) => (header::RETRY_AFTER, retry_seconds.into()),
            (_, StatusCode::SERVICE_UNAVAILABLE) => (header::RETRY_AFTER, HeaderValue::from(1)),
            (_, StatusCode::UNAUTHORIZED) => (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}
