//! Why a request fails, and what the client is told.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use cache_runtime::Rejected;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// It is `Clone`, so that the callers who wait for a load can share its error.
#[derive(Clone, Debug)]
pub enum Failure {
    Invalid(&'static str),
    NotFound,
    SoldOut,
    TooManyRequests(Rejected),
    Refused(Rejected),
    Internal(Arc<dyn std::error::Error + Send + Sync>),
}

/// This conversion is what lets the guards refuse a cached function's load.
impl From<Rejected> for Failure {
    fn from(rejected: Rejected) -> Self {
        Self::Refused(rejected)
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        Self::Internal(Arc::new(error))
    }
}

impl From<cache_runtime::Error> for Failure {
    fn from(error: cache_runtime::Error) -> Self {
        Self::Internal(Arc::new(error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(rule) => (StatusCode::BAD_REQUEST, rule).into_response(),
            Self::NotFound => (StatusCode::NOT_FOUND, "no such product").into_response(),
            Self::SoldOut => (StatusCode::CONFLICT, "sold out").into_response(),
            Self::TooManyRequests(why) => come_back_later(StatusCode::TOO_MANY_REQUESTS, &why),
            Self::Refused(why) => come_back_later(StatusCode::SERVICE_UNAVAILABLE, &why),
            Self::Internal(error) => {
                tracing::error!(%error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}

fn come_back_later(status: StatusCode, why: &Rejected) -> Response {
    let seconds = why.retry_after().as_millis().div_ceil(1000);
    (status, [(RETRY_AFTER, seconds.to_string())], why.to_string()).into_response()
}
