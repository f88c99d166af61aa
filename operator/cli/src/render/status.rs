//! A run's status as text.

use agentrun_crds::{AgentRun, AgentRunStatus, Awaited, Phase, Reason};
use kube::ResourceExt;

use super::count;

/// The status in a line.
pub fn state(status: &AgentRunStatus) -> String {
    match (&status.reason, &status.message) {
        (Some(reason), message) => format!("{reason}: {}", message.as_deref().unwrap_or_default()),
        (None, _) => "The controller has not seen the run.".into(),
    }
}

/// Says why a run that has not ended is not at work, each time that changes.
pub struct Notices {
    /// The waits that the command deals with itself.
    handled: &'static [Awaited],
    last: Option<String>,
}

impl Notices {
    pub fn except(handled: &'static [Awaited]) -> Self {
        Self { handled, last: None }
    }

    pub fn next(&mut self, status: &AgentRunStatus) -> String {
        let is_quiet = match (status.phase, &status.reason) {
            (None, _) | (Some(Phase::Running), Some(Reason::Working)) => true,
            (_, Some(Reason::AwaitingMessage)) => self.handled.contains(&Awaited::Message),
            (_, Some(Reason::AwaitingApproval)) => self.handled.contains(&Awaited::Approval),
            _ => status.result.is_some(),
        };
        let now = (!is_quiet).then(|| state(status) + "\n");
        let before = std::mem::replace(&mut self.last, now.clone());
        now.filter(|now| Some(now) != before.as_ref()).unwrap_or_default()
    }
}

pub fn ending(run: &AgentRun) -> String {
    let status = run.state();
    let verb = if status.phase == Some(Phase::Succeeded) { "succeeded" } else { "failed" };
    let spent = status.progress.as_ref().filter(|progress| progress.steps > 0).map(|progress| {
        let cost = progress.cost_usd.map(|cost| format!(", ${:.4}", cost.0)).unwrap_or_default();
        format!(
            " after {} ({} tokens{cost})",
            count(progress.steps.unsigned_abs().into(), "step"),
            progress.total_tokens
        )
    });
    format!("{} {verb}{}. {}", run.name_any(), spent.unwrap_or_default(), state(status))
}
