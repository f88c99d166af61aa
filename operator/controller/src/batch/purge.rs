//! Removing a batch's data on request. Its last status stays in the store, so that a copy of the batch that is
//! restored from a backup is not paid for again.

use agentrun_crds::{AgentBatch, AgentBatchStatus, Reason};
use agentrun_protocol::layout::ENDING;
use serde_json::json;

use crate::context::{Context, Hindrance};
use crate::store::Store;

const MAX_ENDING_BYTES: usize = 1 << 20;

pub async fn purge(context: &Context, batch: &AgentBatch) -> Result<(), Hindrance> {
    let Some(data_id) = batch.state().data_path.as_ref().and_then(|path| path.rsplit('/').next()) else {
        return Ok(());
    };
    let (root, status) = (super::root(batch, data_id), batch.state().clone());
    let ending = json!(AgentBatchStatus { purged: Some(true), read_key: None, gateway: None, ..status }).to_string();
    let keep = async || Store(context).put(&format!("{root}/{ENDING}"), ending.clone().into()).await;
    // A full store has room for it only afterwards.
    let kept = keep().await;
    Store(context).purge(&root).await?;
    if kept.is_err() { keep().await } else { kept }
}

/// If the folder was purged, says so and gives `status` what the batch had ended with.
pub async fn recall(context: &Context, root: &str, status: &mut AgentBatchStatus) -> Result<bool, Hindrance> {
    let Some(ending) = Store(context).get(&format!("{root}/{ENDING}"), MAX_ENDING_BYTES).await? else {
        return Ok(false);
    };
    // A purge may have been cut short.
    Store(context).purge(root).await?;
    let ending =
        serde_json::from_slice(&ending).map_err(|error| Hindrance::blocked(Reason::Unreadable, error.to_string()))?;
    *status = AgentBatchStatus { read_key: status.read_key.take(), gateway: status.gateway.take(), ..ending };
    Ok(true)
}
