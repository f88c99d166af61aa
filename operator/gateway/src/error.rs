//! Refusals as HTTP responses.

use agentrun_protocol::wire::{Code, REFUSAL_HEADER, Refusal};
use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};

#[derive(Debug)]
pub struct Error(pub Refusal);

pub type Result<T> = std::result::Result<T, Error>;

pub fn refuse(code: Code, message: impl Into<String>) -> Error {
    Error(Refusal::new(code, message))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.0.code.status(), [(REFUSAL_HEADER, "1")], Json(self.0)).into_response()
    }
}

/// The details of the gateway's own troubles go to its log, and not to a sandbox.
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        tracing::warn!(%error, "the API server failed");
        refuse(Code::Unavailable, "the gateway can't use the API server at the moment")
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        tracing::warn!(%error, "the store failed");
        refuse(Code::Unavailable, "the gateway can't use its store at the moment")
    }
}

/// A whole request body. One that breaks off is worth sending again; one that is too large is not.
pub async fn read_body(body: Body, max_bytes: usize, what: &str) -> Result<Bytes> {
    axum::body::to_bytes(body, max_bytes).await.map_err(|error| {
        if error.into_inner().is::<http_body_util::LengthLimitError>() {
            refuse(Code::TooLarge, format!("{what} may have at most {} MiB", max_bytes >> 20))
        } else {
            refuse(Code::Unavailable, format!("{what} broke off"))
        }
    })
}
