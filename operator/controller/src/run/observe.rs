//! Gathers what a decision rests on. Any of it may be stale, except that a pod is never missing by mistake.

use agentrun_crds::{AgentRun, Cause, Resolved, labels};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::runtime::reflector::Store;

use super::conditions;
use crate::context::{Context, Hindrance};
use crate::isolation::{grants, network_policy};
use crate::{events, pod, resolve};

pub struct Caches {
    pub pods: Store<Pod>,
    pub policies: Store<NetworkPolicy>,
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub run: AgentRun,
    /// The run's pods, of any attempt.
    pub pods: Vec<Pod>,
    /// The run's settings as they would be now, while they may still change.
    pub resolution: Option<Result<Resolved, Cause>>,
    /// The UID of the pod that this pass created and vetted, or why it could not.
    pub launched: Option<Result<String, Cause>>,
    /// What is wrong with the run's isolation.
    pub finding: Option<String>,
    pub allow_unverified: bool,
    /// The last warning Event of a pod that is slow to start.
    pub warning: Option<String>,
    pub now: Timestamp,
}

impl Observed {
    pub fn launch_ended(&mut self, launched: Result<(Pod, Option<String>), Cause>) {
        self.launched = Some(launched.map(|(pod, finding)| {
            let uid = pod.uid().unwrap_or_default();
            self.pods.retain(|other| other.metadata.name != pod.metadata.name);
            self.pods.push(pod);
            self.finding = self.finding.take().or(finding);
            uid
        }));
    }
}

/// Settings are pinned when the sandbox first runs. Until then, a run that is stuck follows edits to its
/// profile or endpoint, since such an edit is often the fix.
pub fn wants_resolution(run: &AgentRun) -> bool {
    let status = run.state();
    status.result.is_none()
        && (status.resolved.is_none() || (status.start_time.is_none() && conditions::is_trouble(status)))
}

pub async fn observe(context: &Context, caches: &Caches, run: AgentRun) -> kube::Result<Observed> {
    let now = Timestamp::now();
    let status = run.state();
    let belongs = |pod: &Pod| pod.labels().get(labels::RUN_UID) == run.metadata.uid.as_ref();
    let mut pods: Vec<Pod> = caches.pods.state_filter(belongs).iter().map(|pod| Pod::clone(pod)).collect();

    if let (Some(name), Some(uid), None) = (&status.pod_name, &status.pod_uid, &status.result)
        && !pods.iter().any(|pod| pod.metadata.uid.as_ref() == Some(uid))
    {
        let live = context.api::<Pod>(&run.namespace().unwrap_or_default()).get_opt(name).await?;
        pods.extend(live.filter(|pod| pod.metadata.uid.as_ref() == Some(uid)));
    }
    let warning = match pods.iter().find(|pod| pod::state::is_slow(pod, now)) {
        Some(pod) => events::last_warning(context, pod).await?,
        None => None,
    };
    let resolution =
        if wants_resolution(&run) { Some(Hindrance::split(resolve::resolve(context, &run).await)?) } else { None };
    let resolved = resolution.as_ref().and_then(|resolution| resolution.as_ref().ok());
    let finding = exposure(context, caches, &run, resolved, &pods).await?;
    let allow_unverified = context.config.policy.allow_unverified;
    Ok(Observed { run, pods, resolution, launched: None, finding, allow_unverified, warning, now })
}

/// Checks the network policies against the run's pod or, before there is one, against the labels it would have.
async fn exposure(
    context: &Context,
    caches: &Caches,
    run: &AgentRun,
    resolved: Option<&Resolved>,
    pods: &[Pod],
) -> kube::Result<Option<String>> {
    let status = run.state();
    let Some(resolved) = resolved.or(status.resolved.as_ref()).filter(|_| status.result.is_none()) else {
        return Ok(None);
    };
    let policies = caches.policies.state_filter(|policy| policy.metadata.namespace == run.metadata.namespace);
    let policies = || policies.iter().map(AsRef::as_ref);
    let Some(pod) = pods.iter().find(|pod| pod.metadata.uid == status.pod_uid) else {
        return Ok(grants::check(policies(), &pod::spec::labels(&resolved.sandbox)));
    };
    let own = policies().find(|policy| policy.name_any() == network_policy::NAME);
    Ok(network_policy::check(context, own, pod).await?.or_else(|| grants::check(policies(), pod.labels())))
}
