//! The runner's side of [`wire`](crate::wire).
//!
//! Every call waits out a gateway that is down or restarting, for as long as that takes: the controller,
//! not the pod, decides when a run has waited too long.

use std::path::PathBuf;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::assignment::Assignment;
use crate::journal::{self, Record};
use crate::wire::{self, Code, Refusal};

/// Longer than a long poll. Model calls have no such limit: the gateway times the provider.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(wire::LONG_POLL_SECONDS + 35);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Journal(#[from] journal::ReadError),
    #[error("the gateway's answer makes no sense to this runner: {0}")]
    Malformed(#[from] serde_json::Error),
    /// Always retried, so callers don't see it.
    #[error("can't reach the gateway: {0}")]
    Outage(String),
}

impl Error {
    fn outage(error: impl std::error::Error) -> Self {
        Self::Outage(error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")))
    }

    /// A token may be in rotation, and a gateway's view of the run may lag, so those refusals pass too.
    fn will_pass(&self) -> bool {
        match self {
            Self::Outage(_) => true,
            Self::Refused(r) => matches!(r.code, Code::Unauthenticated | Code::Unassigned | Code::Unavailable),
            Self::Journal(_) | Self::Malformed(_) => false,
        }
    }
}

#[derive(Clone)]
pub struct Client {
    http: legacy::Client<HttpConnector, Full<Bytes>>,
    address: String,
    token_file: PathBuf,
}

impl Client {
    pub fn new(address: impl Into<String>, token_file: impl Into<PathBuf>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(3)));
        // A gateway that vanishes with its node sends no reset, and a model call may be silent for minutes.
        connector.set_keepalive(Some(Duration::from_secs(15)));
        connector.set_keepalive_interval(Some(Duration::from_secs(5)));
        connector.set_keepalive_retries(Some(4));
        let http = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Self { http, address: address.into(), token_file: token_file.into() }
    }

    /// Waits until this pod has work.
    pub async fn assignment(&self) -> Result<Assignment, Error> {
        loop {
            let (status, body) = self.exchange(Method::GET, wire::ASSIGNMENT_PATH, Bytes::new()).await?;
            if status != StatusCode::NO_CONTENT {
                return Ok(serde_json::from_slice(&body)?);
            }
        }
    }

    /// All records from number `from` on.
    pub async fn read_journal(&self, from: u64) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        loop {
            let next = from + records.len() as u64;
            let path = format!("{}?from={next}", wire::JOURNAL_PATH);
            let (_, page) = self.exchange(Method::GET, &path, Bytes::new()).await?;
            if page.is_empty() {
                return Ok(records);
            }
            records.extend(journal::parse(&page, next)?);
        }
    }

    /// Returns once the record is durable. Sending the same bytes again is harmless.
    pub async fn append(&self, record: &Record) -> Result<(), Error> {
        let path = format!("{}/{}", wire::JOURNAL_PATH, record.seq);
        self.exchange(Method::PUT, &path, serde_json::to_vec(record)?.into()).await.map(drop)
    }

    /// The provider's response, whatever its status.
    pub async fn model(&self, request: Bytes) -> Result<Response<Incoming>, Error> {
        patiently(|| self.send(Method::POST, wire::MODEL_PATH, request.clone())).await
    }

    async fn exchange(&self, method: Method, path: &str, body: Bytes) -> Result<(StatusCode, Bytes), Error> {
        let once = || async {
            let (head, body) = self.send(method.clone(), path, body.clone()).await?.into_parts();
            if !head.status.is_success() {
                return Err(Error::Outage(format!("{path} answered {}", head.status)));
            }
            Ok((head.status, body.collect().await.map_err(Error::outage)?.to_bytes()))
        };
        patiently(|| async { tokio::time::timeout(EXCHANGE_TIMEOUT, once()).await.map_err(Error::outage)? }).await
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Incoming>, Error> {
        // The kubelet replaces the file before the token expires.
        let token = std::fs::read_to_string(&self.token_file)
            .map_err(|error| Error::Outage(format!("can't read {}: {error}", self.token_file.display())))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .header(header::AUTHORIZATION, format!("Bearer {}", token.trim()))
            .body(Full::new(body))
            .map_err(Error::outage)?;
        let response = self.http.request(request).await.map_err(Error::outage)?;
        if !response.headers().contains_key(wire::REFUSAL_HEADER) {
            return Ok(response);
        }
        let body = response.into_body().collect().await.map_err(Error::outage)?.to_bytes();
        Err(serde_json::from_slice::<Refusal>(&body)?.into())
    }
}

async fn patiently<T, F: Future<Output = Result<T, Error>>>(call: impl FnMut() -> F) -> Result<T, Error> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(3))
        .with_jitter()
        .without_max_times();
    call.retry(backoff)
        .when(Error::will_pass)
        .notify(|error, _| tracing::warn!(%error, "waiting for the gateway"))
        .await
}
