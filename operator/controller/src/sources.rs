//! Checks that a run's files are there to be had, so that it waits for them without a pod.

use agentrun_crds::{AgentRun, OutputsOf, Phase};
use agentrun_service::config_maps;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use crate::context::{Context, Hindrance};
use crate::resolve::{DEPENDENCY_FAILED, INVALID_SPEC, WAITING_FOR_RUN, WAITING_FOR_UPLOAD, referred};

/// Where the outputs of the runs that this one depends on are.
pub async fn resolve(context: &Context, run: &AgentRun) -> Result<Vec<OutputsOf>, Hindrance> {
    let (namespace, name) = (run.namespace().unwrap_or_default(), run.name_any());
    let (mut outputs, mut waiting) = (Vec::new(), None);
    for dependency in dependencies(run) {
        if dependency == name {
            return Err(Hindrance::blocked(INVALID_SPEC, "fromRun names the run itself."));
        }
        // One dependency that is still at work must not hide another that has failed.
        match referred(context, &namespace, dependency, WAITING_FOR_RUN).await.and_then(|found| outputs_of(&found)) {
            Ok(found) => outputs.extend(found),
            Err(Hindrance::Blocked(cause)) if cause.reason != DEPENDENCY_FAILED => waiting = waiting.or(Some(cause)),
            Err(other) => return Err(other),
        }
    }
    // An upload comes first, because the person who is to send it may be waiting to be asked.
    if let Some(digest) = run.missing_uploads().next() {
        let message =
            format!("Upload {digest} has not arrived. Send it: kubectl agentrun upload -n {namespace} {name} PATH");
        return Err(Hindrance::blocked(WAITING_FOR_UPLOAD, message));
    }
    for source in run.sources().filter_map(|(_, source)| source.config_map.as_ref()) {
        let found: ConfigMap = referred(context, &namespace, &source.name, config_maps::NOT_FOUND).await?;
        config_maps::files(&found, source, None).map_err(Hindrance::Blocked)?;
    }
    waiting.map_or(Ok(outputs), |cause| Err(Hindrance::Blocked(cause)))
}

pub fn dependencies(run: &AgentRun) -> std::collections::BTreeSet<&str> {
    run.sources().filter_map(|(_, source)| Some(source.from_run.as_ref()?.name.as_str())).collect()
}

fn outputs_of(run: &AgentRun) -> Result<Option<OutputsOf>, Hindrance> {
    let (name, status) = (run.name_any(), run.state());
    match status.phase {
        Some(Phase::Succeeded) => {
            let stored = status.result.as_ref().and_then(|result| result.outputs.as_ref());
            let data_id = status.data_id.clone().unwrap_or_default();
            Ok(stored.map(|stored| OutputsOf { run: name, data_id, attempt: stored.attempt }))
        }
        Some(Phase::Failed) => {
            let reason = status.reason.as_deref().unwrap_or_default();
            let message = format!("AgentRun {name:?}, whose outputs this run needs, failed as {reason}.");
            Err(Hindrance::blocked(DEPENDENCY_FAILED, message))
        }
        _ => Err(Hindrance::blocked(WAITING_FOR_RUN, format!("The run starts once AgentRun {name:?} has succeeded."))),
    }
}
