//! Where a run's time went.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::AgentRunStatus;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    /// The agent's or the program's own time, with its calls to the model.
    pub agent_milliseconds: Option<i64>,
    /// The rest of the time since its sandbox first ran: moving files, and waiting for a person, a new pod, the
    /// endpoint's queue or a provider that failed.
    pub waiting_milliseconds: Option<i64>,
    /// From the end of the work to the score.
    pub scoring_milliseconds: Option<i64>,
}

impl AgentRunStatus {
    pub fn start_scoring(&mut self, now: Timestamp) {
        // A status must compare equal to itself after a round trip.
        let now = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
        self.scoring_time.get_or_insert(MicroTime(now));
    }

    pub fn end_scoring(&mut self, now: Timestamp) {
        if let Some(start) = self.scoring_time.take() {
            let took = now.as_millisecond() - start.0.as_millisecond();
            self.timing.get_or_insert_default().scoring_milliseconds = Some(took.max(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scoring_is_timed_once_from_its_first_start() {
        let (mut status, at) = (AgentRunStatus::default(), |ms| Timestamp::from_millisecond(ms).unwrap());
        status.end_scoring(at(5));
        assert_eq!(status.timing, None);
        [1000, 6000].into_iter().for_each(|ms| status.start_scoring(at(ms)));
        [7250, 9000].into_iter().for_each(|ms| status.end_scoring(at(ms)));
        assert_eq!(status.timing.unwrap().scoring_milliseconds, Some(6250));
    }
}
