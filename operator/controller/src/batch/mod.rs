//! The AgentBatch reconciler.

mod decide;
mod items;
pub mod outputs;
mod pass;
mod plan;
mod prices;
mod purge;
mod quota;
mod source;
mod unit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrun_crds::{
    AgentBatch, AgentBatchStatus, AgentRun, Cause, MAX_MESSAGE_BYTES, MUTABLE_BATCH_FIELDS, Phase, labels,
};
use agentrun_protocol::layout::BATCHES;
use agentrun_protocol::text;
use agentrun_service::cache::lock;
use agentrun_service::config::Scope;
use agentrun_service::status;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use kube::{Resource, ResourceExt};

use self::pass::{Memory, Pass};
pub use self::unit::place;
use crate::child::Parent;
use crate::conditions::{self, stamp};
use crate::context::{Context, Error, FIELD_MANAGER, Hindrance};
use crate::index::Indexed;
use crate::{events, identity, reconcile, resolve};

/// Long enough to read and check the largest dataset.
const PASS_DEADLINE: Duration = Duration::from_secs(300);
/// Also the longest that a change of counts waits to be written.
const RECHECK: Duration = Duration::from_secs(2);

pub type Guarded = DeserializeGuard<AgentBatch>;

struct Reconciler {
    context: Arc<Context>,
    runs: Indexed<DeserializeGuard<AgentRun>>,
    /// By UID, with the time of the last status write. A pass takes its batch's out, and puts it back unless it
    /// was the last: so one that is cut short leaves nothing half changed.
    memories: Mutex<HashMap<String, (Memory, Instant)>>,
}

/// Reconciles the batches of one scope, for ever. `woken` names those whose runs have changed.
pub async fn control(
    context: Arc<Context>,
    scope: Scope,
    runs: Indexed<DeserializeGuard<AgentRun>>,
    woken: impl Stream<Item = ObjectRef<Guarded>> + Send + 'static,
) {
    let pass = |batch: Arc<Guarded>, reconciler: Arc<Reconciler>| async move {
        reconcile::guarded(&reconciler.context, &batch, PASS_DEADLINE, |batch| reconciler.pass(batch)).await
    };
    Controller::new(scope.api::<Guarded>(&context.client), watcher::Config::default())
        .reconcile_on(woken)
        .with_config(controller::Config::default().concurrency(4))
        .run(pass, reconcile::retry, Arc::new(Reconciler { context, runs, memories: Mutex::default() }))
        .for_each(reconcile::log_watch_failure)
        .await;
}

/// The batch's folder. A status can only choose among those under the batch's own name.
fn root(batch: &AgentBatch, data_id: &str) -> String {
    format!("{BATCHES}/{}/{}/{data_id}", batch.namespace().unwrap_or_default(), batch.name_any())
}

impl Reconciler {
    async fn pass(&self, batch: &AgentBatch) -> Result<Action, Error> {
        let (uid, old) = (batch.uid().unwrap_or_default(), batch.state());
        let kept = {
            let mut memories = lock(&self.memories);
            // A batch at work is visited every few seconds, so what has gone unvisited is a deleted one's.
            memories.retain(|_, (memory, _)| memory.last_used.is_none_or(|when| when.elapsed() < PASS_DEADLINE));
            memories.remove(&uid)
        };
        if batch.metadata.deletion_timestamp.is_some() {
            return Ok(Action::await_change());
        }
        let mut next = old.clone();
        if batch.has_ended() {
            if labels::asks_for_purge(&batch.metadata) && !old.is_purged() {
                if let Err(cause) = Hindrance::split(purge::purge(&self.context, batch).await)? {
                    tracing::warn!("can't purge the batch yet: {}", cause.message);
                    return Ok(Action::requeue(RECHECK));
                }
                next.purged = Some(true);
            }
            return self.publish(batch, next).await.map(|()| Action::await_change());
        }
        let data_id = match &old.data_path {
            Some(path) => path.rsplit('/').next().map(str::to_owned),
            None => identity::data_id(batch, &batch.spec, MUTABLE_BATCH_FIELDS),
        };
        let data_id = data_id.unwrap_or_default();
        let root = root(batch, &data_id);
        next.data_path = Some(root.clone());

        let (mut memory, mut written) = kept.unwrap_or_else(|| (Memory::default(), Instant::now()));
        let outcome = self.advance(batch, root, &mut memory, &mut next).await;
        let is_news =
            (next.phase, &next.reason, batch.metadata.generation) != (old.phase, &old.reason, old.observed_generation);
        let is_due = outcome.is_ok() && (is_news || written.elapsed() >= RECHECK);
        if is_due {
            written = Instant::now();
        }
        if !next.is_finished() {
            memory.last_used = Some(Instant::now());
            lock(&self.memories).insert(uid, (memory, written));
        }
        outcome?;
        if is_due {
            self.publish(batch, next).await?;
            // This hashes the spec, inline items and all, so it is not for every pass.
            if let Some(stamp) = identity::missing_stamp(batch, &batch.spec, MUTABLE_BATCH_FIELDS, &data_id) {
                self.context.annotate(batch, labels::DATA_ID, &stamp).await?;
            }
        }
        Ok(Action::requeue(RECHECK))
    }

