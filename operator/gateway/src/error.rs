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

/// A path begins with the protocol's version. A bare 404 would pass for an outage, and be retried for ever.
pub async fn unknown_path() -> Error {
    let release = env!("CARGO_PKG_VERSION");
    let message = format!(
        "this gateway (agentrun {release}) speaks protocol v1 and does not know this request: use a runner image \
         and a CLI of the gateway's release"
    );
    refuse(Code::NotFound, message)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        crate::telemetry::refused(&self.0);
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

#[cfg(test)]
mod tests {
    use agentrun_protocol::client::Client;

    #[tokio::test]
    async fn a_runner_of_another_protocol_is_told_so_and_does_not_try_again() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let token = tempfile::NamedTempFile::new().unwrap();
        let client = Client::new(listener.local_addr().unwrap().to_string(), token.path());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(super::unknown_path)).into_future());
        let answer = tokio::time::timeout(std::time::Duration::from_secs(60), client.assignment()).await;
        assert!(answer.unwrap().unwrap_err().to_string().contains("speaks protocol v1"));
    }
}
