//! Refusals as HTTP responses.

use agentrun_protocol::wire::{Code, REFUSAL_HEADER, Refusal};
use axum::Json;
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
