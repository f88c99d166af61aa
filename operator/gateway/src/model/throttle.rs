//! Makes a run's call wait in its endpoint's [`Line`], and shows a long wait.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrun_crds::{AgentRun, Cause, ModelEndpoint, ModelEndpointSpec, Reason, SecretKeyRef};
use agentrun_protocol::retry_after;
use agentrun_service::cache::lock;
use agentrun_service::metrics::{self, Counter, Gauge, Timer};
use kube::{Api, ResourceExt};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use url::Url;

use super::line::{Line, Permit, WAITING};
use super::pace::LONGEST_GUESS;
use crate::auth::Attempt;
use crate::error::Result;
use crate::runs::Slot;
use crate::{Gateway, auth, drain, status};

/// `runs/NAMESPACE/NAME`, or the same under `batches`.
const OWNER_PARTS: usize = 3;
/// A wait shows in the run's status once it has lasted this long.
const LONG_WAIT: Duration = Duration::from_secs(10);
/// How old the limit of an endpoint in use may be, and how long a read of it may take.
const LIMIT_LIFETIME: Duration = Duration::from_secs(3);
/// No pause outlasts this, so forgetting a line never cuts one short.
const UNUSED: Duration = retry_after::LONGEST.saturating_mul(2);

static CALLS_WAITING: Gauge<0> =
    Gauge::new("agentrun_model_calls_waiting", "Model calls that are waiting for their turn.", []);
static QUEUE_TIME: Timer<0> = Timer::new("agentrun_model_queue_seconds", "How long a call waited for its turn.", []);
static PAUSES: Counter<0> = Counter::new("agentrun_model_pauses_total", "Pauses of a model after a refusal.", []);

pub fn start_metrics() {
    PAUSES.add([], 0.0);
    metrics::before_scrape(|| CALLS_WAITING.set([([], WAITING.load(Ordering::Relaxed) as f64)]));
}

/// Which runs wait together. It has the namespace, so that nobody can slow another tenant by naming its server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    namespace: String,
    server: Server,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Server {
    Endpoint(String),
    Bare(Url, Option<SecretKeyRef>),
}

impl Key {
    fn of(run: &AgentRun, url: &Url) -> Self {
        let model = run.spec.model.as_ref();
        let server = match model.and_then(|model| model.endpoint_ref.as_ref()) {
            Some(to) => Server::Endpoint(to.name.clone()),
            None => Server::Bare(url.clone(), model.and_then(|model| model.api_key_secret_ref.clone())),
        };
        Self { namespace: run.namespace().unwrap_or_default(), server }
    }
}

#[derive(Default)]
pub struct Lines(Mutex<HashMap<Key, Entry>>);

struct Entry {
    line: Arc<Line>,
    first_read: Arc<OnceCell<()>>,
    /// When a call last had the limit read, which is nearly when the line was last used.
    read: Instant,
}

fn limit(endpoint: &ModelEndpointSpec) -> Option<usize> {
    endpoint.max_concurrency.map(|limit| limit.max(1).unsigned_abs() as usize)
}

/// The line, with a limit that follows the ModelEndpoint. Only a new line waits for the API server, so that an outage
/// of that slows no call. Until it answers, the limit is the one that the run began with.
async fn line(gateway: &Gateway, key: &Key, pinned: &ModelEndpointSpec) -> Arc<Line> {
    let (line, first_read, is_stale) = {
        let (mut lines, now) = (lock(&gateway.providers.lines.0), Instant::now());
        if lines.len() == lines.capacity() {
            lines.retain(|_, entry| Arc::strong_count(&entry.line) > 1 || now < entry.read + UNUSED);
        }
        let new = || Entry { line: Arc::new(Line::new(limit(pinned))), first_read: Arc::default(), read: now };
        let entry = lines.entry(key.clone()).or_insert_with(new);
        let is_stale = now >= entry.read + LIMIT_LIFETIME;
        if is_stale {
            entry.read = now;
        }
        (entry.line.clone(), entry.first_read.clone(), is_stale)
    };
    let read = || read_limit(gateway.client.clone(), key.clone(), line.clone());
    first_read.get_or_init(read).await;
    if is_stale {
        tokio::spawn(read());
    }
    line
}

/// An endpoint that was deleted, or can't be read, keeps its last limit.
async fn read_limit(client: kube::Client, key: Key, line: Arc<Line>) {
    let Server::Endpoint(name) = &key.server else { return };
    let api = Api::<ModelEndpoint>::namespaced(client, &key.namespace);
    match async { anyhow::Ok(timeout(LIMIT_LIFETIME, api.get_opt(name)).await??) }.await {
        Ok(Some(endpoint)) => line.set_limit(limit(&endpoint.spec)),
        Ok(None) => {}
        Err(error) => tracing::warn!(%error, key.namespace, endpoint = name, "can't read maxConcurrency"),
    }
}