    async fn advance(
        &self,
        batch: &AgentBatch,
        root: String,
        memory: &mut Memory,
        next: &mut AgentBatchStatus,
    ) -> kube::Result<()> {
        // Until then a live run would look missing. It fails only while the controller is shutting down.
        let _ = self.runs.store.wait_until_ready().await;
        let owned = self.runs.labelled(&batch.uid().unwrap_or_default());
        let children = owned.iter().filter_map(|run| run.0.as_ref().ok()).collect();
        let parent = Parent::of_batch(
            batch.namespace().unwrap_or_default(),
            batch.controller_owner_ref(&()).unwrap_or_default(),
            root,
        );
        let outcome = async {
            if memory.ledger.plan.is_none() && purge::recall(&self.context, &parent.root, next).await? {
                return Ok(None);
            }
            Pass { context: &self.context, batch, parent, memory, children }.run().await.map(Some)
        };
        let Some(outcome) = Hindrance::split(outcome.await)?.transpose() else { return Ok(()) };

        let (phase, cause) = match outcome {
            Ok(live) => {
                decide::count(next, &memory.ledger, &live);
                next.start_time.get_or_insert_with(|| stamp(Timestamp::now()));
                next.retries = memory.ledger.round.try_into().ok().filter(|round| *round > 0);
                decide::standing(&batch.spec, &memory.ledger, &live)
            }
            Err(cause) if resolve::is_fatal(&cause) => (Phase::Failed, cause),
            Err(_) if batch.spec.cancel == Some(true) && next.total.is_none() => (Phase::Failed, decide::cancelled()),
            Err(cause) => (if next.running > Some(0) { Phase::Running } else { Phase::Pending }, cause),
        };
        (next.phase, next.reason) = (Some(phase), Some(cause.reason));
        next.message = Some(text::one_line(&cause.message, MAX_MESSAGE_BYTES));
        next.completion_time = next.is_finished().then(|| stamp(Timestamp::now()));
        Ok(())
    }

    async fn publish(&self, batch: &AgentBatch, mut next: AgentBatchStatus) -> Result<(), Error> {
        let (old, generation) = (batch.state(), batch.metadata.generation);
        let cause = Cause::new(next.reason.clone().unwrap_or_default(), next.message.clone().unwrap_or_default());
        conditions::set(&mut next.conditions, conditions::of_phase(next.phase, &cause), generation, Timestamp::now());
        next.observed_generation = generation;
        self.context.open_to_readers(&mut next.gateway, &mut next.read_key)?;
        if next == *old {
            return Ok(());
        }
        status::write(&self.context.client, FIELD_MANAGER, batch, old, &next).await?;
        if next.reason != old.reason {
            tracing::info!(phase = ?next.phase, reason = %cause.reason, "{}", cause.message);
            events::emit(
                &self.context,
                batch.object_ref(&()),
                conditions::is_trouble(next.phase, Some(&cause.reason)),
                cause,
            );
        }
        Ok(())
    }
}
