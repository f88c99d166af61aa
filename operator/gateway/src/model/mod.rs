//! Forwards a runner's request to its run's provider. The address and the key are added here.

pub mod endpoint;
mod line;
mod pace;
mod queue;
mod redact;
pub mod throttle;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use agentrun_crds::{Cause, MAX_MESSAGE_BYTES, ModelEndpointSpec, Reason, SecretKeyRef};
use agentrun_protocol::text;
use agentrun_protocol::wire::{Code, MAX_MODEL_REQUEST_BYTES};
use agentrun_service::secrets;
use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, HeaderName, HeaderValue};
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};
use serde_json::value::RawValue;
use url::Url;

use self::line::Permit;
use self::redact::Redactor;
use crate::auth::Attempt;
use crate::error::{Error, Result, refuse};
use crate::limits::Quota;
use crate::outbound::{Failure, Outbound};
use crate::store::fault;
use crate::{Gateway, Shared, status};
use agentrun_service::cache::Cache;

/// A reasoning model, or a local one reading a long prompt, can be silent for minutes.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a rotated key may still be used.
const KEY_LIFETIME: Duration = Duration::from_secs(10);
/// Local servers take any word as a key, and blanking a word such as `EMPTY` would damage replies.
const MIN_SECRET_BYTES: usize = 12;
const PASSED_HEADERS: [&str; 4] = ["content-type", "retry-after", "retry-after-ms", "x-should-retry"];

/// How long a client keeps its connections.
const CLIENT_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Providers {
    /// By route and CA bundle, so that trusting a CA for one endpoint trusts it for no other.
    clients: Cache<(bool, Option<String>), reqwest::Client>,
    keys: Cache<(String, SecretKeyRef), SecretString>,
    lines: throttle::Lines,
}

type Secrets<'a> = HashMap<&'a SecretKeyRef, SecretString>;

impl Default for Providers {
    fn default() -> Self {
        Self { clients: Cache::new(CLIENT_LIFETIME), keys: Cache::new(KEY_LIFETIME), lines: Default::default() }
    }
}

async fn client_for(gateway: &Gateway, endpoint: &ModelEndpointSpec, url: &Url) -> Result<reqwest::Client> {
    let host = url.host().ok_or_else(|| refuse(Code::Invalid, "baseUrl has no host"))?.to_owned();
    let proxied = gateway.outbound.route_model(&host).await.map_err(|why| barred(&host, why))?;
    let (clients, key) = (&gateway.providers.clients, (proxied, endpoint.ca_bundle.clone()));
    if let Some(known) = clients.get(&key) {
        return Ok(known);
    }
    let built = client(&gateway.outbound, proxied, key.1.as_deref());
    let built = built.map_err(|error| refuse(Code::Invalid, format!("caBundle: {error:#}")))?;
    clients.insert(key, built.clone());
    Ok(built)
}

fn client(outbound: &Outbound, proxied: bool, ca_bundle: Option<&str>) -> anyhow::Result<reqwest::Client> {
    let builder = outbound
        .model_client(proxied)?
        .tls_certs_merge(reqwest::Certificate::from_pem_bundle(ca_bundle.unwrap_or_default().as_bytes())?)
        // A redirect would take the key to a host that the run did not name.
        .redirect(reqwest::redirect::Policy::none())
        .read_timeout(SILENCE_TIMEOUT)
        .user_agent(concat!("agentrun/", env!("CARGO_PKG_VERSION")));
    Ok(builder.build()?)
}

pub async fn forward(
    State(gateway): Shared,
    Extension(quota): Extension<Arc<Quota>>,
    attempt: Attempt,
    body: Body,
) -> Result<Response> {
    let endpoint = attempt.run.state().resolved.as_ref().and_then(|resolved| resolved.endpoint.as_ref());
    let (Some(model), Some(endpoint)) = (&attempt.run.spec.model, endpoint) else {
        return Err(refuse(Code::Forbidden, "this run has no model"));
    };
    let url = endpoint::url(endpoint).map_err(|error| refuse(Code::Invalid, format!("baseUrl: {error}")))?;
    // The body is read only afterwards, or one endpoint's queue could fill the memory that all requests share.
    let permit = throttle::wait(&gateway, &attempt, endpoint, &url).await?;
    let body = quota.read_body(body, MAX_MODEL_REQUEST_BYTES, "a model request").await?;
    check_model(&body, &model.name)?;

    let secrets = read_secrets(&gateway, &attempt, endpoint).await?;
    let request =
        client_for(&gateway, endpoint, &url).await?.post(url).headers(headers(endpoint, &secrets)?).body(body);
    let worth_hiding = secrets.values().map(ExposeSecret::expose_secret).filter(|key| key.len() >= MIN_SECRET_BYTES);
    let redactors = worth_hiding.map(Redactor::new).collect();
    let response = request.send().await.map_err(unreachable);
    let response = response.inspect(|response| throttle::report(&permit, &attempt.slot, response));
    let unreached = response.as_ref().err().filter(|error| error.0.code == Code::Unreachable);
    let obstacle = unreached
        .map(|error| Cause::new(Reason::ModelUnreachable, text::one_line(&error.0.message, MAX_MESSAGE_BYTES)));
    match obstacle {
        Some(obstacle) => status::set_obstacle(&gateway, &attempt.slot, obstacle).await,
        None => {
            status::clear_obstacle(&gateway, &attempt.slot, |obstacle| obstacle.reason == Reason::ModelUnreachable)
                .await
        }
    }
    Ok(relay(response?, redactors, permit))
}

