//! `get-files NAME [DIR]`

use std::path::{Path, PathBuf};

use agentrun_crds::AgentRun;
use anyhow::{Context, Result, ensure};
use kube::ResourceExt;

use crate::cluster::{Cluster, Flags, run_name};
use crate::documents::local_path;
use crate::gateway::Gateway;
use crate::{export, render, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The run
    #[arg(value_parser = run_name)]
    name: String,
    /// The folder to fill, by default ./NAME; files of the same names are replaced
    #[arg(value_parser = local_path)]
    dir: Option<PathBuf>,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let cluster = flags.connect().await?;
        let run = cluster.run(&self.name).await?;
        ensure!(
            run.state().result.is_some(),
            "{0} has not ended. To wait for it: kubectl agentrun logs -f {0}",
            self.name
        );
        let journal = Gateway::of(&cluster, &run)?.journal().await?;
        if let Some(stored) = export::outcome(&journal).and_then(|outcome| outcome.outputs.as_ref()) {
            terminal::progress(&render::skipped(&stored.stats));
        }
        fetch(&cluster, &run, &self.dir.unwrap_or_else(|| self.name.into())).await
    }
}

/// The folder is made even if the run left nothing.
pub async fn fetch(cluster: &Cluster, run: &AgentRun, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))?;
    if run.state().result.as_ref().is_none_or(|result| result.outputs.is_none()) {
        terminal::note(format!("{} left no files", run.name_any()));
        return Ok(());
    }
    let stats = Gateway::of(cluster, run)?.download(folder).await;
    let stats = stats.with_context(|| format!("can't fetch the files of {}", run.name_any()))?;
    terminal::note(format!("{}Saved {} in {}", render::skipped(&stats), render::amount(&stats), folder.display()));
    Ok(())
}
