//! Gathers what a decision rests on. Any of it may be stale, except that a pod is never missing by mistake.

use agentrun_crds::{AgentRun, Cause, Resolved, labels};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::Store;

use super::conditions;
use crate::context::{Context, Hindrance};
use crate::{events, pod, resolve};

#[derive(Clone, Debug)]
pub struct Observed {
    pub run: AgentRun,
    /// The run's pods, of any attempt.
    pub pods: Vec<Pod>,
    /// The run's settings as they would be now, while they may still change.
    pub resolution: Option<Result<Resolved, Cause>>,
    /// Why this pass could not create the pod.
    pub refusal: Option<Cause>,
    /// The last warning Event of a pod that is slow to start.
    pub warning: Option<String>,
    pub now: Timestamp,
}

/// Settings are pinned when the sandbox first runs. Until then, a run that is stuck follows edits to its
/// profile or endpoint, since such an edit is often the fix.
pub fn wants_resolution(run: &AgentRun) -> bool {
    let status = run.state();
    status.result.is_none()
        && (status.resolved.is_none() || (status.start_time.is_none() && conditions::is_trouble(status)))
}

pub async fn observe(context: &Context, cache: &Store<Pod>, run: AgentRun) -> kube::Result<Observed> {
    let now = Timestamp::now();
    let status = run.state();
    let belongs = |pod: &Pod| pod.labels().get(labels::RUN_UID) == run.metadata.uid.as_ref();
    let mut pods: Vec<Pod> = cache.state_filter(belongs).iter().map(|pod| Pod::clone(pod)).collect();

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
    Ok(Observed { run, pods, resolution, refusal: None, warning, now })
}