/// A Secret that goes missing holds the run up, and shows in its status, until it is back.
async fn read_secrets<'a>(
    gateway: &Gateway,
    attempt: &Attempt,
    endpoint: &'a ModelEndpointSpec,
) -> Result<Secrets<'a>> {
    let (mut all, keys) = (Secrets::new(), &gateway.providers.keys);
    for to in endpoint.secret_refs() {
        let id = (attempt.run.namespace().unwrap_or_default(), to.clone());
        let found = match keys.get(&id) {
            Some(key) => Ok(key),
            None => secrets::read(&gateway.client, &id.0, to).await?.inspect(|key| keys.insert(id, key.clone())),
        };
        match found {
            Ok(key) => all.insert(to, key),
            Err(cause) => {
                status::set_obstacle(gateway, &attempt.slot, cause.clone()).await;
                return Err(refuse(Code::Unavailable, cause.message));
            }
        };
    }
    // Only a response shows that the provider is back.
    let is_about_secrets = |obstacle: &Cause| {
        obstacle.reason != Reason::ModelUnreachable && !fault::is_ours(obstacle) && !throttle::is_ours(obstacle)
    };
    status::clear_obstacle(gateway, &attempt.slot, is_about_secrets).await;
    Ok(all)
}

fn headers(endpoint: &ModelEndpointSpec, secrets: &Secrets) -> Result<HeaderMap> {
    let secret = |to: &Option<SecretKeyRef>| secrets.get(to.as_ref()?).map(ExposeSecret::expose_secret);
    let standard = endpoint::headers(endpoint, secret(&endpoint.api_key_secret_ref));
    let own = endpoint.headers.iter().flatten();
    let own =
        own.map(|header| (&*header.name, header.value.as_deref().or(secret(&header.secret_ref)).unwrap_or_default()));
    let mut all = HeaderMap::new();
    for (name, value) in standard.iter().map(|(name, value)| (*name, value.as_str())).chain(own) {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(refuse(Code::Invalid, format!("the header {name} is not valid")));
        };
        value.set_sensitive(true);
        all.insert(name, value);
    }
    Ok(all)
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

fn barred(host: impl Display, why: impl Display) -> Error {
    refuse(Code::Forbidden, format!("the gateway may not call the model server {host}: {why}"))
}

fn unreachable(error: reqwest::Error) -> Error {
    let host = error.url().map(|url| url.authority().to_owned()).unwrap_or_default();
    // The URL is left out, because its query may hold a key.
    let causes = anyhow::Error::from(error.without_url());
    if let Some(Failure::Barred(why)) = causes.chain().find_map(|cause| cause.downcast_ref()) {
        return barred(host, why);
    }
    let cause = causes.root_cause().to_string();
    // Trying again won't make a certificate good.
    if cause.contains("invalid peer certificate") {
        return refuse(
            Code::Forbidden,
            format!(
                "the model server {host} is not trusted ({cause}); for a private CA, set caBundle in a ModelEndpoint"
            ),
        );
    }
    refuse(Code::Unreachable, format!("the gateway can't reach the model server {host}: {cause}"))
}

/// The permit lasts until the stream ends, breaks, or is dropped because the caller has left.
fn relay(upstream: reqwest::Response, redactors: Vec<Redactor>, permit: Permit) -> Response {
    let (status, mut headers) = (upstream.status(), HeaderMap::new());
    for name in PASSED_HEADERS {
        headers.extend(upstream.headers().get(name).map(|value| (HeaderName::from_static(name), value.clone())));
    }
    let chunks = stream::try_unfold(Some((upstream, redactors, permit)), |state| async {
        let Some((mut upstream, mut redactors, permit)) = state else { return reqwest::Result::Ok(None) };
        Ok(Some(match upstream.chunk().await? {
            Some(chunk) => {
                (redactors.iter_mut().fold(chunk, |chunk, r| r.push(chunk)), Some((upstream, redactors, permit)))
            }
            None => (redactors.into_iter().fold(Bytes::new(), |rest, redactor| redactor.finish(rest)), None),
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
