//! Tells a pod what its run wants.

use std::time::Duration;

use agentrun_crds::AgentRun;
use agentrun_protocol::assignment::{Assignment, Limits, Model, Workspace};
use agentrun_protocol::wire::LONG_POLL_SECONDS;
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kube::ResourceExt;

use crate::Shared;
use crate::auth::PodId;

pub async fn get(State(gateway): Shared, pod: PodId) -> Response {
    let slot = gateway.runs.slot(&pod);
    let mut changes = slot.changes();
    let assigned = async { changes.wait_for(Option::is_some).await.ok()?.as_deref().and_then(assignment) };
    match tokio::time::timeout(Duration::from_secs(LONG_POLL_SECONDS), assigned).await {
        Ok(Some(assignment)) => Json(assignment).into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    }
}

fn assignment(run: &AgentRun) -> Option<Assignment> {
    let (spec, status, limits) = (&run.spec, run.state(), run.limits());
    let resolved = status.resolved.as_ref()?;
    Some(Assignment {
        run: format!("{}/{}", run.namespace()?, run.name_any()),
        attempt: status.attempts?.unsigned_abs(),
        prompt: spec.prompt.clone(),
        model: Model {
            name: spec.model.name.clone(),
            temperature: spec.model.temperature.map(|temperature| temperature.0),
            max_output_tokens: spec.model.max_output_tokens.map(|tokens| tokens.unsigned_abs().into()),
        },
        workspace: Workspace { path: resolved.sandbox.workspace_path().into() },
        limits: Limits { max_steps: limits.max_steps(), command_timeout_seconds: limits.command_timeout_seconds() },
    })
}
