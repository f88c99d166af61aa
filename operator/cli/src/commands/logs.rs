//! `logs NAME [-f]`

use agentrun_protocol::journal::Entry;
use anyhow::Result;

use crate::cluster::{Flags, run_name};
use crate::gateway::Gateway;
use crate::render::{self, Transcript};
use crate::{follow, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The run
    #[arg(value_parser = run_name)]
    name: String,
    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,
}

impl Args {
    pub async fn execute(self, flags: &Flags) -> Result<()> {
        let cluster = flags.connect().await?;
        let mut run = cluster.run(&self.name).await?;
        let mut transcript = Transcript::default();
        let show = |entry: Entry| terminal::out(&transcript.next(&entry.event));
        if self.follow {
            run = follow::to_end(&cluster, &run, show).await?;
        } else {
            Gateway::of(&cluster, &run)?.journal().await?.into_iter().try_for_each(show)?;
        }
        terminal::note(if run.state().is_finished() { render::ending(&run) } else { render::state(run.state()) });
        Ok(())
    }
}