fn is_ours(obstacle: &Cause) -> bool {
    matches!(obstacle.reason, Reason::ModelBusy | Reason::RateLimited)
}

/// It holds no number that changes by itself, since each change would be a write to every waiting run.
fn obstacle(line: &Line) -> Cause {
    match line.binding_limit() {
        Some(limit) => Cause::new(
            Reason::ModelBusy,
            format!("Model calls are waiting for their turn, since the ModelEndpoint's maxConcurrency is {limit}."),
        ),
        None => Cause::new(
            Reason::RateLimited,
            "Model calls are waiting for their turn, since the provider is rate limiting or overloaded.",
        ),
    }
}

/// The run at the top, or the batch: scorers and judges keep their data in its folder too.
fn owner(run: &AgentRun) -> String {
    let folder = run.state().data_path.as_deref().unwrap_or_default();
    folder.split('/').take(OWNER_PARTS).collect::<Vec<_>>().join("/")
}

async fn ended(slot: &Slot) {
    // The slot holds the sender, so this can't fail.
    let _ = slot.changes().wait_for(Option::is_none).await;
}

/// Waits without a bound. Both of its refusals are ones that a runner repeats for free.
pub async fn wait(
    gateway: &Gateway,
    attempt: &Attempt,
    endpoint: &ModelEndpointSpec,
    url: &Url,
    model: &str,
) -> Result<Permit> {
    let (Attempt { run, slot }, began) = (attempt, Instant::now());
    let key = Key::of(run, url);
    let own = line(gateway, &key, endpoint).await;
    let owner = owner(run);
    let keep_limit_fresh = async {
        loop {
            sleep(LIMIT_LIFETIME).await;
            line(gateway, &key, endpoint).await;
        }
    };
    let show = async {
        loop {
            sleep(LONG_WAIT).await;
            status::set_obstacle(gateway, slot, obstacle(&own)).await;
        }
    };
    let permit = tokio::select! {
        biased;
        () = gateway.drain.begun() => return Err(drain::stopping()),
        // A caller whose request is still partly unread can hang up unnoticed.
        () = ended(slot) => return Err(auth::unassigned()),
        permit = own.enter(model, &owner) => permit,
        never = keep_limit_fresh => never,
        never = show => never,
    };
    QUEUE_TIME.observe([], began.elapsed());
    // It stays from one long wait to the next, or a long queue would cost four status writes a call.
    if began.elapsed() < LONG_WAIT {
        status::clear_obstacle(gateway, slot, is_ours).await;
    }
    Ok(permit)
}

/// Spent credit is a 429 too, and only the runner can tell. Its run then ends, and the others should learn the same
/// at once, and not one in every pause.
pub fn report(permit: &Permit, slot: &Arc<Slot>, response: &reqwest::Response) {
    let Some(given_up) = permit.report(response.status(), response.headers()) else { return };
    PAUSES.add([], 1.0);
    let slot = slot.clone();
    tokio::spawn(async move { timeout(LONGEST_GUESS, ended(&slot)).await.map(|()| given_up()) });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn key(namespace: &str, model: &Value) -> Key {
        let mut run = AgentRun::default();
        (run.metadata.namespace, run.spec.model) =
            (Some(namespace.into()), serde_json::from_value(json!(model)).unwrap());
        let base_url = model["baseUrl"].as_str().unwrap_or("http://llm").into();
        Key::of(&run, &crate::model::endpoint::url(&ModelEndpointSpec { base_url, ..Default::default() }).unwrap())
    }

    #[test]
    fn runs_wait_together_only_within_a_namespace_and_for_one_server_and_key() {
        let bare = |url, secret| json!({"name": "m", "baseUrl": url, "apiKeySecretRef": {"name": secret, "key": "k"}});
        let named = |name| json!({"name": "m", "endpointRef": {"name": name}});
        assert_eq!(key("a", &bare("http://llm", "s")), key("a", &bare("http://LLM:80/v1/", "s")));
        let models =
            [bare("http://llm", "s"), bare("http://llm", "t"), bare("http://other", "s"), named("x"), named("y")];
        let keys = ["a", "b"].into_iter().flat_map(|namespace| models.iter().map(move |model| key(namespace, model)));
        assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), 2 * models.len());
    }
}
