//! Stopping without making anyone pay for a model call twice.
//!
//! Every other request is free to repeat, so only model calls are waited for. The kubelet bounds the wait.

use std::sync::Arc;
use std::time::Duration;

use agentrun_protocol::wire::Code;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use tokio::sync::watch;

use crate::error::refuse;

/// A body is dropped when its last bytes are queued, a moment before they are sent.
const LINGER: Duration = Duration::from_millis(500);

/// Whether the gateway is stopping. Each model call in flight holds a receiver.
#[derive(Default)]
pub struct Drain(watch::Sender<bool>);

impl Drain {
    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn finish(&self) {
        self.0.send_replace(true);
        if let calls @ 1.. = self.0.receiver_count() {
            tracing::info!(calls, "waiting for model calls");
            self.0.closed().await;
            tokio::time::sleep(LINGER).await;
        }
    }
}

/// Wraps a model call.
pub async fn track(State(gateway): State<Arc<crate::Gateway>>, request: Request, next: Next) -> Response {
    let call = gateway.drain.0.subscribe();
    if *call.borrow() {
        // The runner's next connection goes to a gateway that is ready.
        let close = [(header::CONNECTION, HeaderValue::from_static("close"))];
        return (close, refuse(Code::Unavailable, "this gateway is stopping")).into_response();
    }
    next.run(request).await.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &call;
            frame
        }))
    })
}
