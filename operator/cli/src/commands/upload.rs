//! `upload NAME PATH` and `upload --digest PATH`

use std::path::PathBuf;

use agentrun_protocol::archive::Limits;
use anyhow::{Context, Result, ensure};

use crate::bundle::Bundle;
use crate::cluster::{Flags, run_name};
use crate::documents::local_path;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The run whose spec names the upload
    #[arg(value_parser = run_name, required_unless_present = "digest")]
    name: Option<String>,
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
        let Some(name) = self.name else { return terminal::line(&bundle.digest) };
        let cluster = flags.connect().await?;
        let run = cluster.run(&name).await?;
        ensure!(
            bundle.is_named_by(&run),
            "{name} names no upload with the digest of {}, which is {}. The files differ from those in its spec",
            bundle.path.display(),
            bundle.digest
        );
        let missing = run.missing_uploads().any(|digest| *digest == bundle.digest);
        ensure!(!(missing && run.state().is_finished()), "{name} has ended, and takes no more files");
        bundle.send(&cluster, &run).await?;
        terminal::note(format!("{name} has the files"));
        Ok(())
    }
}
