//! The AgentRun reconciler. A pass observes, then decides and acts in turns until there is nothing to do.

mod decide;
mod launch;
mod observe;
mod show;
mod spending;
mod take;
mod watch;

use std::sync::Arc;

use agentrun_crds::{AgentRun, AgentRunStatus, MUTABLE_FIELDS, Reason, labels};
use agentrun_service::cache::Cache;
use agentrun_service::status;
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::DeserializeGuard;
use kube::runtime::controller::Action;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Resource, ResourceExt};

use self::decide::{Step, decide};
use self::observe::Caches;
pub use self::show::{is_trouble, shown};
pub use self::watch::control;
use crate::context::{Context, Error, FIELD_MANAGER, Hindrance};
use crate::{batch, child, events, identity, metrics, reconcile, sources};

type Guarded = DeserializeGuard<AgentRun>;
type Version = (Option<String>, Option<String>);

fn version(run: &AgentRun) -> Version {
    (run.uid(), run.resource_version())
}

struct Reconciler {
    context: Arc<Context>,
    caches: Caches,
    runs: Store<Guarded>,
    /// The UID and resourceVersion of runs as they were before a write of ours.
    replaced: Cache<Version, ()>,
    wake: mpsc::UnboundedSender<ObjectRef<Guarded>>,
    wake_batch: mpsc::UnboundedSender<ObjectRef<batch::Guarded>>,
}

impl Reconciler {
    async fn pass(&self, run: AgentRun) -> Result<Action, Error> {
        // The cache is behind our own write, so this pass would repeat its reads only to meet a conflict.
        if self.replaced.get(&version(&run)).is_some() {
            return Ok(Action::requeue(reconcile::RETRY));
        }
        // Until then an earlier attempt's pod could be missed, and a second one started on its workspace.
        // It fails only while the controller is shutting down.
        let Caches { pods, policies, workers, .. } = &self.caches;
        let _ = tokio::join!(pods.store.wait_until_ready(), policies.wait_until_ready(), workers.wait_until_ready());
        // The batch reads the cache, so it is woken when the ending has got there, and not when it is written.
        if let Some(batch) = child::batch_of(&run).filter(|_| run.state().is_finished()) {
            let _ = self
                .wake_batch
                .unbounded_send(ObjectRef::new(&batch.name).within(&run.namespace().unwrap_or_default()));
        }
        let mut seen = observe::observe(&self.context, &self.caches, run).await?;
        loop {
            match decide(&seen) {
                Step::Rest => return self.stamp(&seen.run).await.map(|()| Action::await_change()),
                Step::Recheck(delay) => return self.stamp(&seen.run).await.map(|()| Action::requeue(delay)),
                Step::DeleteClaim => {
                    let name = seen.run.state().claim_name.as_deref().unwrap_or_default();
                    self.context
                        .delete::<PersistentVolumeClaim>(&seen.run.namespace().unwrap_or_default(), name, None)
                        .await?;
                    seen.claim_deleted = true;
                }
                Step::DeleteRun => {
                    let run = &seen.run;
                    self.context
                        .delete::<AgentRun>(&run.namespace().unwrap_or_default(), &run.name_any(), run.uid())
                        .await?;
                    return Ok(Action::await_change());
                }
                Step::Write(status) => seen.run = self.write(&seen.run, *status).await?,
                Step::Launch => {
                    let launched = Hindrance::split(launch::launch(&self.context, &seen).await)?;
                    seen.launch_ended(launched);
                }
                Step::Take(settings) => {
                    // A cold start meets the same hindrance, and shows it.
                    let taken = Hindrance::split(take::take(&self.context, &self.caches, &seen, &settings).await)?;
                    seen.take_ended(taken.unwrap_or_default());
                }
                Step::DeletePod(index) => self.delete(&mut seen.pods[index], seen.run.state()).await?,
            }
        }
    }

    async fn write(&self, run: &AgentRun, mut next: AgentRunStatus) -> Result<AgentRun, Error> {
        self.context.open_to_readers(&mut next.gateway, &mut next.read_key)?;
        spending::count(&self.context, run, &mut next).await;
        let written = status::write(&self.context.client, FIELD_MANAGER, run, run.state(), &next).await?;
        if version(&written) != version(run) {
            self.replaced.insert(version(run), ());
        }
        metrics::transition(run.state(), &written);
        if next.reason != run.state().reason {
            let warning = is_trouble(&next);
            let cause = show::shown(&next);
            tracing::info!(phase = ?next.phase, reason = %cause.reason, "{}", cause.message);
            // Events outlive a pruned run by an hour, so etcd would grow with the dataset. The batch has its own.
            if !child::serves_batch(&next) {
                events::emit(&self.context, run.object_ref(&()), warning, cause);
            }
        }
        if written.state().is_finished() {
            self.wake_dependents(&written);
        }
        Ok(written)
    }

    /// They would notice by themselves, but only at their next check.
    fn wake_dependents(&self, finished: &AgentRun) {
        let waits = |run: &AgentRun| {
            run.metadata.namespace == finished.metadata.namespace
                && match run.state().reason {
                    Some(Reason::WaitingForRun) => sources::depends_on(run, &finished.name_any()),
                    Some(Reason::Fetching) => finished.annotations().contains_key(labels::FETCHES),
                    Some(Reason::Scoring) => finished.labels().get(labels::PARENT_UID) == run.metadata.uid.as_ref(),
                    _ => false,
                }
        };
        for dependent in self.runs.state_filter(|run| run.0.as_ref().is_ok_and(waits)) {
            // It fails only while the controller is shutting down.
            let _ = self.wake.unbounded_send(ObjectRef::from_obj(&*dependent));
        }
    }

    async fn delete(&self, pod: &mut Pod, status: &AgentRunStatus) -> Result<(), Error> {
        let namespace = pod.namespace().unwrap_or_default();
        if let Some(claim) = decide::surplus_claim(pod, status) {
            self.context.delete::<PersistentVolumeClaim>(&namespace, &claim, None).await?;
        }
        self.context.delete::<Pod>(&namespace, &pod.name_any(), pod.uid()).await?;
        pod.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::now()));
        Ok(())
    }

    /// This comes last in a pass, so that it doesn't delay the pod.
    async fn stamp(&self, run: &AgentRun) -> Result<(), Error> {
        let id = run.state().data_id.as_ref().filter(|_| run.metadata.deletion_timestamp.is_none());
        if let Some(stamp) = id.and_then(|id| identity::missing_stamp(run, &run.spec, MUTABLE_FIELDS, id)) {
            self.context.annotate(run, labels::DATA_ID, &stamp).await?;
            self.replaced.insert(version(run), ());
        }
        Ok(())
    }
}
