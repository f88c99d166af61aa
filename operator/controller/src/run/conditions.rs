//! Phase, reason and message, and the conditions that follow from them.

use agentrun_crds::{AgentRunStatus, Cause, MAX_MESSAGE_BYTES, Phase};
use agentrun_protocol::text;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::isolation::NOT_ISOLATED;
use crate::resolve::{FETCHING, WAITING_FOR_RUN, WAITING_FOR_UPLOAD};

pub const RECOVERING: &str = "Recovering";
pub const SUSPENDED: &str = "Suspended";
pub const STOPPING: &str = "Stopping";
pub const STARTING: &str = "Starting";
pub const WORKING: &str = "Working";

pub fn show(status: &mut AgentRunStatus, phase: Phase, cause: Cause) {
    status.phase = Some(phase);
    status.reason = Some(cause.reason);
    status.message = Some(text::one_line(&cause.message, MAX_MESSAGE_BYTES));
}

/// Whether the status tells of something gone wrong, and not of the usual course of a run.
pub fn is_trouble(status: &AgentRunStatus) -> bool {
    let usual = [RECOVERING, SUSPENDED, STARTING, WORKING, STOPPING, FETCHING, WAITING_FOR_RUN, WAITING_FOR_UPLOAD];
    status.phase != Some(Phase::Succeeded) && status.reason.as_deref().is_some_and(|reason| !usual.contains(&reason))
}

/// The API keeps whole seconds, and a status must compare equal to itself after a round trip.
pub fn stamp(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Sets the conditions as kstatus reads them: Reconciling and Stalled are present only while true.
pub fn derive(status: &mut AgentRunStatus, generation: Option<i64>, now: Timestamp) {
    let cause = Cause::new(status.reason.clone().unwrap_or_default(), status.message.clone().unwrap_or_default());
    let mut wanted = vec![("Ready", status.phase == Some(Phase::Succeeded), cause.clone())];
    match status.phase {
        Some(Phase::Succeeded) => {}
        Some(Phase::Failed) => wanted.push(("Stalled", true, cause)),
        _ => wanted.push(("Reconciling", true, cause)),
    }
    if let Some(checked) = &status.isolation {
        let reason = if checked.verified { "Verified" } else { NOT_ISOLATED };
        wanted.push(("Isolated", checked.verified, Cause::new(reason, &checked.message)));
    }
    let condition = |(kind, holds, cause): (&str, bool, Cause)| {
        let value = if holds { "True" } else { "False" };
        let unchanged = status.conditions.iter().find(|old| old.type_ == kind && old.status == value);
        Condition {
            type_: kind.into(),
            status: value.into(),
            reason: cause.reason,
            message: cause.message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or_else(|| stamp(now), |old| old.last_transition_time.clone()),
        }
    };
    status.conditions = wanted.into_iter().map(condition).collect();
    status.observed_generation = generation;
}
