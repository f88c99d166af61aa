//! Leaving work or stopping it, and in each case saying the way back.

use agentrun_crds::{AgentBatch, AgentRun};
use anyhow::Result;
use kube::ResourceExt;

use crate::cluster::{Cluster, Work, call};
use crate::{launch, terminal};

pub fn goes_on(cluster: &Cluster, object: &impl Work) -> String {
    format!(
        "Stopped watching. {} goes on. To watch it again: {} -f",
        object.name_any(),
        cluster.command("logs", object)
    )
}

pub async fn cancel_run(cluster: &Cluster, run: &AgentRun) -> Result<()> {
    launch::cancel(cluster, run).await?;
    terminal::note(format!("A cancelled run can't be resumed. {}", afresh(cluster, run)));
    Ok(())
}

/// A batch that has ended is left as it is.
pub async fn cancel_batch(cluster: &Cluster, batch: &AgentBatch) -> Result<()> {
    let now = call(cluster.beside(batch).get(&batch.name_any())).await.unwrap_or_else(|_| batch.clone());
    if now.has_ended() {
        return Ok(());
    }
    launch::cancel(cluster, batch).await?;
    terminal::note(match now.state().total {
        Some(_) => format!("To go on from where it stopped: {}", cluster.command("resume", batch)),
        None => format!("{} had not begun. {}", batch.name_any(), afresh(cluster, batch)),
    });
    Ok(())
}

pub fn afresh<K: Work>(cluster: &Cluster, object: &K) -> String {
    let delete = format!("kubectl delete{} {} {}", cluster.scope(object), K::plural(&()), object.name_any());
    format!("To start it again, repeat the command that started it, after: {delete}")
}
