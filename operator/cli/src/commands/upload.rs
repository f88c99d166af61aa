//! `upload NAME PATH` and `upload --digest PATH`

use std::path::PathBuf;
use std::time::Duration;

use agentrun_crds::AgentBatch;
use agentrun_protocol::archive::Limits;
use anyhow::{Context, Result, ensure};
use kube::runtime::wait::await_condition;

use crate::bundle::Bundle;
use crate::cluster::{Cluster, Flags};
use crate::documents::local_path;
use crate::gateway::Gateway;
use crate::target::Target;
use crate::terminal;

/// How long the controller gets to see a batch that was applied a moment ago.
const FIRST_SIGHT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The run, or abatch/NAME, whose spec names the upload
    #[arg(value_parser = Target::parse, required_unless_present = "digest")]
    name: Option<Target>,
    /// A folder or a file
    #[arg(value_parser = local_path, required_unless_present = "digest")]
    path: Option<PathBuf>,
    /// Only print the digest of this folder or file, for upload.sha256 in a spec
    #[arg(long, value_name = "PATH", value_parser = local_path, conflicts_with_all = ["name", "path"])]
    digest: Option<PathBuf>,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let bundle = Bundle::read(&self.digest.or(self.path).context("no path was given")?, Limits::FILES)?;
        let Some(target) = self.name else { return terminal::line(&bundle.digest) };
        let cluster = flags.connect().await?;
        match &target {
            Target::Run(name) => to_run(&cluster, name, &bundle).await?,
            Target::Batch(name) => to_batch(&cluster, name, &bundle).await?,
        }
        let (Target::Run(name) | Target::Batch(name)) = target;
        terminal::note(format!("{name} has the files"));
        Ok(())
    }
}

async fn to_run(cluster: &Cluster, name: &str, bundle: &Bundle) -> Result<()> {
    let run = cluster.run(name).await?;
    ensure!(bundle.is_named_by(&run), unnamed(name, bundle));
    let missing = run.missing_uploads().any(|digest| *digest == bundle.digest);
    ensure!(!(missing && run.state().is_finished()), "{name} has ended, and takes no more files");
    bundle.send(cluster, &run).await
}

async fn to_batch(cluster: &Cluster, name: &str, bundle: &Bundle) -> Result<()> {
    ensure!(cluster.batch(name).await?.names_upload(&bundle.digest), unnamed(name, bundle));
    let is_seen = |batch: Option<&AgentBatch>| batch.is_none_or(|batch| batch.state().gateway.is_some());
    // However the wait ends, the read that follows says what is wrong.
    let _ = tokio::time::timeout(FIRST_SIGHT, await_condition(cluster.batches(), name, is_seen)).await;
    let sent = Gateway::of_batch(cluster, &cluster.batch(name).await?)?.upload(bundle).await;
    sent.with_context(|| format!("can't upload {}, which must not change meanwhile", bundle.path.display()))
}

fn unnamed(name: &str, bundle: &Bundle) -> String {
    format!(
        "{name} names no upload with the digest of {}, which is {}. The files differ from those in its spec",
        bundle.path.display(),
        bundle.digest
    )
}
