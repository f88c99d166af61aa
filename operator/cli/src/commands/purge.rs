//! `purge NAME…`

use std::time::Duration;

use agentrun_crds::labels;
use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cluster::{Flags, call, run_name};
use crate::terminal;

const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Finished runs
    #[arg(value_parser = run_name, required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let cluster = flags.connect().await?;
        // This can't be undone, so one bad name stops all.
        let mut runs = Vec::new();
        for name in &self.names {
            let run = cluster.run(name).await?;
            ensure!(run.state().is_finished(), "{name} has not finished, so nothing was purged. Cancel it, or wait");
            runs.push(run);
        }
        for run in &runs {
            let (name, params) = (run.name_any(), PatchParams::default());
            // With the UID, the server refuses a new run that has taken the name.
            let patch = Patch::Merge(json!({"metadata": {"uid": run.uid(), "annotations": {labels::PURGE: "true"}}}));
            call(cluster.runs().patch(&name, &params, &patch)).await.with_context(|| format!("can't purge {name}"))?;
        }
        for name in &self.names {
            let deadline = Instant::now() + PATIENCE;
            while !cluster.run(name).await?.state().is_purged() {
                ensure!(
                    Instant::now() < deadline,
                    "the gateway has not purged {name} yet, and will when it can. Run: kubectl agentrun doctor"
                );
                sleep(INTERVAL).await;
            }
            terminal::note(format!("Purged {name}"));
        }
        Ok(())
    }
}
