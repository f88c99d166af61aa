//! When a quota holds a run up, the batch gives back what its other runs can do without.

use std::time::{Duration, Instant};

use agentrun_crds::{AgentRun, Reason, Retain};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::Pass;
use crate::batch::quota;

/// Long enough for a run that was refused a child to have asked again.
const STUCK: Duration = Duration::from_secs(12);

pub fn waits_for_quota(run: &AgentRun) -> bool {
    run.state().reason == Some(Reason::QuotaExceeded)
}

impl Pass<'_> {
    pub(super) async fn make_room(&mut self) -> kube::Result<()> {
        let live: Vec<_> = self.live().collect();
        let namespace = &self.parent.namespace;
        if live.iter().any(|(_, run)| waits_for_quota(run)) {
            for claim in live.iter().filter_map(|(_, run)| spare_claim(run)) {
                self.context.delete::<PersistentVolumeClaim>(namespace, claim, None).await?;
            }
        }
        let Some(run) = one_too_many(&live).filter(|_| self.batch.spec.cancel != Some(true)) else {
            self.memory.stuck_since = None;
            return Ok(());
        };
        if self.memory.stuck_since.is_some_and(|since| since.elapsed() > STUCK) {
            self.context.delete::<AgentRun>(namespace, &run.name_any(), run.uid()).await?;
            self.memory.stuck_since = None;
        }
        self.memory.stuck_since.get_or_insert_with(Instant::now);
        Ok(())
    }
}

/// A run that only waits for its score has all its files in the store, and its claim would go with it anyway.
fn spare_claim(run: &AgentRun) -> Option<&String> {
    let status = run.state();
    let sandbox = &status.resolved.as_ref()?.sandbox;
    let is_spare = status.result.is_some() && sandbox.existing_claim().is_none() && sandbox.retain() != Retain::Always;
    status.claim_name.as_ref().filter(|_| is_spare)
}

/// If a quota was lowered, or others took the room that was left, every run may wait for a child. One then has to go.
/// It has not begun or has ended, so when it is made again it finds its journal and nothing is paid for twice.
fn one_too_many<'a>(live: &[(usize, &'a AgentRun)]) -> Option<&'a AgentRun> {
    let lacks_child = |run: &AgentRun| {
        waits_for_quota(run) && run.state().message.as_ref().is_some_and(|it| it.contains(quota::RUNS))
    };
    let last = live.iter().max_by_key(|(unit, run)| (run.state().result.is_none(), *unit));
    last.filter(|_| live.len() > 1 && live.iter().all(|(_, run)| lacks_child(run))).map(|(_, run)| *run)
}
