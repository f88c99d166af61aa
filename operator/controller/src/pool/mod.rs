//! The SandboxProfile reconciler, which keeps each profile's warm pods. `run::take` is how one leaves its pool.

mod decide;
mod design;
mod fill;

use std::sync::Arc;
use std::time::Duration;

use agentrun_crds::{Cause, MAX_MESSAGE_BYTES, Reason, SandboxProfile, labels};
use agentrun_protocol::text;
use agentrun_service::cache::Cache;
use agentrun_service::config::Scope;
use agentrun_service::status;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::Store;
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Resource, ResourceExt};

pub use self::design::Design;
use crate::context::{Context, Error, FIELD_MANAGER, Hindrance};
use crate::index::Indexed;
use crate::{conditions, events, names, reconcile};

/// What a pool waits for, such as room in a quota or the end of a backoff, sends no event.
const RECHECK: Duration = Duration::from_secs(5);
const PASS_DEADLINE: Duration = Duration::from_secs(60);
/// How long a pod's replacement waits, so that the run which took it need not share the API server and the node.
const HEAD_START: Duration = Duration::from_millis(150);

type Guarded = DeserializeGuard<SandboxProfile>;

struct Reconciler {
    context: Arc<Context>,
    idle: Indexed<Pod>,
    policies: Store<NetworkPolicy>,
    /// By pool, the pods that were created and that the cache has yet to show.
    unseen: Arc<fill::Unseen>,
    /// Pods whose claims exist, by UID.
    furnished: Cache<String, ()>,
}

/// The value of [`labels::POOL`].
pub fn label(namespace: &str, profile: &str) -> String {
    names::hash(&format!("{namespace}/{profile}"))
}

/// Gives the cache of warm pods that no run has taken, and a future that reconciles one scope's pools for ever.
pub fn control(
    context: Arc<Context>,
    scope: &Scope,
    policies: Store<NetworkPolicy>,
) -> (Indexed<Pod>, impl Future<Output = ()> + use<>) {
    let pods = watcher(scope.api::<Pod>(&context.client), watcher::Config::default().labels(labels::POOL));
    let (idle, pod_events) = Indexed::new(labels::POOL, pods.default_backoff());
    let unseen = Arc::<fill::Unseen>::default();
    let controller = Controller::new(scope.api::<Guarded>(&context.client), watcher::Config::default())
        .owns_stream(shown(pod_events.touched_objects(), unseen.clone()))
        .with_config(controller::Config::default().concurrency(4));
    let reconciler = Reconciler { context, idle: idle.clone(), policies, unseen, furnished: Cache::new(PASS_DEADLINE) };
    let pass = |profile: Arc<Guarded>, reconciler: Arc<Reconciler>| async move {
        reconcile::guarded(&reconciler.context, &profile, PASS_DEADLINE, |profile| reconciler.pass(profile)).await
    };
    (idle, controller.run(pass, reconcile::retry, Arc::new(reconciler)).for_each(reconcile::log_watch_failure))
}

fn shown(
    pods: impl Stream<Item = watcher::Result<Pod>>,
    unseen: Arc<fill::Unseen>,
) -> impl Stream<Item = watcher::Result<Pod>> {
    pods.inspect(move |pod| pod.iter().for_each(|pod| unseen.forget(&pod.name_any())))
}

impl Reconciler {
    async fn pass(&self, profile: &SandboxProfile) -> Result<Action, Error> {
        if profile.metadata.deletion_timestamp.is_some() {
            return Ok(Action::await_change());
        }
        // It fails only while the controller is shutting down.
        let _ = tokio::join!(self.idle.store.wait_until_ready(), self.policies.wait_until_ready());
        let idle = self.idle.labelled(&label(&profile.namespace().unwrap_or_default(), &profile.name_any())).len();
        let was_ready = profile.status.as_ref().and_then(|status| status.ready).unwrap_or(0);
        if idle < was_ready.unsigned_abs() as usize {
            tokio::time::sleep(HEAD_START).await;
        }
        let mut ready = 0;
        let trouble = Hindrance::split(self.fill(profile, &mut ready).await)?.err();
        self.publish(profile, ready, trouble).await?;
        Ok(if profile.spec.warm > Some(0) { Action::requeue(RECHECK) } else { Action::await_change() })
    }

    async fn publish(&self, profile: &SandboxProfile, ready: usize, trouble: Option<Cause>) -> kube::Result<()> {
        let (old, generation, is_well) =
            (profile.status.clone().unwrap_or_default(), profile.metadata.generation, trouble.is_none());
        let cause = trouble.unwrap_or_else(|| Cause::new(Reason::Available, "Runs can use the profile."));
        let cause = Cause::new(cause.reason, text::one_line(&cause.message, MAX_MESSAGE_BYTES));
        let mut next = old.clone();
        (next.ready, next.observed_generation) = (ready.try_into().ok(), generation);
        (next.reason, next.message) = (Some(cause.reason.clone()), Some(cause.message.clone()));
        conditions::set(&mut next.conditions, vec![("Ready", is_well, cause.clone())], generation, Timestamp::now());
        if next != old {
            status::write(&self.context.client, FIELD_MANAGER, profile, &old, &next).await?;
        }
        if next.reason != old.reason && !is_well {
            events::emit(&self.context, profile.object_ref(&()), true, cause);
        }
        Ok(())
    }
}
