//! Which of a pool's pods go, and how many come, as a pure function.

use agentrun_crds::{Cause, Reason};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use crate::pod::state::{self, State};

/// A pod that fails keeps its place until it is this old, so that a fault which lasts is not tried in a tight loop.
const BACKOFF: SignedDuration = SignedDuration::from_secs(15);
/// Bounds a pass. The events of these pods start the next.
const STARTS_IN_A_PASS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    Starting,
    Blocked(Cause),
    /// It has failed, and is waiting out its backoff.
    Failed(Cause),
    /// It is of no more use.
    Spent,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Indexes of pods.
    pub delete: Vec<usize>,
    pub create: usize,
    pub ready: usize,
    pub trouble: Option<Cause>,
}

/// `finding` is what is wrong with the pod's spec, and `warning` its last warning Event.
pub fn health(pod: &Pod, finding: Option<String>, warning: Option<&str>, now: Timestamp) -> Health {
    let finding = finding.or_else(|| state::failed_check(pod).map(str::to_owned));
    let failure = match (finding, state::classify(pod, warning, now)) {
        (Some(finding), _) => Cause::new(Reason::NotIsolated, finding),
        (_, State::Running) if state::is_ready(pod) => return Health::Ready,
        (_, State::Running | State::Starting | State::Dying) => return Health::Starting,
        (_, State::Blocked(cause)) if cause.reason != Reason::NodeLost => return Health::Blocked(cause),
        (_, State::Blocked(_) | State::Disrupted(_)) => return Health::Spent,
        (_, State::Crashed(cause)) => Cause::new(cause.reason, format!("A warm pod failed: {}.", cause.message)),
        (_, State::Hopeless(cause)) => cause,
    };
    if state::age(pod, now) < BACKOFF { Health::Failed(failure) } else { Health::Spent }
}

/// `unseen` pods have been created, and are not among `pods` yet.
pub fn plan(wanted: usize, pods: &[Health], unseen: usize) -> Plan {
    let (mut kept, mut delete): (Vec<_>, Vec<_>) = (0..pods.len()).partition(|index| pods[*index] != Health::Spent);
    kept.sort_by_key(|index| (pods[*index] != Health::Ready, pods[*index] != Health::Starting));
    delete.extend(kept.drain(wanted.min(kept.len())..));
    let kept = || kept.iter().map(|index| &pods[*index]);
    Plan {
        delete,
        create: wanted.saturating_sub(kept().count() + unseen).min(STARTS_IN_A_PASS),
        ready: kept().filter(|health| **health == Health::Ready).count(),
        trouble: kept().find_map(|health| match health {
            Health::Blocked(cause) | Health::Failed(cause) => Some(cause.clone()),
            _ => None,
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Health::*;
    use super::*;

    #[test]
    fn a_pool_is_filled_and_trimmed_keeping_its_best_pods() {
        let failed = || Failed(Cause::default());
        let cases = [
            (2, vec![], 0, vec![], 2, 0),
            (2, vec![Ready], 1, vec![], 0, 1),
            (2, vec![Spent, Ready], 0, vec![0], 1, 1),
            (2, vec![failed(), Starting], 0, vec![], 0, 0),
            (2, vec![failed(), Starting, Starting, Ready], 0, vec![2, 0], 0, 1),
            (0, vec![Ready], 1, vec![0], 0, 0),
            (999, vec![], 0, vec![], STARTS_IN_A_PASS, 0),
        ];
        for (wanted, pods, unseen, delete, create, ready) in cases {
            let found = plan(wanted, &pods, unseen);
            assert_eq!((found.delete, found.create, found.ready), (delete, create, ready), "{wanted} of {pods:?}");
        }
    }

    #[test]
    fn a_pod_that_fails_its_check_says_why_and_is_replaced_only_after_a_while() {
        let state = json!({"terminated": {"exitCode": 3, "message": "open"}});
        let runner =
            json!({"name": "runner", "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
        let pod = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "status": {"containerStatuses": [runner]}});
        let at = |time: &str| health(&serde_json::from_value(pod.clone()).unwrap(), None, None, time.parse().unwrap());
        assert_eq!(at("2026-01-01T00:00:05Z"), Failed(Cause::new(Reason::NotIsolated, "open")));
        assert_eq!(at("2026-01-01T00:00:20Z"), Spent);
    }
}
