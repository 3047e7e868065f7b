//! A refusal by the API.

use http::StatusCode;
use outbound_policy::Invalid;
use schemars::JsonSchema;
use serde::Serialize;

use super::call::Reply;
use crate::gateway::Rejection;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// Whether the call is to be run again, from the start.
    #[serde(skip)]
    pub is_overtaken: bool,
    error: Detail,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Detail {
    code: &'static str,
    /// The cause, its place and its mend.
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, is_overtaken: false, error: Detail { code, message: message.to_string() } }
    }

    pub fn into_reply(self) -> Reply<Vec<u8>> {
        Reply {
            status: self.status,
            etag: None,
            body: serde_json::to_vec(&self).unwrap_or_default(),
        }
    }

    pub fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error)
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let (status, code) = match rejection {
            Rejection::Invalid(invalid) => return invalid.into(),
            Rejection::Wasm(_) => (StatusCode::BAD_REQUEST, "invalid-wasm"),
            Rejection::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
            Rejection::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Rejection::Precondition => (StatusCode::PRECONDITION_FAILED, "precondition-failed"),
            Rejection::Unwritable(_) => (StatusCode::SERVICE_UNAVAILABLE, "state-unwritable"),
            Rejection::TooMany(_) => (StatusCode::TOO_MANY_REQUESTS, "too-many"),
            Rejection::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Rejection::Unavailable(_) | Rejection::Overtaken => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
        };
        Self {
            is_overtaken: matches!(rejection, Rejection::Overtaken),
            ..Self::new(status, code, rejection)
        }
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        if invalid.place.steps().is_empty() {
            Self::invalid(invalid.message)
        } else {
            Self::invalid(invalid)
        }
    }
}
