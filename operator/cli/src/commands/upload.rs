//! `upload NAME PATH` and `upload --digest PATH`

use agentrun_crds::AgentBatch;
use agentrun_protocol::archive::Limits;
use anyhow::{Context, Result, ensure};
use kube::ResourceExt;

use crate::bundle::{Bundle, Packing};
use crate::cluster::{Cluster, Flags};
use crate::dataset::Source;
use crate::target::Target;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The run, or abatch/NAME, whose spec names the upload
    #[arg(value_parser = Target::parse, required_unless_present = "digest")]
    name: Option<Target>,
    /// A folder or a file, or for a batch hf://OWNER/NAME[/CONFIG[/SPLIT]]
    #[arg(value_parser = Source::parse, required_unless_present = "digest")]
    path: Option<Source>,
    /// Only print the digest of this folder, file or hf:// dataset, for upload.sha256 in a spec
    #[arg(long, value_name = "PATH", value_parser = Source::parse, conflicts_with_all = ["name", "path"])]
    digest: Option<Source>,
    /// Take a folder as one item a file, and Parquet as its rows: for a batch's dataset.upload.sha256
    #[arg(long)]
    as_dataset: bool,
    #[command(flatten)]
    packing: Packing,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let source = self.digest.or(self.path).context("no path was given")?;
        let bundle = match &source {
            Source::Path(path) if !self.as_dataset => Bundle::packed(path, self.packing, Limits::FILES)?,
            _ => source.bundle().await?,
        };
        let Some(target) = self.name else { return terminal::line(&bundle.digest) };
        let cluster = flags.connect().await?;
        match &target {
            Target::Run(name) => to_run(&cluster, name, &bundle).await?,
            Target::Batch(name) => {
                let batch = cluster.batch(name).await?;
                let bundle = match !self.as_dataset && matches!(source, Source::Path(_)) {
                    true => named_form(&batch, &source, bundle).await?,
                    false => bundle,
                };
                to_batch(&cluster, &batch, &bundle).await?;
            }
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

/// A path may be the template's files or the dataset, and the spec's digests tell which.
async fn named_form(batch: &AgentBatch, source: &Source, files: Bundle) -> Result<Bundle> {
    if batch.names_upload(&files.digest) || batch.spec.dataset.as_ref().is_none_or(|it| it.upload.is_none()) {
        return Ok(files);
    }
    source.bundle().await.with_context(|| format!("{}. Nor is it the dataset", unnamed(&batch.name_any(), &files)))
}

async fn to_batch(cluster: &Cluster, batch: &AgentBatch, bundle: &Bundle) -> Result<()> {
    let name = batch.name_any();
    ensure!(batch.names_upload(&bundle.digest), unnamed(&name, bundle));
    ensure!(!batch.has_ended() || batch.state().total.is_some(), "{name} has ended, and takes no more files");
    bundle.send_to_batch(cluster, batch).await
}

fn unnamed(name: &str, bundle: &Bundle) -> String {
    format!(
        "{name} names no upload with the digest of {}, which is {}. The files differ from those in its spec",
        bundle.path.display(),
        bundle.digest
    )
}
