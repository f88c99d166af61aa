//! `score.workspace`: the scorer is a fork of the run that it scores.

use agentrun_crds::{AgentRun, AgentRunSpec, ForkFrom, Reason};
use kube::ResourceExt;

/// Makes a command's scorer start from the run's workspace, if that is asked for. The outputs are within that.
pub fn adapt(run: &AgentRun, mut scorer: AgentRunSpec) -> AgentRunSpec {
    if run.spec.scores_workspace() {
        let name = run.name_any();
        scorer
            .inputs
            .get_or_insert_default()
            .retain(|input| input.from_run.as_ref().is_none_or(|from| from.name != name));
        // The size that a fork inherits has room for the copy, even of a workspace that was full.
        if let Some(workspace) = scorer.sandbox.as_mut().and_then(|sandbox| sandbox.settings.workspace.as_mut()) {
            workspace.size = None;
        }
        scorer.fork_from = Some(ForkFrom { name, allow_failed: Some(true), conversation: None });
    }
    scorer
}

/// Whether the agent crashed its sandbox, and an ephemeral workspace went with it. That scores zero.
pub fn is_destroyed(run: &AgentRun) -> bool {
    let status = run.state();
    let is_ephemeral = status.resolved.as_ref().is_some_and(|resolved| resolved.sandbox.is_ephemeral());
    is_missing(run) && is_ephemeral && status.result.as_ref().is_some_and(|result| result.reason == Reason::Crashed)
}

/// Whether the platform left nothing to score. That is the run's fault and not a scorer's, so a retry repeats the run.
pub fn is_lost(run: &AgentRun) -> bool {
    is_missing(run) && !is_destroyed(run)
}

fn is_missing(run: &AgentRun) -> bool {
    run.spec.scores_workspace() && run.state().result.as_ref().is_some_and(|result| result.workspace.is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_agents_own_loss_of_its_workspace_is_scored() {
        let saved = json!({"files": 0, "bytes": 0, "attempt": 1});
        for (reason, ephemeral, workspace, expected) in [
            ("StepLimit", false, &saved, (true, false)),
            ("Crashed", false, &saved, (true, false)),
            ("Crashed", true, &json!(null), (true, true)),
            ("Crashed", false, &json!(null), (false, false)),
            ("StepLimit", true, &json!(null), (false, false)),
        ] {
            let run = serde_json::from_value(json!({
                "metadata": {},
                "spec": {"score": {"method": "Command", "workspace": true}},
                "status": {
                    "resolved": {"sandbox": {"workspace": {"ephemeral": ephemeral}}},
                    "result": {"succeeded": false, "reason": reason, "message": "", "workspace": workspace},
                },
            }));
            let run = run.unwrap();
            assert_eq!((crate::score::is_due(&run).is_some(), is_destroyed(&run)), expected, "{reason} {ephemeral}");
        }
    }
}
