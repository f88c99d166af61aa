//! Forwards a runner's request to its run's provider. The address and the key are added here.

use std::collections::BTreeMap;
use std::time::Duration;

use agentrun_crds::{ModelEndpointSpec, Protocol, SecretKeyRef};
use agentrun_protocol::wire::{Code, MAX_MODEL_REQUEST_BYTES};
use agentrun_service::secrets;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use futures::stream;
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};
use serde_json::value::RawValue;
use url::Url;

use crate::auth::Attempt;
use crate::cache::Cache;
use crate::error::{Error, Result, read_body, refuse};
use crate::redact::Redactor;
use crate::{Gateway, Shared, status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A reasoning model, or a local one reading a long prompt, can be silent for minutes.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a rotated key may still be used.
const KEY_LIFETIME: Duration = Duration::from_secs(10);
/// Local servers take any word as a key, and blanking a word such as `EMPTY` would damage replies.
const MIN_SECRET_BYTES: usize = 12;
const PASSED_HEADERS: [&str; 4] = ["content-type", "retry-after", "retry-after-ms", "x-should-retry"];

pub struct Providers {
    http: reqwest::Client,
    keys: Cache<(String, SecretKeyRef), SecretString>,
}

impl Providers {
    pub fn new() -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            // A redirect would take the key to a host that the run did not name.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .user_agent(concat!("agentrun/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { http, keys: Cache::new(KEY_LIFETIME) })
    }
}

pub async fn forward(State(gateway): Shared, attempt: Attempt, body: Body) -> Result<Response> {
    let body = read_body(body, MAX_MODEL_REQUEST_BYTES, "a model request").await?;
    check_model(&body, &attempt.run.spec.model.name)?;
    let resolved = attempt.run.state().resolved.as_ref();
    let endpoint = &resolved.ok_or_else(|| refuse(Code::Unassigned, "the run has no endpoint yet"))?.endpoint;

    let mut request = gateway.providers.http.post(url(endpoint)?).header(CONTENT_TYPE, "application/json").body(body);
    let mut redactor = Redactor::new("");
    if let Some(to) = &endpoint.api_key_secret_ref {
        let key = key(&gateway, &attempt, to).await?;
        request = request.bearer_auth(key.expose_secret());
        if key.expose_secret().len() >= MIN_SECRET_BYTES {
            redactor = Redactor::new(key.expose_secret());
        }
    }
    Ok(relay(request.send().await.map_err(unreachable)?, redactor))
}

/// A Secret that goes missing holds the run up, and shows in its status, until it is back.
async fn key(gateway: &Gateway, attempt: &Attempt, to: &SecretKeyRef) -> Result<SecretString> {
    let id = (attempt.run.namespace().unwrap_or_default(), to.clone());
    let key = match gateway.providers.keys.get(&id) {
        Some(key) => Ok(key),
        None => secrets::read(&gateway.client, &id.0, to)
            .await?
            .inspect(|key| gateway.providers.keys.insert(id, key.clone())),
    };
    status::set_obstacle(gateway, &attempt.slot, key.as_ref().err().cloned()).await;
    key.map_err(|cause| refuse(Code::Unavailable, cause.message))
}

fn url(endpoint: &ModelEndpointSpec) -> Result<Url> {
    let mut url = Url::parse(&endpoint.base_url).map_err(|error| refuse(Code::Invalid, format!("baseUrl: {error}")))?;
    let suffix = match endpoint.protocol.unwrap_or_default() {
        Protocol::OpenAIChat => "/chat/completions",
    };
    // People often paste the whole URL.
    let base = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{suffix}", base.strip_suffix(suffix).unwrap_or(base)));
    Ok(url)
}

/// Servers differ on repeated keys, and Go's match keys in any case, so exactly one spelling is let through.
fn check_model(body: &[u8], name: &str) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Request {
        model: String,
    }
    let invalid = |error: serde_json::Error| refuse(Code::Invalid, format!("not a model request: {error}"));
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body).map_err(invalid)?;
    let request: Request = serde_json::from_slice(body).map_err(invalid)?;
    if request.model != name || fields.keys().filter(|key| key.eq_ignore_ascii_case("model")).count() > 1 {
        return Err(refuse(Code::Forbidden, format!("this run may call only the model {name:?}")));
    }
    Ok(())
}

fn unreachable(error: reqwest::Error) -> Error {
    let host = error.url().map(|url| url.authority().to_owned()).unwrap_or_default();
    // The URL is left out, because its query may hold a key.
    let causes = anyhow::Error::from(error.without_url());
    refuse(Code::Unreachable, format!("the gateway can't reach the model server {host}: {}", causes.root_cause()))
}

fn relay(upstream: reqwest::Response, redactor: Redactor) -> Response {
    let (status, mut headers) = (upstream.status(), http::HeaderMap::new());
    for name in PASSED_HEADERS {
        headers.extend(upstream.headers().get(name).map(|value| (http::HeaderName::from_static(name), value.clone())));
    }
    let chunks = stream::try_unfold(Some((upstream, redactor)), |state| async {
        let Some((mut upstream, mut redactor)) = state else { return reqwest::Result::Ok(None) };
        Ok(Some(match upstream.chunk().await? {
            Some(chunk) => (redactor.push(chunk), Some((upstream, redactor))),
            None => (redactor.finish(), None),
        }))
    });
    let mut response = Response::new(Body::from_stream(chunks));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_the_query_kept() {
        let cases = [
            ("http://llm:8000/v1", "http://llm:8000/v1/chat/completions"),
            ("http://llm/v1/", "http://llm/v1/chat/completions"),
            ("http://llm/v1/chat/completions", "http://llm/v1/chat/completions"),
            ("https://llm/deployments/d?api-version=1", "https://llm/deployments/d/chat/completions?api-version=1"),
        ];
        for (base_url, expected) in cases {
            let endpoint = ModelEndpointSpec { base_url: base_url.into(), ..ModelEndpointSpec::default() };
            assert_eq!(url(&endpoint).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn a_request_cannot_pick_another_model() {
        assert!(check_model(br#"{"model":"small","messages":[{"model":"large"}]}"#, "small").is_ok());
        let others = [
            r#"{"model":"large"}"#,
            r#"{"model":"small","model":"large"}"#,
            r#"{"model":"small","Model":"large"}"#,
            "{}",
        ];
        for body in others {
            assert!(check_model(body.as_bytes(), "small").is_err(), "{body}");
        }
    }
}
